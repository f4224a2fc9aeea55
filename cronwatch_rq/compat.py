"""Every use of private names in RQ and rq-scheduler, and every difference between RQ versions."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import rq.cron
from rq.version import VERSION

# rq.cron evaluates cron expressions in UTC before RQ 3.
CRON_USES_LOCAL_TIME = int(VERSION.partition(".")[0]) >= 3


def get_cron_registrations() -> list[dict[str, Any]]:
    """Return the arguments of each `rq.cron.register` call. Public `create_cron` clears them."""
    return list(rq.cron._job_data_registry)


def get_job_result(job: Any) -> Any:
    """The public `return_value()` queries Redis, which holds no `Retry` and may hold no result."""
    return job._result


def get_loaded_function_name(job: Any) -> str | None:
    """The public `func_name` unpickles a fetched job, which can raise."""
    return job._func_name if isinstance(job._func_name, str) else None


def get_dependency_ids(job: Any) -> list[str]:
    """The public `dependency_ids` queries Redis."""
    return list(job._dependency_ids)


def call_after_execute(pipeline: Any, callback: Callable[[], None]) -> None:
    """Call `callback` once the commands that are now in the Redis `pipeline` have been executed.

    redis-py discards commands by replacing `command_stack`.
    """
    if "_cronwatch_callbacks" not in vars(pipeline):

        def execute(*args: Any, **kwargs: Any) -> Any:
            callbacks, executed_stack = pipeline._cronwatch_callbacks, pipeline.command_stack
            del pipeline.execute, pipeline._cronwatch_callbacks
            result = pipeline.execute(*args, **kwargs)
            for stack, function in callbacks:
                if stack is executed_stack:
                    function()
            return result

        pipeline.execute, pipeline._cronwatch_callbacks = execute, []
    pipeline._cronwatch_callbacks.append((pipeline.command_stack, callback))


def skip_job_function(job: Any) -> None:
    """RQ has no hook that skips a job, and `perform_job` must still update its registries."""
    job._execute = lambda: None


def was_stopped_by_command(worker: Any, job: Any) -> bool:
    """The job's status becomes `stopped` only after `handle_job_failure` has been entered."""
    return bool(worker._stopped_job_id == job.id)


def get_poll_interval(scheduler: Any) -> float:
    """rq-scheduler has no public attribute for its `interval` argument."""
    return float(scheduler._interval)


@contextmanager
def preserve_spawned_worker_class() -> Iterator[None]:
    """Make a work horse that is spawned in this block use `cronwatch_rq.SpawnWorker`.

    RQ 2 passes `os.spawnv` a script that always creates an `rq.Worker`. RQ 3 pickles the class.
    """
    original_spawnv = os.spawnv

    def spawn_with_preamble(mode: int, path: Any, arguments: Any) -> int:
        script = f"import rq, cronwatch_rq; rq.Worker = cronwatch_rq.SpawnWorker\n{arguments[-1]}"
        return original_spawnv(mode, path, [*arguments[:-1], script])

    os.spawnv = spawn_with_preamble  # type: ignore[assignment]
    try:
        yield
    finally:
        os.spawnv = original_spawnv

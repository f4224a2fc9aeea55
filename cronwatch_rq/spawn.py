"""The class for `rq worker -w cronwatch_rq.SpawnWorker`.

A spawned work horse loads no config module, so it receives its `RecordingRequest` through the
environment and installs the hooks itself.
"""

import os
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import rq

from cronwatch.adapter import ignore_logger
from cronwatch_rq import work_horse
from cronwatch_rq.compat import preserve_spawned_worker_class
from cronwatch_rq.sends import install_send_hooks

_REQUEST_VARIABLE = "CRONWATCH_RQ_RECORDING_REQUEST"


class SpawnWorker(rq.SpawnWorker):
    def fork_work_horse(self, job: Any, queue: Any) -> None:
        if request := work_horse.get_recording_request(job):
            os.environ[_REQUEST_VARIABLE] = pickle.dumps(request).hex()
        try:
            with preserve_spawned_worker_class():
                super().fork_work_horse(job, queue)
        finally:
            os.environ.pop(_REQUEST_VARIABLE, None)

    def main_work_horse(self, job: Any, queue: Any) -> None:
        if encoded_request := os.environ.pop(_REQUEST_VARIABLE, None):
            ignore_logger("rq")
            request = pickle.loads(bytes.fromhex(encoded_request))
            work_horse.set_recording_request(job, request)
            install_send_hooks(_patch_method, request.picklable_attempt.runs)
            for name, hook in work_horse.HOOKS.items():
                setattr(self, name, partial(hook, getattr(type(self), name), self))
        super().main_work_horse(job, queue)


def _patch_method(owner: type, name: str, hook: Callable[..., Any]) -> None:
    """Like `Link.patch_method`, for a process that has no link and exits after one job."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: hook(original, *args, **kwargs))

"""A slot in which a task is only unobserved is no evidence that the task has recovered.

While the task is failing, the success of such a slot is postponed. If the task's failure arrives
later, the successes that would supersede it are retracted.
"""

from cronwatch.rules import outcomes
from cronwatch.rules.context import RuleContext
from cronwatch.rules.descendants import RootState
from cronwatch.rules.state import NEVER, JobState, RunState, UnobservedStreak

_MAX_FAILING_TASKS = 100


def get_last_failure_time(job: JobState, root: RootState) -> float | None:
    """Return the latest failure among the job's failing tasks that `root` has not observed."""
    failing = job.extension.failing_tasks if job.extension else {}
    return max((failing[task] for task in _list_unobserved(root) if task in failing), default=None)


def record_failing_tasks(job: JobState, root: RootState, now: float) -> None:
    if job.failed_at or job.failing_keys:
        failing = job.ensure_extension().failing_tasks
        for task in _list_failed(root):
            if task in failing or len(failing) < _MAX_FAILING_TASKS:
                failing[task] = now


def record_success(job: JobState, root: RootState, at: float) -> None:
    """Call this before the success of `root`, at the time `at`, is applied to `job`."""
    if at < job.last_success_at or not (tasks := _list_unobserved(root)):
        return
    root.previous_success = previous = (job.last_success_at, job.last_success_started_at)
    earlier = streak.previous_successes if (streak := _get_streak(job)) else {}
    job.ensure_extension().unobserved_streak = UnobservedStreak(
        at, {task: earlier.get(task, previous) for task in tasks}
    )


def retract_successes(
    job: JobState, root: RootState, run: RunState, at: float, context: RuleContext
) -> None:
    """Retract the successes since `at`, if none of them observed a task that failed in `root`."""
    streak = _get_streak(job)
    by_task = streak.previous_successes if streak else {}
    previous = min((by_task[task] for task in _list_failed(root) if task in by_task), default=None)
    if job.last_success_at == at:
        previous = root.previous_success or previous
    if previous is None or not previous[0] < at <= job.last_success_at:
        return
    job.last_success_at, job.last_success_started_at = root.previous_success or previous
    outcomes.discard_successes(job, at, None)
    if streak:
        streak.last_success_at = job.last_success_at
    if key := run.detail and run.detail.key:
        state = context.history.load_key(job, key)
        if state.success_at >= at:
            state.success_at = state.success_started_at = NEVER


def _get_streak(job: JobState) -> UnobservedStreak | None:
    streak = job.extension.unobserved_streak if job.extension else None
    return streak if streak and streak.last_success_at == job.last_success_at else None


def _list_unobserved(root: RootState) -> list[str]:
    return [task for task, counts in root.counts_by_task.items() if set(counts) == {"unobserved"}]


def _list_failed(root: RootState) -> list[str]:
    return [task for task, counts in root.counts_by_task.items() if "failed" in counts]

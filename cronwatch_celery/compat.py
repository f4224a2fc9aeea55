"""Every use of Celery's private names, and every difference between its supported versions."""

from typing import Any

import celery

# Before 5.7, beat computes intervals and orders its entries in wall-clock time. A repeated hour
# therefore lengthens an interval, and one late entry delays the others.
BEAT_USES_WALL_CLOCK = celery.VERSION[:2] < (5, 7)

# Before 5.7, a crontab's fields are read in the zone of its `now()`, and not in its `tz`.
CRONTAB_USES_CLOCK_ZONE = celery.VERSION[:2] < (5, 7)

# The attributes that a copy of a schedule shares with the original. `_app` backs `schedule.app`.
SHARED_SCHEDULE_ATTRIBUTES = ("_app", "nowfun", "tz")


def unwrap_app_proxy(app: Any) -> Any:
    """`celery.current_app` is a proxy, which is never identical to the app in a signal."""
    return getattr(app, "_get_current_object", lambda: app)()


def get_crontab_fields(schedule: Any) -> list[Any]:
    """Return the fields as the user wrote them. The public attributes hold only expanded sets."""
    names = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")
    return [getattr(schedule, f"_orig_{name}") for name in names]


def bind_schedule(schedule: Any, app: Any) -> Any:
    """Return `schedule`, or a copy bound to `app` if it has no app, as after unpickling.

    An unbound schedule caches the time zone of the calling thread's `current_app`. The public
    `app` property falls back to `current_app` too, so only `_app` shows that it is unbound.
    """
    if getattr(schedule, "_app", app) is not None:
        return schedule
    bound_schedule = object.__new__(type(schedule))
    vars(bound_schedule).update(vars(schedule).copy(), _app=app)
    return bound_schedule


def get_max_retries(task: Any) -> object:
    """`retry(max_retries=)` leaves its argument in an undocumented attribute of the task."""
    return getattr(task, "override_max_retries", task.max_retries)


def is_retried_on_worker_loss(task: Any) -> bool:
    """`retry_on_worker_lost` is new in 5.7."""
    return bool(getattr(task, "retry_on_worker_lost", False)) and (
        task.max_retries is None or (task.request.retries or 0) < task.max_retries
    )

"""Slots on which a scheduler and its entry's schedule disagree."""

import pytest
from msgspec.structs import replace

from cronwatch.events import EntriesChanged, EntryRecord, Finished, SchedulerInfo, SlotDispatched
from cronwatch.options import parse_options

HOUR, DAY = 3_600, 86_400


class Scheduler:
    """Records the events of one scheduler with one entry. Times are offsets from its start."""

    def __init__(self, cw, clock):
        self.cw, self.clock, self.number = cw, clock, 0
        self.started_at = clock().timestamp()

    def record_entry(self, schedule, *, next_at=None, start=None, suspended=False, **options):
        declaration = parse_options({"schedule": schedule, **options})
        if start is not None:
            schedule = replace(declaration.schedule, start=self.started_at + start)
            declaration = replace(declaration, schedule=schedule)
        entry = EntryRecord("job", declaration, next_at and self.started_at + next_at)
        info = SchedulerInfo("scheduler", "custom", "", self.started_at, live=True)
        self.number += 1
        now = self.clock().timestamp()
        self.cw._recorder.record(
            EntriesChanged(now, info, self.number, [entry], [], True, suspended=suspended)
        )

    def record_dispatch(self, due):
        event = SlotDispatched(self.clock().timestamp(), "job", self.started_at + due, "a queue")
        self.cw._recorder.record(event)

    def record_run(self, due, status="ok", *, age=0):
        at, run_id = self.clock().timestamp() - age, self.cw._recorder.generate_run_id()
        identity = ("job", run_id, at, self.started_at + due, None, False, False)
        self.cw._recorder.record(Finished(at, *identity, status, "reason", "reason"))

    def check_after(self, **duration):
        self.cw.flush()
        self.clock.advance(**duration)
        return self.cw.check_new_alert_kinds()


@pytest.fixture
def scheduler(cw, clock):
    return Scheduler(cw, clock)


@pytest.mark.parametrize("schedule", ["0 23 * * *", "every 1d", None])
@pytest.mark.parametrize("is_listed_first", [True, False])
def test_dispatched_slot_is_required_after_schedule_change(
    cw, scheduler, schedule, is_listed_first
):
    scheduler.record_entry(schedule if is_listed_first else "0 22 * * *")
    scheduler.record_dispatch(-HOUR)
    scheduler.record_entry(schedule)
    assert scheduler.check_after(minutes=9) == []
    assert scheduler.check_after(minutes=2) == ["missed"]
    assert cw.alerts[-1].cause == "it was sent to a queue and not taken in time"
    assert [slot.outcome for slot in cw.slots("job")] == ["not run"]
    scheduler.record_run(-HOUR)
    assert scheduler.check_after(hours=1) == ["recovered"]
    assert [slot.outcome for slot in cw.slots("job")] == ["late"]


@pytest.mark.parametrize("status", ["ok", "returned"])
@pytest.mark.parametrize("is_run_first", [True, False])
def test_catch_up_that_ran_or_misfired_is_not_missed(scheduler, status, is_run_first):
    scheduler.record_entry("0 23 * * *")
    if not is_run_first:
        scheduler.record_dispatch(-HOUR)
    scheduler.record_run(-HOUR, status, age=1)
    scheduler.record_dispatch(-HOUR)
    assert scheduler.check_after(hours=1) == []


def test_run_that_arrives_late_leaves_next_dispatch_required(scheduler, clock):
    scheduler.record_entry(None)
    scheduler.record_dispatch(0)
    clock.advance(seconds=5)
    scheduler.record_dispatch(5)
    scheduler.record_run(0, age=4)
    assert scheduler.check_after(minutes=11) == ["missed"]


@pytest.mark.parametrize(("start", "quiet_hours"), [(None, 2), (30 * DAY, 30 * 24)])
def test_interval_is_due_within_two_periods_or_at_its_start(scheduler, start, quiet_hours):
    for _ in range(2):
        scheduler.record_entry("every 1h", next_at=30 * DAY, start=start)
    assert scheduler.check_after(hours=quiet_hours) == []
    assert scheduler.check_after(minutes=11) == ["missed"]


def test_postponement_in_running_scheduler_outlasts_pause(scheduler):
    scheduler.record_entry("every 1h", next_at=HOUR)
    for suspended in (False, True, False):
        scheduler.record_entry("every 1h", next_at=DAY, suspended=suspended)
    assert scheduler.check_after(days=1) == []
    assert scheduler.check_after(minutes=11) == ["missed"]

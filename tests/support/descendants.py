"""Builds the events of roots and descendants, and submits them as a shipper would."""

import itertools
from dataclasses import astuple

from cronwatch.events import (
    JOURNAL_FORMAT,
    DescendantEnded,
    DescendantSent,
    DescendantStarted,
    Finished,
    ProcessInfo,
    QueuesConsumed,
)
from tests.support.waiting import wait_until

QUEUE = "celery:default"
WORKER = ProcessInfo(JOURNAL_FORMAT, "shop", "worker", "host-a", tracks_descendants=True)
_run_numbers = itertools.count()


def submit_events(client, *events, process=WORKER, live=()):
    client._runtime.backend.submit("shop", [(process, event) for event in events], live)


def register_queue(client, clock):
    submit_events(client, QueuesConsumed(clock().timestamp(), [QUEUE]))


class Root:
    """One run of `job`. Each event advances `clock` by `step` seconds."""

    def __init__(self, clock, job="dispatch", *, manual=False, step=0.01):
        self.job, self.id = job, f"run{next(_run_numbers)}-000000000"
        self._clock, self._manual, self._step = clock, manual, step
        self._started_at = self._advance_clock()

    def finish(self, sent_count, status="ok", **fields):
        identity = (self.job, self.id, self._started_at, None, None, self._manual, False)
        return Finished(self._advance_clock(), *identity, status, sent_count=sent_count, **fields)

    def send(self, child, task="shop.send", queue=QUEUE, delay=None, **fields):
        at = self._advance_clock()
        return DescendantSent(
            at,
            self.job,
            self.id,
            str(child),
            task,
            queue,
            not_before=delay and at + delay,
            **fields,
        )

    def start(self, child, task="shop.send", **fields):
        return DescendantStarted(
            self._advance_clock(), self.job, self.id, str(child), task, **fields
        )

    def end(self, child, status="ok", task="shop.send", **fields):
        return DescendantEnded(
            self._advance_clock(), self.job, self.id, str(child), task, status, **fields
        )

    def fail(self, child, error="ValueError: no address", **fields):
        traceback = f'Traceback:\n  File "/app/shop.py", line 7, in send\n{error}'
        return self.end(child, "failed", summary=error, error=traceback, output="sending", **fields)

    def dispatch(self, count):
        return [*map(self.send, range(count)), self.finish(count)]

    def get_report(self, client):
        queries = client._runtime.queries
        runs = queries.list_runs(queries.get_job("shop", self.job), 1_000)
        return next(run.children for run in runs if run.id == self.id)

    def get_counts(self, client):
        """Return (sent, succeeded, failed, pending, unobserved)."""
        return astuple(self.get_report(client))[:5]

    def _advance_clock(self):
        self._clock.advance(self._step)
        return self._clock().timestamp()


def get_latest_report(client, job_name):
    """Return the report of the job's latest run that is not manual, or None."""
    children = next((run.children for run in client.runs(job_name) if not run.manual), None)
    return children if children and children.sent else None


def wait_for_descendants(client, expected):
    """`expected` has (succeeded, failed, pending, unobserved) and the alert kinds, by job."""

    def get_outcomes():
        client.check()
        reports = {job: get_latest_report(client, job) for job in expected}
        return {
            job: (
                report and astuple(report)[1:5],
                [alert.kind for alert in client.alerts if alert.job == job],
            )
            for job, report in reports.items()
        }

    try:
        wait_until(lambda: get_outcomes() == expected)
    finally:
        differences = {job: each for job, each in get_outcomes().items() if each != expected[job]}
        assert not differences, differences

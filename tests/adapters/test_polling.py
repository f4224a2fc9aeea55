"""The poller's CPU budget, on a fake clock."""

import asyncio
import itertools
import time
from types import SimpleNamespace

import pytest

from cronwatch.adapter import BaseWatch, EntrySnapshot, polling
from cronwatch.adapter.event_loop import AsyncLister


class ListingWatch(BaseWatch):
    integration = "custom"

    def validate_target(self, target):
        return target

    def install_hooks(self, target, link):
        self.poller = link.register_scheduler(list_entries=target)


def simulate_polling(cw, monkeypatch, cpu_seconds, *, is_changing):
    """Return the intervals between 200 listings that each take `cpu_seconds`."""
    listing_times = []
    fake_time = SimpleNamespace(elapsed=0.0, thread_time=lambda: len(listing_times) * cpu_seconds)
    fake_time.monotonic = fake_time.perf_counter = lambda: fake_time.elapsed
    monkeypatch.setattr(polling, "time", fake_time)
    monkeypatch.setattr(polling.PeriodicThread, "start", lambda thread: None)

    def list_entries():
        listing_times.append(fake_time.elapsed)
        fake_time.elapsed += cpu_seconds

    poller = ListingWatch(cw).attach(list_entries).poller
    poller.observe()
    while len(listing_times) < 200:
        delay = poller._poll(poller._lifetime, False)
        if is_changing and not poller._lifetime.has_changes:
            poller.changed()
        else:
            fake_time.elapsed += delay + 1e-6
    return [later - earlier for earlier, later in itertools.pairwise(listing_times)]


@pytest.mark.parametrize("is_changing", [False, True])
@pytest.mark.parametrize("cpu_seconds", [0.01, 0.1, 1.0])
def test_polling_uses_under_one_percent_of_a_core(cw, monkeypatch, cpu_seconds, is_changing):
    intervals = simulate_polling(cw, monkeypatch, cpu_seconds, is_changing=is_changing)
    assert cpu_seconds * len(intervals) / sum(intervals) < 0.01
    assert max(intervals) < max(31, 252 * cpu_seconds)


def test_first_changes_are_not_delayed_by_the_budget(cw, monkeypatch):
    assert max(simulate_polling(cw, monkeypatch, 0.01, is_changing=True)[:10]) < 0.25


def test_interval_above_five_minutes_is_reported_once(cw, monkeypatch):
    simulate_polling(cw, monkeypatch, 3.0, is_changing=False)
    [error] = cw.take_errors()
    assert "takes 3.0 s of CPU, so a change is detected after up to 750 s" in str(error)


def test_cpu_time_on_the_event_loop_is_measured():
    async def list_entries():
        end = time.thread_time() + 0.02
        while time.thread_time() < end:
            pass
        return EntrySnapshot([])

    async def list_once():
        lister.bind_running_loop()
        await asyncio.to_thread(lister.list_on_bound_loop)

    lister = AsyncLister(list_entries)
    asyncio.run(list_once())
    assert lister.cpu_seconds >= 0.02

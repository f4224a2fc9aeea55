"""Fill a store with three days of simulated runs, as sample data for the dashboard."""

import random
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from cronwatch import Cronwatch
from cronwatch.testing import FakeClock, RecordingChannel

# Name, schedule and mean duration in seconds.
JOBS = [
    ("send-invoices", "0 */2 * * *", 40),
    ("export-ledger", "15 * * * *", 12),
    ("sync-exchange-rates", "*/15 * * * *", 2),
    ("reconcile-payments", "30 */3 * * *", 50),
    ("rebuild-search-index", "45 */4 * * *", 30),
    ("backup-database", "30 2 * * *", 55),
    ("expire-sessions", "every 10m", 1),
    ("dunning-emails", "0 9,17 * * *", 20),
    ("refresh-tax-tables", "0 6 * * mon", 8),
]


def send_invoices(run, hours_ago):
    with run.step("render"):
        run.log("rendered 214 invoices")
    with run.step("deliver"):
        if hours_ago < 4:
            raise ConnectionError("mail.internal:587 refused the connection")


def is_missed(name, hours_ago):
    return (name == "export-ledger" and hours_ago < 3) or (
        name == "sync-exchange-rates" and 13 < hours_ago < 14.5
    )


def populate_store(store_url):
    end_time, rng = datetime.now(UTC), random.Random(1)
    clock = FakeClock(end_time - timedelta(days=3))
    with Cronwatch(store_url, app="billing", clock=clock, alerts=[RecordingChannel()]) as cw:
        options = {"timezone": "Europe/Berlin", "tags": ["billing"], "floor": {"rows": "auto"}}
        jobs = {name: cw.job(name, schedule=schedule, **options) for name, schedule, _ in JOBS}
        slots = sorted(
            (due_at, name, mean_duration)
            for name, _, mean_duration in JOBS
            for due_at in cw.upcoming(name, 500)
            if due_at < end_time - timedelta(minutes=2)
        )
        for due_at, name, mean_duration in slots:
            hours_ago = (end_time - due_at) / timedelta(hours=1)
            if is_missed(name, hours_ago):
                continue
            clock.set(max(clock(), due_at + timedelta(seconds=rng.random())))
            with suppress(ConnectionError), jobs[name].run() as run:
                is_slow = name == "rebuild-search-index" and hours_ago < 4.1
                clock.advance(mean_duration * (3.5 if is_slow else rng.uniform(0.8, 1.2)))
                run.metric("rows", round(rng.gauss(214, 18)))
                if name == "send-invoices":
                    send_invoices(run, hours_ago)
            cw.check()
        clock.set(datetime.now(UTC))
        cw.check()


if __name__ == "__main__":
    store_url = f"sqlite:///{sys.argv[1] if sys.argv[1:] else 'showcase.db'}"
    populate_store(store_url)
    print(f"cronwatch serve --store {store_url}")

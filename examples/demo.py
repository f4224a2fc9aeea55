"""A real scheduler with three jobs: one succeeds, one fails once, and one misses its slots."""

import logging
import os
import queue
import sys
import tempfile
import textwrap
import time

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

import cronwatch
from cronwatch_apscheduler import Watch

os.environ["CRONWATCH_DIR"] = tempfile.mkdtemp(prefix="cronwatch-demo-")
logging.getLogger("apscheduler").setLevel(logging.CRITICAL)

alerts = queue.SimpleQueue()
cw = cronwatch.Cronwatch(app="billing", alerts=[alerts.put])
failure_sequence = iter([False, True])


def refresh_rates():
    cronwatch.current().metric("currencies", 31)


def send_invoices():
    if next(failure_sequence, False):
        raise ConnectionError("smtp://billing:hunter2@mail.internal refused the connection")


scheduler = BackgroundScheduler(executors={"exports": ThreadPoolExecutor(1)})
scheduler.add_job(refresh_rates, "interval", seconds=1, id="refresh-rates")
scheduler.add_job(send_invoices, "interval", seconds=2, id="send-invoices")
scheduler.add_job(time.time, "interval", seconds=3, id="export-ledger", executor="exports")
# Occupy the only thread of the "exports" executor for 9 s, so that export-ledger cannot start.
scheduler.add_job(time.sleep, "date", [9], id="backfill", executor="exports")

Watch(cw, defaults={"grace": "4s"}, exclude=["backfill"]).attach(scheduler)
scheduler.start()
print("The scheduler is running. Alerts appear as they happen.\n")

recovery_count = 0
while recovery_count < 2:
    alert = alerts.get(timeout=20)
    print(f"[{alert.kind}] {alert.title}\n{textwrap.indent(alert.text, '    ')}\n", flush=True)
    recovery_count += alert.kind == "recovered"

for job in cw.jobs():
    print(f"{job.name:15} {job.status:8} {job.schedule:9} {len(cw.runs(job.name))} runs")
scheduler.shutdown()
command = f"{os.path.relpath(sys.executable)} -m cronwatch serve"
print(f"\nTo see this in the dashboard:\n  CRONWATCH_DIR={os.environ['CRONWATCH_DIR']} {command}")

"""With Redis running, in this directory: rq cron rq_app.py, and rq worker -c rq_app"""

import os

from rq import cron

import cronwatch
from cronwatch_rq import Watch

REDIS_URL = os.environ.get("REDIS_URL", "redis://localhost")


def send_invoices():
    raise ConnectionError("the mail server is down")


cron.register(send_invoices, "default", interval=2, name="send-invoices")
Watch(cronwatch.Cronwatch(app="billing")).attach()  # alerts go to the log

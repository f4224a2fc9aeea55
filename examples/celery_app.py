"""With Redis running, in this directory: celery -A celery_app worker -B"""

import os

from celery import Celery

import cronwatch
from cronwatch_celery import Watch

app = Celery("billing", broker=os.environ.get("REDIS_URL", "redis://localhost"))
app.conf.beat_schedule = {"send-invoices": {"task": "celery_app.send_invoices", "schedule": 2}}
Watch(cronwatch.Cronwatch(app="billing")).attach(app)  # alerts go to the log


@app.task
def send_invoices():
    raise ConnectionError("the mail server is down")

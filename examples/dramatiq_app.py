"""With Redis running, in this directory: periodiq dramatiq_app, and dramatiq dramatiq_app"""

import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from periodiq import PeriodiqMiddleware, cron

import cronwatch
from cronwatch_dramatiq import Watch

broker = RedisBroker(url=os.environ.get("REDIS_URL", "redis://localhost"))
broker.add_middleware(PeriodiqMiddleware())
dramatiq.set_broker(broker)
Watch(cronwatch.Cronwatch(app="billing")).attach(broker)  # alerts go to the log


@dramatiq.actor(actor_name="send-invoices", periodic=cron("* * * * *"), max_retries=0)
def send_invoices():
    raise ConnectionError("the mail server is down")

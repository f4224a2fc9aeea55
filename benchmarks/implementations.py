"""One interface to cronwatch and the peer. Both import as `cronwatch`, in separate processes.

Imports are local to the methods, because the module names depend on the implementation.
"""

import time
from datetime import UTC, datetime

TOKEN = "a-token-for-the-benchmarks"


class Implementation:
    """A client created while `simulated_time` is set uses that attribute as its clock."""

    def __init__(self, store_url):
        self.store_url, self.alert_times, self.simulated_time = store_url, [], None

    def record_alert(self, alert):
        self.alert_times.append(time.perf_counter())


class Project(Implementation):
    def create_client(self):
        from cronwatch import Cronwatch

        clock = self.simulated_time and (lambda: datetime.fromtimestamp(self.simulated_time, UTC))
        self.cw = Cronwatch(self.store_url, app="bench", alerts=[self.record_alert], clock=clock)
        return self.cw

    def flush(self):
        assert self.cw.flush(600)

    def start_checking(self):
        self.cw.start()

    def create_dashboard(self):
        from cronwatch.web import wsgi

        return wsgi(self.cw, token=TOKEN)

    def get_apscheduler_watcher(self):
        from cronwatch_apscheduler import Watch

        return Watch(self.cw).attach

    def get_celery_watcher(self):
        """Return a function that attaches to an app, and one that declares its entries."""
        from cronwatch_celery import Watch

        return Watch(self.cw).attach, lambda watch, app: watch.sync()


class Peer(Implementation):
    """Uses only the API that the README of cronwatch-sdk documents."""

    def create_client(self):
        import cronwatch

        if self.store_url.startswith("sqlite"):
            from cronwatch.stores import SqliteStore

            store = SqliteStore(self.store_url.removeprefix("sqlite:///"))
        else:
            from cronwatch.stores.postgres import PostgresStore

            store = PostgresStore(self.store_url)
        clock = {"now": lambda: int(self.simulated_time * 1000)} if self.simulated_time else {}
        cronwatch.configure(
            store=store, alerts=[cronwatch.Custom("bench", self.record_alert)], **clock
        )
        self.cw = cronwatch.client()
        return self.cw

    def flush(self):
        """The peer stores each run synchronously."""

    def start_checking(self):
        self.cw.start_checking()

    def create_dashboard(self):
        return self.cw.routes(token=TOKEN)

    def get_apscheduler_watcher(self):
        import cronwatch.apscheduler

        return cronwatch.apscheduler.watch

    def get_celery_watcher(self):
        import cronwatch.celery

        return cronwatch.celery.install, lambda watch, app: app.tasks["cronwatch.celery.check"]()

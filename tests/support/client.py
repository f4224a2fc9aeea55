from pathlib import Path

from cronwatch import Cronwatch
from cronwatch.store.dialects import build_engine
from cronwatch.store.url import parse_store_url
from tests.support.waiting import wait_until

HOSTILE = "../<script>alert(1)</script> [red]a[/red] \x1b[31m?&#%2F ü/"


def get_alert_kind(alert):
    return f"{alert.kind} reminder" if alert.is_reminder else alert.kind


class Client(Cronwatch):
    """A client that collects its alerts and the errors that it reports."""

    def __init__(self, store=None, **options):
        self.alerts, self.errors = [], []
        self._seen_alert_count = 0
        defaults = {"app": "shop", "alerts": [self.alerts.append], "on_error": self.errors.append}
        super().__init__(store, **defaults | options)

    def check_new_alert_kinds(self):
        """Check, and return the kind of every alert delivered since the previous call."""
        self.check()
        new_alerts = self.alerts[self._seen_alert_count :]
        self._seen_alert_count += len(new_alerts)
        return [get_alert_kind(alert) for alert in new_alerts]

    def check_new_job_alerts(self):
        """Check, and return the kind and job of every alert that this client raised."""
        return [(get_alert_kind(alert), alert.job) for alert in self.check()]

    def get_job_status(self, name):
        return next((job for job in self.jobs() if job.name == name), None)

    def get_job_names(self):
        return [job.name for job in self.jobs()]

    def get_run_statuses(self, name):
        return [run.status for run in reversed(self.runs(name, limit=100_000))]

    def take_errors(self):
        messages, self.errors[:] = [str(error) for error in self.errors], []
        return messages

    def wait_for_alert(self, kind, job=None):
        return wait_until(
            lambda: [
                alert for alert in self.alerts if alert.kind == kind and job in (None, alert.job)
            ]
        )[0]

    def get_outcomes(self, jobs):
        return {
            job: (
                self.get_run_statuses(job),
                [alert.kind for alert in self.alerts if alert.job == job],
            )
            for job in jobs
        }

    def wait_for_outcomes(self, expected):
        """Wait until alert job has these runs and alerts."""
        try:
            wait_until(lambda: (self.check(), self.get_outcomes(expected))[1] == expected)
        finally:
            assert self.get_outcomes(expected) == expected

    def get_attempt_counts(self, name):
        return [(run.attempt_number, run.max_attempts) for run in reversed(self.runs(name))]

    def get_successful_runs(self, name):
        return [run for run in self.runs(name) if run.status == "ok" and not run.manual]

    def wait_for_listing(self):
        """A scheduler lists its entries in the background, so its first runs may come first."""
        wait_until(lambda: any(job.schedule for job in self.jobs()))

    def wait_for_run(self, name, status):
        return wait_until(lambda: [run for run in self.runs(name) if run.status == status])[-1]


def execute_sql(url, *statements):
    """Run statements on a separate connection, and return the last one's rows."""
    engine = build_engine(parse_store_url(url, Path()))
    try:
        with engine.begin() as connection:
            results = [connection.exec_driver_sql(statement) for statement in statements]
            return [tuple(row) for row in results[-1]] if results[-1].returns_rows else []
    finally:
        engine.dispose()


def run_successfully(job):
    with job.run():
        pass


def run_with_error(job, message="no luck"):
    try:
        with job.run():
            raise RuntimeError(message)
    except RuntimeError:
        pass


def run_with_key(job, key, error=None):
    with job.run() as run:
        if key is not None:
            run.set_key(key)
        if error:
            run.fail(error)


def read_stored_bytes(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())

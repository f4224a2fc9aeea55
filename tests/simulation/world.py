"""Runs a scenario's processes, connects them to the store and channels, and records the truth."""

import itertools
import math
import random
import sqlite3
import tempfile
from collections import Counter
from pathlib import Path

from greenlet import getcurrent
from sqlalchemy.exc import OperationalError

from cronwatch import Cronwatch
from cronwatch.channels.base import Channel
from cronwatch.errors import CronwatchError
from tests.simulation import history
from tests.simulation.faults import inject_fault
from tests.simulation.history import CHANNELS, Fault, History, Run, Send, format_time
from tests.simulation.kernel import Host, Kernel, Process
from tests.simulation.programs import PROGRAMS, iter_slots
from tests.simulation.scenario import DURATION, RUN_SECONDS, build_scenario
from tests.simulation.seams import DescriptorTable, install_seams
from tests.simulation.task_queue import TaskQueue

_CRON_CHECK_SECONDS = 60
_STORE_LATENCY, _STORE_TIMEOUT, _SEND_LATENCY = 0.002, 30.0, 0.1
_FLAKY_PERIOD = 45.0
# For one process. A thread that polls needs 10, so more than this is a busy loop.
_MAX_TRANSACTIONS_PER_MINUTE = 300
_DRIVER_ERROR = "a simulated defect in the driver"


class JobError(Exception):
    pass


class SimulatedChannel(Channel):
    def __init__(self, world, name):
        self._world, self._name = world, name

    @property
    def name(self):
        return self._name

    def send(self, message):
        self._world.send_alert(self._name, message.alert)


class World:
    def __init__(self, scenario, directory, store_url):
        self.scenario = scenario
        self.directory = directory
        self.store_url = store_url or f"sqlite:///{directory}/store.db"
        self.kernel = Kernel()
        self.descriptors = DescriptorTable(self.kernel)
        self.history = History(DURATION, scenario.jobs)
        self.hosts = {name: Host(name, offset) for name, offset in scenario.clock_offsets.items()}
        self.services = {service.name: service for service in scenario.services}
        # The process of the simulation's own threads, which no fault affects.
        self.controller = Process("controller", Host("controller"))
        self.records = {}
        self.task_queue = TaskQueue(self)
        self.removed_job_names = set()
        # Callbacks for the next commit of a service's process, and for a channel's next send.
        self.commit_hooks, self.send_hooks = {}, {}
        self._clients = {}
        self._flaky_at = {}
        self._transaction_counts = Counter()
        self._numbers = itertools.count(1)
        self._patch = None

    def run(self):
        with install_seams(self) as self._patch:
            for service in self.scenario.services:
                start = (
                    self._run_cron if service.role in ("script", "checker") else self.start_process
                )
                self.kernel.spawn(self.controller, start, service)
            for fault in self.scenario.faults:
                self.kernel.spawn(self.controller, inject_fault, self, fault)
            self.kernel.run_until(DURATION)
            for process in self.records:
                process.is_alive = False
            self.kernel.spawn(Process("reader", Host("reader")), self._read_stored_runs)
            self.kernel.run_until(DURATION + 60)
            self.history.side_effects += [
                (time, f"a thread of {name} raised:\n{text}")
                for time, name, text in self.kernel.crashes
            ]
            recorded, self.history = self.history, History(DURATION, [])  # for unwinding threads
        return recorded

    def log(self, text):
        text = text.replace(self.store_url, "STORE").replace(str(self.directory), "")
        self.history.trace.append(f"{format_time(self.kernel.now)} {text}")

    def begin_fault(self, kind, target, duration=math.inf, value=0.0):
        now = self.kernel.now
        self.history.faults.append(Fault(kind, target, now, now + duration, value))
        until = f" until {format_time(now + duration)}" if 0 < duration < math.inf else ""
        self.log(f"FAULT {kind} of {target}{until}{f' ({value:g})' if value else ''}")

    def find_fault(self, target, *kinds):
        now = self.kernel.now
        for fault in self.history.faults:
            if fault.target == target and fault.kind in kinds and fault.start <= now < fault.end:
                return fault
        return None

    def list_processes(self, *, host=None, service=None):
        return [
            process
            for process in self.records
            if process.is_alive
            and host in (None, process.host.name)
            and service in (None, _get_service_name(process))
        ]

    def start_process(self, service):
        while fault := self.find_fault(service.host, "pause", "suspend", "discarded_disk"):
            self.kernel.sleep_until(fault.end + 0.01)
        process = Process(f"{service.name}.{next(self._numbers)}", self.hosts[service.host])
        jobs = [
            job
            for job in self.scenario.jobs
            if job.runner == service.role and job.name not in self.removed_job_names
        ]
        is_long_lived = service.role not in ("script", "checker")
        record = self.records[process] = history.Process(
            process.name,
            service.host,
            service.role,
            service.is_checking,
            is_long_lived,
            tuple(job.name for job in jobs),
            self.kernel.now,
        )
        self.history.processes.append(record)
        if is_long_lived:
            self.log(f"{process.name} starts on {service.host}{', checking' * service.is_checking}")

        def run_main_thread():
            cw = self._clients[process] = self._build_client(
                alerts=[SimulatedChannel(self, name) for name in CHANNELS],
                heartbeat_url="http://heartbeat.invalid/ping",
            )
            PROGRAMS[service.role](self, cw, service, jobs)
            if not is_long_lived:
                self.exit_process()

        self.kernel.spawn(process, run_main_thread)
        return process

    def exit_process(self):
        """Wait for the current process's runs, and exit as the interpreter would."""
        process = self.kernel.process
        record = self.records[process]
        record.exit_start = self.kernel.now
        while any(run.process is record and run.outcome is None for run in self.history.runs):
            self.kernel.sleep(1)
        started_at = self.kernel.now
        self._clients[process].close()
        if self.kernel.now > started_at + 4.5 and not self._was_frozen_since(process, started_at):
            self._record_side_effect(
                f"{process.name} took {self.kernel.now - started_at:.1f} s to exit"
            )
        if record.is_long_lived:
            self.log(f"{process.name} exits")
        self._end_process(process)

    def is_exiting(self):
        return self.records[self.kernel.process].exit_start <= self.kernel.now

    def kill_process(self, process):
        record = self.records[process]
        record.was_killed = True
        self.log(f"{process.name} is killed")
        for run in self.history.runs:
            for each in (run, *(attempt for task in run.tasks for attempt in task.attempts)):
                if each.process is record and each.outcome is None:
                    each.outcome, each.end = "killed", self.kernel.now
        self._end_process(process)

    def _end_process(self, process):
        process.is_alive, self.records[process].end = False, self.kernel.now
        self.descriptors.release(process)
        if process is self.kernel.process:
            self.kernel.suspend()

    def _run_cron(self, service):
        job = next((job for job in self.scenario.jobs if job.runner == service.role), None)
        for slot in iter_slots(self.kernel, job.period if job else _CRON_CHECK_SECONDS):
            if job is None:
                self.kernel.sleep(7)
            is_host_down = self.find_fault(service.host, "pause", "suspend", "discarded_disk")
            if not is_host_down and (job is None or job.outcomes.get(slot) != "skip"):
                self.start_process(service)

    def _build_client(self, **options):
        self._patch.setenv("CRONWATCH_DIR", str(self.directory / self.kernel.process.host.name))
        return Cronwatch(self.store_url, app="shop", on_error=self._record_error, **options)

    def run_job(self, job, slot, call):
        """`call(function)` runs `function` under cronwatch."""
        kernel, plan = self.kernel, job.outcomes.get(slot, "ok")
        run = Run(
            f"run-{next(self._numbers)}",
            job,
            slot,
            self.records[kernel.process],
            kernel.now,
            kernel.get_wall_time(),
        )
        self.history.runs.append(run)
        expected = JobError(f"<{run.token}>") if plan == "fail" else object()
        body_times = []

        def run_body():
            body_times.append(kernel.now)
            task_plans = job.task_plans.get(slot, [])
            for task_plan in task_plans[::2]:
                self.task_queue.send_task(run, task_plan)
            kernel.sleep(random.Random(run.token).uniform(*RUN_SECONDS.get(plan, (0.2, 3))))
            for task_plan in task_plans[1::2]:
                self.task_queue.send_task(run, task_plan)
            body_times.append(kernel.now)
            if plan == "fail":
                raise expected
            return expected

        self.log(f"{job.name} {run.token} starts in {run.process.name} ({plan})")
        getcurrent().is_job = True
        try:
            result, run.outcome = call(run_body), "ok"
        except Exception as error:
            result, run.outcome = error, "failed"
        getcurrent().is_job, run.end = False, kernel.now
        if plan != "ok" or run.end > run.start + 4:
            self.log(f"{job.name} {run.token} ends: {run.outcome}")
        if result is not expected or (run.outcome == "failed") != (plan == "fail"):
            self._record_side_effect(f"{run.token} ended with {result!r}, not with {expected!r}")
        if body_times != [run.start, run.end]:
            self._record_side_effect(f"{run.token} was delayed, or was not called exactly once")

    def before_transaction(self):
        kernel, process = self.kernel, self.kernel.process
        if process not in self.records:
            return
        if getcurrent().is_job:
            self._record_side_effect(f"a job's thread in {process.name} used the store")
        self._transaction_counts[key := (process, kernel.now // 60)] += 1
        if self._transaction_counts[key] == _MAX_TRANSACTIONS_PER_MINUTE:
            self._record_side_effect(f"{process.name} floods the store with transactions")
            kernel.suspend()  # or the seed would take minutes
        kernel.sleep(_STORE_LATENCY)
        if fault := self.find_fault(process.host.name, "outage", "store_timeout", "driver_error"):
            if fault.kind == "driver_error":
                raise TypeError(_DRIVER_ERROR)
            if fault.kind == "store_timeout":
                kernel.sleep(min(_STORE_TIMEOUT, fault.end - kernel.now))
        elif (
            self.find_fault(_get_service_name(process), "flaky_connection")
            and kernel.now > self._flaky_at.get(process, 0) + _FLAKY_PERIOD
        ):
            self._flaky_at[process] = kernel.now
        else:
            return
        raise OperationalError(None, None, sqlite3.OperationalError("the connection failed"))

    def after_commit(self):
        if self.commit_hooks and (
            hook := self.commit_hooks.pop(_get_service_name(self.kernel.process), None)
        ):
            hook(self.kernel.process)

    def send_alert(self, channel, alert):
        kernel, process = self.kernel, self.kernel.process
        send = Send(channel, self.records[process], alert, kernel.now)
        self.history.sends.append(send)
        if getcurrent().is_job:
            self._record_side_effect(f"a job's thread in {process.name} used a channel")
        fault = self.find_fault(channel, "channel_error", "channel_timeout")
        hook = None if fault else self.send_hooks.pop(channel, None)
        if fault is None:
            send.is_delivered = True
            self.log(
                f"{channel} <- {process.name}: {alert.title} | {alert.text.partition('\nJob:')[0].replace('\n', ' | ')}"
            )
        if hook:
            hook(process)
        is_hanging = fault is not None and fault.kind == "channel_timeout"
        kernel.sleep(fault.end - kernel.now if is_hanging else _SEND_LATENCY)
        send.end = kernel.now
        if fault is not None:
            raise ConnectionError(f"{channel} is unreachable")

    def record_heartbeat(self):
        self.history.heartbeats.append(self.kernel.now)

    def _record_error(self, error):
        self.log(f"{self.kernel.process.name} on_error: {error!r}")
        if not isinstance(error, CronwatchError) and str(error) != _DRIVER_ERROR:
            self._record_side_effect(f"cronwatch has a defect that raised {error!r}")

    def _record_side_effect(self, description):
        self.history.side_effects.append((self.kernel.now, description))

    def _was_frozen_since(self, process, time):
        return any(
            fault.target in (process.name, process.host.name)
            and fault.kind in ("freeze", "pause", "suspend")
            and fault.end > time
            for fault in self.history.faults
        )

    def _read_stored_runs(self):
        with self._build_client(alerts=[]) as cw:
            self.history.stored_runs = {
                job.name: cw.runs(job.name, 1_000) for job in self.scenario.jobs
            }


def _get_service_name(process):
    return process.name.partition(".")[0]


def simulate(seed, store_url=None):
    """Return the history of `seed`. `store_url` is an empty database; the default is SQLite."""
    with tempfile.TemporaryDirectory(prefix="cronwatch-simulation-") as directory:
        return World(build_scenario(seed), Path(directory), store_url).run()

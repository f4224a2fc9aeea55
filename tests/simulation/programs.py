"""The user's programs. They use only the public client and the adapter kit."""

from functools import partial

from cronwatch.adapter import (
    Attempt,
    BaseWatch,
    Entry,
    EntrySnapshot,
    Timing,
    call_in_run,
    parse_cron_candidate,
)

# A slot that a frozen process reaches later than this is not run.
_MISFIRE_SECONDS = 20


def format_cron(job):
    return f"*/{job.period // 60} * * * *"


def iter_slots(kernel, period):
    """Block until each slot, and yield its true time."""
    while True:
        slot = (int(kernel.now) // period + 1) * period
        kernel.sleep_until(slot + 0.01)
        if kernel.now < slot + _MISFIRE_SECONDS:
            yield slot


class Scheduler:
    def __init__(self, jobs):
        self.jobs = jobs

    def fire(self, job, due, function):
        return function()


def _build_timing(job):
    cron = format_cron(job)
    return Timing(
        key=f"simulated {cron}",
        label=cron,
        get_next_time=lambda previous: (previous // job.period + 1) * job.period,
        candidate=parse_cron_candidate(tuple(cron.split()), "UTC", either_day=True),
    )


class Watch(BaseWatch):
    integration = "simulated"

    def validate_target(self, target):
        return target

    def install_hooks(self, target, link):
        def fire(original, job, due, function):
            attempt = Attempt(job.name, due)
            link.runs.record_dispatch(attempt, "a thread")
            return call_in_run(link.runs.create_run(attempt), original, [job, due, function], {})

        snapshot = EntrySnapshot([Entry(job.name, _build_timing(job)) for job in target.jobs])
        link.patch_method(target, "fire", fire)
        link.register_scheduler(list_entries=lambda: snapshot).started()


def _declare_job(cw, job):
    return cw.job(
        job.name, schedule=format_cron(job), timezone="UTC", grace=job.grace, timeout=job.timeout
    )


def _start_timer(world, job, call):
    """Run each slot of `job` on its own thread, through `call(function)`, until the process exits."""
    kernel = world.kernel

    def fire_slots():
        for slot in iter_slots(kernel, job.period):
            if job.outcomes.get(slot) != "skip" and not world.is_exiting():
                kernel.spawn(kernel.process, world.run_job, job, slot, call)

    kernel.spawn(kernel.process, fire_slots)


def run_scheduler(world, cw, service, jobs):
    def call(job, function):
        due = world.kernel.get_wall_time() // job.period * job.period
        return scheduler.fire(job, due, function)

    scheduler = Scheduler(jobs)
    options = {job.name: {"grace": job.grace, "timeout": job.timeout} for job in jobs}
    Watch(cw, jobs=options, source="main", check=service.is_checking).attach(scheduler)
    for job in jobs:
        _start_timer(world, job, partial(call, job))


def run_worker(world, cw, service, jobs):
    for job in jobs:
        decorate = _declare_job(cw, job)
        _start_timer(world, job, lambda function, decorate=decorate: decorate(function)())
    if any(job.task_plans for job in world.scenario.jobs):
        world.task_queue.start_consumer(cw)
    if service.is_checking:
        cw.start()


def run_script(world, cw, service, jobs):
    [job] = jobs
    decorate, slot = _declare_job(cw, job), int(world.kernel.now) // job.period * job.period
    world.run_job(job, slot, lambda function: decorate(function)())


def run_checker(world, cw, service, jobs):
    cw.check()


PROGRAMS = {
    "scheduler": run_scheduler,
    "worker": run_worker,
    "web": run_worker,
    "script": run_script,
    "checker": run_checker,
}

"""Seeded random inputs: both implementations get the same ones, and neither is tuned to them."""

import random
import time

lazy from apscheduler.schedulers.background import BackgroundScheduler
lazy from celery import Celery
lazy from celery.schedules import crontab

ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Sydney"]


def _generate_entries(seed, count):
    """Yield pairs of a zone and either cron fields or an interval in seconds."""
    generator = random.Random(seed)
    for _ in range(count):
        minute, hour = generator.randrange(60), generator.randrange(24)
        yield (
            generator.choice(ZONES),
            generator.choice(
                [
                    {"minute": minute, "hour": hour},
                    {"minute": minute, "hour": hour},
                    {
                        "minute": minute,
                        "hour": hour,
                        "day_of_week": generator.choice(["mon", "mon-fri"]),
                    },
                    {"minute": minute, "hour": hour, "day": generator.randint(1, 28)},
                    {"minute": minute},
                    {
                        "minute": f"*/{generator.choice([5, 10, 15, 30])}",
                        "hour": f"{hour // 2}-{hour}",
                    },
                    generator.randrange(600, 86_400),
                ]
            ),
        )


def build_apscheduler(seed, count):
    scheduler = BackgroundScheduler()
    for index, (zone, times) in enumerate(_generate_entries(seed, count)):
        is_cron = isinstance(times, dict)
        kind, fields = ("cron", times) if is_cron else ("interval", {"seconds": times})
        scheduler.add_job(time.time, kind, id=f"entry-{index}", timezone=zone, **fields)
    return scheduler


def _do_nothing():
    pass


def build_celery_app(seed, count):
    """An app has one zone, and the peer needs a task for each entry."""
    app = Celery("bench", broker="memory://")
    app.conf.timezone = "Europe/Berlin"
    for index, (_, times) in enumerate(_generate_entries(seed, count)):
        if isinstance(times, dict):
            times = crontab(day_of_month=times.pop("day", "*"), **times)
        name = app.task(_do_nothing, name=f"task-{index}").name
        app.conf.beat_schedule[name] = {"task": name, "schedule": times}
    app.finalize()
    return app


def populate_store(implementation, seed, count, runs_per_job):
    """Create `count` hourly jobs, each with `runs_per_job` on-time runs up to the present."""
    generator, now = random.Random(seed), time.time() // 60 * 60 + 30
    implementation.simulated_time = start = now - runs_per_job * 3_600
    client, jobs = implementation.create_client(), []
    for index in range(count):
        first_slot = start + 30 + 60 * generator.randrange(60)
        zone = generator.choice([zone for zone in ZONES if zone != "Asia/Kolkata"])  # whole hours
        schedule = f"{int(first_slot // 60 % 60)} * * * *"
        jobs.append(
            (first_slot, index, client.job(f"job-{index}", schedule=schedule, timezone=zone))
        )
    for hour in range(runs_per_job):
        for first_slot, _, job in sorted(jobs):
            implementation.simulated_time = first_slot + hour * 3_600 + 1
            with job.run():
                implementation.simulated_time += generator.random()
    implementation.simulated_time = now
    implementation.flush()

"""How entries are named and matched."""

from tests.support.simulated_scheduler import nothing

SCRIPT = """
    from apscheduler.schedulers.background import BackgroundScheduler
    from cronwatch import Cronwatch
    from cronwatch_apscheduler import Watch

    def export(): pass
    def purge(): pass

    scheduler, cw = BackgroundScheduler(), Cronwatch(app="shop")
    scheduler.add_job(export, "cron", hour=1, id="payroll")
    scheduler.add_job(purge, "cron", hour=1, id="cleanup")
    scheduler.add_job(export, "cron", hour=2)
    Watch(cw, exclude=["export", "shop.purge"]).attach(scheduler).sync()
    print([job.name for job in cw.jobs()])
"""


def test_script_matches_as_the_imported_module_does(subprocesses):
    assert subprocesses.run(SCRIPT, name="shop.py").strip() == "['payroll']"


def test_named_entry_keeps_its_job_when_another_is_removed(realtime_client, start_scheduler):
    def deploy_jobs(*labels):
        scheduler = start_scheduler()
        for label in labels:
            scheduler.add_job(nothing, "cron", hour=4, name=label)
        scheduler.watch.sync()
        scheduler.shutdown()
        return {job.description: job.name for job in realtime_client.jobs() if job.schedule}

    names = deploy_jobs("backup", "covers")
    assert names["covers"].endswith(".nothing (covers)")
    assert deploy_jobs("covers") == {"covers": names["covers"]}

"""Excluded job stores, and job stores in a forked copy of a scheduler."""

import pytest
from apscheduler.events import EVENT_JOB_EXECUTED
from apscheduler.jobstores.memory import MemoryJobStore
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore

from cronwatch_apscheduler import Watch
from tests.support.health import list_problem_texts
from tests.support.simulated_scheduler import nothing

FORKING_APP = """
    import ctypes, os, sys, threading, time
    from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
    from apscheduler.schedulers.background import BackgroundScheduler
    from cronwatch import Cronwatch
    from cronwatch_apscheduler import Watch

    cw = Cronwatch(app="shop", on_error=lambda error: print("ERROR", error))
    scheduler = BackgroundScheduler(jobstores={"shared": SQLAlchemyJobStore("sqlite:///jobs.db")})
    Watch(cw, exclude="ignored", check=False).attach(scheduler)
    scheduler.start()
    scheduler.add_job(time.time, "interval", hours=1, id="early")
    cw.check()
    # Like uWSGI, libc's fork runs none of Python's hooks.
    pid = os.fork() if sys.argv[1] == "python" else ctypes.PyDLL(None).fork()
    if pid == 0:
        inherited_threads = set(threading.enumerate())
        scheduler.add_job("time:time", "interval", hours=1, id="stored", jobstore="shared")
        for job_id in ("ignored", "late", "later"):
            scheduler.add_job(time.time, "interval", hours=1, id=job_id)
        print("NEW THREADS", set(threading.enumerate()) - inherited_threads)
        os._exit(0)
    os.waitpid(pid, 0)
"""


@pytest.mark.parametrize("fork_function", ["python", "libc"])
def test_job_added_to_memory_store_of_forked_copy_is_reported_once(
    subprocesses, realtime_client, fork_function
):
    output = subprocesses.run(FORKING_APP, args=[fork_function])
    assert output.count("ERROR") == 1
    assert "NEW THREADS set()" in output
    assert "ERROR job 'late' (time.time) was added or modified in a forked copy" in output
    [problem] = list_problem_texts(realtime_client)
    assert "'late'" in problem


@pytest.mark.parametrize("exclude_stores", ["renewals", ["renewals"]])
def test_excluded_store_is_not_read_and_its_jobs_still_run(
    realtime_client, start_scheduler, tmp_path, exclude_stores
):
    listings, calls = [], []

    store = SQLAlchemyJobStore(f"sqlite:///{tmp_path}/jobs.db")
    store.get_all_jobs = lambda: listings.append(1) or []
    scheduler = start_scheduler({"exclude_stores": exclude_stores}, jobstores={"renewals": store})
    scheduler.add_listener(lambda event: calls.append(event.job_id), EVENT_JOB_EXECUTED)
    scheduler.add_job(nothing, "cron", minute=0, id="renewal", jobstore="renewals")
    scheduler.add_job(nothing, "cron", minute=0, id="job")
    scheduler.run_until("2027-06-01T01:30")
    assert realtime_client.check_new_alert_kinds() == []
    assert (realtime_client.get_job_names(), listings) == (["job"], [])
    assert sorted(calls) == ["job", "renewal"]


def test_unknown_excluded_store_is_reported_until_it_is_added(realtime_client, start_scheduler):
    scheduler = start_scheduler({"exclude_stores": ["Renewals"]})
    expected = "exclude_stores names 'Renewals', but the scheduler's job stores are ['default']"
    assert list_problem_texts(realtime_client) == [expected]
    assert len(realtime_client.take_errors()) == 1
    scheduler.add_jobstore(MemoryJobStore(), "Renewals")
    assert list_problem_texts(realtime_client) == []


@pytest.mark.parametrize("value", [1, [MemoryJobStore()]])
def test_exclude_stores_takes_only_aliases(cw, value):
    with pytest.raises(ValueError, match="exclude_stores must be a list of job store aliases"):
        Watch(cw, exclude_stores=value)

"""The keys of `jobs=`: globs, precedence, and keys that match nothing."""

import pytest

from cronwatch.adapter import Entry, EntrySnapshot
from tests.adapters.custom_watch import HOURLY, attach_watch, build_snapshot
from tests.support.health import list_problem_texts


def start_scheduler(client, snapshot, **options):
    poller = attach_watch(client, check=False, **options).link.register_scheduler()
    poller.push_snapshot(snapshot)
    poller.started()
    client.flush()
    return poller


def start_worker(client, tasks, **options):
    link = attach_watch(client, check=False, **options).link
    link.register_queue(
        is_task=tasks.__contains__, recognize_send=lambda *_: None, list_tasks=lambda: tasks
    )
    link.worker_started()
    return link


def list_problems_after_startup(client, clock):
    clock.advance(minutes=6)
    client.check()
    texts = list_problem_texts(client)
    assert sorted(client.take_errors()) == sorted(texts)
    return texts


@pytest.mark.parametrize(
    ("key", "name", "is_match"),
    [
        ("report.*", "report.daily", True),
        ("report.?", "report.daily", False),
        (" report\t", "report", True),
        ("report[1]", "report[1]", True),
        ("report[1]", "report1", False),
        ("*[1]", "report[1]", True),
        ("sync (* * * * *)", "sync (* * * * *)", True),
        ("sync (* * * * *)", "sync (0 * * * *)", False),
        ("sync (cron[hour='*'])", "sync (cron[hour='2'])", False),
    ],
)
def test_key_matching(cw, key, name, is_match):
    start_scheduler(cw, build_snapshot(name), jobs={key: {"tags": ["matched"]}})
    assert ("matched" in cw.get_job_status(name).tags) == is_match


def test_exact_key_outranks_globs_and_later_glob_outranks_earlier(cw):
    jobs = {key: {"description": key} for key in ("mail.send", "*", "mail.*")}
    start_scheduler(cw, build_snapshot("export", "mail.fetch", "mail.send"), jobs=jobs)
    assert [job.description for job in cw.jobs()] == ["*", "mail.*", "mail.send"]


def test_glob_opts_tasks_in(cw):
    jobs = {"mail.*": {}, "report.*": {"schedule": "@daily"}}
    tasks = ["mail.send", "mail.spam", "report.build", "resize"]
    link = start_worker(cw, tasks, jobs=jobs, exclude="mail.spam")
    link.sync()
    assert cw.get_job_names() == ["report.build"]
    watched = [task for task in tasks if link.tasks.resolve_attempt(task, None)]
    assert watched == ["mail.send", "report.build"]


def test_mistyped_key_is_reported_once_until_it_matches(cw, clock):
    jobs = {"nightly-reprot": {"schedule": "every 1m"}}
    poller = start_scheduler(cw, build_snapshot("nightly-report"), jobs=jobs)
    assert (cw.check(), cw.errors) == ([], [])
    [text] = list_problems_after_startup(cw, clock)
    assert text.startswith("jobs['nightly-reprot']")
    assert text.endswith("did you mean 'nightly-report'?")
    clock.advance(minutes=30)
    assert (cw.check(), cw.errors, list_problem_texts(cw)) == ([], [], [text])
    poller.push_snapshot(build_snapshot("nightly-reprot"))
    assert list_problem_texts(cw) == []


def test_key_that_another_process_matches_is_not_reported(cw, make_client, clock):
    jobs = {"payroll": {}, "shop.export": {}, "shop.ex*": {}}
    entry = Entry("payroll", HOURLY, aliases=("shop.export",))
    start_scheduler(make_client(clock=clock), EntrySnapshot([entry]), jobs=jobs)
    start_scheduler(cw, build_snapshot("other"), jobs=jobs, source="second")
    start_worker(cw, ["resize"], jobs=jobs)
    assert list_problems_after_startup(cw, clock) == []


def test_worker_without_a_scheduler_reports_only_typos_of_tasks(cw, clock):
    start_worker(cw, ["mail.send"], jobs={"mail.sedn": {}, "mail.send": {}, "nightly": {}})
    [text] = list_problems_after_startup(cw, clock)
    assert text.endswith("did you mean 'mail.send'?")


def test_scheduler_without_entries_is_reported_until_it_has_one(cw, clock):
    poller = start_scheduler(cw, build_snapshot())
    assert (cw.check(), cw.errors) == ([], [])
    [text] = list_problems_after_startup(cw, clock)
    assert "has shown no entries" in text
    poller.push_snapshot(build_snapshot("job"))
    assert list_problem_texts(cw) == []
    poller.push_snapshot(build_snapshot())
    assert list_problems_after_startup(cw, clock) == []

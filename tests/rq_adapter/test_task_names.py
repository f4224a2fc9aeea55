"""Which names a task answers to."""

import sys

import pytest

from cronwatch_rq.tasks import is_task, list_functions

CLASSES = """
    class Runner:
        @classmethod
        def handle(cls): pass
        def sweep(self): pass

    class Housekeeping(Runner): pass
"""


def test_opted_in_task_is_matched_by_its_real_name(project, realtime_client):
    names = ["runners.Housekeeping.handle", "runners.Housekeeping.sweep", "tasks.work"]
    project.watch_options = {"jobs": {name: {} for name in names}}
    project.subprocesses.write_file("runners.py", CLASSES)
    project.subprocesses.run(
        f"""
        import redis, rq, runners
        queue = rq.Queue(connection=redis.Redis.from_url({project.url!r}))
        queue.enqueue(runners.Runner.handle)
        queue.enqueue(runners.Housekeeping.handle)
        queue.enqueue(runners.Housekeeping().sweep)
        queue.enqueue("tasks.work", description="cleanup(old)")
        queue.enqueue("os.getpid", description="tasks.work()")
        """
    )
    project.start_worker("--burst").finish()
    assert realtime_client.get_job_names() == names
    assert [realtime_client.get_run_statuses(name) for name in names] == [["ok"]] * 3


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("billing.jobs.tasks.export", True),
        ("billing.jobs.tasks.Report.inherited", True),
        ("billing.jobs.tasks.exprot", False),
        ("billing.jobs.taks.export", False),
        ("biling.jobs.tasks.export", False),
        ("billing.jobs.tasks.*", False),
        ("nightly", False),
    ],
)
def test_tasks_are_found_without_an_import(tmp_path, monkeypatch, name, expected):
    directory = tmp_path / "billing" / "jobs"
    directory.mkdir(parents=True)
    (directory.parent / "__init__.py").touch()
    (directory / "tasks.py").write_text("def export(): pass\nclass Report(Base): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert is_task(name) == expected
    assert list(list_functions(["billing.jobs.tasks.*"])) == ["billing.jobs.tasks.export"]
    assert "billing" not in sys.modules

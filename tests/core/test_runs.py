"""Recording a run, in any of its forms, does not change the job's behaviour."""

import asyncio
import inspect
import socket
import sys
import threading
import types

import pytest

import cronwatch
from cronwatch.store.sqlite_connection import SqliteConnection
from tests.support.client import run_successfully
from tests.support.waiting import wait_until


def test_decorator_preserves_signature_and_result(cw):
    @cw.job("add")
    def add(a: int, b: int = 2) -> int:
        """Add."""
        cronwatch.current().metric("sum", a + b)
        return a + b

    assert add(1, b=3) == 4
    assert (add.__name__, add.__doc__) == ("add", "Add.")
    assert str(inspect.signature(add)) == "(a: int, b: int = 2) -> int"
    assert cw.runs("add")[0].metrics == {"sum": 4}
    assert cronwatch.current() is None


def test_interleaved_coroutines_keep_their_own_runs(cw):
    @cw.job("fetch")
    async def fetch(word):
        await asyncio.sleep(0)
        cronwatch.current().log(word)
        return word

    async def main():
        async with cw.job("outer").run() as outer:
            words = await asyncio.gather(fetch("a"), fetch("b"))
            assert cronwatch.current() is outer
        return words

    assert inspect.iscoroutinefunction(fetch)
    assert asyncio.run(main()) == ["a", "b"]
    assert sorted(run.output for run in cw.runs("fetch")) == ["a", "b"]
    assert cw.get_run_statuses("outer") == ["ok"]


@pytest.mark.parametrize(
    ("error", "status"),
    [(KeyboardInterrupt(), "failed"), (SystemExit(3), "failed"), (SystemExit(0), "ok")],
)
def test_base_exceptions_propagate(cw, error, status):
    with pytest.raises(type(error)) as exc_info, cw.job("job").run():
        raise error
    assert exc_info.value is error
    assert cw.get_run_statuses("job") == [status]


def test_generator_function_is_rejected(cw):
    with pytest.raises(TypeError, match="generator"):
        cw.job("job")(lambda: (yield))


def test_job_thread_opens_no_database_or_network_connection(cw, monkeypatch):
    threads = []
    for owner, name in ((SqliteConnection, "__init__"), (socket.socket, "connect")):
        original = getattr(owner, name)

        def spy(*args, original=original, **kwargs):
            threads.append(threading.current_thread())
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, spy)
    run_successfully(cw.job("job"))
    wait_until(lambda: threads)
    assert threading.current_thread() not in threads


def test_unencodable_and_invalid_values_do_not_prevent_storing_run(cw):
    class UnprintableError(Exception):
        def __str__(self):
            raise RuntimeError

    with pytest.raises(UnprintableError), cw.job("job").run() as run:  # noqa: PT012
        run.log("nul \0 and a lone \ud800")
        run.metric("nan", float("nan"))
        run.metric("finite", 1.5)
        raise UnprintableError
    [stored_run] = cw.runs("job")
    assert (stored_run.output, stored_run.metrics) == (
        r"nul \x00 and a lone \ud800",
        {"finite": 1.5},
    )
    assert "UnprintableError" in stored_run.error
    assert cw.take_errors() == ["metric 'nan' of job 'job' is not a finite number"]


def test_output_keeps_its_head_and_tail(cw):
    with cw.job("job").run() as run:
        for number in range(20_000):
            run.log(f"line {number}")
    output = cw.runs("job")[0].output
    assert output.startswith("line 0\nline 1\n")
    assert output.endswith("line 19998\nline 19999")
    assert 15_000 < len(output.encode()) <= 16 * 1024


def test_runs_are_listed_newest_first_up_to_limit(cw, clock):
    job = cw.job("job")
    for _ in range(5):
        clock.advance(seconds=1)
        run_successfully(job)
    assert [run.started_at.second for run in cw.runs("job", limit=3)] == [15, 14, 13]


def test_exception_in_on_error_does_not_reach_job(make_client, caplog):
    cw = make_client(on_error=lambda error: 1 / 0)
    with cw.job("job").run() as run:
        run.metric("text", "many")
    assert cw.get_run_statuses("job") == ["ok"]
    assert "on_error raised ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("module", ["asyncio.events", "greenlet"])
def test_run_is_recorded_while_module_is_partially_imported(cw, monkeypatch, module):
    job = cw.job("job")
    cw.flush()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module, types.ModuleType(module))
        job(lambda: None)()
    assert cw.get_run_statuses("job") == ["ok"]

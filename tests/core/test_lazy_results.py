"""A decorated function that returns a coroutine or generator, which its caller may not execute."""

import asyncio

import pytest

import cronwatch


async def fetch_total(error=None):
    await asyncio.sleep(0)
    cronwatch.current().log("fetched")
    if error:
        raise error
    return 7


def generate_rows():
    yield (yield 1)


async def generate_rows_async():
    yield (yield 1)


@pytest.mark.parametrize("function", [generate_rows, generate_rows_async])
def test_discarded_generator_fails_the_run(cw, function):
    cw.job("job")(lambda: function())()
    assert cw.get_run_statuses("job") == ["failed"]
    assert "generator that nothing will iterate" in cw.runs("job")[0].error


def test_discarded_coroutine_fails_the_run_and_warns_once(cw):
    with pytest.warns(RuntimeWarning, match="'fetch_total' was never awaited") as warnings:
        cw.job("job")(lambda: fetch_total())()
    assert len(warnings) == 1
    assert cw.get_run_statuses("job") == ["failed"]
    assert "coroutine that nothing will await" in cw.runs("job")[0].error


def test_awaited_coroutine_decides_the_outcome_and_holds_the_guard(cw):
    call_job = cw.job("job", overlap=False)(lambda *args: fetch_total(*args))
    coroutine = call_job()
    assert cronwatch.current() is None
    assert call_job() is None
    assert asyncio.run(coroutine) == 7
    with pytest.raises(ValueError, match="invalid"):
        asyncio.run(call_job(ValueError("invalid")))
    outcomes = sorted((run.status, run.output or "") for run in cw.runs("job"))
    assert outcomes == [("failed", "fetched"), ("ok", "fetched"), ("skipped", "")]


def test_consumed_generators_keep_their_protocol_and_succeed(cw):
    generator = cw.job("job")(lambda: generate_rows())()
    assert (next(generator), generator.send(2)) == (1, 2)
    generator.close()

    async def consume_generators():
        call_job = cw.job("job")(lambda: generate_rows_async())
        generator = call_job()
        assert (await anext(generator), await generator.asend(2)) == (1, 2)
        await generator.aclose()
        assert [row async for row in call_job()] == [1, None]

    asyncio.run(consume_generators())
    assert cw.get_run_statuses("job") == ["ok"] * 3

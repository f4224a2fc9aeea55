"""slow, budget, floor and expect."""

import re

import pytest

import cronwatch


def record_run(job, clock, seconds=0, **metrics):
    with job.run() as run:
        clock.advance(seconds=seconds)
        for name, value in metrics.items():
            run.metric(name, value)


def test_fixed_max_duration(cw, clock):
    job = cw.job("job", max_duration="5s")
    for seconds, expected_kinds in ((5, []), (6, ["slow"]), (9, []), (5, ["recovered"])):
        record_run(job, clock, seconds)
        assert cw.check_new_alert_kinds() == expected_kinds
    assert "it took 6s, past its max_duration of 5s" in cw.alerts[0].text


@pytest.mark.parametrize(
    ("past_durations", "seconds", "expected_kinds"),
    [
        ([20] * 4, 500, []),
        ([20] * 5, 40, []),
        ([20] * 5, 41, ["slow"]),
        ([1] * 9, 10, []),
        ([1] * 9, 11, ["slow"]),
        ([500] + [20] * 19, 41, ["slow"]),
    ],
)
def test_learned_max_duration(cw, clock, past_durations, seconds, expected_kinds):
    job = cw.job("job")
    for duration in [*past_durations, seconds]:
        record_run(job, clock, duration)
    assert cw.check_new_alert_kinds() == expected_kinds


def test_fixed_budgets_and_floors(cw, clock):
    job = cw.job("job", budget={"cost": 2}, floor={"rows": 10})
    for metrics, expected_kinds in (
        ({"cost": 2, "rows": 10}, []),
        ({"cost": 2.5, "rows": 0}, ["budget"]),
        ({"cost": 1, "rows": 9}, []),
        ({"cost": 1, "rows": 99}, ["recovered"]),
    ):
        record_run(job, clock, **metrics)
        assert cw.check_new_alert_kinds() == expected_kinds
    assert (
        cw.alerts[0].cause == "cost is 2.5, above its budget of 2; rows is 0, below its floor of 10"
    )


@pytest.mark.parametrize(
    ("options", "rows", "expected_kinds"),
    [
        ({"budget": "auto"}, 200, []),
        ({"budget": "auto"}, 201, ["budget"]),
        ({"floor": {"rows": " Auto"}}, 50, []),
        ({"floor": {"rows": "auto"}}, 49, ["budget"]),
    ],
)
def test_learned_budgets_and_floors(cw, clock, options, rows, expected_kinds):
    job = cw.job("job", **options)
    for row_count in [100] * 5 + [rows]:
        record_run(job, clock, rows=row_count)
    assert cw.check_new_alert_kinds() == expected_kinds


@pytest.mark.parametrize(
    "expect", ["3 rows", re.compile(r"^\d+ rows$"), lambda text: text.endswith("rows")]
)
@pytest.mark.parametrize(
    ("logged", "returned", "status"),
    [("3 rows", None, "ok"), (None, "3 rows", "ok"), ("none", 3, "failed"), (None, None, "failed")],
)
def test_expect_matches_output_or_return_value(cw, expect, logged, returned, status):
    @cw.job("job", expect=expect)
    def produce_output():
        if logged:
            cronwatch.current().log(logged)
        return returned

    assert produce_output() == returned
    assert cw.get_run_statuses("job") == [status]


def test_expect_matches_text_in_truncated_output(cw):
    with cw.job("job", expect="line 9000").run() as run:
        for number in range(20_000):
            run.log(f"line {number}")
    assert cw.get_run_statuses("job") == ["ok"]


def test_expect_function_error_fails_run_without_propagating(cw):
    assert cw.job("job", expect=lambda text: 1 / 0)(lambda: 7)() == 7
    assert "ZeroDivisionError" in cw.runs("job")[0].error


@pytest.mark.parametrize(
    "options",
    [
        {"budget": 5},
        {"floor": {"rows": "many"}},
        {"budget": "always"},
        {"expect": 3},
        {"max_duration": "long"},
        {"once": "yes"},
    ],
)
def test_invalid_option_error_names_the_option(cw, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}="):
        cw.job("job", **options)


@pytest.mark.parametrize(
    ("before", "after", "kind", "is_learned"),
    [
        ({"seconds": 20}, {"seconds": 90}, "slow", True),
        ({"rows": 100}, {"rows": 900}, "budget", True),
        ({"rows": 100}, {"rows": 10}, "budget", True),
        ({"rows": 100}, {"rows": 0}, "budget", False),
    ],
)
def test_exceeded_learned_limit_is_frozen_for_twenty_runs(
    cw, clock, before, after, kind, is_learned
):
    job = cw.job("job", budget="auto", floor="auto")
    for arguments in [before] * 6 + [after] * 20:
        record_run(job, clock, **arguments)
    assert cw.check_new_alert_kinds() == [kind]
    record_run(job, clock, **after)
    assert cw.check_new_alert_kinds() == ["recovered"] * is_learned


def test_recurring_slow_runs_raise_learned_limit(cw, clock):
    job = cw.job("job")
    for seconds in ([20] * 6 + [90]) * 4:
        record_run(job, clock, seconds)
    assert cw.check_new_alert_kinds() == ["slow", "recovered"]


@pytest.mark.parametrize(("logged", "status"), [("done", "ok"), ("started", "failed")])
def test_expect_matches_output_logged_before_resume(cw, logged, status):
    job = cw.job("job", expect="done")
    run = job.start()
    run.log(logged)
    resumed = job.resume(run.id)
    resumed.log("closing")
    resumed.finish()
    assert [(stored_run.status, stored_run.output) for stored_run in cw.runs("job")] == [
        (status, f"{logged}\nclosing")
    ]

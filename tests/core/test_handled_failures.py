"""`run.fail`, for a job that handles its own exceptions."""

import pytest

import cronwatch


def test_handled_exception_fails_run_and_keeps_return_value(cw):
    @cw.job("job", expect="absent")
    def import_rows():
        try:
            raise OSError("disk full, password=hunter2")
        except OSError as error:
            cronwatch.current().fail(error)
        return 7

    assert import_rows() == 7
    [alert], [run] = cw.check(), cw.runs("job")
    assert (alert.kind, run.status) == ("failed", "failed")
    assert "OSError: disk full" in alert.text
    assert "in import_rows" in run.error
    assert "hunter2" not in run.error


@pytest.mark.parametrize(
    ("error", "expected_error"),
    [("3 rows rejected", "3 rows rejected"), (" \n", "run.fail() was called"), (503, "503")],
)
def test_first_error_outranks_later_errors_and_skip(cw, error, expected_error):
    with cw.job("job").run() as run:
        with run.step("upload"):
            run.fail(error)
        run.fail("second error")
        run.skip("nothing new")
    [run] = cw.runs("job")
    assert (run.status, run.error, run.step) == ("failed", expected_error, "upload")


def test_raised_exception_outranks_handled_error(cw):
    with pytest.raises(KeyError), cw.job("job").run() as run:  # noqa: PT012
        run.fail("handled")
        raise KeyError("raised")
    assert "KeyError: 'raised'" in cw.runs("job")[0].error


def test_failure_does_not_carry_over_to_reused_run(cw):
    run = cw.job("job").run()
    with run:
        run.fail("handled")
    run.fail("after the end")
    with run:
        pass
    assert cw.get_run_statuses("job") == ["failed", "ok"]

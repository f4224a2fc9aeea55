import pytest

from cronwatch.sources.crontab.conditions import split_conditions
from tests.support.crontab import list_entry_lines, run_line


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (r"[ -d / ] && test $(date +\%Y) -lt 2000 && echo ran", "skipped"),
        ("command -v no-such-program >/dev/null && echo ran", "skipped"),
        ("[ -f / ] || [ -d / ] && { echo ran; exit 1; }", "failed"),
        ("[ a -eq 1 ] 2>/dev/null && echo ran", "failed"),
        ("[ -d / ] && if [ ! -d / ]; then echo ran; fi", "skipped"),
        ("if test -d /; then cat; fi%input", "ok"),
        ("cd /usr && [ -d bin ] && pwd", "ok"),
        ("cd /no-such-directory && [ -d bin ] && pwd", "failed"),
    ],
)
def test_false_condition_is_skipped_run_with_same_result(declare, host_client, command, status):
    original = f"0 3 * * * {command}"
    result, expected = run_line(list_entry_lines(declare(original).out)[0]), run_line(original)
    assert (result.returncode, result.stdout) == (expected.returncode, expected.stdout)
    (name,) = host_client.get_job_names()
    assert [run.status for run in host_client.runs(name)] == [status]


@pytest.mark.parametrize(
    "command",
    [
        "[ -f a ] && b || c",
        "[ -f a ] && b; c",
        "a; [ -f b ] && c",
        "a && [ -f b ] && c",
        "[ -f a ] && b &",
        "[ -f a ] || b",
        "[ -f a ] && [ -f b ]",
        "test -f a | b && c",
        "[ -n ${a:=b} ] && echo $a",
        "[[ -f a && -f b ]] || c",
        "cd /a && [ -f b ] || [ -f c ] && d",
        "[ -f a ] && case $b in c) d;; esac",
        "[ -f a ] && echo 'b",
        "[ -f a ] &&",
        "if [ -f a ]; then b; else c; fi",
        "if [ -f a ]; then b; fi; c",
        "if [ -f a ]; then b; fi > c",
        "if [ -f a ]; then b; fi | if c; then d; fi",
        "if a; then b; fi",
    ],
)
def test_other_lists_are_not_split(command):
    assert split_conditions(command, "/bin/sh") == (command, None, None)


@pytest.mark.parametrize(
    ("condition", "body"),
    [
        ('[ "$(a "b;" || c)" = "d && e" ]', "f '||' \\; | g 2>&1 && h;"),
        ("! test -f a", "(b; c || d) &>/dev/null # e; f"),
        ("[ `a; b` ]", "for c in d; do echo done; done"),
    ],
)
def test_nested_and_quoted_operators_do_not_end_list(condition, body):
    command = f"{condition} && {body}"
    assert split_conditions(command, "/bin/bash") == (body, condition, None)
    assert split_conditions(command, "/usr/bin/fish") == (command, None, None)

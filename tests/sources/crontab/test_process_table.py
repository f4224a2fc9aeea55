"""A job that searches the process table gets the same result under a printed line."""

import subprocess
import sys
import uuid

import pytest

from tests.support.crontab import list_entry_lines, run_line

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the process title needs /proc")


@pytest.mark.parametrize(
    "template",
    [
        "./{name}",
        "test $(pgrep -fc '[g]{suffix}') -gt 0 && echo {name}",
        "if test $(pgrep -fc '[g]{suffix}') -gt 0; then echo {name}; fi",
    ],
)
def test_search_by_arguments_has_same_result(declare, tmp_path, template):
    suffix = uuid.uuid4().hex[:8]
    script = tmp_path / f"g{suffix}"
    script.write_text(f"#!/bin/sh\npgrep -fc {script.name}\n")
    script.chmod(0o700)
    original = "0 3 * * * " + template.format(name=script.name, suffix=suffix)
    line = list_entry_lines(declare(original, "--user").out)[0]
    result, expected = (run_line(each, cwd=tmp_path) for each in (line, original))
    assert result.stdout == expected.stdout != ""


def test_wrapper_is_not_named_python():
    command = [sys.executable, "-m", "cronwatch", "--app", "shop", "exec", "job", "--"]
    script = "ps -o comm= -p $PPID; ps -o args= -p $PPID"
    output = subprocess.check_output([*command, "sh", "-c", script], text=True)
    assert output.split() == ["cronwatch", "cronwatch", "exec"]

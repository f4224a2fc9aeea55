"""Runs crontab lines as a cron daemon does."""

import re
import subprocess


def list_entry_lines(output):
    return [line for line in output.splitlines() if not line.startswith("#")]


def run_line(line, *, cwd=None, **variables):
    """Run a line of a user's crontab that has five time fields."""
    text = line.split(None, 5)[5].removeprefix("-n ")
    command, *input_lines = [part.replace("\\%", "%") for part in re.split(r"(?<!\\)%", text)]
    return subprocess.run(
        ["/bin/sh", "-c", command],
        input="".join(f"{input_line}\n" for input_line in input_lines),
        env={"PATH": "/usr/bin:/bin", **variables},
        cwd=cwd,
        capture_output=True,
        text=True,
    )

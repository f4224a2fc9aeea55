"""The entry point of a process that runs only the command line, and so may be renamed."""

import sys
from contextlib import suppress

from cronwatch import cli

# The indexes of arg_start and arg_end in /proc/PID/stat, after the process name.
_ARGUMENT_ADDRESS_FIELDS = slice(45, 47)


def main() -> None:
    command_name = next((word for word in sys.argv[1:] if word in cli.main.commands), None)
    if command_name in ("exec", "check"):  # these run at the same time as cron's jobs
        _set_process_title(f"cronwatch {command_name}")
    cli.main()


def _set_process_title(title: str) -> None:
    """Replace the name and arguments in Linux's process table, which a job's `pgrep` would match.

    setproctitle is not used, because Celery, RQ and Gunicorn rename their own processes wherever
    it is installed.
    """
    with suppress(OSError, ValueError):
        with open("/proc/self/comm", "w") as name_file:
            name_file.write("cronwatch")
        with open("/proc/self/stat", "rb") as stat_file:
            fields = stat_file.read().rpartition(b")")[2].split()
        start, end = map(int, fields[_ARGUMENT_ADDRESS_FIELDS])
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            memory.seek(start)
            memory.write(title.encode()[: end - start - 1].ljust(end - start, b"\0"))

"""`manage.py cronwatch ...`: the `cronwatch` command, using the project's client."""

import argparse
import sys
from contextlib import redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand

from cronwatch.cli import main
from cronwatch.cli.context import CliContext
from cronwatch.django import client


class Command(BaseCommand):  # type: ignore[misc]
    help = "Inspect and manage monitored jobs. Run it without arguments to list the subcommands."
    requires_system_checks: list[str] = []  # noqa: RUF012

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("arguments", nargs=argparse.REMAINDER)

    def handle(self, *args: Any, arguments: list[str], **options: Any) -> None:
        try:
            with redirect_stdout(options.get("stdout") or sys.stdout):
                main.main(arguments, "manage.py cronwatch", obj=CliContext(client=client()))
        except SystemExit as system_exit:
            if system_exit.code:
                raise

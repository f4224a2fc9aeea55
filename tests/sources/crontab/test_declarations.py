import getpass
import os
import re
import sys
from datetime import UTC, datetime

import pytest

from tests.support.client import read_stored_bytes
from tests.support.crontab import list_entry_lines, run_line

TABLE = r"""
# 0 0 * * * a comment shaped like an entry, with ü
SHELL = "/bin/sh"
DB_PASSWORD=s3cr3t
02 4	* * MON	cd /tmp && [ -d . ] && /usr/bin/printf '\%s' "it's 100\%" || exit 9
@reboot echo up
CRON_TZ=Asia/Tokyo
-0~30 9 * * 7 nice -n 5 cat%line one%line two
"""


def get_schedules(cw):
    return {job.name: job.schedule for job in cw.jobs()}


def test_entries_are_declared_and_printed_lines_run(declare, host_client, state_directory):
    code, out, err = declare(TABLE)
    assert (code, "no process checks" in err) == (0, True)
    assert get_schedules(host_client) == {
        "printf": "04:02 on Monday, Europe/Berlin",
        "echo": "at each boot",
        "cat": "09:00 on Sunday, Asia/Tokyo",
    }
    first, _, third, check = list_entry_lines(out)
    assert (third.startswith("-0~30 9 * * 7 "), third.endswith("%line one%line two")) == (
        True,
        True,
    )
    assert run_line(first).stdout == "it's 100%"
    assert run_line(third).stdout == "line one\nline two\n"
    assert run_line(check).returncode == 0
    name = host_client.get_job_names()[-1]
    assert [(run.status, run.manual) for run in host_client.runs(name)] == [("ok", False)]
    assert b"s3cr3t" not in out.encode() + read_stored_bytes(state_directory)
    job_names = host_client.get_job_names()
    assert declare(out).out == out
    assert (host_client.get_job_names(), host_client.check_new_alert_kinds()) == (job_names, [])


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text.strip(),
        # After an unescaped %, a trailing space is part of the standard input.
        lambda text: re.sub(r"(?m)^(?:\\%|[^%\n])*$", r"\g<0> ", text).replace("\n", "\n\n\t"),
    ],
)
def test_line_endings_bom_and_whitespace_are_ignored(declare, reformat):
    assert declare(reformat(TABLE))[:2] == declare(TABLE)[:2]


def test_entry_without_run_is_missed(declare, host_client, clock):
    declare("@hourly backup")
    clock.advance(hours=2)
    assert host_client.check_new_alert_kinds() == ["missed"]


def test_removed_entry_is_unscheduled_only_if_all_lines_parse(declare, host_client):
    declare("0 1 * * * one\n0 2 * * * two\n")
    code, _, err = declare("0 5 * * * one\n0 25 * * * two\n0 1 * * three\n")
    assert code == 1
    assert "line 2: the hour field has '25'" in err
    assert "line 3: the day of week field" in err
    assert get_schedules(host_client) == {
        "one": "05:00 daily, Europe/Berlin",
        "two": "02:00 daily, Europe/Berlin",
    }
    declare("0 5 * * * one\n")
    assert get_schedules(host_client)["two"] is None


def test_user_column_requires_system_or_user_flag(declare, host_client):
    text = "17 *\t* * *\troot\tcd / && run-parts --report /etc/cron.hourly\n"
    assert "pass --system or --user" in declare(text).err
    lines = declare(text, "--system").out.splitlines()
    assert [line.split()[5] for line in lines[-2:]] == ["root", getpass.getuser()]
    assert list(get_schedules(host_client)) == ["run-parts-cron.hourly"]


def test_printed_lines_contain_no_password(declare, postgres):
    url = postgres.create_database()
    out = declare("@daily backup", "--store", url.replace("tester@", "tester:hunter2@")).out
    assert (url in out, "hunter2" in out) == (True, False)


def test_non_breaking_space_in_time_fields_is_reported(declare):
    assert "line 1: the time fields contain a non-breaking" in declare("0\xa01 * * * backup").err


def test_oversized_file_is_rejected(declare):
    assert "exceeds 1,048,576 bytes" in declare("#" * 2_000_000).err


@pytest.mark.parametrize(
    ("text", "is_ambiguous"),
    [
        ("0 1 * * * no-such-user /srv/backup", True),
        ("0 1 * * * git /srv/gc\n@daily no-such-user cd /srv && make", True),
        ("0 1 * * * git /srv/gc\n@daily /srv/backup", False),
        ("0 1 * * * cd /srv && make", False),
        ("0 1 * * * python3 report.py", False),
        ("0 1 * * * rsync -a source target", False),
    ],
)
def test_possible_system_table_requires_flag(declare, text, is_ambiguous):
    assert ("pass --system or --user" in declare(text).err) == is_ambiguous


def test_entry_that_never_fires_expects_no_run(declare, host_client, clock, cli):
    assert declare("0 0 31 2 * backup").code == 0
    assert cli("exec", "report", "--schedule", "0 0 30 2 *", "--", "true").code == 0
    clock.advance(days=400)
    assert host_client.check_new_alert_kinds() == []
    assert get_schedules(host_client) == {"backup": "never", "report": "never"}
    with pytest.raises(ValueError, match="can never fire"):
        host_client.job("other", schedule="0 0 31 2 *")


def test_cron_tz_entry_follows_wall_clock(declare, host_client):
    text = (
        "30 2 * * * local\nCRON_TZ=Europe/Berlin\n30 2 * * * plain\n"
        "30 2 * * * cronwatch exec wrapped --schedule '30 2 * * *' -- true\n"
        "CRON_TZ=\n30 2 * * * reset\n"
    )
    line = list_entry_lines(declare(text).out)[2].replace(
        "cronwatch", f"{sys.executable} -m cronwatch"
    )
    assert run_line(line, **os.environ, CRON_TZ="Europe/Berlin").returncode == 0
    host_client.job("code", schedule="CRON_TZ=Europe/Berlin 30 2 * * *")

    def list_days(name, month, day):
        slots = host_client.upcoming(name, 2, after=datetime(2030, month, day, 12, tzinfo=UTC))
        return [slot.day for slot in slots]

    for name in ("plain", "wrapped"):
        assert (list_days(name, 3, 30), list_days(name, 10, 26)) == ([1, 2], [27, 27])
    for name in ("local", "reset", "code"):
        assert (list_days(name, 3, 30), list_days(name, 10, 26)) == ([31, 1], [27, 28])

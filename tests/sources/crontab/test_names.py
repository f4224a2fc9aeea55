import re

import pytest

from cronwatch.adapter import Entry, EntrySnapshot
from cronwatch.schedules.parsing import parse_schedule
from cronwatch.sources.crontab.programs import describe_command
from cronwatch.sources.crontab.watch import Watch
from cronwatch.text import compute_digest


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("test -x /usr/bin/certbot && perl -e 'sleep 9' && certbot -q renew", "certbot-renew"),
        ("cd /srv && venv/bin/python3.15 -u manage.py clearsessions", "manage.py-clearsessions"),
        ("A=b env -i C=d nice -n 5 ionice -c3 timeout -k 5 1h /bin/backup", "backup"),
        ("flock -xn /run/lock -c 'sudo -u www php artisan schedule:run'", "artisan-schedule:run"),
        ("su - billing -c 'bundle exec rake db:prune'", "rake-db:prune"),
        ("docker exec -it -e KEY=secret db pg_dump billing | gzip > dump", "pg_dump"),
        ("docker compose -f a.yml run --rm web python -m app.report", "app.report"),
        ("docker system prune -f", "docker-system"),
        ("bash -lc '. env; echo start; uv run sync.py' >> log 2>&1", "sync.py"),
        ("if command -v sa1 > /dev/null; then sa1 1 1; fi", "sa1"),
        ("> log date", "date"),
        ("sshpass -p secret rsync a b", "rsync"),
        ("backup.sh secret", "backup.sh"),
        ("curl https://example.com/secret", "curl"),
        ("restic --password-command secret backup", "restic"),
        ("sudo --prompt secret backup", "sudo"),
        ("docker run --label secret image backup", "docker-run"),
        ("php -r secret", "php"),
        ("A='b secret' backup", "backup"),
        ("$(lookup secret) a", "job"),
        ("sleep 5", "job"),
    ],
)
def test_name_is_program_and_subcommand(command, name):
    assert describe_command(command) == name


@pytest.fixture
def get_names(declare):
    def get_printed_names(*lines, **options):
        output = declare("\n".join(lines), "--user", **options).out
        return re.findall(r" exec (\S+) --", output)

    return get_printed_names


@pytest.mark.parametrize(
    "lines",
    [
        ("0 1 * * * backup a", "0 1 * * * backup b"),
        ("0 1 * * * backup", "0 2 * * * backup"),
        ("DB=a\n0 1 * * * backup", "DB=b\n0 1 * * * backup"),
    ],
)
def test_name_survives_reordering_and_removal(get_names, monkeypatch, lines):
    first, second = get_names(*lines)
    assert first != second
    assert get_names(*reversed(lines)) == [second, first]
    assert get_names(lines[1]) == [second]
    assert get_names(lines[1].replace("0 ", "5 ")) == [second]
    monkeypatch.setenv("CRONWATCH_APP_ID", "web2")
    assert get_names(*reversed(lines)) == [second, first]


def test_new_entry_never_takes_stored_name(get_names, host_client):
    host_client.job("report")
    host_client.flush()
    backup, report = get_names("@daily backup a", "@daily report")
    assert (backup, report[:7]) == ("backup", "report-")
    assert get_names("@daily backup b", "@daily backup a")[1] == "backup"
    assert get_names("@daily backup c") != ["backup"]
    assert get_names("@hourly backup a", file_name="other") != ["backup"]


def test_copied_exec_line_gets_name_of_its_own(declare, get_names):
    line = declare("0 1 * * * backup").out.splitlines()[-2]
    copy = line.replace("0 1 ", "0 2 ", 1)
    copy_name, name = get_names(copy, line)
    assert (copy_name[:7], name) == ("backup-", "backup")
    assert get_names(line, copy) == [name, copy_name]
    assert get_names("0 1 * * * backup") == ["backup"]


def test_hashed_names_of_first_release_are_kept(get_names, host_client, tmp_path):
    name = f"perl-{compute_digest(None, ['backup'], '')[:6]}"

    class ReleasedWatch(Watch):
        def install_hooks(self, target, link):
            link.register_scheduler().push_snapshot(EntrySnapshot(target))

    entries = [
        Entry(name, parse_schedule("0 1 * * *", "Europe/Berlin")),
        Entry(f"{name}-2", parse_schedule("0 2 * * *", "Europe/Berlin")),
    ]
    watch = ReleasedWatch(host_client, source=str(tmp_path / "table")).attach(entries)
    assert watch.sync()
    watch.detach()
    assert get_names("0 2 * * * backup") == [f"{name}-2"]

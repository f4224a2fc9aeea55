"""Entries that share a base name keep their own jobs, in one process and across restarts."""

import itertools

import pytest

from cronwatch.adapter import Entry, EntrySnapshot, NameCandidate
from tests.adapters.custom_watch import HOURLY, attach_watch

KEYS = itertools.count()


def build_candidate(text):
    """In 'name:argument@detail', each part is optional."""
    text, _, detail = text.partition("@")
    label, _, argument = text.partition(":")
    return NameCandidate(next(KEYS), "sync", detail or "hourly", label=label, arguments=argument)


class Scheduler:
    def __init__(self, client, source=None):
        link = attach_watch(client, check=False, source=source).link
        self.client, self.namer, self.candidates = client, link.create_namer(), {}
        self.poller = link.register_scheduler(list_entries=self.list_entries)

    def list_entries(self):
        names = self.namer.assign_names(self.candidates.values())
        return EntrySnapshot([Entry(name, HOURLY) for name in names.values()], conclusive=True)

    def set_entries(self, *texts):
        self.candidates = {
            text: self.candidates.get(text) or build_candidate(text) for text in texts
        }
        if not self.poller.is_live:
            self.poller.started()
        self.poller.changed()
        assert self.client.flush()
        return [self.namer.get_name(candidate.key) for candidate in self.candidates.values()]


@pytest.fixture
def deploy(cw, clock):
    def list_names(*texts):
        clock.advance(seconds=1)
        scheduler = Scheduler(cw)
        names = scheduler.set_entries(*texts)
        scheduler.poller.stopped()
        return names

    return list_names


def test_labelled_entries_keep_their_names(deploy):
    assert deploy("backup", "covers", "mail") == ["sync (backup)", "sync (covers)", "sync (mail)"]
    assert deploy("covers@daily", "index") == ["sync (covers)", "sync (index)"]
    assert deploy("covers@daily") == ["sync (covers)"]


def test_only_entry_keeps_its_name_when_its_schedule_changes(deploy):
    deploy("@hourly", "@daily")
    assert deploy("@weekly") == deploy("@monthly") == ["sync"]


def test_numbers_do_not_depend_on_the_order_of_registration(deploy):
    assert deploy(":a", ":b", ":c") == deploy(":c", ":b", ":a")[::-1]


@pytest.mark.parametrize("arguments", ["b", "bc", "abcd"])
def test_unlabelled_entries_get_new_names_when_their_count_changes(deploy, arguments):
    old_names, texts = deploy(":a", ":b", ":c"), [f":{argument}" for argument in arguments]
    new_names = deploy(*texts)
    assert set(new_names).isdisjoint(old_names)
    assert deploy(*texts) == new_names


def test_running_scheduler_gives_a_freed_name_only_to_its_entry(cw, deploy):
    scheduler = Scheduler(cw)
    name_b, name_c = scheduler.set_entries(":b", ":c")
    assert scheduler.set_entries(":c") == [name_c]
    name_a, _ = scheduler.set_entries(":a", ":c")
    assert name_a != name_b
    expected = [name_a, name_b, name_c]
    assert scheduler.set_entries(":a", ":b", ":c") == expected
    scheduler.poller.stopped()
    assert deploy(":a", ":b", ":c") == expected


def test_entries_that_are_added_one_by_one_at_startup_keep_their_names(cw, deploy):
    expected, scheduler = deploy(":a", ":b", ":c"), Scheduler(cw)
    scheduler.set_entries(":a")
    scheduler.set_entries(":a", ":b")
    assert scheduler.set_entries(":a", ":b", ":c") == expected


def test_first_entry_at_startup_does_not_take_the_bare_name_of_another(cw, deploy):
    assert deploy(":b") == ["sync"]
    scheduler = Scheduler(cw)
    scheduler.set_entries(":a")
    assert "sync" not in scheduler.set_entries(":a", ":b")


def test_replicas_agree_during_a_rolling_deploy(cw, clock):
    Scheduler(cw, "old").set_entries(":a", ":b", ":c")
    clock.advance(seconds=1)
    assert Scheduler(cw, "one").set_entries(":b", ":c") == Scheduler(cw, "two").set_entries(
        ":b", ":c"
    )


@pytest.mark.parametrize(
    ("descriptions", "texts", "expected_suffixes"),
    [
        (
            ["backup", "covers", "mail"],
            ["covers", "index", "mail"],
            ["(hourly) #2", "(index)", "(hourly) #3"],
        ),
        (["", ""], [":b", ":a"], ["(hourly)", "(hourly) #2"]),
        (["from defaults"] * 2, ["backup", "covers"], ["(hourly)", "(hourly) #2"]),
    ],
)
def test_jobs_stored_without_an_identity_keep_their_names(
    cw, deploy, descriptions, texts, expected_suffixes
):
    names = ["sync (hourly)", "sync (hourly) #2", "sync (hourly) #3"]
    entries = [
        Entry(name, HOURLY, description=text)
        for name, text in zip(names, descriptions, strict=False)
    ]
    poller = attach_watch(cw, check=False).link.register_scheduler()
    poller.push_snapshot(EntrySnapshot(entries))
    with poller.running():
        cw.flush()
    assert deploy(*texts) == deploy(*texts) == [f"sync {suffix}" for suffix in expected_suffixes]

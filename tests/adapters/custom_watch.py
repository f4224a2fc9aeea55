"""A minimal adapter, for tests of the kit itself."""

from cronwatch.adapter import BaseWatch, Entry, EntrySnapshot, Interval, Timing

HOURLY = Timing("hourly", "every hour", "UTC", lambda at: at + 3600, candidate=Interval(3600))


class CustomWatch(BaseWatch):
    integration = "custom"

    def validate_target(self, target):
        return target

    def install_hooks(self, target, link):
        self.link = link


def attach_watch(client, **options):
    return CustomWatch(client, **options).attach(object())


def build_snapshot(*names):
    return EntrySnapshot([Entry(name, HOURLY) for name in names], conclusive=True)

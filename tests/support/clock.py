from datetime import datetime

from cronwatch import testing


def parse_time(text):
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else datetime.fromisoformat(f"{text}Z")


class FakeClock(testing.FakeClock):
    def __init__(self, start="2027-06-01T00:00:10"):
        super().__init__(start)

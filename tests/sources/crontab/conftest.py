import pytest

from tests.support.clock import FakeClock


@pytest.fixture
def clock():
    return FakeClock(None)


@pytest.fixture
def host_client(make_client, local_zone, clock, monkeypatch):
    local_zone("Europe/Berlin")
    monkeypatch.setenv("CRONWATCH_APP_ID", "web1")
    return make_client(app="web1", clock=clock)


@pytest.fixture
def declare(cli, host_client, tmp_path):
    def run_command(text, *options, file_name="table"):
        (tmp_path / file_name).write_bytes(text.encode())
        result = cli("crontab", tmp_path / file_name, *options)
        assert (tmp_path / file_name).read_bytes() == text.encode()
        return result

    return run_command

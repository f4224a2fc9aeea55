import signal

import pytest

from cronwatch.cli import default_app
from cronwatch.store.url import parse_store_url
from tests.support.client import run_successfully


@pytest.fixture
def set_host(monkeypatch, tmp_path):
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    monkeypatch.setattr(default_app, "_HOSTS_PATH", tmp_path / "hosts")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    def set_hostname(hostname, hosts_header="# Kubernetes-managed hosts file."):
        (tmp_path / "hosts").write_text(f"{hosts_header}\n")
        for module in ("context", "default_app"):
            monkeypatch.setattr(f"cronwatch.cli.{module}.get_hostname", lambda: hostname)

    return set_hostname


@pytest.mark.parametrize("length", [6, 47, 48, 49, 52, 56, 57, 58, 63])
@pytest.mark.parametrize("infix", ["", "-29990430", "-7d9f8b6c5d", "-5c8f7b9d4"])
@pytest.mark.parametrize("suffix", ["x7k2p", "24567"])
def test_generated_pod_name_gives_workload_name(length, infix, suffix):
    name = "db-" + "a" * (length - 3)
    assert default_app.parse_workload_name(f"{name}{infix}-"[:58] + suffix) == name[:58]


@pytest.mark.parametrize(
    ("hostname", "name"),
    [
        ("db-12", "db"),
        ("db-2-0", "db-2"),
        ("db-0.db.shop.svc.cluster.local", "db"),
        ("export-29990430-3", "export"),
        ("export-2027-29990430-x7k2p", "export-2027"),
        ("debug-shell", "debug-shell"),
    ],
)
def test_other_pod_names(hostname, name):
    assert default_app.parse_workload_name(hostname) == name


def test_pods_of_one_workload_share_app(set_host, cli, make_client, tmp_path):
    for hostname in ("backup-29990430-x7k2p", "backup-29991870-bq5zt"):
        set_host(hostname)
        cli("exec", "job", "--", "true")
    (tmp_path / "table").write_text("0 2 * * * /bin/true\n")
    cli("crontab", tmp_path / "table", "--timezone", "UTC")
    client = make_client(app="backup")
    assert client.get_run_statuses("job") == ["ok", "ok"]
    assert client._runtime.queries.list_app_names() == ["backup"]


@pytest.mark.parametrize(
    ("hosts_header", "has_variable", "app"),
    [
        ("", False, "worker-1"),
        ("", True, "worker"),
        ("# Kubernetes-managed hosts file (host network).", True, "worker-1"),
    ],
)
def test_hostname_is_shortened_only_if_it_is_a_pod_name(
    set_host, monkeypatch, tmp_path, hosts_header, has_variable, app
):
    set_host("worker-1", hosts_header)
    if has_variable:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert default_app.resolve_default_app(parse_store_url(None, tmp_path)) == app


def test_random_hostname_requires_app(set_host, cli, realtime_client, tmp_path, service):
    set_host("3f2a9c1b7d4e", "")
    exit_code, _, errors = cli("exec", "job", "--", "touch", tmp_path / "table")
    assert (exit_code, "pass --app" in errors) == (0, True)
    exit_code, _, errors = cli("crontab", tmp_path / "table", "--timezone", "UTC")
    assert (exit_code, "pass --app" in errors) == (2, True)
    assert cli("test-alert", "--alerts", service.url)[0] == 0
    assert "3f2a9c1b7d4e" not in realtime_client._runtime.queries.list_app_names()


@pytest.mark.parametrize("host", [("db-0",), ("3f2a9c1b7d4e", "")])
def test_stored_hostname_app_stays_during_outage(set_host, make_client, tmp_path, host):
    set_host(*host)
    store = f"sqlite:///{tmp_path}/runs.db"
    with make_client(store, app=host[0]) as client:
        run_successfully(client.job("job"))
    store_url = parse_store_url(store, tmp_path)
    assert default_app.resolve_default_app(store_url) == host[0]
    (tmp_path / "runs.db").rename(tmp_path / "moved.db")
    assert default_app.resolve_default_app(store_url) == host[0]

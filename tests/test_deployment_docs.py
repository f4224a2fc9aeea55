"""Run the FastAPI, container and serverless pages as their platforms would."""

import os
import signal

import httpx
import yaml

from tests.support.docs import append_page_files, find_code_blocks, find_command
from tests.support.servers import find_free_port
from tests.support.subprocesses import ROOT
from tests.support.telegram import TOKEN
from tests.support.waiting import wait_until

FASTAPI_PAGE = ROOT / "docs/how-to/fastapi.md"
CONTAINERS_PAGE = ROOT / "docs/how-to/containers.md"
SERVERLESS_PAGE = ROOT / "docs/how-to/serverless.md"

FREEZING_PLATFORM = """
    import os
    import signal
    from contextlib import suppress

    import handlers

    for event in ({"rows": [1, 2]}, {}):
        with suppress(KeyError):
            handlers.export(event, None)
        os.kill(os.getpid(), signal.SIGSTOP)
"""


def get_alerts_url(telegram):
    return f"telegram://{TOKEN}@-100?api_url={telegram.url}"


def build_environment(container, secret, directory):
    """Resolve the container's variables, with a new file system below `directory`."""
    environment = {
        variable["name"]: variable.get("value")
        or secret[variable["valueFrom"]["secretKeyRef"]["key"]]
        for variable in container["env"]
    }
    return environment | {"CRONWATCH_DIR": f"{directory}{environment['CRONWATCH_DIR']}"}


def test_fastapi_workers_run_each_slot_once(subprocesses, make_client):
    append_page_files(FASTAPI_PAGE, subprocesses.directory)
    port = find_free_port()
    server = subprocesses.start_command(
        *find_command(FASTAPI_PAGE, "uvicorn")[:-1], port, CRONWATCH_TOKEN="the token"
    )
    server.wait_for_output("Application startup complete", count=2)
    server.wait_for_output("send-invoices failed (billing)")
    client = make_client(app="billing")
    run_count = len(client.runs("send-invoices"))
    wait_until(lambda: len(client.runs("send-invoices")) > run_count)
    response = httpx.get(
        f"http://127.0.0.1:{port}/cronwatch/api/jobs", headers={"Authorization": "Bearer the token"}
    )
    assert [job["status"] for job in response.json()["jobs"]] == ["failed"]

    server.process.send_signal(signal.SIGTERM)
    server.wait_for_output("Application shutdown complete", count=2)
    runs = client.runs("send-invoices")
    assert {run.status for run in runs} == {"failed"}
    assert len({run.due_at for run in runs}) == len(runs)


def test_deployment_and_cron_job_share_one_app(
    subprocesses, postgres, telegram, make_client, tmp_path
):
    pod, cron_job = map(yaml.safe_load, find_code_blocks(CONTAINERS_PAGE, "yaml"))
    secret = {"store": postgres.create_database(), "alerts": get_alerts_url(telegram)}
    append_page_files(ROOT / "docs/quickstart.md", subprocesses.directory)
    subprocesses.write_file("backup.sh", "#!/bin/sh\nexit 3").chmod(0o755)

    [backup] = cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert cron_job["spec"]["schedule"] in backup["command"]
    environment = build_environment(backup, secret, tmp_path / "backup-pod")
    subprocesses.start_command(*backup["command"], **environment).finish(code=3)
    assert "backup failed (billing)" in telegram.texts[0]

    [scheduler] = pod["containers"]
    environment = build_environment(scheduler, secret, tmp_path / "scheduler-pod")
    subprocesses.start_command(*scheduler["command"], **environment)
    client = make_client(secret["store"], app="billing")
    wait_until(lambda: client.get_job_names() == ["backup", "send-invoices"])


def test_frozen_function_has_stored_its_run_and_sent_its_alert(
    subprocesses, postgres, telegram, make_remote_client
):
    append_page_files(SERVERLESS_PAGE, subprocesses.directory)
    store_url = postgres.create_database()
    client = make_remote_client(store_url, app="billing")
    instance = subprocesses.start(
        FREEZING_PLATFORM, CRONWATCH_STORE=store_url, CRONWATCH_ALERTS=get_alerts_url(telegram)
    )
    os.waitpid(instance.process.pid, os.WUNTRACED)
    assert client.get_run_statuses("export") == ["ok"]

    instance.send_signal(signal.SIGCONT)
    os.waitpid(instance.process.pid, os.WUNTRACED)
    assert client.get_run_statuses("export") == ["ok", "failed"]
    assert "export failed (billing)" in telegram.texts[0]

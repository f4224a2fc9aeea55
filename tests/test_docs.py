"""Run every Python example in the docs, and check every link and anchor.

A Python block whose first line is a file name belongs to a walkthrough, which has its own test.
"""

import re
import sys
from urllib.parse import urlsplit

import pytest

from tests.support.docs import (
    CODE_BLOCK,
    append_page_files,
    find_code_blocks,
    find_command,
)
from tests.support.mail import PASSWORD, MailServer
from tests.support.subprocesses import ROOT
from tests.support.telegram import TOKEN
from tests.support.waiting import wait_until

QUICKSTART = ROOT / "docs/quickstart.md"
DJANGO_PAGE = ROOT / "docs/how-to/django.md"
DJANGO_CELERY_PAGE = ROOT / "docs/how-to/django-celery.md"
CHILD_TASKS_PAGE = ROOT / "docs/how-to/child-tasks.md"
# tests/test_deployment_docs.py runs these two.
DEPLOYMENT_PAGES = {ROOT / "docs/how-to/fastapi.md", ROOT / "docs/how-to/serverless.md"}
WALKTHROUGHS = {QUICKSTART, DJANGO_PAGE, DJANGO_CELERY_PAGE, CHILD_TASKS_PAGE, *DEPLOYMENT_PAGES}
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])

# The proxy keeps an example's HTTPS requests on this machine.
EXAMPLE_ENVIRONMENT = {"TELEGRAM_TOKEN": TOKEN, "HTTPS_PROXY": "http://127.0.0.1:1"}
FAILURE_TITLE = "send-invoices failed (billing)"


def get_page_id(page):
    return str(page.relative_to(ROOT))


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def find_links(page):
    """Return the target path and the anchor of each relative link."""
    links = map(urlsplit, re.findall(r"\]\(([^)]+)\)", read_prose(page)))
    return [
        ((page.parent / link.path).resolve() if link.path else page, link.fragment)
        for link in links
        if not link.scheme
    ]


def find_anchors(page):
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def create_django_project(subprocesses, page):
    subprocesses.start_command("django-admin", "startproject", "billing", ".").finish()
    append_page_files(page, subprocesses.directory)


def get_dashboard_as_staff(subprocesses):
    script = """
        from django.contrib.auth.models import User
        from django.test import Client

        browser = Client(headers={"host": "localhost"})
        assert browser.get("/cronwatch/").status_code == 302
        browser.force_login(User.objects.create_user("ops", is_staff=True))
        print(browser.get("/cronwatch/").text)
    """
    source = subprocesses.write_file("get_dashboard.py", script).read_text()
    return subprocesses.start_command("python", "manage.py", "shell", "-c", source).finish()


def get_quickstart_alerts_url(scheme):
    return find_command(QUICKSTART, f"export CRONWATCH_ALERTS='{scheme}:")[1].partition("=")[2]


def start_quickstart_with_channel(subprocesses, **environment):
    append_page_files(QUICKSTART, subprocesses.directory)
    test_alert = find_command(QUICKSTART, "cronwatch test-alert")
    subprocesses.start_command(*test_alert, **environment).finish()
    subprocesses.start_command(*find_command(QUICKSTART, "python billing"), **environment)


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{get_page_id(page)} {index}")
        for page in PAGES
        if page not in WALKTHROUGHS
        for index, code in enumerate(find_code_blocks(page, "python"))
    ],
)
def test_example_runs_without_errors(subprocesses, code):
    runner = ["-m", "pytest"] if "def test_" in code else []
    path = subprocesses.write_file("billing.py", code)
    process = subprocesses.start_command(sys.executable, *runner, path, **EXAMPLE_ENVIRONMENT)
    assert "cronwatch:" not in process.finish()


def test_links_and_anchors_resolve():
    broken_links = [
        (get_page_id(page), target, anchor)
        for page in PAGES
        for target, anchor in find_links(page)
        if not target.exists() or (anchor and anchor not in find_anchors(target))
    ]
    assert broken_links == []


def test_readme_links_to_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {target for target, _ in find_links(readme)} == {readme}


def test_quickstart_prints_failure_and_recovery(subprocesses):
    append_page_files(QUICKSTART, subprocesses.directory)
    failure_text, recovery_text = find_code_blocks(QUICKSTART, "text")
    scheduler = subprocesses.start_command(*find_command(QUICKSTART, "python billing"))
    scheduler.wait_for_output(failure_text)
    subprocesses.start_command(*find_command(QUICKSTART, "touch")).finish()
    scheduler.wait_for_output(recovery_text)
    assert scheduler.output.count(FAILURE_TITLE) == 1
    runs = subprocesses.start_command(*find_command(QUICKSTART, "cronwatch runs")).finish()
    assert {"ok", "failed"} <= set(runs.split())


def test_quickstart_alert_arrives_in_telegram(subprocesses, telegram):
    url = get_quickstart_alerts_url("telegram").replace("TOKEN@CHAT_ID", f"{TOKEN}@-100")
    start_quickstart_with_channel(subprocesses, CRONWATCH_ALERTS=f"{url}?api_url={telegram.url}")
    wait_until(lambda: len(telegram.texts) == 2)
    assert FAILURE_TITLE in telegram.texts[1]


def test_quickstart_alert_arrives_by_email(subprocesses, tmp_path):
    with MailServer("starttls") as server:
        server.authority.cert_pem.write_to_path(tmp_path / "authority.pem")
        address = f"ops:{PASSWORD}@127.0.0.1:{server._controller.port}"
        start_quickstart_with_channel(
            subprocesses,
            CRONWATCH_ALERTS=get_quickstart_alerts_url("smtp").replace(
                "USER:PASSWORD@HOST:587", address
            ),
            SSL_CERT_FILE=str(tmp_path / "authority.pem"),
        )
        wait_until(lambda: len(server.mails) == 2)
    assert FAILURE_TITLE in server.mails[1]["Subject"]


def test_django_walkthrough_records_run(subprocesses):
    create_django_project(subprocesses, DJANGO_PAGE)
    subprocesses.start_command("python", "manage.py", "migrate").finish()
    subprocesses.start_command(*find_command(DJANGO_PAGE, "python manage.py shell")).finish()
    list_jobs = find_command(DJANGO_PAGE, "python manage.py cronwatch")
    assert {"export", "ok"} <= set(subprocesses.start_command(*list_jobs).finish().split())
    assert "export" in get_dashboard_as_staff(subprocesses)


def test_django_celery_walkthrough_raises_alert(subprocesses, redis):
    page = DJANGO_CELERY_PAGE
    create_django_project(subprocesses, page)
    subprocesses.start_command(*find_command(page, "python manage.py migrate")).finish()
    worker = subprocesses.start_command(*find_command(page, "celery"), REDIS_URL=redis.url)
    worker.wait_for_output(FAILURE_TITLE)
    list_jobs = find_command(page, "python manage.py cronwatch")
    job_list = subprocesses.start_command(*list_jobs).finish()
    assert {"send-invoices", "failed"} <= set(job_list.split())
    assert "send-invoices" in get_dashboard_as_staff(subprocesses)


def test_child_tasks_walkthrough_raises_alert(subprocesses, redis):
    page = CHILD_TASKS_PAGE
    append_page_files(page, subprocesses.directory)
    [alert_text] = find_code_blocks(page, "text")
    worker = subprocesses.start_command(*find_command(page, "celery"), REDIS_URL=redis.url)
    worker.wait_for_output(alert_text)
    output = subprocesses.start_command(*find_command(page, "cronwatch show")).finish()
    assert re.search(r"^billing.send_invoice +20 +19 +1 +0 +0$", output, re.M)
    assert "LookupError: the customer has no address" in output


def test_demo_prints_alerts_without_password(subprocesses, tmp_path):
    demo = ROOT / "examples/demo.py"
    output = subprocesses.start_command(sys.executable, demo, TMPDIR=str(tmp_path)).finish()
    alert_kinds = re.findall(r"^\[(\w+)]", output, re.M)
    assert sorted(alert_kinds) == ["failed", "missed", "recovered", "recovered"]
    assert "hunter2" not in output


@pytest.mark.parametrize("name", ["celery_app.py", "rq_app.py", "dramatiq_app.py"])
def test_queue_example_raises_alert_with_documented_commands(subprocesses, redis, name):
    source = (ROOT / "examples" / name).read_text()
    subprocesses.write_file(name, source)
    commands = re.search(r'this directory: (.*)"""', source)[1].split(", and ")
    processes = [
        subprocesses.start_command(*command.split(), REDIS_URL=redis.url, RQ_REDIS_URL=redis.url)
        for command in commands
    ]
    wait_until(lambda: any(FAILURE_TITLE in process.output for process in processes))

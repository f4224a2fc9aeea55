"""The Django app, in a real Django project."""

import json
import sys

import pytest
from playwright.sync_api import expect

from tests.support.servers import find_free_port, is_listening
from tests.support.waiting import wait_until

PROJECT_FILES = {
    "shop/__init__.py": "",
    "shop/settings.py": """
        import json, os
        SECRET_KEY, ROOT_URLCONF, ALLOWED_HOSTS, STATIC_URL = "made-up", "shop.urls", ["127.0.0.1"], "static/"
        INSTALLED_APPS = [f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "sessions", "messages")]
        INSTALLED_APPS += ["django_apscheduler", "cronwatch.django"]
        MIDDLEWARE = [
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.messages.middleware.MessageMiddleware",
        ]
        PROCESSORS = [f"django.contrib.{name}.context_processors.{name}" for name in ("auth", "messages")]
        TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True, "OPTIONS": {"context_processors": PROCESSORS}}]
        DATABASES = {"default": json.loads(os.environ["DATABASE"])}
        CRONWATCH = {"DEFAULTS": {"grace": "5m"}, "TOKEN": "for-the-scraper"}
    """,
    "shop/urls.py": """
        from django.contrib import admin
        from django.urls import include, path
        urlpatterns = [path("admin/", admin.site.urls), path("ops/cron/", include("cronwatch.django.urls"))]
    """,
    "manage.py": """
        import os, django.core.management
        os.environ["DJANGO_SETTINGS_MODULE"] = "shop.settings"
        django.core.management.execute_from_command_line()
    """,
}
SETUP_SCRIPT = """
import time
from datetime import UTC, datetime
from apscheduler.schedulers.background import BackgroundScheduler
from django.contrib.auth.models import User
from django_apscheduler.jobstores import DjangoJobStore
from cronwatch.django import client
from cronwatch_apscheduler import Watch
User.objects.create_user("staff", password="made-up", is_staff=True)
scheduler = BackgroundScheduler(jobstores={"default": DjangoJobStore()}, timezone="UTC")
scheduler.add_job(time.time, "cron", hour=2, id="nightly", next_run_time=datetime.now(UTC), misfire_grace_time=None)
Watch(client()).attach(scheduler)
scheduler.start()
while not client().runs("nightly"): pass
scheduler.shutdown()
"""


@pytest.mark.parametrize("database", ["sqlite3", "postgresql"])
def test_django_project_records_runs_and_serves_dashboard(
    open_page, subprocesses, request, state_directory, database
):
    settings = {"ENGINE": f"django.db.backends.{database}", "NAME": "shop.db"}
    if database == "postgresql":
        server = request.getfixturevalue("postgres")
        settings |= {
            "NAME": server.create_database().rpartition("/")[2],
            "HOST": str(server.directory),
            "PORT": server.port,
            "USER": "tester",
        }
    for name, source in PROJECT_FILES.items():
        subprocesses.write_file(name, source)
    run_manage = lambda *arguments: subprocesses.start_command(
        sys.executable, "manage.py", *arguments, DATABASE=json.dumps(settings)
    )
    run_manage("migrate").finish()
    assert "cronwatch:" not in run_manage("shell", "-c", SETUP_SCRIPT).finish()
    [job] = json.loads(run_manage("cronwatch", "list", "--json").finish())
    assert (job["app"], job["schedule"], (state_directory / "cronwatch.db").exists()) == (
        "shop",
        "02:00 daily, UTC",
        False,
    )
    assert "did you mean" in run_manage("cronwatch", "show", "night").finish(2)
    run_manage("runserver", "--noreload", port := find_free_port())
    wait_until(lambda: is_listening(port))
    page = open_page(root := f"http://127.0.0.1:{port}/ops/cron/")
    get_metrics_status = lambda token: (
        page.request.get(f"{root}metrics", headers={"Authorization": f"Bearer {token}"}).status
    )
    assert (get_metrics_status("wrong"), get_metrics_status("for-the-scraper")) == (403, 200)
    page.get_by_label("Username").fill("staff")
    page.get_by_label("Password").fill("made-up")
    page.get_by_role("button", name="Log in").click()
    page.get_by_role("link", name="nightly").click()
    page.get_by_role("button", name="Silence").click()
    expect(page.get_by_text("No alerts until")).to_be_visible()


def test_project_tests_use_no_real_store_or_channel(subprocesses, service, tmp_path):
    for name, source in PROJECT_FILES.items():
        subprocesses.write_file(name, source)
    subprocesses.write_file(
        "shop/tests.py",
        """
        from django.test import TestCase
        from cronwatch.django import client
        job = client().job("export")

        class Export(TestCase):
            def test_failure_raises_alert(self):
                self.assertRaises(ZeroDivisionError, job(lambda: 1 / 0))
                self.assertEqual([alert.kind for alert in client().check()], ["failed"])
    """,
    )
    database = json.dumps({"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"})
    env = {"DATABASE": database, "CRONWATCH_ALERTS": service.url}
    assert (
        "Ran 1 test"
        in subprocesses.start_command(sys.executable, "manage.py", "test", **env).finish()
    )
    assert (service.requests, (tmp_path / "shop.db").exists()) == ([], False)

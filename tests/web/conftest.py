import pytest
from playwright.sync_api import sync_playwright

from tests.support.servers import find_program


@pytest.fixture
def open_page():
    """Open a URL in headless Chromium.

    A script error, an unexpected dialog or a Content Security Policy violation fails the test.
    """
    errors = []

    def handle_dialog(dialog):
        if dialog.type == "confirm":
            dialog.accept()
        else:
            errors.append(dialog)

    def handle_console_message(message):
        if "Content Security" in message.text:
            errors.append(message.text)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_program("chromium", "chromium"), args=["--no-proxy-server"]
        )

        def open_url(url, **options):
            page = browser.new_context(locale="en-GB", **options).new_page()
            page.on("pageerror", lambda error: errors.append(error))
            page.on("dialog", handle_dialog)
            page.on("console", handle_console_message)
            page.clock.install()
            page.goto(url)
            return page

        yield open_url
        browser.close()
    assert errors == []

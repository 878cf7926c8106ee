"""Headless Chromium, and pages that fail a test on any script error."""

import contextlib

from tests.harness.waiting import need, unavailable

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
PATIENCE = 40_000


@contextlib.contextmanager
def chromium():
    """While the browser is open, Playwright's event loop is running, so no async test can start."""
    path = need("chromium", "chromium")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        unavailable("the Python package playwright is not installed")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=FLAGS)


@contextlib.contextmanager
def watched_page(browser, **options):
    """A page that must raise no error and break no policy. `page.requested` has its URLs."""
    usual = {"viewport": {"width": 1400, "height": 900}, "timezone_id": "UTC"}
    with browser.new_context(**usual | options) as context:
        context.set_default_timeout(PATIENCE)
        page, faults = context.new_page(), []

        def logged(message):
            # The browser logs each refused request, and tests cause those on purpose.
            if message.type == "error" and "Failed to load resource" not in message.text:
                faults.append(message.text)

        page.requested = []
        page.on("request", lambda request: page.requested.append(request.url))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", logged)
        yield page
        assert not faults

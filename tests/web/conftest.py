import pytest

from tests.harness.web.browser import PATIENCE, chromium, watched_page
from tests.harness.web.scene import serving_scene


@pytest.fixture(scope="module")
def browser():
    """Scoped to a module, since async tests in other modules cannot run while it is open."""
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    with watched_page(browser) as opened:
        yield opened


@pytest.fixture
def expect(browser):
    """Playwright's assertions, which wait for their condition."""
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE)
    return expect


@pytest.fixture(scope="package")
def scene(tmp_path_factory):
    with serving_scene(tmp_path_factory.mktemp("scene")) as site:
        yield site

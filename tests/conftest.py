import contextlib
import signal
import time

import pytest
from hypothesis import HealthCheck, settings

from tests.harness.site import Site

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A shell ignores Ctrl-C for what it starts with `&`, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# These take minutes of a core, so they run only when named: `make test-vm`.
collect_ignore = ["vm"]


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="write the golden files again")


def pytest_collection_modifyitems(items):
    """Slow files go first, so that no worker is left with one when the others are done."""

    def rank(item):
        folder = item.path.parent.name
        slowest = folder in ("reconcile", "findings")
        return not slowest, folder not in ("system", "web") and "lab" not in item.path.stem

    items.sort(key=rank)


@pytest.fixture
def site(tmp_path):
    """A place on loopback with nothing running yet."""
    with contextlib.closing(Site(tmp_path)) as place:
        yield place


@pytest.fixture
def set_zone(monkeypatch):
    """Makes UTC the local zone, and gives a function that sets another."""

    def set_to(zone):
        monkeypatch.setenv("TZ", zone)
        time.tzset()

    set_to("UTC")
    yield set_to
    monkeypatch.undo()
    time.tzset()

import pytest

from drmon import MonitoringSession
from tests.harness.senders import Scheduler


@pytest.fixture
def scheduler(site):
    site.start_broker()
    site.daemon = site.start_daemon("--end-grace", "0")
    return Scheduler(site)


@pytest.fixture
def session(site, scheduler):
    return MonitoringSession(site.url)

import pytest

from tests.harness.client.machine import Machine


@pytest.fixture
def server(site):
    """A machine with nothing of drmon's set up."""
    return Machine(site, "monitor")


@pytest.fixture
def image(server):
    """Like `server`, but with no systemd running, so that no service takes time to start."""
    return server.without_systemd()

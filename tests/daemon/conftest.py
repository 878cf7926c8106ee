import contextlib

import pytest

from tests.harness.daemon.bench import Bench
from tests.harness.site import Site


@pytest.fixture
def bench():
    return Bench()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A broker and a daemon for a whole module. The daemon's process is `shared.daemon`."""
    with contextlib.closing(Site(tmp_path_factory.mktemp("shared"))) as site:
        site.start_broker()
        site.daemon = site.start_daemon()
        yield site
        assert "Traceback" not in site.daemon.output

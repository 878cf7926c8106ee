import contextlib

import pytest

from drmon_daemon.storage.store import Store
from tests.harness.daemon.bench import Bench
from tests.harness.daemon.reporting import StoredBench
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


@pytest.fixture
def stored(tmp_path, request):
    with contextlib.closing(Store(tmp_path)) as store:
        # Nothing here tests the disk.
        store.connection.execute("PRAGMA synchronous = OFF")
        yield StoredBench(store, scheduler=getattr(request, "param", True))

import contextlib

import pytest

from drmon_daemon.storage.store import Store
from tests.harness.daemon.reporting import StoredBench


@pytest.fixture
def stored(tmp_path, request):
    with contextlib.closing(Store(tmp_path)) as store:
        # Nothing here tests the disk.
        store.connection.execute("PRAGMA synchronous = OFF")
        yield StoredBench(store, scheduler=getattr(request, "param", True))

"""The detector on a full cluster, where 10 to 20% of the jobs fail for their own reasons."""

import pytest

from tests.harness.daemon.busy_cluster import BusyCluster


@pytest.fixture
def cluster():
    return BusyCluster(hosts=100, seed=4)


def test_neither_everyday_failures_nor_a_file_server_flag_a_host(cluster):
    cluster.run(3600)
    assert 0.1 < cluster.ends["failed"] / cluster.ends.total() < 0.2
    cluster.broken = set(cluster.names)
    cluster.kill_running(cluster.broken, within=30)
    cluster.run(30)
    cluster.broken = set()
    cluster.run(600)
    assert cluster.flagged == {}


def test_a_black_hole_is_soon_flagged_and_no_other_host(cluster):
    cluster.run(600)
    cluster.broken = {"n7"}
    cluster.run(900)
    ((failures, flag),) = cluster.flagged.values()
    # Failures do not count while their owners fail elsewhere too, so it can take over five.
    assert flag.host == "n7" and failures < 10

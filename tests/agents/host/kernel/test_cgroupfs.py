import pytest

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.cgroupfs import Cgroup, Folder
from drmon_agents.host.kernel.procfs import PAGE
from drmon_agents.host.meters.cgroup_meter import CgroupMeter
from drmon_agents.host.meters.peaks import Activity
from tests.harness.host.slurm_tree import (
    MB,
)
from tests.harness.host.trees import write


@pytest.mark.parametrize("swap", [None, 5])
@pytest.mark.parametrize("limit", [None, 800 * MB])
def test_a_v1_memory_stat_has_the_limit_too(tmp_path, swap, limit):
    own = "cache 1\nrss 1\nrss_huge 1\nshmem 1\nswap 1\npgfault 1\n"
    limits = f"hierarchical_memory_limit {limit or 2**63 - 4096}\n"
    totals = "total_cache 30\ntotal_rss 20\ntotal_rss_huge 2\ntotal_shmem 10\ntotal_dirty 3\n"
    if swap:
        limits += "hierarchical_memsw_limit 999\n"
        totals += f"total_swap {swap}\n"
    rest = "total_swapcached 4\ntotal_pgpgin 6\ntotal_pgfault 7\ntotal_pgmajfault 8"
    write(tmp_path, {"memory.stat": own + limits + totals + rest})
    folder = Folder(str(tmp_path), str(tmp_path), False)
    meter = CgroupMeter(cgroup=Cgroup(processes=folder, memory=folder))
    meter.update_memory(cgroupfs.read_cgroup(meter.cgroup), Activity(), PAGE)
    meter.read_limit(folder)
    assert meter.memory == cgroupfs.Memory(20, 10, 20, swap, 7, limit or 2**63 - 4096, None, 8)
    assert meter.limit == limit


def test_before_linux_4_12_shared_memory_is_on_the_anonymous_lists(tmp_path):
    totals = {"cache": 30, "rss": 20, "pgfault": 7, "inactive_anon": 12, "active_anon": 18}
    write(tmp_path, {"memory.stat": "\n".join(f"total_{k} {n}" for k, n in totals.items())})
    folder = Folder(str(tmp_path), str(tmp_path), False)
    assert cgroupfs.read_memory(folder) == cgroupfs.Memory(20, 10, 20, None, 7)

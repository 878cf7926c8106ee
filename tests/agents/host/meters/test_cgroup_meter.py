"""A cgroup's bounds against a model of what the kernel charges it for."""

from hypothesis import given, settings
from hypothesis import strategies as st

from drmon_agents.host.kernel.cgroupfs import Cgroup, CgroupReading, Folder, Memory
from drmon_agents.host.kernel.procfs import PAGE
from drmon_agents.host.meters.cgroup_meter import CgroupMeter
from drmon_agents.host.meters.peaks import Activity, is_tight

MB = 2**20
VERBS = "allocate", "free", "read", "map and write", "delete", "write tmpfs", "clear tmpfs"


class Kernel:
    def __init__(self, has_mark=True):
        self.anonymous = self.shared = self.cache = self.faults = self.mark = self.peak = 0
        self.activity, self.has_mark = Activity(), has_mark
        self.meter = CgroupMeter(cgroup=Cgroup(processes=Folder("", "", True)))

    def do(self, verb, size):
        if verb in ("allocate", "map and write"):
            self.faults += size // PAGE
        if verb in ("read", "map and write"):
            self.cache += size
            self.activity.traffic += size
        if verb == "write tmpfs":
            self.shared += size
            self.activity.traffic += size
            self.activity.written += size
        if verb == "allocate":
            self.anonymous += size
        if verb == "free":
            self.anonymous = max(0, self.anonymous - size)
        self.cache *= verb != "delete"
        self.shared *= verb != "clear tmpfs"
        self.peak = max(self.peak, self.anonymous + self.shared)
        self.mark = max(self.mark, self.anonymous + self.shared + self.cache)

    def read(self):
        """The bounds, and the truth, since the last reading."""
        memory = Memory(self.anonymous, self.shared, self.cache, 0, self.faults)
        figures = CgroupReading(memory=memory, peak_charge=self.mark if self.has_mark else None)
        activity = Activity(self.activity.traffic, self.activity.written)
        truth, self.peak = self.peak, memory.anonymous + memory.shared
        return self.meter.update_memory(figures, activity, PAGE), truth


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.sampled_from(VERBS), st.integers(1, 500), st.booleans()), max_size=20),
    st.booleans(),
)
def test_the_bounds_are_true(history, has_mark):
    kernel = Kernel(has_mark)
    for verb, size, sample in [*history, ("free", 0, True)]:
        kernel.do(verb, size * MB)
        if sample:
            bounds, truth = kernel.read()
            assert bounds.least <= truth <= bounds.most


def test_a_spike_is_exact_beside_cache_that_was_there_before():
    kernel = Kernel()
    kernel.do("read", 5000 * MB)
    assert kernel.read()[0].most == 0
    kernel.do("allocate", 300 * MB)
    kernel.do("free", 300 * MB)
    bounds, truth = kernel.read()
    assert bounds.least == bounds.most == truth == 300 * MB


def test_a_spike_among_heavy_io_is_a_floor_under_a_close_ceiling():
    kernel = Kernel()
    for verb, size in ("allocate", 300), ("free", 300), ("read", 5000):
        kernel.do(verb, size * MB)
    bounds, truth = kernel.read()
    assert bounds.most == truth and not is_tight(bounds.least, bounds.most)

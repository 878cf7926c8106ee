"""Follows the figures of one task's cgroup from sample to sample."""

from msgspec import Struct, field
from msgspec.structs import replace

from drmon_agents.host import cgroupfs
from drmon_agents.host.cgroupfs import Cgroup, Folder, Memory
from drmon_agents.host.footprint import spike
from drmon_agents.host.procfs import PAGE

#: The kernel charges in batches for each processor, so its mark is this much too high.
CHARGE_SLACK = 4 * 2**20
#: A rise of the mark by less than this is lost in that slack, and is not looked for.
LEAST_RISE = CHARGE_SLACK // 4


class Counters(Struct, frozen=True, array_like=True, gc=False):
    cpu_time: float = 0.0
    oom_kills: int = 0
    throttled_time: float = 0.0

    def __add__(self, other: "Counters") -> "Counters":
        return Counters(
            self.cpu_time + other.cpu_time,
            self.oom_kills + other.oom_kills,
            self.throttled_time + other.throttled_time,
        )

    def beyond(self, other: "Counters") -> "Counters":
        return Counters(
            max(0.0, self.cpu_time - other.cpu_time),
            max(0, self.oom_kills - other.oom_kills),
            max(0.0, self.throttled_time - other.throttled_time),
        )


NOTHING = Counters()


class CgroupMeter(Struct, kw_only=True):
    cgroup: Cgroup
    #: What earlier jobs left in a cgroup that is used again.
    base: Counters = field(default_factory=Counters)
    base_shared: int = 0
    #: As last read. Null if never.
    cpu_time: float | None = None
    oom_kills: int | None = None
    throttled_time: float | None = None
    memory: Memory | None = None
    limit: int | None = None
    peak_charge: int | None = None

    def counters(self) -> Counters:
        read = Counters(self.cpu_time or 0.0, self.oom_kills or 0, self.throttled_time or 0.0)
        return read if self.base == NOTHING else read.beyond(self.base)

    def read_times(self) -> bool:
        """False means that none of its processes has run since the last time."""
        cgroup, before = self.cgroup, self.cpu_time
        if cgroup.cpu and (cpu_time := cgroupfs.read_cpu(cgroup.cpu)) is not None:
            self.cpu_time = max(cpu_time, self.cpu_time or 0.0)
        if cgroup.throttling and (lost := cgroupfs.read_throttled(cgroup.throttling)) is not None:
            self.throttled_time = max(lost, self.throttled_time or 0.0)
        return before is None or self.cpu_time != before

    def read_oom_kills(self) -> None:
        memory = self.cgroup.memory
        if memory and (kills := cgroupfs.read_oom_kills(memory)) is not None:
            self.oom_kills = max(kills, self.oom_kills or 0)

    def read_limit(self, folder: Folder) -> None:
        """After `read_memory`, which on v1 has had it worked out by the kernel."""
        stated = self.memory and self.memory.limit
        limit = stated or cgroupfs.read_limit(folder)
        self.limit = limit if limit < cgroupfs.NO_LIMIT else None

    def is_still(self, before: Memory | None) -> bool:
        """Whether its processes hold to the page what they held at that earlier reading."""
        return bool(before and self.memory and self.memory.anonymous == before.anonymous)

    def read_memory(self, folder: Folder, traffic: int | None, huge_bytes: int) -> int:
        """Take a reading, and return the most that it is known to have held since the last.

        `traffic` is what the task has read and written meanwhile, any of which may have passed
        through the cache. With None, the kernel's mark is not believed.
        """
        before, now = self.memory, cgroupfs.read_memory(folder)
        if now and self.base_shared:
            self.base_shared = min(self.base_shared, now.shared)
            now = replace(now, shared=now.shared - self.base_shared)
        self.memory = now
        if not now:
            return 0
        held = now.anonymous + now.shared
        faults = (now.faults or 0) - ((before and before.faults) or 0)
        if faults <= 0:
            return held
        level = before and now.cache == before.cache and held == before.anonymous + before.shared
        if level and traffic is not None and faults * PAGE + traffic + huge_bytes < LEAST_RISE:
            return held
        old_mark, self.peak_charge = self.peak_charge, cgroupfs.read_peak_charge(folder)
        if traffic is None or not self.peak_charge or self.peak_charge == old_mark:
            return held
        others = (cgroupfs.read_charge(folder) or 0) - held
        files = max(others, now.cache, (before.cache if before else 0) + traffic)
        held_before = before.held if before else 0
        most = spike(self.peak_charge, files, held_before, faults, huge_bytes)
        return most if most > held + CHARGE_SLACK else held

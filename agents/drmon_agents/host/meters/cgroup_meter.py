"""Follows the figures of one task's cgroup from sample to sample."""

from msgspec import Struct, field
from msgspec.structs import replace

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.cgroupfs import Cgroup, CgroupReading, Folder, Memory
from drmon_agents.host.kernel.procfs import PAGE
from drmon_agents.host.meters.peaks import Activity, Bounds, is_explained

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
    #: As they were when `memory` was read.
    flows: Activity = field(default_factory=Activity)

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

    def note_counters(self, figures: CgroupReading) -> None:
        if figures.cpu_time is not None:
            self.cpu_time = max(figures.cpu_time, self.cpu_time or 0.0)
        if figures.throttled_time is not None:
            self.throttled_time = max(figures.throttled_time, self.throttled_time or 0.0)
        if figures.oom_kills is not None:
            self.oom_kills = max(figures.oom_kills, self.oom_kills or 0)

    def read_memory(
        self, folder: Folder, flows: Activity, fault_bytes: int, *, lazily: bool = False
    ) -> Bounds | None:
        """`lazily` leaves the mark unread if no spike can have raised it."""
        before, then = self.memory, self.flows
        moved = flows.traffic - then.traffic
        if (
            lazily
            and not self.base_shared
            and before
            and before.faults
            and moved < LEAST_RISE
            and flows.gaps == then.gaps
        ):
            now = cgroupfs.read_memory(folder)
            if now and now.faults and now.shared == before.shared and now.cache == before.cache:
                moved += (now.faults - before.faults) * fault_bytes
                moved += (
                    flows.huge - then.huge if now.huge is None else now.huge - (before.huge or 0)
                )
                if 0 <= moved < LEAST_RISE and now.anonymous <= before.anonymous + moved:
                    self.memory, self.flows = now, flows
                    return Bounds(now.anonymous + now.shared, before.anonymous + now.shared + moved)
            return self._read_marked(folder, flows, fault_bytes, now)
        return self._read_marked(folder, flows, fault_bytes, None)

    def _read_marked(
        self, folder: Folder, flows: Activity, fault_bytes: int, now: Memory | None
    ) -> Bounds | None:
        figures = CgroupReading(peak_charge=cgroupfs.read_peak_charge(folder))
        if figures.peak_charge != self.peak_charge or flows.kills != self.flows.kills:
            # What may explain the mark must be from after it.
            figures.kernel, now = cgroupfs.read_kernel_memory(folder), None
        figures.memory = now or cgroupfs.read_memory(folder)
        return self.note_memory(figures, flows, fault_bytes)

    def is_outdated(self, figures: CgroupReading) -> bool:
        then, now = figures.memory, self.memory
        return bool(then and now and (then.faults or 0) < (now.faults or 0))

    def note_memory(
        self, figures: CgroupReading, flows: Activity, fault_bytes: int
    ) -> Bounds | None:
        """Take a reading, and return bounds on the most that it has held since the last."""
        before, now, mark = self.memory or _EMPTY, figures.memory, figures.peak_charge
        if not now:
            return None
        if self.base_shared:
            self.base_shared = min(self.base_shared, now.shared)
            now = replace(now, shared=now.shared - self.base_shared)
        then, rose = self.flows, (mark or 0) > (self.peak_charge or 0)
        self.memory, self.flows, self.peak_charge = now, flows, mark or self.peak_charge
        held, held_before = now.anonymous + now.shared, before.anonymous + before.shared
        faults, huge = (now.faults or 0) - (before.faults or 0), flows.huge - then.huge
        if now.huge is not None:
            huge = now.huge - (before.huge or 0)
        traffic, written = flows.traffic - then.traffic, max(0, flows.written - then.written)
        # All that the task's processes read and wrote may have passed through the cache.
        traced = flows.gaps == then.gaps and faults >= 0
        least, most = held, mark
        if traced and now.faults is not None:
            # Memory comes by a page fault, or by a write to a file in tmpfs.
            most = held_before + faults * fault_bytes + written + (huge if faults else 0)
            if mark:
                cached_throughout = max(0, min(before.cache, now.cache - traffic))
                most = min(most, mark - cached_throughout)
        if mark and self.limit and mark >= self.limit and flows.kills > then.kills:
            # The kernel kills only when it has no cache left to drop.
            spike = self.limit - figures.kernel - now.cache
            least = max(held, min(spike, held_before + faults * PAGE + huge))
        if mark and rose:
            own = mark - figures.kernel
            # fallocate(2) in tmpfs takes neither.
            most = max(most or 0, own - max(now.cache, before.cache + traffic * traced))
            passing = traffic if traced else max(traffic, flows.dirtied - then.dirtied)
            spike = own - max(now.cache, before.cache + passing)
            if is_explained(spike, held_before, faults, huge, closely=not traced):
                spike = min(spike, held_before + faults * PAGE + huge)
                least = max(least, spike) if spike > held + CHARGE_SLACK else least
        return Bounds(least, None if most is None else max(most, least))


_EMPTY = Memory(0, 0, 0, None, 0)

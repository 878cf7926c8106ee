"""Turns successive readings of one cgroup into totals, and into bounds on its peak memory."""

from msgspec import Struct, field
from msgspec.structs import replace

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.cgroupfs import Cgroup, CgroupReading, Folder, Memory
from drmon_agents.host.kernel.procfs import PAGE, VmStat
from drmon_agents.host.meters.peaks import Activity, Bounds, is_explained
from drmon_schemas.activity import Pressure

#: The kernel charges memory in batches for each processor, so its mark can be this much too high.
CHARGE_SLACK = 4 * 2**20
#: Bytes. If less can have been charged between two readings, the mark adds nothing to the bounds.
LITTLE_CHARGE = 2**17
#: For how many samples in a row an unchanged charge may stand in for a reading of `memory.stat`.
MAX_SKIPS = 5
_NO_MEMORY = Memory(0, 0, 0, None, 0)
_NO_PRESSURE = Pressure(cpu=0.0, io=0.0, memory=0.0)


class Counters(Struct, frozen=True, array_like=True, gc=False):
    """Saved as an array, so new fields go at the end."""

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
        """The difference, in which no counter is below 0."""
        return Counters(
            max(0.0, self.cpu_time - other.cpu_time),
            max(0, self.oom_kills - other.oom_kills),
            max(0.0, self.throttled_time - other.throttled_time),
        )


ZERO = Counters()


class ChargeGuard(Struct, gc=False):
    """Tells from a still cgroup's total charge whether its memory needs reading.

    A spike that has come and gone shows only at the next reading, by its faults and its mark.
    """

    charge: int = 0
    skips_left: int = 0

    def allows_skip(self, folder: Folder, limit: int | None) -> bool:
        """After a False, the memory must be read."""
        charge = cgroupfs.read_charge(folder)
        # At its limit, a cgroup gives up page cache as its processes grow, and its charge stays.
        if charge is None or (limit and charge > 0.9 * limit):
            self.skips_left = 0
        elif self.skips_left and abs(charge - self.charge) <= LITTLE_CHARGE:
            self.skips_left -= 1
            return True
        else:
            self.charge, self.skips_left = charge, MAX_SKIPS
        return False


class CgroupMeter(Struct, kw_only=True):
    """Saved with its task's meter, so the encoded field names must not change."""

    cgroup: Cgroup
    #: The counters and the shared memory that earlier jobs left in a cgroup that is used again.
    base: Counters = field(default_factory=Counters)
    base_shared: int = 0
    #: The cgroup's figures as last read. None for one that has never been read.
    cpu_time: float | None = None
    oom_kills: int | None = None
    throttled_time: float | None = None
    memory: Memory | None = None
    limit: int | None = None
    peak_charge: int | None = None
    #: As at the last reading of `memory`.
    activity: Activity = field(default_factory=Activity, name="flows")
    pressure: Pressure | None = None
    #: What earlier jobs left of those two figures.
    base_pressure: Pressure | None = None
    base_major_faults: int = 0

    @classmethod
    def since(cls, start: VmStat, cgroup: Cgroup) -> "CgroupMeter":
        """`start` has the host's counters from before the cgroup was first used."""
        return cls(cgroup=cgroup, activity=Activity(huge=start.huge_bytes, dirtied=start.dirtied))

    def counters(self) -> Counters:
        read = Counters(self.cpu_time or 0.0, self.oom_kills or 0, self.throttled_time or 0.0)
        return read if self.base == ZERO else read.beyond(self.base)

    def read_limit(self, folder: Folder) -> None:
        """Call `update_memory` first: v1 gives the limit with the memory."""
        limit = (self.memory and self.memory.limit) or cgroupfs.read_limit(folder)
        self.limit = limit if limit < cgroupfs.NO_LIMIT else None

    def is_outdated(self, reading: CgroupReading) -> bool:
        """Whether a later reading has been taken in already. Exits are read by another thread."""
        then, now = reading.memory, self.memory
        return bool(then and now and (then.faults or 0) < (now.faults or 0))

    def stands_still(self, reading: CgroupReading, activity: Activity, fault_bytes: int) -> bool:
        """Whether too few page faults and too little I/O have come since to move the mark."""
        before, now, then = self.memory, reading.memory, self.activity
        if not (before and now and before.faults and now.faults) or activity.gaps != then.gaps:
            return False
        faults = now.faults - before.faults
        huge = activity.huge - then.huge if now.huge is None else now.huge - (before.huge or 0)
        charged = faults * fault_bytes + (huge if faults else 0) + activity.traffic - then.traffic
        grown = now.anonymous + now.shared - before.anonymous - before.shared
        return 0 <= charged <= LITTLE_CHARGE and grown <= LITTLE_CHARGE

    def update_counters(self, reading: CgroupReading) -> None:
        if reading.cpu_time is not None:
            self.cpu_time = max(reading.cpu_time, self.cpu_time or 0.0)
        if reading.throttled_time is not None:
            self.throttled_time = max(reading.throttled_time, self.throttled_time or 0.0)
        if reading.oom_kills is not None:
            self.oom_kills = max(reading.oom_kills, self.oom_kills or 0)
        if reading.pressure:
            self.update_pressure(reading.pressure)

    def update_pressure(self, read: Pressure | None) -> None:
        if not read:
            return
        base, known = self.base_pressure or _NO_PRESSURE, self.pressure or _NO_PRESSURE
        self.pressure = Pressure(
            cpu=max(known.cpu, round(read.cpu - base.cpu, 6)),
            io=max(known.io, round(read.io - base.io, 6)),
            memory=max(known.memory, round(read.memory - base.memory, 6)),
        )

    def update_memory(
        self, reading: CgroupReading, activity: Activity, fault_bytes: int
    ) -> Bounds | None:
        """Returns bounds on the most that the cgroup has held since the last reading.

        The kernel's high-water mark includes page cache, so it is no peak by itself.
        """
        before, now, mark = self.memory or _NO_MEMORY, reading.memory, reading.peak_charge
        if not now:
            return None
        if self.base_shared:
            self.base_shared = min(self.base_shared, now.shared)
            now = replace(now, shared=now.shared - self.base_shared)
        then, mark_rose = self.activity, (mark or 0) > (self.peak_charge or 0)
        self.memory, self.activity, self.peak_charge = now, activity, mark or self.peak_charge
        held, held_before = now.anonymous + now.shared, before.anonymous + before.shared
        faults = (now.faults or 0) - (before.faults or 0)
        huge = activity.huge - then.huge if now.huge is None else now.huge - (before.huge or 0)
        traffic = activity.traffic - then.traffic
        io_known = activity.gaps == then.gaps and faults >= 0
        least, most = held, mark
        if io_known and now.faults is not None:
            # Memory comes by a page fault, or by a write to a file in tmpfs.
            most = held_before + faults * fault_bytes + (huge if faults else 0)
            if activity.written > then.written:
                most += activity.written - then.written
            if mark and most > mark - before.cache:
                cached_throughout = max(0, min(before.cache, now.cache - traffic))
                most = min(most, mark - cached_throughout)
        if activity.kills > then.kills and mark and self.limit and mark >= self.limit:
            # The kernel kills only when it has no cache left to drop.
            spike = self.limit - reading.kernel - now.cache
            least = max(held, min(spike, held_before + faults * PAGE + huge))
        if mark_rose and mark:
            charged = mark - reading.kernel
            # fallocate(2) in tmpfs takes neither a page fault nor a write.
            most = max(most or 0, charged - max(now.cache, before.cache + traffic * io_known))
            new_cache = traffic if io_known else max(traffic, activity.dirtied - then.dirtied)
            spike = charged - max(now.cache, before.cache + new_cache)
            if is_explained(spike, held_before, faults, huge, closely=not io_known):
                spike = min(spike, held_before + faults * PAGE + huge)
                least = max(least, spike) if spike > held + CHARGE_SLACK else least
        return Bounds(least, None if most is None else max(most, least))

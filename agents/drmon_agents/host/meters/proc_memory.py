"""Works out a task's memory from `/proc`, as nearly as that can match what a cgroup would show."""

import time
from collections.abc import Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from drmon_agents.host.kernel.procfs import HUGE_PAGE, PAGE, TICKS_PER_SECOND, ProcFs, Sizes, Stat
from drmon_agents.host.meters.peaks import MIB, Bounds, is_explained
from drmon_agents.host.meters.token_bucket import TokenBucket
from drmon_agents.host.processes.counters import ProcessCounters, Reading
from drmon_agents.host.processes.table import ProcessTable

#: Fewer page faults than this move a process's sizes by less than the kernel's own counts lag.
FEW_FAULTS = 32
#: Ticks. The faults of a process that is first read at a greater age say nothing of its peak.
YOUNG = 120 * TICKS_PER_SECOND
#: Pss is read only if at least this many bytes may or may not be shared.
MIN_DOUBT = 4 * MIB
#: The kernel takes about this many seconds to work out the Pss of a resident byte.
PSS_COST = 0.005 / 2**30
#: The CPU time that all tasks together may spend on reading Pss.
_PSS_BUDGET = TokenBucket(rate=0.0002, capacity=0.5)


class Gauges(Struct, frozen=True, array_like=True, gc=False):
    """A task's figures that hold at one sample only. Saved as an array: add fields at the end."""

    processes: int
    stopped: int = 0
    memory: int | None = None
    virtual_memory: int | None = None
    shared_memory: int | None = None
    cache_memory: int | None = None
    swap: int | None = None
    #: The memory is from Pss, so no other task's `shared_memory` has the same pages.
    apportioned: bool = False


class UnmappedShared(Struct, kw_only=True, gc=False):
    """Bounds the shared memory of a task that `/proc` does not show.

    A file in tmpfs, a memfd, or the part of a shared mapping that an ended worker filled is in no
    process's sizes. The task can have made only as much as its writes and its page faults allow,
    and only while the host's shared memory grew.
    """

    #: The most shared memory that the task can have, and the part of it that no process maps.
    most: int = 0
    hidden: int = 0
    #: At the last reading: the task's private memory, and the host's shared memory.
    private: int = 0
    host: int | None = None
    #: The least shared memory that the host has had since the task began.
    host_least: int | None = None

    def update(
        self, host: int | None, *, faulted: int, written: int, private: int, spike: int, mapped: int
    ) -> None:
        """`faulted` and `written` are bytes since the last reading, without writes to storage."""
        if host is not None and self.host is not None and (self.most or host > self.host):
            unexplained = max(0, faulted - max(0, max(private, spike) - self.private))
            self.host_least = min(host, self.host, self.host_least or self.host)
            made = min(max(0, host - self.host), unexplained + written)
            self.most = min(self.most + made, host - self.host_least)
        self.hidden, self.host, self.private = max(0, self.most - mapped), host, private


class _Pss(Struct, gc=False):
    """The sums of Pss, with the task's pids, page faults and resident size when they were read."""

    private: int
    shared: int
    pids: set[int]
    faults: int
    resident: int


class ProcMemory(Struct, kw_only=True, dict=True):
    """The fields are as at the last reading. They are saved, so their names must not change."""

    #: The most that the processes can have been holding.
    most: int = 0
    #: The task's totals.
    faults: int = 0
    written: int = 0
    dirtied: int = 0
    #: The host's total of huge pages, in bytes.
    huge: int = 0
    #: The most bytes of files that one process has been seen to map.
    files: int = 0
    unmapped: UnmappedShared = field(default_factory=UnmappedShared, name="leftovers")

    def __post_init__(self) -> None:
        self._sizes: dict[int, Sizes] = {}
        self._readings: dict[int, Reading] = {}
        self._pss: _Pss | None = None

    def read(
        self,
        stats: Mapping[int, Stat],
        counters: ProcessCounters,
        table: ProcessTable,
        *,
        has_peers: bool,
        is_part: bool = False,
    ) -> tuple[Gauges, Bounds]:
        """What the processes hold now, and bounds on the most since the last reading."""
        totals, proc = counters.totals, table.proc
        huge, faults = table.vmstat.huge_bytes - self.huge, totals.faults - self.faults
        sizes, spike = self._read_sizes(stats, counters, huge, proc)
        gauges, resident = add_up(stats, sizes, table.now)
        most = resident
        doubt = resident - (gauges.memory or 0) + has_peers * (gauges.shared_memory or 0)
        # The time for reading Pss is kept for whole tasks, since only they add to a job's totals.
        worth_it = doubt >= MIN_DOUBT and not is_part
        if worth_it and (pss := self._read_pss(sizes, totals.faults, resident, proc)):
            grown = (totals.faults - pss.faults) * proc.fault_bytes
            held = pss.private + pss.shared
            most = min(resident, held + grown + huge * bool(grown))
            held -= max(0, pss.resident - resident)
            if has_peers or held > (gauges.memory or 0):
                shared = min(pss.shared, held)
                gauges = replace(gauges, memory=held, shared_memory=shared, apportioned=True)
        held, shared = gauges.memory or 0, gauges.shared_memory or 0
        # Every allocation takes a fault, in a live process or in a child that one has reaped.
        ceiling = self.most + _allocated(faults, huge, proc)
        if ceiling > most + MIB:
            ceiling = min(ceiling, self._ceiling_by_marks(sizes, stats, faults, huge, table))
        ceiling += self.unmapped.hidden
        # Ranks that map the same pages each take faults for all of them.
        exact = gauges.apportioned and not has_peers
        self.unmapped.update(
            table.vmstat.shared,
            faulted=faults * proc.fault_bytes,
            written=max(0, (totals.written - self.written) - (totals.dirtied - self.dirtied)),
            private=held - shared,
            spike=spike - shared,
            mapped=shared if exact or not shared else sum(s.shared for s in sizes.values()),
        )
        self._sizes, self._readings = sizes, counters.readings
        self.most, self.huge = most, table.vmstat.huge_bytes
        self.faults, self.written, self.dirtied = totals.faults, totals.written, totals.dirtied
        # The kernel's counts of pages lag, so its high-water mark can be a little too high.
        least = spike if spike > held + MIB else held
        return gauges, Bounds(least, max(least, ceiling, most + self.unmapped.hidden))

    def _read_sizes(
        self, stats: Mapping[int, Stat], counters: ProcessCounters, huge: int, proc: ProcFs
    ) -> tuple[dict[int, Sizes], int]:
        """Each live process's sizes, and the most that any one of them is known to have held."""
        sizes, spike, few = {}, 0, 1 if huge else FEW_FAULTS
        for pid, stat in stats.items():
            if not stat.running:
                continue
            then = self._sizes.get(pid)
            if then and self._readings[pid].start != stat.start:
                del self._sizes[pid]
                then = None
            # The sizes move only with a page fault, or with their sum, which `stat` shows.
            if then and then.resident == stat.resident and 0 <= stat.faults - then.faults < few:
                sizes[pid] = then
                continue
            now = sizes[pid] = proc.sizes(pid, stat)
            self.files = max(self.files, now.files)
            if (not then or now.mark > then.mark) and counters.readings[pid].io_fresh:
                spike = max(spike, self._spike(pid, then, now, counters, huge))
        return sizes, spike

    def _spike(
        self, pid: int, then: Sizes | None, now: Sizes, counters: ProcessCounters, huge: int
    ) -> int:
        """What one process surely held when its high-water mark, which includes files, rose."""
        held = then.anonymous + then.shared if then else 0
        faults = now.faults - (then.faults if then else 0)
        rise = now.mark - max(now.files, then.files if then else 0) - held
        if not is_explained(held + rise, held, faults, huge, closely=True):
            return 0
        # A file that is written through a mapping takes a fault for each page too. That shows as
        # I/O to storage, unless a write call has just dirtied the same pages.
        earlier, totals = self._readings.get(pid) if then else None, counters.totals
        stored = sum(counters.readings[pid].stored) - (sum(earlier.stored) if earlier else 0)
        rewritten = min(totals.written - self.written, totals.dirtied - self.dirtied)
        return held + min(rise, faults * PAGE + huge) - max(stored, rewritten)

    def _ceiling_by_marks(
        self,
        sizes: Mapping[int, Sizes],
        stats: Mapping[int, Stat],
        faults: int,
        huge: int,
        table: ProcessTable,
    ) -> int:
        """A ceiling in which each live process counts for no more than its high-water mark."""
        ceiling = 0
        for pid, now in sizes.items():
            then, earlier = self._sizes.get(pid), self._readings.get(pid)
            own_faults = stats[pid].faults
            if then and earlier:
                own_faults -= earlier.faults - earlier.reaped_faults
                # An exec starts the mark anew, and an exit takes it away.
                if now.name != then.name or now.mark < then.mark:
                    ceiling += then.anonymous + then.shared
                    continue
            elif self.faults and not self._readings:
                # The agent has restarted, and cannot tell which of the faults are new.
                own_faults = 0
            elif not now.mark or (
                own_faults * PAGE > 2 * now.mark and table.now - stats[pid].start < YOUNG
            ):
                # The process is exiting, or may have held more before an exec.
                continue
            ceiling += max(now.mark, now.anonymous + now.shared)
            faults -= own_faults
        gone = (then for pid, then in self._sizes.items() if pid not in sizes)
        ceiling += sum(s.anonymous + s.shared for s in gone) if self._readings else self.most
        return ceiling + _allocated(faults, huge, table.proc)

    def _read_pss(
        self, sizes: Mapping[int, Sizes], faults: int, resident: int, proc: ProcFs
    ) -> _Pss | None:
        """Reads Pss again only if the last figures may be out by 1%, and the budget allows."""
        known = self._pss
        if known and (known.pids != sizes.keys() or resident < known.resident * 0.99 - MIB):
            known = None
        fresh = known and (faults - known.faults) * PAGE < MIB + known.resident / 100
        if not fresh and _PSS_BUDGET.left() > resident * PSS_COST:
            began, parts = time.thread_time(), []
            for pid in sizes:
                if not (part := proc.proportional_sizes(pid)):
                    break
                parts.append(part)
            # A process that exits meanwhile leaves its part to those that are read after it.
            if len(parts) == len(sizes) and all(map(proc.virtual_size, sizes)):
                private, shared = map(sum, zip(*parts, strict=True))
                known = _Pss(private, shared, set(sizes), faults, resident)
            _PSS_BUDGET.spend(time.thread_time() - began)
        self._pss = known
        return known


def _allocated(faults: int, huge: int, proc: ProcFs) -> int:
    """The most that page faults can have allocated, while the host handed out `huge` bytes."""
    return faults * proc.fault_bytes + min(huge, faults * HUGE_PAGE) if faults > 0 else 0


def add_up(stats: Mapping[int, Stat], sizes: Mapping[int, Sizes], now: int) -> tuple[Gauges, int]:
    """What the processes surely hold, and the sum of their sizes. `sizes` has parents first."""
    stopped = private = shared = virtual = swap = resident = largest = 0
    for pid, size in sizes.items():
        stat = stats[pid]
        stopped += stat.state == b"T"
        resident += size.anonymous + size.shared
        if size.shared > shared:
            shared = size.shared
        own, parent = size.anonymous, None
        if stat.only_forked:
            # A fork may share all that its parent has ever held. An orphan's parent may have been
            # any older process.
            parent = sizes.get(stat.parent)
            own = max(0, own - (_most_anonymous(parent) if parent else largest))
        private += own
        swap += max(0, size.swap - parent.swap) if parent else size.swap
        if size.mark > largest or size.anonymous > largest:
            largest = max(largest, _most_anonymous(size))
        # A young fork of its parent's size is about to exec, and would double the virtual size.
        young = parent and now - stat.start < TICKS_PER_SECOND
        if not (young and stat.virtual == stats[stat.parent].virtual):
            virtual += stat.virtual
    return Gauges(len(sizes), stopped, private + shared, virtual, shared, None, swap), resident


def _most_anonymous(size: Sizes) -> int:
    return max(size.anonymous, size.mark - size.files - size.shared)

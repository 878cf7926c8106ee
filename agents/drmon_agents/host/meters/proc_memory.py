"""What a task's processes hold, as nearly as `/proc` can tell what a cgroup would."""

import time
from collections.abc import Mapping
from functools import cached_property

from msgspec import Struct, field
from msgspec.structs import replace

from drmon_agents.host.kernel.procfs import HUGE_PAGE, PAGE, TICKS_PER_SECOND, ProcFs, Sizes, Stat
from drmon_agents.host.meters.peaks import MIB, Bounds, is_explained
from drmon_agents.host.meters.shared_memory import UnmappedShared
from drmon_agents.host.meters.token_bucket import TokenBucket
from drmon_agents.host.processes.counters import ProcessCounters, Reading
from drmon_agents.host.processes.table import ProcessTable

#: Fewer page faults than this move a process's sizes by less than the kernel's own counts lag.
FEW_FAULTS = 32
#: Ticks. The faults of a process that is first read at a greater age say nothing of its peak.
YOUNG = 120 * TICKS_PER_SECOND
#: Pss is read only if at least this much may or may not be shared.
LEAST_DOUBT = 4 * MIB
#: The kernel takes about this many seconds to work out the Pss of a resident byte.
PSS_COST = 0.005 / 2**30
#: CPU time for that, for all tasks together.
_PSS_TIME = TokenBucket(rate=0.0002, most=0.5)


class Gauges(Struct, frozen=True, array_like=True, gc=False):
    """What holds at one sample only."""

    processes: int
    stopped: int = 0
    memory: int | None = None
    virtual_memory: int | None = None
    shared_memory: int | None = None
    cache_memory: int | None = None
    swap: int | None = None
    #: No other task's `shared_memory` has the same pages.
    apportioned: bool = False


class _Shares(Struct, gc=False):
    """The sums of Pss, with the processes, page faults and sum of their sizes at that time."""

    private: int
    shared: int
    pids: set[int]
    faults: int
    resident: int


class _Recent(Struct, gc=False):
    sizes: dict[int, Sizes] = {}
    #: The ledger's, at the last reading.
    readings: dict[int, Reading] = {}
    shares: _Shares | None = None


class ProcMemory(Struct, kw_only=True, dict=True):
    """The fields are as at the last reading."""

    #: The most that the processes can have been holding.
    most: int = 0
    #: The task's totals.
    faults: int = 0
    written: int = 0
    dirtied: int = 0
    #: The host's.
    huge: int = 0
    #: The most pages of files that one process has been seen to map.
    files: int = 0
    leftovers: UnmappedShared = field(default_factory=UnmappedShared)

    @cached_property
    def _recent(self) -> _Recent:
        return _Recent()

    def read(
        self,
        stats: Mapping[int, Stat],
        ledger: ProcessCounters,
        table: ProcessTable,
        *,
        has_peers: bool,
    ) -> tuple[Gauges, Bounds]:
        """What they hold now, and bounds on the most since the last reading."""
        recent, totals, proc = self._recent, ledger.totals, table.proc
        huge, sizes, peak = table.events.huge_bytes - self.huge, {}, 0
        few = 1 if huge else FEW_FAULTS
        for pid, stat in stats.items():
            if not stat.running:
                continue
            then = recent.sizes.get(pid)
            if then and recent.readings[pid].start != stat.start:
                del recent.sizes[pid]
                then = None
            # Its sizes move only with a fault or with the sum that `stat` shows.
            if then and then.resident == stat.resident and 0 <= stat.faults - then.faults < few:
                sizes[pid] = then
                continue
            now = sizes[pid] = proc.sizes(pid, stat)
            self.files = max(self.files, now.files)
            if (not then or now.mark > then.mark) and ledger.readings[pid].io_fresh:
                peak = max(peak, self._spike(pid, then, now, ledger, huge))
        present, resident = add_up(stats, sizes, table.now)
        most = resident
        doubt = resident - (present.memory or 0) + has_peers * (present.shared_memory or 0)
        if doubt >= LEAST_DOUBT and (shares := self._shares(sizes, totals.faults, resident, proc)):
            grown = (totals.faults - shares.faults) * proc.fault_bytes
            held = shares.private + shares.shared
            most = min(resident, held + grown + huge * bool(grown))
            held -= max(0, shares.resident - resident)
            if has_peers or held > (present.memory or 0):
                shared = min(shares.shared, held)
                present = replace(present, memory=held, shared_memory=shared, apportioned=True)
        # All that is allocated takes a fault, in a process that is there or that one has reaped.
        faults = totals.faults - self.faults
        ceiling = self.most + _allocated(faults, huge, proc)
        if ceiling > most + MIB:
            ceiling = min(ceiling, self._by_marks(sizes, stats, faults, huge, table))
        unstored = (totals.written - self.written) - (totals.dirtied - self.dirtied)
        hidden, leftovers = self.leftovers.hidden, self.leftovers
        shared = present.shared_memory or 0
        # Ranks that map the same pages each take faults for all of them.
        exact = present.apportioned and not has_peers
        leftovers.note(
            table.events.shared,
            faulted=faults * proc.fault_bytes,
            written=max(0, unstored),
            private=(present.memory or 0) - shared,
            spike=peak - shared,
            mapped=shared if exact or not shared else sum(s.shared for s in sizes.values()),
        )
        ceiling = max(ceiling + hidden, most + leftovers.hidden)
        recent.sizes, recent.readings = sizes, ledger.readings
        self.most, self.huge = most, table.events.huge_bytes
        self.faults, self.written, self.dirtied = totals.faults, totals.written, totals.dirtied
        # The kernel's counts of pages lag, so its mark can be a little too high.
        least = peak if peak > (present.memory or 0) + MIB else present.memory or 0
        return present, Bounds(least, max(least, most, ceiling))

    def _spike(
        self, pid: int, then: Sizes | None, now: Sizes, ledger: ProcessCounters, huge: int
    ) -> int:
        """What one process surely held when its high-water mark, which includes files, rose."""
        held = then.anonymous + then.shared if then else 0
        faults = now.faults - (then.faults if then else 0)
        rise = now.mark - max(now.files, then.files if then else 0) - held
        if not is_explained(held + rise, held, faults, huge, closely=True):
            return 0
        # A file that is written through a mapping takes a fault for each page too. It shows as
        # I/O to storage, unless a write call has just dirtied it.
        reading, earlier = ledger.readings[pid], self._recent.readings.get(pid) if then else None
        stored = sum(reading.stored) - (sum(earlier.stored) if earlier else 0)
        rewritten = min(ledger.totals.written - self.written, ledger.totals.dirtied - self.dirtied)
        return held + min(rise, faults * PAGE + huge) - max(stored, rewritten)

    def _by_marks(
        self,
        sizes: Mapping[int, Sizes],
        stats: Mapping[int, Stat],
        faults: int,
        huge: int,
        table: ProcessTable,
    ) -> int:
        """A ceiling in which each live process counts for no more than its high-water mark."""
        recent, ceiling = self._recent, 0
        for pid, now in sizes.items():
            then, earlier = recent.sizes.get(pid), recent.readings.get(pid)
            own = stats[pid].faults
            if then and earlier:
                own -= earlier.faults - earlier.reaped_faults
                # An exec starts the mark anew, and an exit takes it away.
                if now.name != then.name or now.mark < then.mark:
                    ceiling += then.anonymous + then.shared
                    continue
            elif self.faults and not recent.readings:
                # The agent has restarted, and cannot tell which of the faults are new.
                own = 0
            elif not now.mark or (
                own * PAGE > 2 * now.mark and table.now - stats[pid].start < YOUNG
            ):
                # It is exiting, or may have held more before an exec.
                continue
            ceiling += max(now.mark, now.anonymous + now.shared)
            faults -= own
        gone = (then for pid, then in recent.sizes.items() if pid not in sizes)
        ceiling += sum(s.anonymous + s.shared for s in gone) if recent.readings else self.most
        return ceiling + _allocated(faults, huge, table.proc)

    def _shares(
        self, sizes: Mapping[int, Sizes], faults: int, resident: int, proc: ProcFs
    ) -> _Shares | None:
        """Read anew if the last may be out by a hundredth, and the allowance covers it."""
        known = self._recent.shares
        if known and (known.pids != sizes.keys() or resident < known.resident * 0.99 - MIB):
            known = None
        fresh = known and (faults - known.faults) * PAGE < MIB + known.resident / 100
        if not fresh and _PSS_TIME.left() > resident * PSS_COST:
            began, parts = time.thread_time(), []
            for pid in sizes:
                if not (part := proc.proportional_sizes(pid)):
                    break
                parts.append(part)
            # A process that exits meanwhile leaves its part to those that are read after it.
            if len(parts) == len(sizes) and all(map(proc.virtual_size, sizes)):
                private, shared = map(sum, zip(*parts, strict=True))
                known = _Shares(private, shared, set(sizes), faults, resident)
            _PSS_TIME.spend(time.thread_time() - began)
        self._recent.shares = known
        return known


def _allocated(faults: int, huge: int, proc: ProcFs) -> int:
    """The most that page faults can have brought, while the host handed out that in huge pages."""
    return faults * proc.fault_bytes + min(huge, faults * HUGE_PAGE) if faults > 0 else 0


def add_up(stats: Mapping[int, Stat], sizes: Mapping[int, Sizes], now: int) -> tuple[Gauges, int]:
    """What they surely hold, and the sum of their sizes. `sizes` has parents first."""
    stopped = private = shared = virtual = swap = resident = largest = 0
    for pid, size in sizes.items():
        stat = stats[pid]
        stopped += stat.state == b"T"
        resident += size.anonymous + size.shared
        if size.shared > shared:
            shared = size.shared
        own, parent = size.anonymous, None
        if stat.only_forked:
            # It may share all that its parent, or any older process for an orphan, has ever held.
            parent = sizes.get(stat.parent)
            own = max(0, own - (_most_anonymous(parent) if parent else largest))
        private += own
        swap += max(0, size.swap - parent.swap) if parent else size.swap
        if size.mark > largest or size.anonymous > largest:
            largest = max(largest, _most_anonymous(size))
        young = parent and now - stat.start < TICKS_PER_SECOND
        # Otherwise it is about to exec.
        if not (young and stat.virtual == stats[stat.parent].virtual):
            virtual += stat.virtual
    return Gauges(len(sizes), stopped, private + shared, virtual, shared, None, swap), resident


def _most_anonymous(size: Sizes) -> int:
    return max(size.anonymous, size.mark - size.files - size.shared)


def held_together(presents: list[Gauges]) -> int:
    """The least that tasks hold whose shared memory may be the same."""
    private = apportioned = largest = 0
    for present in presents:
        shared = present.shared_memory or 0
        private += (present.memory or 0) - shared
        if present.apportioned:
            apportioned += shared
        elif shared > largest:
            largest = shared
    return private + max(apportioned, largest)

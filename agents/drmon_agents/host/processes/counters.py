"""Sums the counters of processes that come and go, so that each is counted once. No I/O.

The kernel adds a child's counters to its parent's when the parent waits for it, and drops them
when nobody in the task does. So the last reading of a vanished process is banked only as far as
no surviving ancestor can have taken it over. In doubt the ledger counts too little, never twice.
"""

from collections.abc import Iterator

from msgspec import Struct, field
from msgspec.structs import astuple, replace

from drmon_agents.host.kernel.procfs import Io


class Reading(Struct, array_like=True, gc=False):
    """One process. Each counter includes the children that it has reaped."""

    start: int
    parent: int
    cpu: int
    reaped_cpu: int
    #: Every process takes page faults, so these show a reaping that took under a clock tick.
    faults: int
    reaped_faults: int
    #: Bytes read and written, as last seen.
    io: tuple[int, int] = (0, 0)
    io_fresh: bool = False
    #: Bytes from and for storage, mapped files included.
    stored: tuple[int, int] = (0, 0)
    #: It has exited, so nothing is lost when it goes.
    final: bool = False


class Totals(Struct, array_like=True, gc=False):
    cpu: int = 0
    read: int = 0
    written: int = 0
    fetched: int = 0
    dirtied: int = 0
    faults: int = 0

    @property
    def traffic(self) -> int:
        return self.read + self.written + self.fetched + self.dirtied

    def add(self, reading: Reading) -> None:
        self.cpu += reading.cpu
        self.read += reading.io[0]
        self.written += reading.io[1]
        self.fetched += reading.stored[0]
        self.dirtied += reading.stored[1]
        self.faults += reading.faults


class ProcessCounters(Struct):
    readings: dict[int, Reading] = {}
    banked: Totals = field(default_factory=Totals)
    totals: Totals = field(default_factory=Totals)

    def update(self, readings: dict[int, Reading]) -> int:
        """Take one reading of every process, parents read before their children.

        Returns how many have gone and taken with them what they used since the last.
        """
        survivors = {}
        for pid, then in self.readings.items():
            if (now := readings.get(pid)) is not None and now.start == then.start:
                survivors[pid] = now
                if not now.io_fresh:
                    now.io, now.stored = then.io, then.stored
        lost = self._bank_vanished(survivors) if len(survivors) < len(self.readings) else 0
        self.readings = readings
        self._add_up()
        return lost

    def update_io(self, ios: list[Io]) -> None:
        """The same, where only I/O counts and each process of the last reading is there still."""
        for reading, io in zip(self.readings.values(), ios, strict=True):
            reading.io, reading.stored = io[:2], io[2:]
        self._add_up()

    def keep_only_io(self) -> None:
        """For readings that will have nothing else, so that any ancestor may be a reaper."""
        for reading in self.readings.values():
            reading.cpu = reading.reaped_cpu = reading.faults = reading.reaped_faults = 0

    def _add_up(self) -> None:
        cpu, read, written, fetched, dirtied, faults = astuple(self.banked)
        for reading in self.readings.values():
            cpu += reading.cpu
            read += reading.io[0]
            written += reading.io[1]
            fetched += reading.stored[0]
            dirtied += reading.stored[1]
            faults += reading.faults
        old, new = self.totals, Totals(cpu, read, written, fetched, dirtied, faults)
        if cpu < old.cpu or read < old.read or written < old.written or faults < old.faults:
            new = Totals(*map(max, astuple(old), astuple(new)))
        self.totals = new

    def _bank_vanished(self, survivors: dict[int, Reading]) -> int:
        owed, heirs, lost, banked = Totals(), set(), 0, replace(self.banked)
        for pid, gone in self.readings.items():
            if pid in survivors:
                continue
            possible = [
                ancestor
                for ancestor in self._ancestors(gone)
                if ancestor in survivors
                and _may_have_reaped(self.readings[ancestor], survivors[ancestor], gone)
            ]
            heirs.update(possible)
            (owed if possible else banked).add(gone)
            lost += not possible and not gone.final
        for pid in heirs:
            then, now = self.readings[pid], survivors[pid]
            owed.cpu -= now.reaped_cpu - then.reaped_cpu
            owed.faults -= now.reaped_faults - then.reaped_faults
            # An heir whose I/O cannot be read now may show all of it later.
            owed.read -= now.io[0] - then.io[0] if now.io_fresh else max(0, owed.read)
            owed.written -= now.io[1] - then.io[1] if now.io_fresh else max(0, owed.written)
            owed.fetched -= now.stored[0] - then.stored[0] if now.io_fresh else owed.fetched
            owed.dirtied -= now.stored[1] - then.stored[1] if now.io_fresh else owed.dirtied
        pairs = zip(astuple(banked), astuple(owed), strict=True)
        self.banked = Totals(*(sure + max(0, unpaid) for sure, unpaid in pairs))
        return lost + (self.banked != banked)

    def _ancestors(self, reading: Reading) -> Iterator[int]:
        """All of them, since any may be a subreaper."""
        for _ in self.readings:
            if reading.parent not in self.readings:
                return
            yield reading.parent
            reading = self.readings[reading.parent]


def _may_have_reaped(then: Reading, now: Reading, gone: Reading) -> bool:
    return (
        now.reaped_cpu - then.reaped_cpu >= gone.cpu
        and now.reaped_faults - then.reaped_faults >= gone.faults
    )

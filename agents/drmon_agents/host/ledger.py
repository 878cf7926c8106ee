"""Sums the counters of processes that come and go, so that each is counted once. No I/O.

The kernel adds a child's counters to its parent's when the parent waits for it, and drops them
when nobody in the task does. So the last reading of a vanished process is banked only as far as
no surviving ancestor can have taken it over. In doubt the ledger counts too little, never twice.
"""

from collections.abc import Iterator

from msgspec import Struct, field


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


class Totals(Struct, array_like=True, gc=False):
    cpu: int = 0
    read: int = 0
    written: int = 0


class Ledger(Struct):
    readings: dict[int, Reading] = {}
    banked: Totals = field(default_factory=Totals)
    totals: Totals = field(default_factory=Totals)

    def update(self, readings: dict[int, Reading]) -> None:
        """Take one reading of every process, parents read before their children."""
        survivors = {}
        for pid, then in self.readings.items():
            if (now := readings.get(pid)) is not None and now.start == then.start:
                survivors[pid] = now
                if not now.io_fresh:
                    now.io = then.io
        if len(survivors) < len(self.readings):
            self._bank_vanished(survivors)
        self.readings = readings
        cpu, read, written = self.banked.cpu, self.banked.read, self.banked.written
        for reading in readings.values():
            cpu += reading.cpu
            read += reading.io[0]
            written += reading.io[1]
        old = self.totals
        if cpu < old.cpu or read < old.read or written < old.written:
            cpu, read, written = max(old.cpu, cpu), max(old.read, read), max(old.written, written)
        self.totals = Totals(cpu, read, written)

    def update_io(self, ios: list[tuple[int, int]]) -> None:
        """The same, where only I/O counts and each process of the last reading is there still."""
        read, written = self.banked.read, self.banked.written
        for reading, io in zip(self.readings.values(), ios, strict=True):
            reading.io = io
            read += io[0]
            written += io[1]
        old = self.totals
        if read < old.read or written < old.written:
            read, written = max(old.read, read), max(old.written, written)
        self.totals = Totals(old.cpu, read, written)

    def keep_only_io(self) -> None:
        """For readings that will have nothing else, so that any ancestor may be a reaper."""
        for reading in self.readings.values():
            reading.cpu = reading.reaped_cpu = reading.faults = reading.reaped_faults = 0

    def _bank_vanished(self, survivors: dict[int, Reading]) -> None:
        owed, heirs = Totals(), set()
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
            account = owed if possible else self.banked
            account.cpu += gone.cpu
            account.read += gone.io[0]
            account.written += gone.io[1]
        for pid in heirs:
            then, now = self.readings[pid], survivors[pid]
            owed.cpu -= now.reaped_cpu - then.reaped_cpu
            # An heir whose I/O cannot be read now may show all of it later.
            owed.read -= now.io[0] - then.io[0] if now.io_fresh else max(0, owed.read)
            owed.written -= now.io[1] - then.io[1] if now.io_fresh else max(0, owed.written)
        self.banked.cpu += max(0, owed.cpu)
        self.banked.read += max(0, owed.read)
        self.banked.written += max(0, owed.written)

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

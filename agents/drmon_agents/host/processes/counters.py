"""Sums the counters of processes that come and go, so that each is counted once. No I/O.

The kernel adds a child's counters to its parent's when the parent waits for it, and drops them
when no process of the task does. So the last reading of a vanished process is added to `departed`
only as far as no surviving ancestor can have taken it over. In doubt the totals are too low.

These types are saved with each meter. The first two are arrays, so new fields go at the end.
"""

from collections.abc import Iterator

from msgspec import Struct, field
from msgspec.structs import astuple, replace

from drmon_agents.host.kernel.procfs import Io


class Reading(Struct, array_like=True, gc=False):
    """One process. Each counter includes the children that the process has reaped."""

    start: int
    parent: int
    cpu: int
    reaped_cpu: int
    #: Every process takes page faults, so these show the reaping of one that used no whole tick.
    faults: int
    reaped_faults: int
    #: Bytes through read and write calls.
    io: tuple[int, int] = (0, 0)
    #: The I/O could be read this time. Otherwise it is carried over from the last reading.
    io_fresh: bool = False
    #: Bytes from and for storage, mapped files included.
    stored: tuple[int, int] = (0, 0)
    #: The process has exited, so nothing is lost when it goes.
    final: bool = False
    major_faults: int = 0
    name: bytes = b""


class Totals(Struct, array_like=True, gc=False):
    cpu: int = 0
    read: int = 0
    written: int = 0
    #: Bytes from and for storage.
    fetched: int = 0
    dirtied: int = 0
    faults: int = 0
    #: A lower bound: it is not known how many of a vanished process's its parent took over.
    major_faults: int = 0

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
        self.major_faults += reading.major_faults


class ProcessCounters(Struct):
    readings: dict[int, Reading] = {}
    #: The counters of vanished processes that no live process includes.
    departed: Totals = field(default_factory=Totals, name="banked")
    totals: Totals = field(default_factory=Totals)

    def update(self, readings: dict[int, Reading]) -> int:
        """Takes one reading of every process, in which parents were read before their children.

        Returns how many processes have gone and taken their use since the last reading with them.
        """
        survivors = {}
        for pid, then in self.readings.items():
            if (now := readings.get(pid)) is not None and now.start == then.start:
                survivors[pid] = now
                if not now.io_fresh:
                    now.io, now.stored = then.io, then.stored
        lost = self._keep_vanished(survivors) if len(survivors) < len(self.readings) else 0
        self.readings = readings
        self._add_up()
        return lost

    def update_io(self, ios: list[Io]) -> None:
        """Takes new I/O for the processes of the last reading, all of which are still there."""
        for reading, io in zip(self.readings.values(), ios, strict=True):
            reading.io, reading.stored = io[:2], io[2:]
        self._add_up()

    def keep_only_io(self) -> None:
        """For a task whose next readings will have only I/O. Any ancestor may then be a reaper."""
        for reading in self.readings.values():
            reading.cpu = reading.reaped_cpu = reading.faults = reading.reaped_faults = 0
            reading.major_faults = 0

    def _add_up(self) -> None:
        old, new = self.totals, replace(self.departed)
        for reading in self.readings.values():
            new.add(reading)
        io_fell = new.read < old.read or new.written < old.written
        faults_fell = new.faults < old.faults or new.major_faults < old.major_faults
        if io_fell or faults_fell or new.cpu < old.cpu:
            new = Totals(*map(max, astuple(old), astuple(new)))
        self.totals = new

    def _keep_vanished(self, survivors: dict[int, Reading]) -> int:
        # `doubtful` sums the vanished processes that one of `reapers` may have waited for.
        departed, doubtful, reapers, lost = replace(self.departed), Totals(), set(), 0
        for pid, gone in self.readings.items():
            if pid in survivors:
                continue
            possible = [
                ancestor
                for ancestor in self._ancestors(gone)
                if ancestor in survivors
                and _may_have_reaped(self.readings[ancestor], survivors[ancestor], gone)
            ]
            reapers.update(possible)
            (doubtful if possible else departed).add(gone)
            lost += not possible and not gone.final
        doubtful.major_faults = 0
        for pid in reapers:
            then, now = self.readings[pid], survivors[pid]
            doubtful.cpu -= now.reaped_cpu - then.reaped_cpu
            doubtful.faults -= now.reaped_faults - then.reaped_faults
            if now.io_fresh:
                doubtful.read -= now.io[0] - then.io[0]
                doubtful.written -= now.io[1] - then.io[1]
                doubtful.fetched -= now.stored[0] - then.stored[0]
                doubtful.dirtied -= now.stored[1] - then.stored[1]
            else:
                # A reaper whose I/O cannot be read now may show all of it later.
                doubtful.read, doubtful.written = min(0, doubtful.read), min(0, doubtful.written)
                doubtful.fetched = doubtful.dirtied = 0
        pairs = zip(astuple(departed), astuple(doubtful), strict=True)
        self.departed = Totals(*(sure + max(0, unclaimed) for sure, unclaimed in pairs))
        return lost + (self.departed != departed)

    def _ancestors(self, reading: Reading) -> Iterator[int]:
        """Every ancestor within the task, since any of them may be a subreaper."""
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

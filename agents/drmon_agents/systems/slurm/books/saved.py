"""Past jobs from a saved output of sacct."""

import math
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

from drmon_agents.scheduler.books import BooksError, Slice, TextFile, in_thread, overlap
from drmon_agents.systems.slurm.books.collector import Collector, chunks
from drmon_agents.systems.slurm.books.columns import Columns
from drmon_agents.systems.slurm.books.past_jobs import PastJobs, PastSite
from drmon_agents.systems.slurm.books.table import Damage, Table
from drmon_agents.systems.slurm.books.times import Clock
from drmon_agents.systems.slurm.endings.steps import UsageAccuracy
from drmon_agents.systems.slurm.parse import states
from drmon_agents.systems.slurm.parse.sacct import Run
from drmon_schemas.history import Span

#: A file is refused if it starts with this many rows that cannot be read.
MOST_DAMAGED_FIRST = 100

#: The file does not say how the cluster counted CPU time, nor whether steps were left out.
_ACCURACY = UsageAccuracy(has_cpu=True)


class SavedBooks:
    def __init__(self, path: Path, zone: tzinfo | None) -> None:
        self._path, self._zone = path, zone

    def slices(self, since: float, until: float) -> AsyncIterator[Slice]:
        return in_thread(_Reading(self._path, self._zone).slices((since, until)))


@dataclass
class _Reach:
    """The time in which one output holds every job that ended.

    sacct selects the jobs that were in the system at some time from -S to -E. So its last end can
    be long after -E, and only its last submission cannot.
    """

    first_end: float = math.inf
    last_end: float = 0.0
    last_submit: float = 0.0

    def note(self, run: Run) -> None:
        self.last_submit = max(self.last_submit, run.submit)
        if end := run.end:
            self.first_end, self.last_end = min(self.first_end, end), max(self.last_end, end)

    @property
    def span(self) -> Span:
        return self.first_end, min(self.last_end, self.last_submit)


class _Reading:
    def __init__(self, path: Path, zone: tzinfo | None) -> None:
        self._file, self._clock, self._damage = TextFile(path), Clock(zone), Damage()
        self._table = Table(self._file.lines(), self._damage)
        #: Whether each remark has been passed on.
        self._remarks: dict[str, bool] = {}
        #: One for each header.
        self._reaches: list[_Reach] = []
        self._cluster = ""
        self._count = self._undated = 0
        self._has_cpu = False

    def slices(self, span: Span) -> Iterator[Slice]:
        """Damaged rows raise BooksError only after the last slice, so that they block no other."""
        site = PastSite(counts_memory=True)
        collector = Collector(lambda: PastJobs(site, _ACCURACY, span))
        for chunk in chunks(self._runs()):
            yield Slice(collector.add(chunk), None, self._file.progress, self._new_remarks())
        for jobs in collector.rest():
            yield Slice(jobs, None, 1.0)
        if self._count or not self._damage.count:
            self._remark(*self._last_remarks(collector.unended))
            yield Slice([], None, 1.0, self._new_remarks())
        if count := self._damage.count:
            rows = "1 row cannot" if count == 1 else f"{count} rows cannot"
            raise BooksError(f"{rows} be read; {self._damage.first}")
        for reach in () if self._undated or self._table.filtered else self._reaches:
            if covered := overlap(reach.span, *span):
                yield Slice([], covered, 1.0)

    def _runs(self) -> Iterator[Run]:
        """A run comes once its steps, which follow it, have been read."""
        run, run_id = None, ""
        for number, header, cells in self._table.rows():
            if cells is None:
                columns = Columns(header.names, self._clock)
                self._remark(*columns.remarks())
                self._reaches.append(_Reach())
                continue
            job_id, dot, step_id = cells[header.id_index].partition(".")
            given = columns.named(cells)
            try:
                # A spreadsheet takes a step's id for a number, and so drops its ".0".
                owned = given["User"] or given["UID"]
                if (dot and not owned) or (job_id == run_id and (dot or not owned)):
                    if run and job_id == run_id and given["State"] != "COMPLETED":
                        run.steps.append(columns.step(step_id or "0", given, run.row))
                    continue
                if run:
                    yield run
                run, run_id = None, cells[header.id_index]
                run = self._run(columns, given)
            except ValueError as error:
                cut = "the file is truncated in this line: " * (number == self._table.open_line)
                self._damage.note(number, f"{cut}{error}")
                if not self._count and self._damage.count >= MOST_DAMAGED_FIRST:
                    raise BooksError(self._damage.first) from None
            if number == self._table.open_line and (name := columns.last_used):
                self._remark(f"line {number} has no line end: if it was cut, its {name} is wrong")
        if run:
            yield run

    def _run(self, columns: Columns, given: dict[str, str]) -> Run | None:
        self._cluster = self._cluster or given["Cluster"]
        if given["Cluster"] not in ("", self._cluster):
            raise BooksError(
                f"the column Cluster names both {self._cluster} and {given['Cluster']}, whose job "
                "ids overlap; save each cluster's jobs apart, with sacct --clusters"
            )
        run = columns.run(given)
        self._count += 1
        self._reaches[-1].note(run)
        self._has_cpu = self._has_cpu or bool(run.cpu_time)
        if not run.row.end and states.base(run.row.state) in states.ENDED:
            self._undated += 1
            return None
        # A federation's placeholder for a job that ran on another cluster is REVOKED.
        return None if run.row.state == "REVOKED" else run

    def _last_remarks(self, unended: int) -> Iterator[str]:
        if not self._count:
            yield "the file has a header, but no jobs"
        elif self._has_cpu:
            yield "CPU times count as lower bounds, since the file cannot show that they are whole"
        else:
            yield "no job has a CPU time: that needs TotalCPU, and sacct without --allocations"
        if self._table.filtered:
            yield "the command in the file selects only some jobs, so no time counts as complete"
        counts = {
            "jobs left out because they had not ended": unended,
            "jobs left out because they ended while they waited, and have no End": self._undated,
            "jobs dated in the first of the two hours that daylight saving gives the same time": (
                self._clock.ambiguous
            ),
            "jobs timed by Elapsed because End does not fit it, as in a wrong time zone": (
                self._clock.misfits
            ),
        }
        yield from (f"{what}: {count}" for what, count in counts.items() if count)

    def _remark(self, *remarks: str) -> None:
        for remark in remarks:
            self._remarks.setdefault(remark, False)

    def _new_remarks(self) -> tuple[str, ...]:
        new = tuple(remark for remark, passed in self._remarks.items() if not passed)
        self._remarks = dict.fromkeys(self._remarks, True)
        return new

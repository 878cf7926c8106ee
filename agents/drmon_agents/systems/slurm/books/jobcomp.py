"""Past jobs from the jobcomp file, for a site with no database."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

from drmon_agents.scheduler.books import Slice, TextFile
from drmon_agents.systems.slurm.books.collector import SLICE_RUNS, Collector
from drmon_agents.systems.slurm.books.past_jobs import PastJobs, PastSite
from drmon_agents.systems.slurm.endings.steps import UsageAccuracy
from drmon_agents.systems.slurm.parse import jobcomp, states, values
from drmon_agents.systems.slurm.parse.sacct import Run
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.history import Span

_END = re.compile(r" EndTime=(\d{4}-\d\d-\d\d)T")


class JobcompBooks:
    def __init__(self, path: Path, site: PastSite, span: Span) -> None:
        self._path, self._site, self._span = path, site, span
        self._first_end: float | None = None
        self._unreadable = 0
        #: The owner and the submission time of each array that has had a task's record.
        self._arrays: dict[str, tuple[str, str]] = {}

    def slices(self) -> Iterator[Slice]:
        file = TextFile(self._path)
        collector = Collector(lambda: PastJobs(self._site, UsageAccuracy(), self._span))
        remarks: tuple[str, ...] = (
            f"{self._path} gives no CPU time or peak memory, and counts suspended time as used",
        )
        for texts in _records(file):
            yield Slice(collector.add(self._runs(texts)), None, file.progress, remarks)
            remarks = ()
        for jobs in collector.rest():
            yield Slice(jobs, None, 1.0)
        since, until = self._span
        # The file may have been rotated just before its first record.
        since = max(since, self._first_end or until)
        if self._unreadable:
            remarks += (f"damaged or ambiguous records left out: {self._unreadable}",)
        yield Slice(
            [], (since, until) if since < until and not self._unreadable else None, 1.0, remarks
        )

    def _runs(self, texts: list[str]) -> Iterator[Run]:
        # The record of an array's waiting tasks can come just before those of its running ones.
        rows = list(self._rows(texts))
        self._arrays |= {row.array_job_id: (row.owner, row.submit) for row in rows if row.in_array}
        return (Run(self._with_array(row)) for row in rows)

    def _rows(self, texts: list[str]) -> Iterator[Row]:
        first_day = time.strftime("%F", time.localtime(self._span[0]))
        for text in texts:
            # The file can hold years, so older records are skipped without being parsed.
            early = max(_END.findall(text), default=first_day) < first_day
            if early and self._first_end and states.RESIZING not in text:
                continue
            if row := jobcomp.parse_record(text):
                self._first_end = self._first_end or values.instant(row.end)
                yield row
            else:
                self._unreadable += 1

    def _with_array(self, row: Row) -> Row:
        """The record of an array's waiting tasks can look like that of a plain job."""
        if not (row.in_array or row.has_nodes) and self._arrays.get(row.job_id) == (
            row.owner,
            row.submit,
        ):
            return row._replace(array_job_id=row.job_id, array_tasks="?", waiting_tasks=(0, 0))
        return row


def _records(file: TextFile) -> Iterator[list[str]]:
    """The last record is left out if the controller is still writing it."""
    lines: list[str] = []
    for number, line in enumerate(file.lines(), 1):
        if line.endswith("\n"):
            lines.append(line[:-1])
        if number % SLICE_RUNS == 0:
            texts, lines = jobcomp.split_records(lines)
            yield texts
    yield jobcomp.split_records(lines)[0]

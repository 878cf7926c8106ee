"""Reads a trace in the Standard Workload Format 2.2 of the Parallel Workloads Archive.

A line has 18 numbers, with -1 for what is unknown. Users, groups and queues are numbers too, and
become names as they are.
"""

import math
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from drmon_agents.scheduler.books import BooksError, Slice, TextFile, in_thread, overlap
from drmon_schemas.enums import JobState, Original, Role, Scope, SubState
from drmon_schemas.history import PastJob
from drmon_schemas.jobs import MASTER_TASK, JobTemplate, Stretch
from drmon_schemas.reports import (
    WAIT_TIME,
    Accounting,
    AttemptEnd,
    JobGone,
    JobReport,
    TasksCancelled,
)

SLICE_JOBS = 1000

_START_TIME = re.compile(r"UnixStartTime\W*?(-?\d+(?:\.\d+)?)[\s\",;]*$", re.IGNORECASE)
#: A spreadsheet leaves these around a comment, and in an empty row.
_PADDING = ' \t\r\n",'
_LARGEST = 1e12

_CONTINUED, _CANCELLED = 2, 5
#: The statuses of a line that is one part of a job's run.
_PARTS = (_CONTINUED, 3, 4)
_DONE = AttemptEnd(final=True, exit_status=0)
_FAILED = AttemptEnd(
    final=True, cause=SubState.FAILED, annotation="the trace does not say why it failed"
)
_ENDS = {
    -1: AttemptEnd(final=True, annotation="the trace does not say how it ended"),
    0: _FAILED,
    1: _DONE,
    _CONTINUED: AttemptEnd(final=False, cause=SubState.PREEMPTED),
    3: _DONE,
    4: _FAILED,
    _CANCELLED: AttemptEnd(final=True, cause=SubState.CANCELLED),
}

_NO_SUBMIT = "jobs left out for having no submit time, so that the history is not complete"
_NO_WAIT = "jobs with no wait time, dated as if they had not waited"
_NO_RUN = "jobs with no run time, which count as having used nothing"


class _Row(NamedTuple):
    number: float
    submit_time: float
    wait_time: float
    run_time: float
    processors: float
    #: This and both figures of memory are for one processor. Memory is in KiB.
    average_cpu_time: float
    used_memory: float
    requested_processors: float
    requested_time: float
    requested_memory: float
    status: float
    user: float
    group: float
    executable: float
    queue: float
    partition: float
    preceding_job: float
    think_time: float


class Trace:
    def __init__(self, path: Path) -> None:
        self._path = path

    def slices(self, since: float, until: float) -> AsyncIterator[Slice]:
        return in_thread(self._read(since, until))

    def _read(self, since: float, until: float) -> Iterator[Slice]:
        file, reader, jobs = TextFile(self._path), _Reader(), []
        for job, finish in reader.jobs(file.lines()):
            # An earlier part may have ended in time, and a few jobs more do no harm.
            if since <= finish and (finish <= until or len(job.records) > 1):
                jobs.append(job)
            if len(jobs) == SLICE_JOBS:
                yield Slice(jobs, None, file.progress)
                jobs = []
        covered = None if _NO_SUBMIT in reader.oddities else (reader.first, reader.last)
        remarks = tuple(f"{what}: {count:,}" for what, count in reader.oddities.items())
        yield Slice(jobs, overlap(covered, since, until), 1.0, remarks)


class _Reader:
    def __init__(self) -> None:
        #: The first submission and the last end.
        self.first, self.last = math.inf, 0.0
        self.oddities = Counter[str]()
        self._zero: float | None = None

    def jobs(self, lines: Iterable[str]) -> Iterator[tuple[PastJob, float]]:
        """Each job, with the time of its end."""
        for whole, runs in _grouped(self._rows(lines)):
            assert self._zero is not None
            if whole.submit_time < 0:
                self.oddities[_NO_SUBMIT] += 1
                continue
            submitted = finish = self._zero + whole.submit_time
            records: list[Accounting | JobGone | TasksCancelled] = []
            for run in runs:
                # A later part has no submit time of its own, and waits from the end of the last.
                start = self._zero + run.submit_time + max(run.wait_time, 0)
                if run.submit_time < 0 or start < finish:
                    start = finish + max(run.wait_time, 0)
                finish = start + max(run.run_time, 0)
                records.append(self._record(whole, run, submitted, start))
            self.first, self.last = min(self.first, submitted), max(self.last, finish)
            yield PastJob(str(int(whole.number)), records), finish

    def _rows(self, lines: Iterable[str]) -> Iterator[_Row]:
        began = False
        for number, line in enumerate(lines, 1):
            try:
                if row := self._row(line, began):
                    began = True
                    yield row
            except ValueError as error:
                raise BooksError(f"line {number}: {error}") from None
        if not began:
            raise BooksError("it has no line of 18 numbers, so it is no trace")

    def _row(self, line: str, began: bool) -> _Row | None:
        text = line.strip(_PADDING)
        if "\0" in text:
            raise ValueError("this is not UTF-8 text; save it as UTF-8")
        if not text or text[0] in ";#" or not (began or _looks_like_a_job(text)):
            # Above the first job, any words are a title or the columns' names.
            if found := _START_TIME.search(text):
                if began and float(found[1]) != self._zero:
                    raise ValueError("another trace begins here; import each from its own file")
                self._zero = float(found[1])
            return None
        row = _parsed(text)
        if self._zero is None or self._zero < 0:
            raise ValueError(
                "the header has no UnixStartTime, so the jobs have no date; add a line such as "
                "'; UnixStartTime: 1700000000' at the top"
            )
        return row

    def _record(self, job: _Row, run: _Row, submitted: float, start: float) -> Accounting | JobGone:
        job_id, end = str(int(job.number)), _ENDS[int(run.status)]
        slots = _count(run.processors) or _count(job.processors)
        asked = _count(job.requested_processors)
        never_ran = run.run_time < 0 or (
            run.run_time == 0 and run.status == _CANCELLED and not slots
        )
        dispatched = None if never_ran or run.wait_time < 0 else start
        limit = job.requested_time if job.requested_time > 0 else None
        name, queue = _name(job.executable), _name(job.queue)
        partition, preceding = _name(job.partition), _name(job.preceding_job)
        report = JobReport(
            job_id=job_id,
            job_name=name,
            job_owner=_name(job.user),
            job_state=JobState.QUEUED if never_ran else JobState.RUNNING,
            queue_name=queue,
            slots=asked if never_ran else slots,
            submission_time=submitted,
            dispatch_time=dispatched,
            current=JobTemplate(
                job_name=name,
                queue_name=queue,
                accounting_id=_name(job.group),
                min_slots=asked,
                max_slots=asked,
                wallclock_limit=limit,
                memory_limit=_bytes(job.requested_memory, asked or slots),
                dependencies=[preceding] if preceding else None,
                drms_specific={"partition": partition} if partition else {},
            ),
            original=Original.KNOWN,
            planned_duration=limit,
            planned_memory=_bytes(job.requested_memory, slots or asked),
        )
        if never_ran:
            self.oddities.update([_NO_RUN] if run.status != _CANCELLED else [])
            return JobGone(
                job_id=job_id,
                cause=end.cause,
                annotation=end.annotation,
                finish_time=start,
                job=report,
            )
        if dispatched is None:
            self.oddities[_NO_WAIT] += 1
        return Accounting(
            job_id=job_id,
            scope=Scope.ATTEMPT,
            task_id=MASTER_TASK,
            role=Role.MASTER,
            dispatch_time=dispatched,
            start_time=start,
            finish_time=start + run.run_time,
            cpu_time=run.average_cpu_time * slots if slots and run.average_cpu_time >= 0 else None,
            # An average is a lower bound on the peak, which is how the daemon takes this field.
            peak_memory=_bytes(run.used_memory, slots),
            floors=(WAIT_TIME,) if dispatched is None else (),
            # The format says nothing of GPUs, and only a stretch can say that they are unknown.
            stretches=[Stretch(start=start, finish=start + run.run_time, slots=slots, gpus=None)],
            end=end,
            job=report,
        )


def _looks_like_a_job(text: str) -> bool:
    """A title may begin with a number too, but it has letters and few numbers."""
    return len(re.findall(r"\d+", text)) > 10 or not any(map(str.isalpha, text))


def _parsed(text: str) -> _Row:
    words = text.split()
    if len(words) != len(_Row._fields) or not text[-1].isdigit() or not words[0].isdigit():
        # As a spreadsheet saves it. Beside semicolons, a comma is a decimal point.
        cells = text.replace(",", ".").replace(";", " ") if ";" in text else text.replace(",", " ")
        words = cells.replace('"', " ").split()
    if len(words) != len(_Row._fields):
        raise ValueError(f"expected {len(_Row._fields)} numbers, not {len(words)}")
    try:
        row = _Row._make(map(float, words))
        sound = sum(map(abs, row)) < _LARGEST
    except ValueError:
        sound = False
    if not sound:
        field, word = max(zip(_Row._fields, words, strict=True), key=lambda pair: _size(pair[1]))
        raise ValueError(f"{word[:40]!r} cannot be the {field.replace('_', ' ')}")
    if row.number < 0 or row.number % 1:
        raise ValueError(f"{words[0]!r} cannot be a job's number")
    if row.status not in _ENDS:
        raise ValueError(f"the status is {row.status:g}, and not -1 or 0 to 5")
    return row


def _size(word: str) -> float:
    try:
        size = abs(float(word))
    except ValueError:
        return math.inf
    return math.inf if math.isnan(size) else size


def _grouped(rows: Iterable[_Row]) -> Iterator[tuple[_Row, list[_Row]]]:
    """Each job's first line, and a line for each time that it ran.

    A job that ran in parts has a line for each, and may have a line that sums them up just before
    or after those. Other jobs' lines may come between the parts.
    """
    unfinished: dict[float, list[_Row]] = {}
    lines: list[_Row] = []

    def close() -> Iterator[tuple[_Row, list[_Row]]]:
        if lines and lines[-1].status == _CONTINUED:
            unfinished[lines[0].number] = lines
        elif lines:
            yield from _jobs_of(lines)

    for row in rows:
        if not lines or row.number != lines[0].number:
            yield from close()
            lines = unfinished.pop(row.number, [])
        lines.append(row)
    yield from close()
    for rest in unfinished.values():
        yield from _jobs_of(rest)


def _jobs_of(lines: list[_Row]) -> list[tuple[_Row, list[_Row]]]:
    parts = [row for row in lines if row.status in _PARTS]
    if not parts:
        return [(row, [row]) for row in lines]
    ends = [row for row in lines if row.status not in _PARTS]
    if ends and parts[-1].status == _CONTINUED:
        # No part is the last: either the other line follows them, or it sums them up.
        follows = lines[-1] is ends[-1] and ends[-1][1:3] != lines[0][1:3]
        parts[-1:] = (
            [parts[-1], ends[-1]] if follows else [parts[-1]._replace(status=ends[-1].status)]
        )
    return [(lines[0], parts)]


def _name(number: float) -> str | None:
    return None if number < 0 else str(int(number))


def _count(number: float) -> int | None:
    return int(number) if number >= 1 else None


def _bytes(kibibytes: float, processors: int | None) -> int | None:
    return round(kibibytes * 1024 * processors) if kibibytes > 0 and processors else None

"""Past jobs from the accounting database, newest first.

A query by time leaves out the steps that ended before its start, and `--allocations` leaves out
all steps, and with them all CPU time. So such a query only finds the runs that ended in a window
of time. A query by id then reads a slice of those jobs with their steps.
"""

import asyncio
import math
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.books.past_jobs import PastJobs, PastSite, add_cancelled_tasks
from drmon_agents.systems.slurm.commands import sacct
from drmon_agents.systems.slurm.commands.client import Client
from drmon_agents.systems.slurm.endings.history import LONGEST_CLEANUP
from drmon_agents.systems.slurm.endings.steps import UsageAccuracy
from drmon_agents.systems.slurm.parse import states, values
from drmon_agents.systems.slurm.parse.sacct import Run
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.history import PastJob, Span

#: The most jobs in a slice. A window is sized to hold a little fewer.
SLICE_JOBS = 2000
#: The lengths of windows, in seconds. Only one that follows a long, empty window may be longer.
SHORTEST, FIRST, LONG = 60, 3600, 31 * 86400
#: A window is at most this many times as long as the last.
GROWTH = 4

#: Slurm had no database before 2008, and sacct takes the time 0 for no time.
_EARLIEST = 1_199_145_600
#: A timeout, MaxQueryTimeRange, and slurmdbd's limit on the size of an answer.
_TOO_MUCH = re.compile(r"gave no answer within|Too wide of a date range|exceeds size limit")

_Runs = dict[str, list[Run]]


class DatabaseBooks:
    def __init__(
        self,
        client: Client,
        site: PastSite,
        accuracy: UsageAccuracy,
        *,
        queued: Collection[str],
        kept_since: float,
    ) -> None:
        """`queued` are the jobs and arrays that have not ended. Older than `kept_since`, records
        may have been purged.
        """
        self._client, self._site, self._accuracy = client, site, accuracy
        self._queued, self._kept_since = queued, kept_since
        self._length, self._longest, self._slice_jobs = float(FIRST), math.inf, SLICE_JOBS

    async def slices(
        self, since: float, until: float
    ) -> AsyncIterator[tuple[list[PastJob], float]]:
        """Each slice's jobs, and the time from which all have been read. Raises PollError."""
        first, last = max(math.floor(since), _EARLIEST), math.floor(until)
        while last >= first:
            window, found = await self._window(first, last)
            job_ids = sorted(found, key=lambda job_id: found[job_id][-1].end or 0, reverse=True)
            while True:
                jobs, count = await self._read(job_ids, found, window)
                if not (job_ids := job_ids[count:]):
                    break
                yield jobs, (found[job_ids[0]][-1].end or last) + 1
            yield jobs, window[0] if window[0] > first else since
            last = int(window[0]) - 1

    async def _window(self, first: int, last: int) -> tuple[Span, _Runs]:
        """The runs that ended in the next window, which ends with the second `last`."""
        while True:
            start = max(first, last - int(self._length))
            times = sacct.since(start), sacct.until(last)
            try:
                found = await sacct.query(self._client, *sacct.ENDED_RUNS, *times)
                break
            except PollError as error:
                if last - start <= SHORTEST or not _TOO_MUCH.search(str(error)):
                    raise
                self._length = self._longest = max(SHORTEST, (last - start) / 2)
        fitting = self._length * min(GROWTH, 0.9 * SLICE_JOBS / (len(found) or 1))
        most = math.inf if not found and self._length >= LONG else LONG
        self._length = max(SHORTEST, min(fitting, most, self._longest))
        # What failed may have been a busy day, or a busy database.
        self._longest *= 1.1
        return (start, last), found

    async def _read(
        self, job_ids: list[str], found: _Runs, window: Span
    ) -> tuple[list[PastJob], int]:
        """The first few of these jobs, and how many ids that took."""
        while True:
            listed = {job_id: found[job_id] for job_id in job_ids[: self._slice_jobs]}
            try:
                whole = await self._with_steps(listed, window)
                break
            except PollError as error:
                if not _TOO_MUCH.search(str(error)):
                    raise
                if len(listed) == 1:
                    # The job has too many steps to read, so its CPU time stays unknown.
                    whole = await self._with_steps(listed, window, "--allocations")
                    break
                self._slice_jobs = len(listed) // 2
        self._slice_jobs = min(SLICE_JOBS, self._slice_jobs + self._slice_jobs // 10 + 1)
        converter = PastJobs(self._site, self._accuracy, window)
        jobs = await asyncio.to_thread(self._convert, converter, whole)
        for row, tasks in await self._cancelled_tasks(converter, listed, found):
            add_cancelled_tasks(jobs, row, tasks)
        return jobs, len(listed)

    async def _with_steps(self, listed: _Runs, window: Span, *options: str) -> _Runs:
        """Also reads the runs around the listed ones: earlier sizes, and a later attempt."""
        # A remainder has no steps, and its id would select all the array's tasks.
        asked = {key: runs for key, runs in listed.items() if not runs[-1].row.waiting_tasks}
        if not asked:
            return listed
        # A job that runs on a timetable keeps its id, so its whole history can be very long.
        began = min(values.instant(runs[0].row.start) or window[0] for runs in asked.values())
        until = sacct.until(window[1] + LONGEST_CLEANUP + 1)
        since = sacct.since(max(_EARLIEST, min(began, window[0]) - 1))
        found = await sacct.query(self._client, _selection(asked.values()), since, until, *options)
        resized = [
            runs
            for job_id, runs in asked.items()
            if any(run.row.state == states.RESIZING for run in found.get(job_id, ()))
        ]
        if resized:
            found |= await sacct.query(self._client, _selection(resized), until, *options)
        return listed | {job_id: found[job_id] for job_id in asked if job_id in found}

    def _convert(self, converter: PastJobs, found: _Runs) -> list[PastJob]:
        return [
            job
            for job_id, runs in found.items()
            for job in converter.of(runs, complete=job_id not in self._queued)
        ]

    async def _cancelled_tasks(
        self, converter: PastJobs, listed: _Runs, in_window: _Runs
    ) -> list[tuple[Row, set[int]]]:
        """For each array whose own id has ended: a task with no record was cancelled.

        Only the SubmitLine shows the tasks that were cancelled by their numbers. And the
        database's list for a remainder can still hold tasks that have started.
        """
        seen = _recorded_tasks(in_window)
        doubted: list[tuple[Row, set[int]]] = []
        for job_id, runs in listed.items():
            if (row := runs[-1].row).array_job_id != job_id:
                continue
            tasks = values.task_numbers(row.array_tasks)
            if job_id not in self._queued and runs[-1].submit > self._kept_since:
                tasks |= converter.declared_tasks(row)
            if tasks - seen[job_id, row.owner]:
                doubted.append((row, tasks))
        if not doubted:
            return []
        array_ids = ",".join(row.job_id for row, _ in doubted)
        recorded = _recorded_tasks(
            await sacct.query(self._client, "--allocations", f"--jobs={array_ids}")
        )
        return [(row, tasks - recorded[row.job_id, row.owner]) for row, tasks in doubted]


def _selection(jobs: Iterable[list[Run]]) -> str:
    rows = (run.row for runs in jobs for run in runs if not run.row.waiting_tasks)
    names = (sacct.spelling(row.job_id, row.array_job_id, row.task_number) for row in rows)
    return f"--jobs={','.join(dict.fromkeys(names))}"


def _recorded_tasks(found: _Runs) -> defaultdict[tuple[str, str], set[int]]:
    """By array and owner."""
    tasks = defaultdict[tuple[str, str], set[int]](set)
    for row in (run.row for runs in found.values() for run in runs):
        if row.in_array and (number := row.task_number) is not None:
            tasks[row.array_job_id, row.owner].add(number)
    return tasks

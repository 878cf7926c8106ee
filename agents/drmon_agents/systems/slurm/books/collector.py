"""Gathers each job's runs from a file that is read as a stream, where they can lie far apart."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from drmon_agents.systems.slurm.books.past_jobs import PastJobs, add_cancelled_tasks, has_ended
from drmon_agents.systems.slurm.parse import states, values
from drmon_agents.systems.slurm.parse.sacct import Run
from drmon_schemas.history import PastJob

T = TypeVar("T")

#: Runs in a slice.
SLICE_RUNS = 2000
#: The most jobs that wait for a later run. Beyond that, the oldest are taken to have none.
MOST_HELD = 50_000


def chunks(items: Iterator[T]) -> Iterator[list[T]]:
    while chunk := list(itertools.islice(items, SLICE_RUNS)):
        yield chunk


class Collector:
    """Holds each job back until its last run has come, or the file has ended."""

    def __init__(self, converter: Callable[[], PastJobs]) -> None:
        self._converter = converter
        self._held: dict[str, list[Run]] = {}
        #: The database's list for a remainder can still hold tasks that have started.
        self._remainders: dict[tuple[str, str], Run] = {}
        #: By array and owner, a bit for each task that has a record of its own.
        self._tasks: dict[tuple[str, str], int] = {}
        #: Jobs whose last record is of an unended run, or of a size that was not the last.
        self.unended = 0

    def add(self, chunk: Iterable[Run]) -> list[PastJob]:
        held, touched = self._held, dict[str, None]()
        for run in chunk:
            row = run.row
            if row.waiting_tasks and has_ended(run):
                self._remainders[row.job_id, row.end] = run
                continue
            if (task := row.task_number) is not None and task < values.MOST_TASKS:
                key = row.array_job_id, row.owner
                self._tasks[key] = self._tasks.get(key, 0) | 1 << task
            held.setdefault(row.job_id, []).append(run)
            touched[row.job_id] = None
        for job_id in touched:
            if len(held[job_id]) > 1:
                held[job_id] = _in_order(held[job_id])
        ready = [held.pop(job_id) for job_id in touched if _is_last(held[job_id][-1])]
        ready += map(held.pop, list(itertools.islice(held, max(0, len(held) - MOST_HELD))))
        return self._convert(ready)

    def rest(self) -> Iterator[list[PastJob]]:
        """Call this at the end of the file."""
        yield from map(self._convert, chunks(iter(self._held.values())))
        for remainders in chunks(iter(self._remainders.values())):
            converter = self._converter()
            yield [job for run in remainders for job in self._with_tasks(converter, run)]

    def _convert(self, ready: list[list[Run]]) -> list[PastJob]:
        converter = self._converter()
        self.unended += sum(not has_ended(runs[-1]) for runs in ready)
        return [job for runs in ready for job in converter.of(runs)]

    def _with_tasks(self, converter: PastJobs, remainder: Run) -> list[PastJob]:
        row = remainder.row
        if jobs := list(converter.of([remainder])):
            bits = f"{self._tasks.get((row.array_job_id, row.owner), 0):b}"
            recorded = {task for task, bit in enumerate(reversed(bits)) if bit == "1"}
            add_cancelled_tasks(jobs, row, values.task_numbers(row.array_tasks) - recorded)
        return jobs


def _is_last(run: Run) -> bool:
    state = states.base(run.row.state)
    return state in states.ENDED and state not in states.MAY_REQUEUE


def _in_order(runs: list[Run]) -> list[Run]:
    """Outputs that overlap repeat a run, which may not have ended yet in the earlier of them."""
    ended = {(run.row.owner, run.row.submit, run.row.end): run for run in runs if run.end}
    latest = max((run.end or 0 for run in ended.values()), default=0)
    unended = [
        run
        for run in runs
        if not run.end and (values.instant(run.row.start) or run.submit or latest) >= latest
    ]
    return [*sorted(ended.values(), key=lambda run: (run.end, run.submit)), *unended[-1:]]

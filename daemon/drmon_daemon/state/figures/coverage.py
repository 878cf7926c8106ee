"""What hosts have measured of a job's latest attempt, and how much of it that covers."""

from collections.abc import Collection
from operator import attrgetter

from drmon_daemon.state.crew import Crew
from drmon_daemon.state.model import Job, Source, TaskRecord, short_name

#: Sampled figures count if hosts' samples cover this part of the tasks' lives.
LEAST_COVERAGE = 0.75

_seen, _watched = attrgetter("seen"), attrgetter("watched")


class SampleCoverage:
    """Given a steady job's crews, it holds for as long as they do."""

    __slots__ = (
        *("_begun", "_gaps", "_lived", "_open", "_open_count", "_parts"),
        *("covers_allocation", "runs"),
    )

    def __init__(self, job: Job, crews: Collection[Crew] = ()) -> None:
        host = Source.HOST
        records = [record for record in job.task_records.values() if record.source is host]
        self.runs = records = (
            list(filter(job.is_of_last_attempt, records)) if job.attempts[1:] else records
        )
        going = [record for record in records if record.usage.finish_time is None]
        self._begun, self._open_count = sum([record.began for record in going]), len(going)
        self._open, self._parts = _by_crew(going, crews), _by_crew(records, crews)
        ended = records if len(going) < len(records) else ()
        self._lived = sum([r.seen - r.began for r in ended if r.usage.finish_time is not None])
        # An allocation is idle before its first task, but tasks may have come and gone unseen.
        others = job.task_records.values() if len(job.task_records) > len(records) else ()
        self._gaps = any(
            record.source is Source.ACCOUNTING and not record.step for record in others
        )
        seen = {
            *map(short_name, {record.usage.machine_name for record in records}),
            *job.idle_machines,
        }
        machines = job.attempts[-1].all_machines if job.attempts else []
        #: Otherwise a part would pass for the whole.
        self.covers_allocation = (
            not job.overflowed
            and None not in [record.usage.cpu_time for record in records]
            and seen.issuperset([short_name(share.machine_name) for share in machines])
        )

    def through(self) -> float | None:
        """The time after which every task that still runs has been read; null if none does."""
        return min(map(_seen, self._open)) if self._open else None

    def covers(self, start: float, stop: float) -> bool:
        if not (self.runs and self.covers_allocation):
            return False
        lived = self._lived + stop * self._open_count - self._begun
        if self._gaps:
            lived = max(lived, stop - start)
        watched: float = sum(map(_watched, self._parts))
        return watched > 0 and watched >= LEAST_COVERAGE * lived


def _by_crew(records: list[TaskRecord], crews: Collection[Crew]) -> Collection[TaskRecord | Crew]:
    if not crews:
        return records
    crewed = {id(record) for crew in crews for record in crew.runs}
    return [*crews, *(record for record in records if id(record) not in crewed)]

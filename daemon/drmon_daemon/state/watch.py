"""What hosts have measured of a job's latest attempt, and how much of it that covers."""

from collections.abc import Collection
from operator import attrgetter

from drmon_daemon.state.crew import Crew
from drmon_daemon.state.model import Job, Run, Witness, short_name

#: Sampled figures count if hosts' samples cover this part of the tasks' lives.
LEAST_COVERAGE = 0.75

_seen, _watched = attrgetter("seen"), attrgetter("watched")


class Watch:
    """Given a steady job's crews, it holds for as long as they do."""

    __slots__ = (
        *("_begun", "_gaps", "_lived", "_open", "_open_count", "_parts"),
        *("covers_allocation", "runs"),
    )

    def __init__(self, job: Job, crews: Collection[Crew] = ()) -> None:
        host = Witness.HOST
        runs = [run for run in job.runs.values() if run.witness is host]
        self.runs = runs = list(filter(job.is_of_last_attempt, runs)) if job.attempts[1:] else runs
        going = [run for run in runs if run.usage.finish_time is None]
        self._begun, self._open_count = sum([run.began for run in going]), len(going)
        self._open, self._parts = _by_crew(going, crews), _by_crew(runs, crews)
        ended = runs if len(going) < len(runs) else ()
        self._lived = sum([r.seen - r.began for r in ended if r.usage.finish_time is not None])
        # An allocation is idle before its first task, but tasks may have come and gone unseen.
        others = job.runs.values() if len(job.runs) > len(runs) else ()
        self._gaps = any(run.witness is Witness.ACCOUNTING and not run.step for run in others)
        seen = {*map(short_name, {run.usage.machine_name for run in runs}), *job.idle_machines}
        machines = job.attempts[-1].all_machines if job.attempts else []
        #: Otherwise a part would pass for the whole.
        self.covers_allocation = (
            not job.overflowed
            and None not in [run.usage.cpu_time for run in runs]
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


def _by_crew(runs: list[Run], crews: Collection[Crew]) -> Collection[Run | Crew]:
    if not crews:
        return runs
    crewed = {id(run) for crew in crews for run in crew.runs}
    return [*crews, *(run for run in runs if id(run) not in crewed)]

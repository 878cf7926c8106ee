"""A job's tally, kept so that samples which only raise its figures need no new matching."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from drmon_daemon.state.bounds import MAX_SECONDS
from drmon_daemon.state.crew import TOTALS, Crew
from drmon_daemon.state.figures.peaks import Peak
from drmon_daemon.state.figures.totals import Certainty, UsageTotals, Workings, known_max, known_sum
from drmon_daemon.state.model import Job, TaskRecord, short_name
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.jobs import TaskUsage

_totals = attrgetter(*TOTALS)


class Steady(NamedTuple):
    """It holds until anything changes but the figures of `runs`, or a crew's host falls silent."""

    totals: UsageTotals
    runs: list[TaskRecord]
    #: Where each of those is in the tally's tasks, in whose order they are.
    places: list[int]
    #: Those runs, by machine. Their figures are here, and reach the runs through `catch_up`.
    crews: dict[str, Crew]
    #: What the other tasks add: to the last attempt's CPU time, and to the job's figures.
    attempt_cpu_time: float
    cpu_time: float
    read_bytes: int
    written_bytes: int

    def catch_up(self) -> None:
        for crew in self.crews.values():
            crew.catch_up()


def made_steady(job: Job, tally: UsageTotals, workings: Workings) -> Steady | None:
    """Null unless each live task is simply its host's figures, and adds to the totals as it is."""
    totals, records = workings
    live = {id(task) for task in tally.live}
    others = [[task for task in parts if id(task) not in live] for parts in totals] or [[]]
    if len(records) != len(live) or (live and len(totals[-1]) - len(others[-1]) != len(live)):
        return None
    hosts: dict[str, list[TaskRecord]] = {}
    for task, record in zip(tally.live, records, strict=True):
        if not job.is_of_last_attempt(record):
            return None
        record.usage = task
        hosts.setdefault(task.machine_name, []).append(record)
    rest = [task for parts in others for task in parts]
    places = {id(task): place for place, task in enumerate(tally.tasks)}
    records = sorted(records, key=lambda record: places[id(record.usage)])
    return Steady(
        # The live tasks' records would stay in memory beside the newer ones.
        tally._replace(tasks=tally.tasks if len(tally.tasks) > len(records) else [], live=[]),
        records,
        [places[id(record.usage)] for record in records],
        {name: Crew(own) for name, own in hosts.items()},
        known_sum(task.cpu_time for task in others[-1]) or 0.0,
        known_sum(task.cpu_time for task in rest) or 0.0,
        known_sum(task.read_bytes for task in rest) or 0,
        known_sum(task.written_bytes for task in rest) or 0,
    )


def renewed(job: Job, steady: Steady) -> UsageTotals:
    """Like `tally`, it raises `job.cpu_floor`."""
    if not steady.runs:
        return steady.totals
    steady.catch_up()
    live = [record.usage for record in steady.runs]
    return renewed_from(job, steady, live, list(zip(*map(_totals, live), strict=True)))


def renewed_from(
    job: Job, steady: Steady, live: list[TaskUsage], columns: Sequence[Sequence[Any]]
) -> UsageTotals:
    """`columns` begins with its runs' `TOTALS`. `live` has the usage of each, or of none."""
    old, tasks = steady.totals, live
    if 0 < len(live) < len(old.tasks):
        tasks = old.tasks.copy()
        for place, task in zip(steady.places, live, strict=True):
            tasks[place] = task
    used = sum(columns[0])
    job.cpu_floor = max(job.cpu_floor or 0.0, min(steady.cpu_time + used, MAX_SECONDS))
    read = written = None
    if old.read_bytes is not None:
        read = min(sum(filter(None, columns[1]), steady.read_bytes), MAX_COUNT)
    if old.written_bytes is not None:
        written = min(sum(filter(None, columns[2]), steady.written_bytes), MAX_COUNT)
    last = _renewed_peak(job, steady, max(filter(None, columns[3]), default=None))
    attempts = [*old.attempts[:-1], last]
    return UsageTotals(
        tasks,
        [*old.cpu_times[:-1], min(steady.attempt_cpu_time + used, MAX_SECONDS)],
        job.cpu_floor,
        read,
        written,
        known_max(job.peak_memory, *[attempt.peak.held for attempt in attempts]),
        live,
        old.unseen_machines,
        old.partial,
        old.sampled,
        old.unconfirmed,
        old.stale,
        attempts,
        old.step_records,
    )


def _renewed_peak(job: Job, steady: Steady, task_peak: int | None) -> Certainty:
    """The last attempt's certainty, with the bounds that samples have raised since."""
    attempts = steady.totals.attempts
    floors, (held, recorded, ceilings), hosts_saw_all = attempts[-1]
    held = known_max(held, task_peak, job.peak_memory if len(attempts) == 1 else None)
    ceilings = ceilings and ceilings.copy()
    for machine, crew in steady.crews.items():
        held = known_max(held, crew.job_peak or None)
        if ceilings:
            host = short_name(machine)
            ceilings[host] = max(ceilings[host], crew.ceiling)
    return Certainty(floors, Peak(held, recorded, ceilings), hosts_saw_all)

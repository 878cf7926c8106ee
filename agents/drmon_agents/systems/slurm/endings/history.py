"""Turns the runs that sacct or the jobcomp file records into ends, as far as polls missed them."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from drmon_agents.scheduler.redaction import NOTHING
from drmon_agents.systems.slurm.endings.steps import Step
from drmon_agents.systems.slurm.jobs import reports, requests
from drmon_agents.systems.slurm.jobs.saved import SavedJob
from drmon_agents.systems.slurm.parse import details, states, values
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_agents.systems.slurm.plans import limits, origins
from drmon_agents.systems.slurm.plans.origins import RequestOrigins, Site
from drmon_agents.systems.slurm.tracker import AttemptTracker, PollResult
from drmon_schemas.jobs import Stretch
from drmon_schemas.reports import Accounting, JobGone, JobReport, Report

RESIZING = "RESIZING"
#: A requeue resets the submission time once the nodes have cleaned up, or have been given up.
LONGEST_CLEANUP = 3600.0


class Run(NamedTuple):
    """One attempt, or a wait that was cancelled."""

    row: Row
    #: sacct's TotalCPU.
    cpu_time: float | None = None
    basis: RequestOrigins = RequestOrigins()
    steps: list[Step] = []
    #: The record of each size, if it was resized.
    sizes: tuple[Row, ...] = ()

    @property
    def submit(self) -> float:
        return values.instant(self.row.submit) or 0.0

    @property
    def end(self) -> float | None:
        return values.instant(self.row.end)


#: Each run that has been dealt with, and its records.
Told = Iterator[tuple[Run, list[Report]]]


def recorded_state(state: str) -> str:
    """A requeued attempt is recorded in the state that followed it, which means waiting."""
    return states.RESCHEDULED if state in ("PENDING", "REQUEUED") else state


def joined(runs: list[Run]) -> list[Run]:
    """A job that is resized gets a record for each size, though it runs on."""
    found: list[Run] = []
    for run in runs:
        if found and found[-1].row.state == RESIZING and found[-1].row.owner == run.row.owner:
            before = found.pop()
            sizes = (*(before.sizes or [before.row]), run.row)
            suspended = [row.suspended for row in sizes]
            row = run.row._replace(
                # A resize writes the allocation over the request.
                asked_tres="",
                submit=before.row.submit,
                start=before.row.start,
                suspended=None if None in suspended else sum(filter(None, suspended)),
            )
            total = (before.cpu_time or 0.0) + (run.cpu_time or 0.0)
            steps = {step.step_id: step for step in (*before.steps, *run.steps)}
            run = Run(row, total, steps=list(steps.values()), sizes=sizes)
        found.append(run)
    return found


def told(
    runs: list[Run],
    tracker: AttemptTracker,
    update: PollResult,
    *,
    whole: bool = True,
    since: float = 0.0,
) -> Told:
    """For one id's ended runs, oldest first. Unless `whole`, more may follow them.

    Earlier jobs that had the id are left out, if they ended before `since`.
    """
    job_id = runs[0].row.job_id
    known = tracker.known.get(job_id)
    if job_id in update.listed:
        yield from _of_listed(runs, known, tracker) if known else ()
        return
    for own in _by_job(runs):
        end, first = own[-1].end or 0.0, own[0]
        if known and known.submit and end < known.submit and not _has_dispatch(own, known):
            continue
        later = known and known.ended and first.submit > (known.submit or first.submit)
        if known and (known.owner != first.row.owner or later):
            known = None
        if known or own[-1] is runs[-1] or end >= since:
            yield from _of_unlisted(own, known, tracker, update, whole or own[-1] is not runs[-1])
            known = None


def _by_job(runs: list[Run]) -> list[list[Run]]:
    """Ids are used again, and a job that is requeued after its end is a new job."""
    found: list[list[Run]] = []
    for before, run in zip([None, *runs], runs, strict=False):
        state = before and states.base(before.row.state)
        soon = before and run.submit <= (before.end or 0) + LONGEST_CLEANUP
        goes_on = state == states.RESCHEDULED or (state in states.MAY_REQUEUE and soon)
        if not (before and goes_on and before.row.owner == run.row.owner):
            found.append([])
        found[-1].append(run)
    return found


def _of_unlisted(
    runs: list[Run],
    known: SavedJob | None,
    tracker: AttemptTracker,
    update: PollResult,
    whole: bool,
) -> Told:
    job_id = runs[0].row.job_id
    runs = _with_bases(runs, known, tracker)
    present = _present(runs, known)
    for run in runs:
        records: list[Report] = []
        state = states.base(run.row.state)
        final = run is runs[-1] and state in states.ENDED
        final = final and (whole or state not in states.MAY_REQUEUE)
        if run.row.has_nodes:
            dispatch = known.dispatch if known and run is present else None
            records.append(_ending(run, dispatch, tracker, final=final))
        elif run is present and known and known.dispatch and state == states.RESCHEDULED:
            # The database loses the start of a run that is requeued within its first seconds.
            job = replace(_report(run.row, None, tracker.site), dispatch_time=known.dispatch)
            end = states.attempt_end(state, None, final=False)
            records.append(reports.accounting(job, end, run.end))
        elif final and not (known and known.ended):
            # The polls knew more, such as how many tasks an array had left.
            record = _ending(run, None, tracker, final=True)
            records.append(replace(record, job=None) if known else record)
        if (
            run.row.in_array
            and final
            and not (run.row.has_nodes or runs[1:] or (known and known.task))
        ):
            records += tracker.tasks.ended_waiting(run.row)
        if final and known:
            tracker.settle(job_id, update)
        elif run is runs[-1] and not final:
            records.append(JobGone(job_id=job_id))
        yield run, records


def _of_listed(runs: list[Run], known: SavedJob, tracker: AttemptTracker) -> Told:
    """The listing says how the job ends. Records add its earlier attempts, and its usage."""
    present = _present(runs, known)
    earlier = [run for run in runs if run.submit < (known.submit or 0) and run is not present]
    # Any before those are of other jobs that had the id.
    earlier = earlier[max(0, len(earlier) - (known.restarts - known.inherited_restarts)) :]
    last = [present] if present and known.ended else []
    for index, run in enumerate(_with_bases([*earlier, *last], known, tracker)):
        final = index == len(earlier)
        dispatch = known.dispatch if final else None
        telling = run.row.has_nodes and (dispatch or not final)
        records: list[Report] = [_ending(run, dispatch, tracker, final=final)] if telling else []
        if run.row.waiting_tasks:
            records += tracker.tasks.ended_waiting(run.row)
        yield run, records


def _with_bases(runs: list[Run], known: SavedJob | None, tracker: AttemptTracker) -> list[Run]:
    found = []
    for run in runs:
        most = tracker.site.max_time(run.row.partition)
        row = requests.without_backfill_limit(run.row, known.request if known else None, most)
        found.append(run._replace(row=row, basis=_basis(row, runs[0], known, tracker)))
    return found


def _basis(row: Row, first: Run, known: SavedJob | None, tracker: AttemptTracker) -> RequestOrigins:
    """A requeue resets the submission time, but the job keeps the defaults that it was given."""
    if known and known.request.shown.time_limit == values.time_limit(row.time_limit):
        return known.basis
    return tracker.site.basis(row, first.submit)


def _has_dispatch(runs: list[Run], known: SavedJob) -> Run | None:
    """A sibling's requeue overwrites a task's submission time, but not in the database."""
    starts = (run for run in runs if values.instant(run.row.start) == known.dispatch)
    return next(starts, None) if known.dispatch and known.task else None


def _present(runs: list[Run], known: SavedJob | None) -> Run | None:
    """The attempt that the last poll showed."""
    if not (known and known.submit):
        return None
    since = known.submit
    return next((run for run in runs if run.submit >= since), None) or _has_dispatch(runs, known)


def _ending(
    run: Run, dispatch: float | None, tracker: AttemptTracker, *, final: bool
) -> Accounting | JobGone:
    row = run.row
    job = origins.planned(_report(row, dispatch, tracker.site), row, run.basis)
    job = limits.with_terms(job, row, job.current.min_slots if job.current else None, tracker.site)
    job.array_task_ids = tracker.tasks.submitted(row)
    record = reports.ending(row, job, final=final)
    if isinstance(record, Accounting) and run.sizes:
        record.stretches = list(_stretches(run.sizes))
        job.resize_time = record.stretches[-1].start
    return record


def _stretches(sizes: tuple[Row, ...]) -> Iterator[Stretch]:
    """The database can give a later size the Start of the first, so only the Ends are used."""
    start = values.instant(sizes[0].start) or values.instant(sizes[0].submit) or 0.0
    for row in sizes:
        finish = max(start, values.instant(row.end) or start)
        yield Stretch(
            start=start,
            finish=finish,
            slots=values.number(row.cpus) or None,
            machines=details.slots_by_host(row, None, {}),
            gpus=details.gpu_amount(row),
            suspended_time=min(row.suspended or 0.0, finish - start),
        )
        start = finish


def _report(row: Row, dispatch: float | None, site: Site) -> JobReport:
    dispatch = (dispatch or values.instant(row.start)) if row.has_nodes else None
    asked = requests.follow(None, row, moved=False, now=0, queues={}).asked
    template = replace(requests.template(row, asked, NOTHING), hard=None, hard_values=None)
    report = reports.report_of(row, dispatch=dispatch, nodes=site.nodes)
    # The database's list of an array's waiting tasks can still hold some that have started.
    return replace(report, current=template, task_count=0 if row.waiting_tasks else 1)

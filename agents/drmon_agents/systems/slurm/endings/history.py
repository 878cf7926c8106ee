"""Turns the runs that sacct or the jobcomp file holds into the records that the polls missed."""

from collections.abc import Container, Iterator
from itertools import pairwise

from msgspec.structs import replace

from drmon_agents.scheduler.redaction import HIDE_ALL
from drmon_agents.systems.slurm.jobs import placement, reports, requests
from drmon_agents.systems.slurm.jobs.saved import SavedJob
from drmon_agents.systems.slurm.parse import states, values
from drmon_agents.systems.slurm.parse.sacct import Run
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_agents.systems.slurm.plans import limits
from drmon_agents.systems.slurm.plans.site import Site
from drmon_agents.systems.slurm.tracker import AttemptTracker
from drmon_schemas.jobs import Stretch
from drmon_schemas.reports import Accounting, JobGone, JobReport, Report

#: The most seconds from an attempt's end to the SubmitTime of the next. A requeue resets that time
#: once the nodes have cleaned up, or once Slurm has given up on them.
LONGEST_CLEANUP = 3600.0


def join_sizes(runs: list[Run]) -> list[Run]:
    """Makes one run of a resized attempt, for which Slurm writes one record for each size."""
    found: list[Run] = []
    for run in runs:
        last = found[-1].row if found else None
        if last and last.state == states.RESIZING and last.owner == run.row.owner:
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
            run = Run(row, total, list(steps.values()), sizes)
        found.append(run)
    return found


class History:
    """Matches recorded runs with the attempts that the polls saw."""

    def __init__(self, tracker: AttemptTracker, site: Site | None = None) -> None:
        self._tracker, self._arrays, self._site = tracker, tracker.arrays, site or tracker.site

    def records(
        self, runs: list[Run], listed: Container[str], *, complete: bool, since: float = 0.0
    ) -> Iterator[tuple[Run, list[Report]]]:
        """Yields each run that is accepted, with its records, which may be none.

        `runs` are one id's ended runs, oldest first. Unless `complete`, later runs may follow.
        Earlier jobs that had the same id are skipped if they ended before `since`. `listed` holds
        the ids in squeue's listing.
        """
        job_id = runs[0].row.job_id
        saved = self._tracker.saved_job(job_id)
        if job_id in listed:
            yield from self._of_listed(runs, saved) if saved else ()
            return
        for own in _split_by_job(runs):
            first, end, is_last = own[0], own[-1].end or 0.0, own[-1] is runs[-1]
            if saved and saved.submit and end < saved.submit and not _same_start(own, saved):
                continue
            is_later = saved and saved.ended and first.submit > (saved.submit or first.submit)
            if saved and (saved.owner != first.row.owner or is_later):
                saved = None
            if saved or is_last or end >= since:
                yield from self._of_unlisted(own, saved, complete or not is_last)
                saved = None

    def _of_listed(self, runs: list[Run], saved: SavedJob) -> Iterator[tuple[Run, list[Report]]]:
        """The listing says how the job ends. The records add its earlier attempts and its usage."""
        polled = _polled_run(runs, saved)
        own = [run for run in runs if run.submit < (saved.submit or 0) and run is not polled]
        # Any runs beyond the job's count of attempts belong to earlier jobs with the same id.
        own = own[max(0, len(own) - saved.earlier_attempts) :]
        if polled and saved.ended:
            own.append(polled)
        for run in own:
            final = run is polled
            dispatch = saved.dispatch if final else None
            records: list[Report] = []
            if run.row.has_nodes and (dispatch or not final):
                records.append(self._end(run, own[0], saved, dispatch, final=final))
            elif final and not run.row.in_array and states.canceller(run.row.state) is not None:
                # The poll has ended the job's wait already, but could not say who cancelled it.
                records.append(replace(self._end(run, own[0], saved, None, final=True), job=None))
            if run.row.waiting_tasks:
                records += self._arrays.note_cancelled(run.row)
            yield run, records

    def _of_unlisted(
        self, runs: list[Run], saved: SavedJob | None, complete: bool
    ) -> Iterator[tuple[Run, list[Report]]]:
        """For the runs of one job that has left the listing, or that no poll saw."""
        job_id, polled = runs[0].row.job_id, _polled_run(runs, saved)
        for run in runs:
            row, state = run.row, states.base(run.row.state)
            may_follow = state in states.MAY_REQUEUE and not complete
            final = run is runs[-1] and state in states.ENDED and not may_follow
            dispatch = saved.dispatch if saved and run is polled else None
            records: list[Report] = []
            if row.has_nodes:
                records.append(self._end(run, runs[0], saved, dispatch, final=final))
            elif dispatch and state == states.RESCHEDULED:
                # The database loses the start of a run that is requeued within its first seconds.
                records.append(reports.requeue_of(self._report(row, dispatch), run.end))
            elif final and not (saved and saved.ended):
                record = self._end(run, runs[0], saved, None, final=True)
                # A polled report has more facts, such as how many tasks an array had left.
                records.append(replace(record, job=None) if saved else record)
            was_own_job = row.has_nodes or len(runs) > 1 or (saved and saved.task)
            if final and row.in_array and not was_own_job:
                records += self._arrays.note_cancelled(row)
            if final and saved:
                self._tracker.mark_ended(job_id)
            elif run is runs[-1] and not final:
                records.append(JobGone(job_id=job_id))
            yield run, records

    def _end(
        self, run: Run, first: Run, saved: SavedJob | None, dispatch: float | None, *, final: bool
    ) -> Accounting | JobGone:
        """`first` is the job's first run."""
        site, before = self._site, saved.request if saved else None
        row = requests.without_backfill_limit(run.row, before, site.defaults.get(run.row.partition))
        if saved and saved.request.shown.time_limit == values.time_limit(row.time_limit):
            found = saved.origins
        else:
            # A requeue resets the submission time, but the job keeps the defaults that it got.
            found = site.origins_at(row, first.submit)
        job = self._report(row, dispatch)
        limits.add_plan(job, row, found)
        if site.is_known:
            limits.add_limits(job, row, job.current.min_slots if job.current else None, site)
        job.array_task_ids = self._arrays.all_tasks(row)
        record = reports.end_of(row, job, final=final)
        if isinstance(record, Accounting) and run.sizes:
            record.stretches = list(stretches(run.sizes))
            job.resize_time = record.stretches[-1].start
        return record

    def _report(self, row: Row, dispatch: float | None) -> JobReport:
        report = reports.report_of(row, dispatch=dispatch, nodes=self._site.nodes)
        template = requests.template(row, requests.first_seen(row, now=0).asked, HIDE_ALL)
        # A record lacks the fields that `hard` is made of.
        report.current = replace(template, hard=None, hard_values=None)
        # The database's list for a remainder can still hold tasks that have started.
        report.task_count = 0 if row.waiting_tasks else 1
        return report


def _split_by_job(runs: list[Run]) -> list[list[Run]]:
    """Ids are used again, and a job that is requeued after its end counts as a new job."""
    jobs = [runs[:1]]
    for before, run in pairwise(runs):
        state = states.base(before.row.state)
        soon = run.submit <= (before.end or 0) + LONGEST_CLEANUP
        requeued = state == states.RESCHEDULED or (state in states.MAY_REQUEUE and soon)
        if not (requeued and before.row.owner == run.row.owner):
            jobs.append([])
        jobs[-1].append(run)
    return jobs


def _polled_run(runs: list[Run], saved: SavedJob | None) -> Run | None:
    """The run of the attempt that the last poll showed."""
    if not (saved and saved.submit):
        return None
    since = saved.submit
    return next((run for run in runs if run.submit >= since), None) or _same_start(runs, saved)


def _same_start(runs: list[Run], saved: SavedJob) -> Run | None:
    """Finds an array task's polled run by its start time.

    Another task's requeue overwrites this task's SubmitTime in squeue, but not in the database.
    """
    found = (run for run in runs if values.instant(run.row.start) == saved.dispatch)
    return next(found, None) if saved.dispatch and saved.task else None


def stretches(sizes: tuple[Row, ...]) -> Iterator[Stretch]:
    """Uses only the Ends: 22.05 gives each size the first's Start, and too high a CPUTimeRAW."""
    start = values.instant(sizes[0].start) or values.instant(sizes[0].submit) or 0.0
    for row in sizes:
        finish = max(start, values.instant(row.end) or start)
        yield Stretch(
            start=start,
            finish=finish,
            slots=values.number(row.cpus) or None,
            machines=placement.slots_by_host(row, {}, {}),
            gpus=placement.gpu_amount(row) if row.tres else None,
            suspended_time=min(row.suspended or 0.0, finish - start),
        )
        start = finish

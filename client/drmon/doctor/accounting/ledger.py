"""The scheduler's side: jobs and figures from its records, with none of the daemon's code."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from drmon_agents.scheduler.books import Books, BooksError, joined, reading
from drmon_schemas.enums import JobState, Scope, SubState, Total
from drmon_schemas.history import PastJob, Span
from drmon_schemas.jobs import Stretch
from drmon_schemas.reports import Accounting, AttemptEnd, JobGone, JobReport

#: What a suspension can free.
_FREED = "memory_time", "slot_time", "gpu_time", "billing_time"


class Run(NamedTuple):
    """One attempt that held an allocation. Its figures are named as in `AttemptRecord`."""

    start_time: float
    finish_time: float | None
    queue_name: str | None
    slots: int | None
    planned_memory: int | None
    slot_time: float | None
    cpu_time: float | None
    gpu_time: float | None
    memory_time: float | None
    billing_time: float | None
    #: The figures whose true value may be higher, and those whose true value may be lower.
    floors: tuple[str, ...]
    ceilings: tuple[str, ...]


class Labels(NamedTuple):
    """Named as in `JobRecord`."""

    job_owner: str | None
    account: str | None
    project: str | None
    qos: str | None


class _Entry(NamedTuple):
    """The end of an attempt, or of a wait."""

    #: When that was or, if the record does not say, the latest time that is known to be before it.
    time: float
    job_id: str
    labels: Labels
    submission_time: float | None
    final: bool
    state: JobState | None
    exit_status: int | None
    run: Run | None
    #: It may have held an allocation, but the record does not say from when.
    undated: bool
    #: The number of earlier attempts; None if there were some, and the record does not count them.
    earlier: int | None


@dataclass(frozen=True, slots=True)
class BookedJob:
    job_id: str
    name: str
    labels: Labels
    #: From its submission, or the first time that is known of it, to its last record.
    life: Span
    #: Without a final record, the job may still wait or run.
    final: bool
    job_state: JobState | None
    exit_status: int | None
    runs: list[Run]
    #: How many more attempts the records allow for; None if any number.
    unrecorded: int | None


@dataclass
class Ledger:
    jobs: list[BookedJob] = field(default_factory=list)
    covered: list[Span] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    #: Why not all of the books could be read.
    error: str | None = None


def name_of(job_id: str, array_job_id: str | None, array_task_id: int | None) -> str:
    """What both sides call a job. Some of Slurm's saved files lack a task's own id."""
    return job_id if None in (array_job_id, array_task_id) else f"{array_job_id}_{array_task_id}"


async def read_ledger(books: Books, span: Span) -> Ledger:
    """Raises BooksError only if it came before any job."""
    ledger = Ledger()
    entries: dict[str, list[_Entry]] = defaultdict(list)
    try:
        async with reading(books, span) as slices:
            async for part in slices:
                for name, entry in (each for job in part.jobs for each in _entries(job)):
                    entries[name].append(entry)
                ledger.covered = joined([*ledger.covered, *filter(None, [part.covered])])
                ledger.remarks += (text for text in part.remarks if text not in ledger.remarks)
    except BooksError as error:
        if not entries:
            raise
        ledger.error = str(error)
    ledger.jobs = [job for name, own in entries.items() for job in _jobs(name, own)]
    return ledger


def _entries(past: PastJob) -> Iterator[tuple[str, _Entry]]:
    time, parts = 0.0, list[Accounting]()
    for record in past.records:
        if isinstance(record, Accounting) and not record.end:
            parts.append(record)
        # The tasks of an array that never started are not jobs in drmon's history.
        elif isinstance(record, Accounting | JobGone) and (job := record.job):
            if not job.array_remainder:
                entry = _entry(record, job, parts, time)
                yield name_of(past.job_id, job.array_job_id, job.array_task_id), entry
                time = entry.time
            parts = []


def _entry(
    record: Accounting | JobGone, job: JobReport, parts: list[Accounting], after: float
) -> _Entry:
    if isinstance(record, Accounting) and record.end:
        end, held = record.end, record.end.cause != SubState.START_FAILED
        run = _run(record, job, parts) if held else None
    else:
        cause = record.cause if isinstance(record, JobGone) else None
        end, held, run = AttemptEnd(final=cause is not None, cause=cause), False, None
    asked = job.current
    qos = asked.drms_specific.get("qos") if asked else None
    times = after, record.finish_time, run and run.start_time, job.submission_time
    return _Entry(
        time=record.finish_time or max(filter(None, times), default=0.0),
        job_id=record.job_id,
        labels=Labels(
            job.job_owner,
            asked.accounting_id if asked else None,
            asked.project if asked else None,
            qos if isinstance(qos, str) else None,
        ),
        submission_time=job.submission_time,
        final=end.final,
        state=_state(end),
        exit_status=end.exit_status,
        run=run,
        undated=held and run is None,
        earlier=job.earlier_attempts or (None if job.restarted else 0),
    )


def _state(end: AttemptEnd) -> JobState | None:
    if end.cause or end.terminating_signal or end.exit_status:
        return JobState.FAILED
    return None if end.exit_status is None else JobState.DONE


def _run(record: Accounting, job: JobReport, parts: list[Accounting]) -> Run | None:
    start = record.start_time or record.dispatch_time
    if start is None:
        return None
    shares = [claim.share for claim in job.allocated_gpus]
    whole = Stretch(
        start=start,
        finish=record.finish_time,
        slots=job.slots,
        gpus=None if None in shares else sum(filter(None, shares)),
    )
    sizes = record.stretches if len(record.stretches) > 1 else []
    whole.gpus = record.stretches[0].gpus if len(record.stretches) == 1 else whole.gpus
    whole.suspended_time = record.suspended_time or job.suspended_time
    held = [(size, _held(size, job.suspension_frees_slots)) for size in sizes or [whole]]
    # The books have the memory and the billing of a resized attempt's last size only.
    seconds = None if sizes else held[0][1]
    cpu_time, cpu_is_whole = _cpu_time(record, parts)
    floors: tuple[str, ...] = () if cpu_is_whole else ("cpu_time",)
    # An allocation that the scheduler accounts for as a whole may be free while it is suspended.
    unsure = record.scope is Scope.ATTEMPT and record.suspended_time is None
    dispatched = record.start_time is None
    return Run(
        start_time=start,
        finish_time=record.finish_time,
        queue_name=job.queue_name,
        slots=sizes[-1].slots if sizes else job.slots,
        planned_memory=job.planned_memory,
        slot_time=_sum_of_products((size.slots, time) for size, time in held),
        cpu_time=cpu_time,
        gpu_time=_sum_of_products((size.gpus, time) for size, time in held),
        memory_time=_sum_of_products([(job.planned_memory, seconds)]),
        billing_time=_sum_of_products([(job.billing, seconds)]),
        floors=(*floors, "start_time") if dispatched else floors,
        ceilings=_FREED * (dispatched or unsure),
    )


def _held(size: Stretch, suspension_frees_slots: bool) -> float | None:
    if size.finish is None:
        return None
    return max(0.0, size.finish - size.start - size.suspended_time * suspension_frees_slots)


def _sum_of_products(pairs: Iterable[tuple[float | None, float | None]]) -> float | None:
    total = 0.0
    for amount, seconds in pairs:
        if amount is None or seconds is None:
            return None
        total += amount * seconds
    return total


def _cpu_time(record: Accounting, parts: list[Accounting]) -> tuple[float | None, bool]:
    """The attempt's CPU time, and whether that is all of it."""
    if record.cpu_time is None:
        return None, False
    is_whole = Total.CPU_TIME not in record.floors
    if record.scope is Scope.ATTEMPT:
        return record.cpu_time, is_whole
    since = record.start_time or 0.0
    tasks = [p.cpu_time or 0.0 for p in parts if (p.start_time or 0.0) >= since]
    # A parallel job may start processes that the scheduler does not know of.
    return record.cpu_time + sum(tasks), is_whole and record.scope is Scope.TASK and not tasks


def _jobs(name: str, entries: list[_Entry]) -> Iterator[BookedJob]:
    """Ids are used again, so a final record ends a job. Slices may repeat a record."""
    unique = {(e.time, e.run and e.run.start_time, e.labels.job_owner, e.final): e for e in entries}
    own: list[_Entry] = []
    for entry in sorted(unique.values(), key=lambda entry: entry.time):
        if own and (own[-1].final or own[-1].labels.job_owner != entry.labels.job_owner):
            yield _job(name, own)
            own = []
        own.append(entry)
    yield _job(name, own)


def _job(name: str, entries: list[_Entry]) -> BookedJob:
    last, runs = entries[-1], [entry.run for entry in entries if entry.run]
    begins = (*(entry.submission_time for entry in entries), *(run.start_time for run in runs))
    undated = sum(entry.undated for entry in entries)
    return BookedJob(
        job_id=last.job_id,
        name=name,
        labels=last.labels,
        life=(min([last.time, *filter(None, begins)]), last.time),
        final=last.final,
        job_state=last.state if last.final else None,
        exit_status=last.exit_status if last.final else None,
        runs=runs,
        unrecorded=None
        if last.earlier is None
        else max(undated, last.earlier + bool(last.run) - len(runs)),
    )

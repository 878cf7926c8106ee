"""A job's history in `drmon job`: its timeline, its attempts, and its allocation over time."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from drmon.display.jobs import detail
from drmon.display.requests import changes
from drmon.display.table import Column, footnotes, table, total_column
from drmon.display.units import cause, cpu_time, exit_text, hosts, some_hosts, timestamp
from drmon_schemas.enums import TERMINATED, JobState, SubState, Total
from drmon_schemas.jobs import AttemptInfo, JobInfo, JobSummary, StateChange, Stretch
from drmon_schemas.units import UNKNOWN, duration, in_words
from drmon_schemas.wording import Wording

_HELD = (JobState.QUEUED_HELD, JobState.REQUEUED_HELD)
MAX_ALLOCATION_ROWS = 20


class _Entry(NamedTuple):
    when: float | None
    what: list[str]


def timeline(job: JobInfo, words: Wording, width: int | None) -> list[str]:
    entries = list(_lifecycle(job))
    for when, group in itertools.groupby(changes(job.alterations, words), lambda each: each.when):
        first, *others = (change.name for change in group)
        _insert(entries, when, [f"altered {first}", *others])
    for when, what in _holds_and_suspensions(job.state_changes):
        _insert(entries, when, what)
    if all(entry.when is None for entry in entries):
        return []
    gaps = [UNKNOWN, *(_gap(a.when, b.when) for a, b in itertools.pairwise(entries))]
    columns: list[Column[int]] = [
        Column("TIME", lambda i: timestamp(entries[i].when)),
        Column("AFTER", lambda i: gaps[i], right=True, drop_order=1),
        Column("EVENT", lambda i: entries[i].what, min_width=16, wraps=True),
    ]
    return table(columns, range(len(entries)), width)


def _insert(entries: list[_Entry], when: float, what: list[str]) -> None:
    # Entries are not sorted by time, because their times come from several machines' clocks.
    later = (i for i, entry in enumerate(entries) if entry.when is not None and entry.when > when)
    entries.insert(next(later, len(entries)), _Entry(when, what))


def _holds_and_suspensions(history: list[StateChange]) -> Iterator[tuple[float, list[str]]]:
    """Holds and suspensions, with the times at which drmon saw them begin and end."""
    before = None
    for change in history:
        state, why = change.job_state, in_words(change.job_sub_state or "")
        if state in _HELD:
            yield change.time, ["seen held", why.removeprefix("hold")]
        elif state is JobState.SUSPENDED:
            yield change.time, [f"seen {why if why.startswith('suspended') else 'suspended'}"]
        elif before in _HELD and state in (JobState.QUEUED, JobState.REQUEUED):
            yield change.time, ["seen released"]
        elif before is JobState.SUSPENDED and state is JobState.RUNNING:
            yield change.time, ["seen resumed"]
        before = state


def _gap(before: float | None, after: float | None) -> str:
    """The time between two entries. Schedulers round to seconds, so up to 1 s backwards is 0."""
    if before is None or after is None or after < before - 1:
        return UNKNOWN
    return duration(int(max(0, after - before)))


def _lifecycle(job: JobSummary) -> Iterator[_Entry]:
    """The job's submission, each attempt's start and end, and the job's end."""
    origin = f" from {job.submission_machine}" if job.submission_machine else ""
    yield _Entry(job.submission_time, [f"submitted{origin}"])
    ended = job.job_state in TERMINATED or job.job_sub_state == SubState.NO_END_RECORD
    for attempt in job.attempts:
        last = attempt is job.attempts[-1]
        yield from _attempt_start(attempt, numbered=len(job.attempts) > 1)
        # The job's end stands for its last attempt's end, unless the job waited again in between.
        waited = attempt.cause == SubState.RESCHEDULED or (
            (attempt.finish_time or float("inf")) < (job.finish_time or 0)
        )
        if not last or (waited if ended else attempt.cause or job.job_state.startswith("REQUEUED")):
            yield _Entry(
                attempt.finish_time, [f"attempt {attempt.attempt} ended", cause(attempt.cause)]
            )
    if not job.attempts and job.start_time is not None:
        yield _Entry(job.start_time, ["started"])
    if ended:
        yield _Entry(job.finish_time, [job.job_state, *detail(job)])


def _attempt_start(attempt: AttemptInfo, *, numbered: bool) -> Iterator[_Entry]:
    which = f"attempt {attempt.attempt} " if numbered else ""
    where = some_hosts(attempt.allocated_machines)
    if attempt.dispatch_time is not None or attempt.start_time is None:
        yield _Entry(attempt.dispatch_time, [f"{which}dispatched{where and f' to {where}'}"])
        which = where = ""
    if attempt.start_time is not None:
        yield _Entry(attempt.start_time, [f"{which}started{where and f' on {where}'}"])


class _AllocationRow(NamedTuple):
    attempt: AttemptInfo
    stretch: Stretch

    @property
    def length(self) -> float | None:
        finish = self.stretch.finish
        return None if finish is None else max(0.0, finish - self.stretch.start)


def former_hosts(job: JobSummary) -> list[str]:
    """The hosts that the latest attempt gave up when it was resized."""
    held = {share.machine_name for share in job.allocated_machines}
    stretches = job.attempts[-1].stretches if job.attempts and held else []
    ever = dict.fromkeys(share.machine_name for each in stretches for share in each.machines)
    return [name for name in ever if name not in held]


def allocation_table(job: JobSummary, words: Wording, width: int | None) -> list[str]:
    """A row for each period of one size and state. Empty if never suspended or resized."""
    is_suspended = job.job_state is JobState.SUSPENDED

    def state(row: _AllocationRow) -> list[str]:
        paused, length = row.stretch.suspended_time, row.length
        whole = is_suspended if length is None else paused > max(0, length - 1)
        if not (whole or paused):
            return ["running"]
        freed = f"{words.slot}s freed" if row.attempt.suspension_frees_slots else ""
        return ["suspended" if whole else f"suspended for {duration(paused)}", freed]

    rows = [_AllocationRow(attempt, each) for attempt in job.attempts for each in attempt.stretches]
    if not any(row.attempt.stretches[1:] or row.stretch.suspended_time for row in rows):
        return []
    requeued, has_gpus = len(job.attempts) > 1, any(row.stretch.gpus for row in rows)
    columns: list[Column[_AllocationRow]] = [
        Column("ATTEMPT", lambda row: row.attempt.attempt, right=True, shown=requeued),
        Column("FROM", lambda row: timestamp(row.stretch.start)),
        Column("FOR", lambda row: duration(row.length), right=True),
        Column("STATE", state, min_width=12, wraps=True),
        Column(f"{words.slot.upper()}S", lambda row: row.stretch.slots, right=True),
        Column("GPUS", _gpus, right=True, shown=has_gpus),
        Column(
            f"{words.host.upper()}S",
            lambda row: hosts(row.stretch.machines),
            min_width=12,
            wraps=True,
        ),
    ]
    lines = table(columns, rows[-MAX_ALLOCATION_ROWS:], width)
    if len(rows) > MAX_ALLOCATION_ROWS:
        note = f"The last {MAX_ALLOCATION_ROWS} of {len(rows):,}. --json has all."
        lines += footnotes(width, note)
    return lines


def _gpus(row: _AllocationRow) -> str:
    return UNKNOWN if row.stretch.gpus is None else f"{row.stretch.gpus:g}"


def _ending(attempt: AttemptInfo) -> list[str]:
    return [cause(attempt.cause), exit_text(attempt.exit_status)]


def attempt_table(job: JobSummary, words: Wording, width: int | None) -> list[str]:
    columns: list[Column[AttemptInfo]] = [
        Column("N", lambda row: row.attempt, right=True),
        Column(
            f"{words.host.upper()}S",
            lambda row: hosts(row.allocated_machines),
            min_width=12,
            wraps=True,
        ),
        Column("STARTED", lambda row: timestamp(row.start_time), drop_order=1),
        Column("FINISHED", lambda row: timestamp(row.finish_time), drop_order=2),
        total_column("CPU TIME", Total.CPU_TIME, cpu_time),
        Column("END", _ending, min_width=12, wraps=True),
    ]
    # The rest of the page already describes a job's only attempt, unless it has its own cause.
    differs = any(a.attempt > 1 or a.cause not in (None, job.job_sub_state) for a in job.attempts)
    return table(columns, job.attempts, width) if differs else []

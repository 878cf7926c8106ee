"""A job's history in `drmon job`: its timeline, and its allocation over time."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from drmon.display.jobs import detail, some_hosts
from drmon.display.table import Column, footnote, table
from drmon.display.units import UNKNOWN, duration, hosts, in_words, moment, plain
from drmon_schemas.enums import TERMINATED, JobState, SubState
from drmon_schemas.jobs import AttemptInfo, JobInfo, JobSummary, StateChange, Stretch

_HELD = (JobState.QUEUED_HELD, JobState.REQUEUED_HELD)


class _Step(NamedTuple):
    when: float | None
    what: list[str]


def timeline(job: JobInfo, width: int | None) -> list[str]:
    steps = list(_life(job))
    for when, changes in itertools.groupby(job.alterations, lambda change: change.when):
        first, *others = (change.field for change in changes)
        _insert(steps, when, [f"altered {first}", *others])
    for when, what in _pauses(job.state_changes):
        _insert(steps, when, what)
    if all(step.when is None for step in steps):
        return []
    gaps = [UNKNOWN, *(_gap(a.when, b.when) for a, b in itertools.pairwise(steps))]
    columns: list[Column[int]] = [
        Column("TIME", lambda i: moment(steps[i].when)),
        Column("AFTER", lambda i: gaps[i], right=True, spare=1),
        Column("EVENT", lambda i: steps[i].what, least=16, wraps=True),
    ]
    return table(columns, range(len(steps)), width)


def _insert(steps: list[_Step], when: float, what: list[str]) -> None:
    # The life keeps its own order, because its times come from several machines' clocks.
    later = (i for i, step in enumerate(steps) if step.when is not None and step.when > when)
    steps.insert(next(later, len(steps)), _Step(when, what))


def _pauses(changes: list[StateChange]) -> Iterator[tuple[float, list[str]]]:
    """Holds and suspensions, with the times at which drmon saw them begin and end."""
    before = None
    for change in changes:
        state, cause = change.job_state, in_words(change.job_sub_state or "")
        if state in _HELD:
            yield change.time, ["seen held", cause.removeprefix("hold")]
        elif state is JobState.SUSPENDED:
            yield change.time, [f"seen {cause if cause.startswith('suspended') else 'suspended'}"]
        elif before in _HELD and state in (JobState.QUEUED, JobState.REQUEUED):
            yield change.time, ["seen released"]
        elif before is JobState.SUSPENDED and state is JobState.RUNNING:
            yield change.time, ["seen resumed"]
        before = state


def _gap(before: float | None, after: float | None) -> str:
    """Schedulers round to seconds, so a step can seem to come a moment before the last."""
    if before is None or after is None or after < before - 1:
        return UNKNOWN
    return duration(int(max(0, after - before)))


def _life(job: JobSummary) -> Iterator[_Step]:
    origin = f" from {job.submission_machine}" if job.submission_machine else ""
    yield _Step(job.submission_time, [f"submitted{origin}"])
    ended = job.job_state in TERMINATED or job.job_sub_state == SubState.NO_END_RECORD
    for attempt in job.attempts:
        last = attempt is job.attempts[-1]
        yield from _beginning(attempt, numbered=len(job.attempts) > 1)
        # The job's own end tells of the last attempt's, unless it waited again in between.
        waited = attempt.cause == SubState.RESCHEDULED or (
            (attempt.finish_time or float("inf")) < (job.finish_time or 0)
        )
        if not last or (waited if ended else attempt.cause or job.job_state.startswith("REQUEUED")):
            cause = in_words(attempt.cause or "")
            yield _Step(attempt.finish_time, [f"attempt {attempt.attempt} ended", cause])
    if not job.attempts and job.start_time is not None:
        yield _Step(job.start_time, ["started"])
    if ended:
        yield _Step(job.finish_time, [job.job_state, *detail(job)])


def _beginning(attempt: AttemptInfo, *, numbered: bool) -> Iterator[_Step]:
    which = f"attempt {attempt.attempt} " if numbered else ""
    where = some_hosts(attempt.allocated_machines)
    if attempt.dispatch_time is not None or attempt.start_time is None:
        yield _Step(attempt.dispatch_time, [f"{which}dispatched{where and f' to {where}'}"])
        which = where = ""
    if attempt.start_time is not None:
        yield _Step(attempt.start_time, [f"{which}started{where and f' on {where}'}"])


MOST_STRETCHES = 20


class _Row(NamedTuple):
    attempt: AttemptInfo
    stretch: Stretch

    @property
    def length(self) -> float | None:
        finish = self.stretch.finish
        return None if finish is None else max(0.0, finish - self.stretch.start)


def former_hosts(job: JobSummary) -> list[str]:
    """Those that its latest attempt gave up when it was resized."""
    held = {share.machine_name for share in job.allocated_machines}
    stretches = job.attempts[-1].stretches if job.attempts and held else []
    ever = dict.fromkeys(share.machine_name for each in stretches for share in each.machines)
    return [name for name in ever if name not in held]


def stretch_table(job: JobSummary, width: int | None) -> list[str]:
    def state(row: _Row) -> list[str]:
        paused, length = row.stretch.suspended_time, row.length
        whole = (
            job.job_state is JobState.SUSPENDED if length is None else paused > max(0, length - 1)
        )
        if not (whole or paused):
            return ["running"]
        freed = "slots freed" if row.attempt.suspension_frees_slots else ""
        return ["suspended" if whole else f"suspended for {duration(paused)}", freed]

    rows = [_Row(attempt, each) for attempt in job.attempts for each in attempt.stretches]
    if not any(row.attempt.stretches[1:] or row.stretch.suspended_time for row in rows):
        return []
    wanted: list[tuple[object, Column[_Row]]] = [
        (job.attempts[1:], Column("ATTEMPT", lambda row: str(row.attempt.attempt), right=True)),
        (True, Column("FROM", lambda row: moment(row.stretch.start))),
        (True, Column("FOR", lambda row: duration(row.length), right=True)),
        (True, Column("STATE", state, least=12, wraps=True)),
        (True, Column("SLOTS", lambda row: plain(row.stretch.slots), right=True)),
        (any(row.stretch.gpus for row in rows), Column("GPUS", _gpus, right=True)),
        (True, Column("HOSTS", lambda row: hosts(row.stretch.machines), least=12, wraps=True)),
    ]
    lines = table([column for shown, column in wanted if shown], rows[-MOST_STRETCHES:], width)
    if len(rows) > MOST_STRETCHES:
        note = f"The last {MOST_STRETCHES} of {len(rows):,}. --json has all."
        lines += footnote(note, width)
    return lines


def _gpus(row: _Row) -> str:
    return plain(None if row.stretch.gpus is None else f"{row.stretch.gpus:g}")

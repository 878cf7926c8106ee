"""A job's allocation over time: its suspensions and its changes of size."""

from typing import NamedTuple

from drmon.display.table import Column, footnote, table
from drmon.display.units import duration, hosts, moment, plain
from drmon_schemas.enums import JobState
from drmon_schemas.jobs import AttemptInfo, JobSummary, Stretch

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

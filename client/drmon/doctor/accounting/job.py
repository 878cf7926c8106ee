"""Compares one job of the books with the same job in drmon, attempt by attempt."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from drmon.display.units import timestamp
from drmon.doctor.accounting.ledger import BookedJob, Run
from drmon.doctor.accounting.pairing import CLOCK_TOLERANCE, pair
from drmon.doctor.accounting.results import Difference, Kind
from drmon_schemas.enums import JobState
from drmon_schemas.history import AttemptRecord, JobRecord, Span
from drmon_schemas.units import exact_duration, size

#: Slurm's database loses an attempt that is requeued within this many seconds of its start.
_TOO_SHORT_TO_BOOK = 10.0
#: Two counts of CPU time may differ by this share, and by this much for each slot, plus a second.
_CPU_SHARE, _CPU_FOR_A_SLOT = 0.05, 0.25


class _Field(NamedTuple):
    kind: Kind
    words: str
    show: Callable[[Any], str] = str


def _seconds(unit: str, scale: float = 1.0) -> Callable[[float], str]:
    return lambda figure: f"{figure / scale:,.1f}".removesuffix(".0") + f" {unit}"


#: By the name that the field has on both sides.
FIELDS = {
    "job_owner": _Field("jobOwner", "owner"),
    "account": _Field("account", "account"),
    "project": _Field("project", "project"),
    "qos": _Field("qos", "QOS"),
    "job_state": _Field("jobState", "state"),
    "exit_status": _Field("exitStatus", "exit status"),
    "queue_name": _Field("queueName", "queue"),
    "start_time": _Field("startTime", "start", timestamp),
    "finish_time": _Field("finishTime", "finish", timestamp),
    "slots": _Field("slots", "number of slots"),
    "planned_memory": _Field("plannedMemory", "allocated memory", size),
    "slot_time": _Field("slotTime", "slot time", _seconds("s")),
    "cpu_time": _Field("cpuTime", "CPU time", _seconds("s")),
    "gpu_time": _Field("gpuTime", "GPU time", _seconds("s")),
    "memory_time": _Field("memoryTime", "memory time", _seconds("GiB s", 2**30)),
    "billing_time": _Field("billingTime", "billing", _seconds("unit s")),
}


@dataclass
class Verdict:
    """One job's differences, and what it adds to each side's totals."""

    booked: BookedJob | None
    stored: JobRecord | None
    differences: list[Difference] = field(default_factory=list)
    #: drmon's attempts, without those that the books are not expected to have.
    attempts: list[AttemptRecord] = field(default_factory=list)
    #: The words for each field that only one side has.
    one_sided: set[str] = field(default_factory=set)

    @property
    def ends(self) -> list[float]:
        """When the job ended by each side that knows. The books come first."""
        booked = [self.booked.life[1]] if self.booked and self.booked.final else []
        return booked + ([self.stored.finish_time] if self.stored else [])

    def note(self, kind: Kind, text: str, **more: Any) -> None:
        job = self.stored or self.booked
        assert job
        uid = self.stored.job_uid if self.stored else None
        self.differences.append(
            Difference(
                job_id=job.job_id,
                job_uid=uid,
                finish_time=self.ends[0],
                kind=kind,
                text=text,
                **more,
            )
        )


def missing_in_drmon(booked: BookedJob) -> Verdict:
    verdict = Verdict(booked, None)
    text = f"drmon has no such ended job; {_described(booked.labels.job_owner, booked.life[1])}"
    verdict.note("missingInDrmon", text, mended_by_import=True)
    return verdict


def missing_in_books(stored: JobRecord) -> Verdict:
    verdict = Verdict(None, stored, attempts=stored.attempts)
    text = f"the books lack this job; {_described(stored.job_owner, stored.finish_time)}"
    verdict.note("missingInBooks", text)
    return verdict


def doubled(stored: JobRecord) -> Verdict:
    verdict = Verdict(None, stored, attempts=stored.attempts)
    verdict.note("doubled", f"drmon has this job once more than the books, as {stored.job_uid}")
    return verdict


def _described(owner: str | None, finish: float) -> str:
    return f"it ended at {timestamp(finish)}" + (f", and its owner is {owner}" if owner else "")


def compare_job(
    booked: BookedJob, stored: JobRecord, read_from: float, names_gpus: bool
) -> Verdict:
    """The books were read from `read_from` on. Without `names_gpus`, their 0 GPUs mean unknown."""
    verdict = Verdict(booked, stored)
    if stored.job_state is JobState.UNDETERMINED and booked.job_state:
        # The job's other figures are then guesses, and the same import mends them.
        text = f"drmon does not know how it ended; the books say {booked.job_state}"
        values = {"books": booked.job_state.value, "drmon": stored.job_state.value}
        verdict.note("jobState", text, mended_by_import=True, **values)
        verdict.attempts = stored.attempts
        return verdict
    for name, label in booked.labels._asdict().items():
        _check(verdict, name, label, getattr(stored, name))
    if booked.final:
        _check(verdict, "job_state", booked.job_state, stored.job_state)
        _check(verdict, "exit_status", booked.exit_status, stored.exit_status)
    if booked.final and not (booked.runs or stored.attempts):
        _check(verdict, "finish_time", booked.life[1], stored.finish_time, CLOCK_TOLERANCE)
    for run, attempt in _paired_attempts(verdict, booked, stored, read_from):
        known = run if names_gpus else run._replace(gpu_time=None)
        _compare_attempt(verdict, known, attempt)
    return verdict


def _span(attempt: Run | AttemptRecord) -> Span:
    return attempt.start_time, max(attempt.start_time, attempt.finish_time or 0.0)


def _paired_attempts(
    verdict: Verdict, booked: BookedJob, stored: JobRecord, read_from: float
) -> list[tuple[Run, AttemptRecord]]:
    """Notes the attempts that only one side has, and returns the others."""
    pairs, runs, extra, doubles = pair(booked.runs, _span, stored.attempts, _span)
    if runs and len(runs) == len(extra):
        pairs, runs, extra = [*pairs, *zip(runs, extra, strict=True)], [], []
    extra = [each for each in extra if not _is_beyond_books(each, stored, read_from)]
    extra = [] if booked.unrecorded is None else extra[booked.unrecorded :]
    for run in runs:
        text = f"drmon lacks the attempt that started at {timestamp(run.start_time)}"
        verdict.note("missingInDrmon", text, mended_by_import=True)
    for attempt in extra:
        text = f"the books lack this attempt, which started at {timestamp(attempt.start_time)}"
        verdict.note("missingInBooks", text, attempt=attempt.attempt)
    for _, attempt in doubles:
        text = "drmon has another attempt at the same time, and the books have only one"
        verdict.note("doubled", text, attempt=attempt.attempt)
    verdict.attempts = [*(attempt for _, attempt in (*pairs, *doubles)), *extra]
    return pairs


def _is_beyond_books(attempt: AttemptRecord, job: JobRecord, read_from: float) -> bool:
    start, finish = _span(attempt)
    brief = finish - start <= _TOO_SHORT_TO_BOOK and attempt is not job.attempts[-1]
    return brief or finish < read_from + CLOCK_TOLERANCE


def _compare_attempt(verdict: Verdict, run: Run, attempt: AttemptRecord) -> None:
    start, finish = _span(run)
    tolerances: dict[str, float | None] = {
        "queue_name": None,
        "start_time": CLOCK_TOLERANCE,
        "finish_time": CLOCK_TOLERANCE,
        "slots": 0,
        # Schedulers round memory to MiB.
        "planned_memory": 2**20,
        "cpu_time": 1 + _CPU_FOR_A_SLOT * (run.slots or 1) + _CPU_SHARE * (run.cpu_time or 0),
    }
    # A total over time may be off by as much as the two sides' lengths are allowed to be.
    own_start, own_finish = _span(attempt)
    slack = 1 + min(abs(own_finish - own_start - (finish - start)), 2 * CLOCK_TOLERANCE)
    for name in "slot_time", "gpu_time", "memory_time", "billing_time":
        tolerances[name] = (getattr(run, name) or 0) * slack / max(1.0, finish - start) + 0.01
    for name, tolerance in tolerances.items():
        floor = FIELDS[name].kind in attempt.floors
        may_be_higher, may_be_lower = name in run.floors, floor or name in run.ceilings
        figures = getattr(run, name), getattr(attempt, name)
        _check(verdict, name, *figures, tolerance, attempt.attempt, may_be_higher, may_be_lower)


def _check(
    verdict: Verdict,
    name: str,
    booked: Any,
    stored: Any,
    tolerance: float | None = None,
    attempt: int | None = None,
    may_be_higher: bool = False,
    may_be_lower: bool = False,
) -> None:
    """Without a `tolerance` the values must be equal. The last two are said of drmon's value."""
    kind, words, show = FIELDS[name]
    if booked is None or stored is None:
        if booked or (stored and name != "job_state"):
            verdict.one_sided.add(words)
        return
    if tolerance is None:
        agree = booked == stored
    else:
        low = -math.inf if may_be_lower else booked - tolerance
        agree = low <= stored <= (math.inf if may_be_higher else booked + tolerance)
    if not agree:
        text = f"the {words} is {show(booked)} in the books, and {show(stored)} in drmon"
        if show is timestamp:
            way = "later" if stored > booked else "earlier"
            text += f": {exact_duration(round(abs(stored - booked)))} {way}"
        verdict.note(kind, text, attempt=attempt, books=booked, drmon=stored)

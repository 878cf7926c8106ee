"""Decides which jobs can be compared, and adds up what their comparisons find."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from drmon.display.units import timestamp
from drmon.doctor.accounting import job as one
from drmon.doctor.accounting.ledger import BookedJob, Ledger, Run, name_of
from drmon.doctor.accounting.pairing import CLOCK_TOLERANCE, pair
from drmon.doctor.accounting.results import SUMS, Comparison, Totals
from drmon_schemas.api import DaemonStatus
from drmon_schemas.enums import JobState
from drmon_schemas.history import AttemptRecord, JobRecord, Span
from drmon_schemas.jobs import LOCAL_PREFIX
from drmon_schemas.units import counted

#: Both sides are read this far beyond the range, so that a job at its edge finds its partner.
MARGIN = 3600.0
#: Seconds after a job's end in which its records may still be on their way to either side.
SETTLING_TIME = 180.0
_UNSETTLED = "that ended moments ago, where the sides do not agree yet; ask again in 3 minutes"


@dataclass(frozen=True, kw_only=True)
class Question:
    system: str
    since: float
    until: float
    #: The books are a saved file, and it may hold only some of its time's jobs.
    saved: bool = False
    partial: bool = False

    @property
    def with_margin(self) -> Span:
        return max(0.0, self.since - MARGIN), self.until + MARGIN


class _Reach:
    """Whether it means anything that the books lack a job."""

    def __init__(self, question: Question, ledger: Ledger) -> None:
        ends = [job.life[1] for job in ledger.jobs]
        # A database that has been purged answers for a time that it no longer has.
        self._first, self._last = min(ends, default=None), max(ends, default=0.0)
        self._question, self._ledger = question, ledger
        owners = {job.labels.job_owner for job in ledger.jobs}
        # Without --allusers, sacct lists only its caller's jobs.
        self._only_owner = owners.pop() if question.saved and len(owners) == 1 else None

    def excuse(self, job: JobRecord) -> str | None:
        """Why the books need not have the job, as the end of a sentence on such jobs."""
        end, covered = job.finish_time, self._ledger.covered
        if job.job_state is JobState.UNDETERMINED and _life(job)[0] < self._question.with_margin[0]:
            return "whose end drmon does not know, and which may have ended before the range"
        if self._first is None:
            return "of a time in which the books have none"
        if end < self._first - CLOCK_TOLERANCE:
            return f"from before {timestamp(self._first)}, which the books may not reach"
        if self._question.saved and end >= self._last:
            return f"that ended after the file's last job, at {timestamp(self._last)}"
        inside = any(start <= end <= stop for start, stop in covered)
        if not inside and (covered or not self._question.saved):
            return "of times for which the books may not be complete"
        if self._question.partial or self._ledger.error:
            return "that may be in the rest of the books"
        if self._only_owner not in (None, job.job_owner):
            return f"of other users, since the file has only those of {self._only_owner}"
        return None


def compare(
    question: Question, ledger: Ledger, history: Iterable[JobRecord], status: DaemonStatus
) -> Comparison:
    reach, left_out = _Reach(question, ledger), Counter[str]()
    verdicts, unsettled = [], []
    for verdict in _verdicts(question, ledger, history):
        if not any(question.since <= end < question.until for end in verdict.ends):
            continue
        if excuse := _excuse(verdict, reach, status):
            left_out[excuse] += 1
            unsettled += verdict.differences if excuse == _UNSETTLED else []
        else:
            verdicts.append(verdict)
    remarks = [f"Left out: {counted(count, 'job')} {why}." for why, count in left_out.items()]
    if unbooked := sum(len(v.stored.attempts) - len(v.attempts) for v in verdicts if v.stored):
        why = "that the books do not date, or that ended before the range"
        remarks.append(f"Left out: {counted(unbooked, 'earlier attempt')} {why}.")
    one_sided = Counter(words for verdict in verdicts for words in sorted(verdict.one_sided))
    if one_sided:
        parts = (f"the {words} of {counted(n, 'job')}" for words, n in one_sided.most_common())
        remarks.append(f"Only one side has {', '.join(parts)}.")
    booked = [verdict.booked.runs for verdict in verdicts if verdict.booked]
    differences = [each for verdict in verdicts for each in verdict.differences]
    mendable = (v.booked for v in verdicts if any(d.mended_by_import for d in v.differences))
    return Comparison(
        system=question.system,
        since=question.since,
        until=question.until,
        books=_totals(booked),
        drmon=_totals([verdict.attempts for verdict in verdicts if verdict.stored]),
        differences=sorted(differences, key=lambda each: (each.finish_time, each.job_id)),
        unsettled=unsettled,
        mend_since=min((job.life[0] for job in mendable if job), default=None),
        error=ledger.error,
        remarks=[*ledger.remarks, *remarks],
    )


def _verdicts(
    question: Question, ledger: Ledger, history: Iterable[JobRecord]
) -> Iterator[one.Verdict]:
    booked: dict[str, list[BookedJob]] = defaultdict(list)
    for each in ledger.jobs:
        booked[each.name].append(each)
    name_by_id = {each.job_id: each.name for each in ledger.jobs}
    stored: dict[str, dict[str, JobRecord]] = defaultdict(dict)
    for job in history:
        if not job.job_id.startswith(LOCAL_PREFIX):
            name = name_of(job.job_id, job.array_job_id, job.array_task_id)
            # One side may not know that a job is an array's task.
            name = name if name in booked else name_by_id.get(job.job_id, name)
            stored[name][job.job_uid] = job
    names_gpus = any(run.gpu_time for each in ledger.jobs for run in each.runs)
    for name in {**booked, **stored}:
        own = list(stored[name].values())
        pairs, only_booked, only_stored, doubles = pair(booked[name], lambda j: j.life, own, _life)
        if len(only_booked) == len(only_stored) == 1 and _may_be(only_booked[0], only_stored[0]):
            pairs.append((only_booked.pop(), only_stored.pop()))
        for both in pairs:
            yield one.compare_job(*both, question.with_margin[0], names_gpus)
        yield from (one.missing_in_drmon(each) for each in only_booked if each.final)
        yield from map(one.missing_in_books, only_stored)
        yield from (one.doubled(job) for _, job in doubles)


def _life(job: JobRecord) -> Span:
    begins = job.submission_time, *(attempt.start_time for attempt in job.attempts)
    return min([job.finish_time, *filter(None, begins)]), job.finish_time


def _may_be(booked: BookedJob, stored: JobRecord) -> bool:
    """Whether two jobs with one id and different times may be one, as with a wrong time zone."""
    alike = booked.labels.job_owner == stored.job_owner and len(booked.runs) == len(stored.attempts)
    return booked.final and alike


def _excuse(verdict: one.Verdict, reach: _Reach, status: DaemonStatus) -> str | None:
    """Why a job's differences do not count, as the end of a sentence on such jobs."""
    if not verdict.differences:
        return None
    booked, stored = verdict.booked, verdict.stored
    if booked and not stored and not _is_visible(booked, status):
        return "that drmon does not show to you"
    if stored and not stored.attempts and verdict.differences[0].kind == "missingInBooks":
        return "that never ran, which the books need not list"
    if verdict.ends[0] > status.time - SETTLING_TIME:
        return _UNSETTLED
    if stored and not booked and verdict.differences[0].kind == "missingInBooks":
        return reach.excuse(stored)
    return None


def _is_visible(job: BookedJob, status: DaemonStatus) -> bool:
    led = {job.labels.account, job.labels.project}.intersection(status.viewer_accounts)
    return status.viewer in (None, job.labels.job_owner) or bool(led)


def _totals(jobs: Sequence[Sequence[Run | AttemptRecord]]) -> Totals:
    attempts = [attempt for own in jobs for attempt in own]
    sums = {}
    for name in SUMS:
        known = [figure for each in attempts if (figure := getattr(each, name)) is not None]
        sums[name] = round(sum(known), 3) if known else None
    return Totals(jobs=len(jobs), attempts=len(attempts), **sums)

"""Ranks and jobs that have stopped, or had when their job was cancelled or ran out of time."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from drmon_daemon.findings.evidence import Evidence, Note, Rule
from drmon_daemon.findings.names import sentence, task_names
from drmon_daemon.state.figures.demand import NOTHING, demand_time
from drmon_daemon.state.figures.series import GAP
from drmon_daemon.state.model import TaskRecord
from drmon_daemon.state.signs_model import Activity
from drmon_daemon.state.usage.activity import BYTE, is_rank
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.findings import FindingKind
from drmon_schemas.jobs import TaskUsage
from drmon_schemas.units import duration

#: A task has done more than start up once it has used this part of `least_run` as CPU time.
START_UP = 1 / 12
#: A job's own pauses stretch the time that it may be quiet, up to this many times the threshold.
MOST_PATIENCE = 12


class _Launch(NamedTuple):
    stopped: list[TaskRecord]
    going: list[TaskRecord]
    #: Ranks that worked on after the others had stopped, and have since ended.
    finished: list[TaskRecord]
    #: How many are quiet, for however long. They do not all go quiet in the same sample.
    quiet: int

    @property
    def quiet_time(self) -> float:
        return min(record.activity.quiet_time for record in self.stopped if record.activity)

    def may_be_serial(self, evidence: Evidence) -> bool:
        """Most ranks are quiet in a serial phase too, so they get as long as a whole job."""
        most = self.quiet > len(self.going) + len(self.finished)
        return most and self.quiet_time < _patience(evidence.thresholds.stall_time, self.stopped)


def rank_stopped(evidence: Evidence) -> Iterator[Note]:
    if found := next((e for e in _launches(evidence) if not e.may_be_serial(evidence)), None):
        yield _stopped_note(evidence, found)


def quiet_majority(evidence: Evidence) -> Iterator[str]:
    launches = _launches(evidence) if evidence.job.holds_slots else ()
    if found := next((each for each in launches if each.may_be_serial(evidence)), None):
        yield (
            f"{found.quiet} ranks have been quiet for up to {duration(round(found.quiet_time))}, "
            "which may be a serial phase or a hang."
        )


def _launches(evidence: Evidence) -> Iterator[_Launch]:
    """The launches in which some ranks have stopped, and others have gone on."""
    groups: dict[object, list[TaskRecord]] = defaultdict(list)
    for item in evidence.itemized:
        if (record := item.record) and is_rank(task := item.task):
            own = replace(record, usage=task) if task.part_of else record
            groups[task.rank is None, task.step_id].append(own)
    for peers in groups.values():
        last = _last_tasks(evidence, peers)
        needed = _patience(evidence.thresholds.rank_stop_time, last)
        if not (stopped := [record for record in last if _has_stopped(evidence, record, needed)]):
            continue
        since = max(record.activity.active_at for record in stopped if record.activity)
        going, present = [r for r in last if _goes_on(evidence, r)], set(map(id, last))
        finished = [
            record
            for record in peers
            if id(record) not in present and _goes_on(evidence, record)
            if record.began < since + needed and record.seen > since + needed / 3
        ]
        # On an overloaded host, a rank that wants a whole CPU may get no more than a quiet one.
        rates = [r.activity.cpu_rate or 0 for r in going if r.activity]
        most = max(NOTHING / 2, median(rates) / 4) if rates else math.inf
        stopped = [
            r for r in stopped if (a := r.activity) and a.quiet_cpu_time <= most * a.quiet_time
        ]
        if stopped and (going or finished) and not _uses_gpus(evidence, stopped, going):
            quiet = sum(_has_stopped(evidence, r, 0) and not _goes_on(evidence, r) for r in last)
            yield _Launch(stopped, going, finished, quiet)


def _has_stopped(evidence: Evidence, record: TaskRecord, needed: float) -> bool:
    if (own := _activity(record)) is None:
        return False
    if (threads := record.usage.threads) and threads.stopped:
        return own.quiet_time >= evidence.thresholds.rank_stop_time / 3
    # Rank 0 often only hands out work.
    mostly_worked = (
        max(own.active_time, demand_time(record.usage)) >= (own.active_at - record.began) / 2
    )
    coordinates = record.usage.rank == 0 and not (_has_worked(evidence, record) and mostly_worked)
    return own.quiet_time >= needed and not coordinates


def _goes_on(evidence: Evidence, record: TaskRecord) -> bool:
    if (own := record.activity) is None:
        # A rank that ends while it is quiet keeps its activity.
        return record.usage.finish_time is not None and record.watched > 0
    interval = evidence.interval(record.usage.machine_name)
    return own.quiet_time <= 1.5 * interval and own.active_time > GAP * interval


def _stopped_note(evidence: Evidence, launch: _Launch) -> Note:
    stopped, going, finished, _ = launch
    tasks, running = [record.usage for record in stopped], evidence.job.holds_slots
    verb = "had" if not running else "has" if len(tasks) == 1 else "have"
    count, quiet = len(going or finished), launch.quiet_time
    others = "the other" if count == 1 else f"{count} others"
    goes = "went on" if not running else "goes on" if count == 1 else "go on"
    goes = goes if going else "went on and ended"
    return Note(
        sentence(
            f"{task_names(tasks)} {verb} used next to no CPU time and done no I/O for "
            f"{duration(round(quiet))}{_how(stopped)}, while {others} {goes}"
        ),
        "Ranks that wait for it can look busy, since MPI spins. "
        + (
            "Look at it with a debugger, or cancel the job before it uses up its time."
            if running
            else "Look for a deadlock or a hung call in it."
        ),
        tasks,
    )


def stalled(evidence: Evidence) -> Iterator[Note]:
    records, job = _last_tasks(evidence, evidence.usage.coverage.records), evidence.job
    paces = [own for record in records if (own := _activity(record))]
    if not records or len(paces) < len(records):
        return
    moment = min(own.time for own in paces)
    everything, signs = evidence.usage.coverage, job.present_signs
    # A task that came and went is progress too, whether or not it was measured.
    ends = [r.seen for r in everything.records if r.usage.finish_time]
    ends += [miss.time for miss in job.misses]
    ends = ends if job.holds_slots else [end for end in ends if end < moment]
    # Ranks that ssh starts work outside the job.
    ends += [signs.strays_at] if signs else []
    quiet = moment - max([*ends, *(own.active_at for own in paces)])
    thresholds = evidence.thresholds
    worked = [record for record in everything.records if _has_worked(evidence, record)]
    needed = _patience(thresholds.stall_time, worked)
    if not job.holds_slots and evidence.use:
        # A short limit can end a job before it has hung for that long.
        needed = min(needed, max(thresholds.least_run, (moment - evidence.use.start) / 2))
    # A job that has never done anything is idle, not stalled.
    done = sum(_work(record.usage) for record in everything.records)
    if quiet < needed or not (worked or done >= NOTHING * thresholds.stall_time):
        return
    if not everything.covers_allocation() or _uses_gpus(evidence, records, []):
        return
    running, tasks = job.holds_slots, [r.usage for r in records if _has_worked(evidence, r)]
    yield Note(
        f"It {'has' if running else 'had'} used next to no CPU time and done no I/O for "
        f"{'' if running else 'its last '}{duration(round(quiet))}{_how(records)}.",
        "Look for a deadlock, a prompt, or a wait for a licence, a lock or a server."
        + (" If it is stuck, cancel it before it uses up its time." if running else ""),
        tasks,
        [record.usage.machine_name for record in records],
    )


def has_hung(evidence: Evidence) -> bool:
    return any(next(iter(rule(evidence)), None) for rule in RULES.values())


def _work(task: TaskUsage) -> float:
    return demand_time(task) + BYTE * ((task.read_bytes or 0) + (task.written_bytes or 0))


def _last_tasks(evidence: Evidence, records: list[TaskRecord]) -> list[TaskRecord]:
    """The tasks that run now, or that ran when the job was stopped from outside."""
    job = evidence.job
    if evidence.is_stale:
        return []
    if job.state is JobState.RUNNING:
        return [record for record in records if record.usage.finish_time is None]
    attempt = job.current_attempt if job.end else None
    if not attempt or attempt.cause not in (SubState.WALLCLOCK_LIMIT, SubState.CANCELLED):
        return []
    if (finish := attempt.finished) is None:
        return []
    # A task that ignores the first signal lives on for a while, so those before the end count.
    return [
        record
        for record in records
        if record.seen >= finish - GAP * evidence.interval(record.usage.machine_name) - 2
    ]


def _activity(record: TaskRecord) -> Activity | None:
    """None unless a task would show both its CPU time and its I/O."""
    usage = record.usage
    known = usage.read_bytes is not None and usage.written_bytes is not None
    return record.activity if known and not usage.stale else None


def _has_worked(evidence: Evidence, record: TaskRecord) -> bool:
    active = record.activity.active_time if record.activity else record.watched
    least = GAP * evidence.interval(record.usage.machine_name)
    used = (record.usage.cpu_time or 0) / max(1e-9, START_UP * evidence.thresholds.least_run)
    return used >= 1 or (active > least and (bool(record.activity) or used > 0.1))


def _patience(threshold: float, records: list[TaskRecord]) -> float:
    """Tasks that have come back from a long pause may do so again."""
    pause = max((r.activity.longest_pause for r in records if r.activity), default=0.0)
    return min(max(threshold, 2 * pause), MOST_PATIENCE * threshold)


def _uses_gpus(evidence: Evidence, quiet: list[TaskRecord], going: list[TaskRecord]) -> bool:
    """Whether quiet tasks may be waiting for GPUs that work for them."""
    attempt = evidence.job.attempts[-1] if evidence.job.attempts else None
    if not evidence.job.holds_slots:
        return bool(attempt and attempt.gpus != 0)
    machines = {record.usage.machine_name for record in quiet}
    gpus = [gpu for gpu in evidence.summary.gpus if gpu.machine_name in machines]
    busy = sum(not gpu.idle and gpu.utilization != 0 for gpu in gpus)
    return busy > sum(record.usage.machine_name in machines for record in going)


def _how(records: list[TaskRecord]) -> str:
    """What the quiet tasks are doing, where that is known."""
    threads = [(r.usage.threads, r.activity) for r in records if r.usage.threads and r.activity]
    if any(own.stopped for own, _ in threads):
        return ", stopped by a signal or a debugger"
    if any(own.blocked_time - pace.blocked_time > pace.quiet_time / 2 for own, pace in threads):
        return ", blocked on a disk or a file server"
    return ""


RULES: dict[FindingKind, Rule] = {
    FindingKind.RANK_STOPPED: rank_stopped,
    FindingKind.STALLED: stalled,
}

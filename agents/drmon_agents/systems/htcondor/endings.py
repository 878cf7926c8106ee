"""Makes the records of how a job's runs ended.

HTCondor keeps one ad for all of a job's runs, with details of the latest and totals over all.
So a run's share of a total is the difference from a `Baseline`.
"""

import signal

from msgspec import Struct
from msgspec.structs import replace

from drmon_agents.systems.htcondor.parse.jobs import ACTIVE, Job, Status
from drmon_agents.systems.htcondor.reports import NEXT_PROC, Reporter, proc_range
from drmon_schemas.enums import Role, Scope, SubState, Total
from drmon_schemas.reports import Accounting, AttemptEnd, JobGone, JobReport, Report, TasksCancelled

#: The `taskId` of a job's only node, or of its first.
MASTER_NODE = "0"
_LIMITS = frozenset({SubState.WALLCLOCK_LIMIT, SubState.MEMORY_LIMIT, SubState.LIMIT})
#: The VacateReasonCode of a job that exited, and that its own policy runs again.
_RETRY = 1005
#: The VacateReasonCodes for a program, a standard stream or a directory that cannot be used.
_NO_PROCESS = frozenset({6, 7, 8, 9, 10, 14})
#: HTCondor truncates user and system time to seconds. From this total on, that loses at most 2%.
_EXACT_CPU = 100.0
_SIGNALS = {number.value: number.name for number in signal.Signals}


class Baseline(Struct, frozen=True, array_like=True):
    """The ad's totals when a run's end was last reported. Saved as an array: keep the order."""

    #: When that run got its slots. 0 if no run's end has been reported.
    dispatch_time: float = 0.0
    shadow_count: int | None = 0
    cpu: float | None = 0.0
    wallclock: float | None = 0.0
    suspensions: int | None = None
    suspended: float | None = None

    def new_shadows(self, job: Job) -> int | None:
        """How many runs and reconnections the job has had since."""
        now, before = job.shadow_count, self.shadow_count
        return None if now is None or before is None else now - before

    @classmethod
    def of(cls, job: Job) -> "Baseline":
        return cls(
            job.dispatch_time or 0.0,
            job.shadow_count,
            job.total_cpu,
            job.ad.number("RemoteWallClockTime"),
            job.ad.count("TotalSuspensions"),
            job.ad.number("CumulativeSuspensionTime"),
        )


def job_ended(job: Job, baseline: Baseline, reporter: Reporter) -> list[Report]:
    if _ended_running(job) and (job.dispatch_time or 0) != baseline.dispatch_time:
        return _run_records(job, baseline, reporter, _final_end(job))
    if job.status == Status.COMPLETED:
        # A grid job, or one that a router ran elsewhere, has an exit status and no run.
        return [_record(job, reporter.waiting(job), _final_end(job), finish=finish_time(job))]
    gone = replace(removal(job), job=reporter.waiting(job))
    return [*run_ended(job, baseline, reporter), gone]


def removal(job: Job) -> JobGone:
    return JobGone(
        job_id=job.id,
        cause=SubState.CANCELLED,
        annotation=job.reason("RemoveReason"),
        finish_time=job.ad.instant("EnteredCurrentStatus"),
        cancelled_by=job.removed_by,
    )


def run_ended(job: Job, baseline: Baseline, reporter: Reporter) -> list[Report]:
    """The records for a job that has left its slots to wait again, unless already reported."""
    if job.dispatch_time is None or job.dispatch_time == baseline.dispatch_time:
        return []
    held = job.status == Status.HELD and job.ad.count("LastJobStatus") != Status.IDLE
    code = job.ad.count("VacateReasonCode")
    stop = job.hold_cause if held else job.stop_cause(code, "VacateReason")
    cause = stop if stop in _LIMITS else SubState.RESCHEDULED
    if stop is SubState.ERROR and not _executed(job):
        cause = SubState.START_FAILED
    reason = job.reason("HoldReason" if held else "VacateReason")
    end = AttemptEnd(final=False, cause=cause, annotation=reason)
    if code == _RETRY and not held:
        end = _with_exit(end, job)
    return _run_records(job, baseline, reporter, end)


def factory_left(remainder: JobReport, made: list[Job]) -> list[Report]:
    """`remainder` is the factory's last report, and `made` its jobs in the new history."""
    first = remainder.drms_specific[NEXT_PROC]
    assert isinstance(first, int)
    end = first + remainder.task_count
    first = max([first, *(job.proc + 1 for job in made)])
    if first >= end:
        return []
    unmade = replace(remainder, task_count=end - first, waiting_task_ids=proc_range(first, end))
    return [JobGone(job_id=remainder.job_id, cause=SubState.CANCELLED, job=unmade)]


def unseen_factory_left(jobs: list[Job]) -> list[Report]:
    """For one cluster's jobs in the history, in case a factory came and went between two polls."""
    made = [job for job in jobs if job.ad.has("JobMaterializeDigestFile")]
    # With a gap in the ProcIds, higher ones may be in an earlier part of the history.
    all_here = sorted(job.proc for job in made) == list(range(len(made)))
    if not (all_here and any(job.status == Status.REMOVED for job in made)):
        return []
    last = made[-1]
    if len(made) >= (total := last.ad.count("TotalSubmitProcs") or 0):
        return []
    cancelled = TasksCancelled(
        array_job_id=last.array_id,
        task_ids=proc_range(len(made), total),
        job_owner=last.ad.text("Owner"),
        submission_time=last.submission_time,
        finish_time=last.ad.instant("EnteredCurrentStatus"),
    )
    return [cancelled]


def _final_end(job: Job) -> AttemptEnd:
    if job.status == Status.REMOVED:
        # An ExitCode would be an earlier run's, or that of a program which was told to stop.
        return AttemptEnd(
            final=True,
            cause=SubState.CANCELLED,
            terminating_signal=_signal(job) if _ended_running(job) else None,
            annotation=job.reason("RemoveReason"),
            cancelled_by=job.removed_by,
        )
    cause = SubState.SIGNALLED if job.ad.flag("ExitBySignal") else None
    return _with_exit(AttemptEnd(final=True, cause=cause), job)


def _ended_running(job: Job) -> bool:
    """Whether an ended job was running when it ended, rather than waiting."""
    ad, dispatched = job.ad, job.dispatch_time
    if dispatched is None or job.status == Status.COMPLETED:
        return dispatched is not None
    if ad.has("LastJobStatus"):
        return ad.count("LastJobStatus") in ACTIVE
    # Without LastJobStatus: had the job waited after its run, `since` would exceed its total.
    since = (ad.instant("EnteredCurrentStatus") or 0) - dispatched
    return since <= (ad.number("RemoteWallClockTime") or 0) + 1


def finish_time(job: Job) -> float | None:
    """When the latest run ended. A removed job has no CompletionDate."""
    ad, dispatched = job.ad, job.dispatch_time
    if job.status == Status.COMPLETED:
        return ad.instant("CompletionDate") or ad.instant("EnteredCurrentStatus")
    # Take the later: EnteredCurrentStatus is too early for a job that was slow to stop, and
    # LastRemoteWallClockTime is too short after a reconnection.
    left = ad.count("LastJobStatus") in ACTIVE or (job.ended and _ended_running(job))
    lasted = ad.number("LastRemoteWallClockTime")
    if lasted is None and not left and not job.rerun:
        # After an only run, the total is that run's length.
        lasted = ad.number("RemoteWallClockTime") or None
    times = (
        ad.instant("EnteredCurrentStatus") if left else None,
        dispatched + lasted if dispatched and lasted is not None else None,
    )
    return max(filter(None, times), default=None)


def latest_run_cpu(job: Job, baseline: Baseline) -> float | None:
    """None if the ad still has the CPU time of a run already reported, as after a lost shadow."""
    cpu, total = job.run_cpu, job.total_cpu
    if cpu is None or total is None or baseline.cpu is None:
        return cpu
    return cpu if cpu <= total - baseline.cpu else None


def measured(cpu: float | None) -> float | None:
    """0 means unknown: without a cgroup, a run that ends before HTCondor's first sample has 0."""
    return cpu or None


def _run_records(job: Job, baseline: Baseline, reporter: Reporter, end: AttemptEnd) -> list[Report]:
    """The record of the latest run, after those of any earlier runs that were missed."""
    report = reporter.latest_run(job)
    executed = _executed(job)
    cpu = latest_run_cpu(job, baseline) if executed else None
    # Without a cgroup, or after an eviction, the CPU time stops at HTCondor's last sample.
    exact = job.in_cgroup and job.status == Status.COMPLETED and (cpu or 0) >= _EXACT_CPU
    last = replace(
        _record(job, report, end, finish=finish_time(job)),
        start_time=(job.start_time or job.dispatch_time) if executed else None,
        cpu_time=measured(cpu),
        peak_memory=reporter.peak_memory(job) if executed else None,
        floors=() if exact else (Total.CPU_TIME,),
        suspended_time=_suspended_time(job, baseline),
    )
    return [*_missed_runs(job, baseline, report, cpu), last]


def _suspended_time(job: Job, baseline: Baseline) -> float | None:
    """How long the latest run was suspended. HTCondor adds up a suspension when the job resumes."""
    ad = job.ad
    count, before = (baseline.suspensions, baseline.suspended) if baseline.dispatch_time else (0, 0)
    if ad.has("TotalSuspensions") and ad.count("TotalSuspensions") == count:
        return 0.0
    if ad.count("LastJobStatus") not in (Status.RUNNING, Status.TRANSFERRING_OUTPUT):
        return None
    if baseline.new_shadows(job) == 1:
        return _difference(ad.number("CumulativeSuspensionTime"), before)
    # Only a run that completes, or takes a checkpoint, commits its time.
    once = job.status == Status.COMPLETED and not ad.has("SuccessCheckpointExitCode")
    return ad.number("CommittedSuspensionTime") if once else None


def _missed_runs(
    job: Job, baseline: Baseline, report: JobReport, cpu: float | None
) -> list[Report]:
    """Earlier runs whose ends fell between polls. The ad dates the first and the last but one."""
    dates = {job.ad.instant("JobStartDate"), job.ad.instant("JobLastStartDate")}
    starts = sorted(d for d in dates if d and baseline.dispatch_time < d < (job.dispatch_time or 0))
    # The totals give one missed run's share. More shadows mean more runs, or a reconnection
    # that has inflated the totals.
    only_one = len(starts) == 1 and baseline.new_shadows(job) == 2
    walls = map(job.ad.number, ("RemoteWallClockTime", "LastRemoteWallClockTime"))
    used = _difference(job.total_cpu, cpu, baseline.cpu) if only_one else None
    lasted = _difference(*walls, baseline.wallclock) if only_one else None
    # CumulativeSlotTime weighs each run by its slot, which by default means by its CPUs.
    weighed = (job.ad.number("RemoteWallClockTime") or 0) * (report.slots or 0)
    same_size = lasted and not job.parallel and job.ad.number("CumulativeSlotTime") == weighed
    slots = report.slots if same_size else None
    earlier = replace(report, allocated_machines=[], slots=slots, start_time=None)
    # A request is often raised between two runs.
    earlier = replace(earlier, planned_memory=None, origins=None)
    end = AttemptEnd(final=False, cause=SubState.RESCHEDULED)
    records: list[Report] = []
    for start in starts:
        finish = None if lasted is None else start + lasted
        record = _record(job, replace(earlier, dispatch_time=start), end, finish)
        records.append(replace(record, cpu_time=measured(used), floors=(Total.CPU_TIME,)))
    return records


def _difference(*figures: float | None) -> float | None:
    """The first figure minus the others. None if any is unknown."""
    known = [figure for figure in figures if figure is not None]
    return max(0.0, known[0] - sum(known[1:])) if len(known) == len(figures) else None


def _record(job: Job, report: JobReport, end: AttemptEnd, finish: float | None) -> Accounting:
    # The record names no machine, since its times are by the schedd's clock.
    return Accounting(
        job_id=job.id,
        scope=Scope.ATTEMPT,
        task_id=MASTER_NODE,
        role=Role.MASTER,
        dispatch_time=report.dispatch_time,
        finish_time=finish,
        end=end,
        job=report,
    )


def _executed(job: Job) -> bool:
    """Whether the latest run's program was started."""
    if job.status == Status.COMPLETED:
        return True
    # The shadow counts and dates a start even if the starter then fails to make the process.
    if job.ad.count("VacateReasonCode") in _NO_PROCESS:
        return False
    if job.start_time:
        return True
    return not job.ad.has("JobCurrentStartExecutingDate") and bool(job.ad.count("NumJobStarts"))


def _with_exit(end: AttemptEnd, job: Job) -> AttemptEnd:
    """ExitCode and ExitSignal both outlive their run; ExitBySignal says which is the latest."""
    status = None if job.ad.flag("ExitBySignal") else job.ad.signed("ExitCode")
    return replace(end, exit_status=status, terminating_signal=_signal(job))


def _signal(job: Job) -> str | None:
    number = job.ad.count("ExitSignal")
    return _SIGNALS.get(number, str(number)) if number and job.ad.flag("ExitBySignal") else None

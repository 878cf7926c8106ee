"""Turns an accounting line into a record: what was used, and how the attempt ended."""

import signal
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from drmon_agents.systems.gridengine.parse.accounting import AccountingLine, parse_category
from drmon_agents.systems.gridengine.parse.limits import Bounds, amounts, requested
from drmon_agents.systems.gridengine.parse.request import Request
from drmon_schemas.enums import JobState, Role, Scope, SubState, Total
from drmon_schemas.jobs import MASTER_TASK, JobTemplate
from drmon_schemas.reports import SUSPENDED_TIME, Accounting, AttemptEnd, JobReport
from drmon_schemas.resources import SlotInfo

_OVER_LIMIT, _KILLED, _APPLICATION_ERROR = 37, 100, 30
#: The `failed` codes that end a job. After any other, the qmaster may run the job again or keep
#: it in the error state.
FINAL = {0, _OVER_LIMIT, _KILLED}
RESCHEDULED = {24: "migrated at a checkpoint", 25: "rescheduled"}
_NOT_STARTED = {
    1: "the execd failed before the job",
    2: "the execd failed before the job",
    3: "the execd could not write the job's configuration",
    4: "the shepherd could not write its pid",
    5: "the shepherd could not read the job's configuration",
    6: "the processor set could not be made",
    7: "the shepherd failed before the prolog",
    8: "the prolog failed",
    9: "the shepherd failed before starting the parallel environment",
    10: "the parallel environment's start procedure failed",
    11: "the shepherd failed before the job",
    26: "an input or output file could not be opened",
    27: "the shell or command was not found",
    28: "the working directory could not be entered",
    29: "AFS could not be set up",
    31: "the sgepasswd file could not be read",
    32: "the user is not in the sgepasswd file",
    33: "the password in the sgepasswd file is wrong",
    34: "the helper service did not answer",
    35: "the helper service failed before the job",
    36: "the remote startup daemon is misconfigured",
    38: "the job's group id could not be set",
}
_SYSTEM_FAILURES = {
    12: "the shepherd failed before stopping the parallel environment",
    13: "the parallel environment's stop procedure failed",
    14: "the shepherd failed before the epilog",
    15: "the epilog failed",
    16: "the processor set could not be released",
    17: "the shepherd was killed",
    18: "the shepherd failed",
    19: "the shepherd left no exit status, as when a host crashes",
    20: "the shepherd reported an error",
    21: "the execd no longer knew the job",
    _KILLED: "the job was lost or removed, with no exit status",
}
_SIGNALS = {128 + number: number.name for number in signal.Signals}
_LIMIT_CAUSES = {
    "rt": SubState.WALLCLOCK_LIMIT,
    "cpu": SubState.CPU_LIMIT,
    "vmem": SubState.VIRTUAL_MEMORY_LIMIT,
}
# The limits that each signal is sent for.
_SENT_FOR = {
    "SIGKILL": ("h_rt", "h_cpu", "h_vmem"),
    "SIGUSR1": ("s_rt",),
    "SIGXCPU": ("s_cpu", "h_cpu", "s_vmem"),
}
_PAGE = 4096
#: One page fault maps at most this many pages of a file.
_FAULT_AROUND = 16
#: How long after its dispatch a job may start, in seconds.
_LONGEST_START = 300


@dataclass(frozen=True, kw_only=True)
class Observation:
    """Facts about an attempt that its accounting line lacks, from polls or the reporting file."""

    #: The job's first submission time. Rescheduling overwrites the one in the line.
    submission_time: float | None = None
    submit_host: str | None = None
    dispatch_time: float | None = None
    deleted: bool = False
    deleted_by: str | None = None
    #: The limits that were enforced on the attempt.
    bounds: Bounds = field(default_factory=dict)
    #: When the jobs of its reservation are killed.
    cutoff: float | None = None
    array_task_ids: str | None = None
    #: Counts only `qmod -sj`: the reporting file does not show a queue's suspension.
    suspended_time: float = 0.0


UNOBSERVED = Observation()


def to_record(line: AccountingLine, seen: Observation = UNOBSERVED) -> Accounting:
    # A line with no start has zeros in place of its usage, even if the job ran.
    measured = line.start_time is not None and not line.forced
    master = line.pe_task is None
    request = parse_category(line.category)
    # With `accounting_summary`, a parallel job's master line includes its slave tasks.
    summary = master and line.parallel_environment is not None
    cpu_time, exact = _cpu_time(line)
    floors = {Total.CPU_TIME: measured and not exact, SUSPENDED_TIME: seen.suspended_time > 0}
    return Accounting(
        job_id=line.job_id,
        scope=Scope.TASK_OR_ATTEMPT if summary else Scope.TASK,
        task_id=line.pe_task or MASTER_TASK,
        role=Role.MASTER if master else Role.SLAVE,
        machine_name=line.host,
        start_time=line.start_time,
        finish_time=line.finish_time,
        cpu_time=cpu_time if measured else None,
        peak_memory=_peak_memory(line),
        floors=tuple(name for name, is_floor in floors.items() if is_floor),
        suspended_time=seen.suspended_time or None,
        end=_end(line, request, seen) if master else None,
        job=_job(line, request, seen) if master else None,
    )


def to_records(lines: Iterable[AccountingLine]) -> Iterator[Accounting]:
    """A record for each of a file's lines, with nothing but the lines to go by."""
    overwritten: set[str] = set()
    for line in lines:
        record = to_record(line)
        if record.job:
            if line.job_id in overwritten:
                record = replace(record, job=replace(record.job, submission_time=None))
            # Rescheduling gives the job a new submission time, and this line lacks the first.
            if line.failed in RESCHEDULED and line.submission_time is None:
                overwritten.add(line.job_id)
        yield record


def _end(line: AccountingLine, request: Request, seen: Observation) -> AttemptEnd:
    code, status = line.failed, line.exit_status
    exit_status = signal_name = annotation = None
    cause: str | None = None
    if line.forced:
        cause, annotation = SubState.CANCELLED, "deleted by force, with no word from its host"
    elif code == 0:
        # Even a status above 128 names no signal: a shell exits 137 both for `exit 137` and when
        # its child was killed.
        exit_status = status
    elif code == _APPLICATION_ERROR:
        exit_status, annotation = status or None, "exit status 100 put the job in the error state"
        cause = None if exit_status else SubState.SYSTEM_FAILURE
    elif code in RESCHEDULED:
        cause, annotation = SubState.RESCHEDULED, RESCHEDULED[code]
        exit_status = status if status == 99 else None
    elif code in _NOT_STARTED:
        cause, annotation = SubState.START_FAILED, _NOT_STARTED[code]
    elif code == _OVER_LIMIT or (code == _KILLED and status > 128):
        signal_name = _SIGNALS.get(status) or (f"SIG{status - 128}" if status > 128 else None)
        cause, annotation = _why_killed(line, request, seen, signal_name)
    elif seen.deleted or line.deleted_by:
        cause = SubState.CANCELLED
    else:
        cause = SubState.SYSTEM_FAILURE
        annotation = _SYSTEM_FAILURES.get(code, f"Grid Engine's failure code {code}")
    # Univa's line has `user@host`.
    by = seen.deleted_by or (line.deleted_by or "").partition("@")[0] or None
    return AttemptEnd(
        final=code in FINAL,
        exit_status=exit_status,
        terminating_signal=signal_name,
        cause=cause,
        annotation=annotation,
        cancelled_by=by if cause == SubState.CANCELLED else None,
    )


def _why_killed(
    line: AccountingLine, request: Request, seen: Observation, signal_name: str | None
) -> tuple[str, str | None]:
    over_limit = line.failed == _OVER_LIMIT
    if (seen.deleted or line.deleted_by) and not over_limit:
        return SubState.CANCELLED, None
    # The execd's clock for the limit starts before the job's own, and both are cut to seconds.
    slack = 1 if over_limit or signal_name == "SIGUSR1" else 0
    cpu_time, _ = _cpu_time(line)
    used = {"rt": line.wallclock + slack, "cpu": cpu_time, "vmem": line.max_vmem}
    bounds = requested(amounts(request.hard), line.slots) | seen.bounds
    suspects = _SENT_FOR.get(signal_name or "", _SENT_FOR["SIGKILL"] if over_limit else ())
    found = {
        _LIMIT_CAUSES[name[2:]]: f"{name} was reached"
        for name in suspects
        if name in bounds and used[name[2:]] >= bounds[name]
    }
    if over_limit and seen.cutoff and (line.finish_time or 0) + slack >= seen.cutoff:
        found.pop(SubState.WALLCLOCK_LIMIT, None)
        found[SubState.RESERVATION_ENDED] = f"reservation {line.reservation_id} was about to end"
    if len(found) == 1:
        return found.popitem()
    if found or over_limit or signal_name == "SIGXCPU":
        return SubState.LIMIT, "a resource limit was reached"
    # qdel leaves the same line as any other SIGKILL.
    return SubState.SIGNALLED, None


def _job(line: AccountingLine, request: Request, seen: Observation) -> JobReport:
    # A parallel job's line does not say how its slots were spread.
    share = 1 if line.slots == 1 else None
    return JobReport(
        job_id=line.job_id,
        job_name=line.name,
        job_owner=line.owner,
        job_state=JobState.RUNNING,
        queue_name=line.queue,
        # Univa and Open Cluster Scheduler give 0 slots to an attempt that never started.
        slots=line.slots or None,
        allocated_machines=[SlotInfo(line.host, share)] if line.host else [],
        reservation_id=line.reservation_id,
        submission_machine=seen.submit_host or line.submit_host,
        submission_time=seen.submission_time or line.submission_time,
        dispatch_time=seen.dispatch_time,
        start_time=line.start_time,
        array_job_id=line.number if line.array_task else None,
        array_task_id=line.array_task,
        array_task_ids=seen.array_task_ids,
        current=replace(
            request.to_template() if line.has_category else JobTemplate(),
            job_name=line.name,
            reservation_id=line.reservation_id,
            accounting_id=line.account or None,
            project=line.project,
        ),
    )


def _cpu_time(line: AccountingLine) -> tuple[float, bool]:
    """The CPU time, and whether it is exact rather than a lower bound.

    A line's `cpu` is the larger of two figures: the kernel's count for the processes that were
    waited for, and the execd's last sample of all the job's processes.
    """
    waited = line.cpu if line.waited_cpu is None else line.waited_cpu
    sampled = line.cpu > waited * 1.005 + 0.02
    if sampled and _is_reserved(line):
        return waited, False
    # A signal to the whole job leaves no parent to wait for the processes that were running.
    killed = line.failed != 0 and not 0 < line.exit_status <= 128
    return line.cpu, not (sampled or killed)


def _peak_memory(line: AccountingLine) -> int | None:
    """A lower bound on the memory held. `ru_maxrss` also counts mapped files, which are cache."""
    # Each page of a process's own memory cost it one fault, unless it uses huge pages.
    faulted = line.page_faults * _PAGE
    may_be_files = line.max_rss <= faulted * _FAULT_AROUND
    return (min(line.max_rss, faulted) if may_be_files else line.max_rss) or None


def _is_reserved(line: AccountingLine) -> bool:
    """With ACCT_RESERVED_USAGE, `cpu` is the time since the dispatch, times the task's slots."""
    for slots in {1, line.slots, line.slots + 1} - {0}:
        held = line.cpu / slots
        if line.held_time and abs(held - line.held_time) < 1e-3:
            return True
        if held.is_integer() and line.wallclock <= held <= line.wallclock + _LONGEST_START:
            return True
    return False

"""The records of a local job's end."""

from msgspec.structs import replace

from drmon_agents.host.local.protocol import Ending
from drmon_agents.host.meters.usage import signal_name
from drmon_schemas.enums import Scope, SubState, Total
from drmon_schemas.jobs import TaskUsage
from drmon_schemas.reports import Accounting, AttemptEnd, JobReport


def with_wrappers_totals(measured: TaskUsage, ending: Ending, *, lost: bool) -> TaskUsage:
    """Takes the larger of the agent's and the wrapper's figure for each total.

    The agent lacks the use after its last reading, and the wrapper that of unreaped processes.
    `lost`: the agent has seen a process go that the wrapper did not wait for.
    """
    used = ending.used
    supplied = {
        Total.CPU_TIME: used.cpu_time,
        Total.READ_BYTES: used.read_bytes,
        Total.WRITTEN_BYTES: used.written_bytes,
    }
    floors = [name for name in measured.floors or () if lost or supplied.get(Total(name)) is None]
    return replace(
        measured,
        cpu_time=max(measured.cpu_time or 0.0, used.cpu_time),
        read_bytes=_larger(measured.read_bytes, used.read_bytes),
        written_bytes=_larger(measured.written_bytes, used.written_bytes),
        floors=tuple(floors),
        exit_status=ending.exit_status,
        terminating_signal=signal_name(ending.signal) if ending.signal else None,
    )


def accounting(job: JobReport, usage: TaskUsage, ending: Ending) -> Accounting:
    return Accounting(
        job_id=job.job_id,
        scope=Scope.TASK,
        task_id=usage.task_id,
        role=usage.role,
        machine_name=usage.machine_name,
        start_time=usage.start_time,
        finish_time=usage.finish_time,
        cpu_time=usage.cpu_time,
        peak_memory=usage.peak_memory,
        read_bytes=usage.read_bytes,
        written_bytes=usage.written_bytes,
        floors=usage.floors or (),
        end=_attempt_end(ending),
        job=job,
    )


def _attempt_end(ending: Ending) -> AttemptEnd:
    if ending.signal:
        name = signal_name(ending.signal)
        return AttemptEnd(final=True, terminating_signal=name, cause=SubState.SIGNALLED)
    return AttemptEnd(
        final=True,
        exit_status=ending.exit_status,
        cause=SubState.START_FAILED if ending.failure else None,
        annotation=ending.failure,
    )


def _larger(*figures: int | None) -> int | None:
    return max((figure for figure in figures if figure is not None), default=None)

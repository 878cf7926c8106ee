"""What Slurm's states, reasons and exit codes mean."""

import signal

from drmon_agents.systems.slurm.parse import values
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.reports import AttemptEnd

#: The final states, each with the cause that it implies. None leaves the cause to the exit code.
ENDED = {
    "COMPLETED": None,
    "FAILED": None,
    "CANCELLED": SubState.CANCELLED,
    "TIMEOUT": SubState.WALLCLOCK_LIMIT,
    "OUT_OF_MEMORY": SubState.MEMORY_LIMIT,
    "NODE_FAIL": SubState.NODE_FAILURE,
    "PREEMPTED": SubState.PREEMPTED,
    "BOOT_FAIL": SubState.START_FAILED,
    "DEADLINE": SubState.LIMIT,
}
#: drmon's own state, not Slurm's, for the record of an attempt that was requeued.
RESCHEDULED = "RESCHEDULED"
#: The state of a record that a resize closed, while the job runs on.
RESIZING = "RESIZING"
#: After these ends, Slurm may or may not run the job again.
MAY_REQUEUE = frozenset({"NODE_FAIL", "PREEMPTED", "BOOT_FAIL"})

#: The states of a job that has its nodes.
PLACED = {
    "RUNNING": (JobState.RUNNING, None),
    "SIGNALING": (JobState.RUNNING, None),
    "CONFIGURING": (JobState.RUNNING, SubState.STARTING),
    # Slurm does not say whether an admin, preemption or gang scheduling suspended the job.
    "SUSPENDED": (JobState.SUSPENDED, None),
    "STOPPED": (JobState.SUSPENDED, SubState.SUSPENDED_BY_USER),
}
#: The states of a waiting job, each with the hold that it implies.
WAITING = {
    "PENDING": None,
    "REQUEUED": None,
    "REQUEUE_FED": None,
    "EXPEDITING": None,
    "REQUEUE_HOLD": SubState.HOLD,
    "RESV_DEL_HOLD": SubState.HOLD,
    "SPECIAL_EXIT": SubState.HOLD,
}
#: States that hide whether a job runs on, ends or is requeued. REVOKED is for federations.
_TRANSITIONAL = frozenset({"COMPLETING", "STAGE_OUT", RESIZING, "REVOKED"})
KNOWN = frozenset({*ENDED, *PLACED, *WAITING, *_TRANSITIONAL})
_HOLDS = {
    "JobHeldUser": SubState.USER_HOLD,
    "JobHeldAdmin": SubState.ADMIN_HOLD,
    "Dependency": SubState.DEPENDENCY,
    "DependencyNeverSatisfied": SubState.DEPENDENCY,
    "JobHoldMaxRequeue": SubState.ERROR,
    "BadConstraints": SubState.ERROR,
    "ReservationDeleted": SubState.HOLD,
}
_ANNOTATIONS = {
    "TIMEOUT": "it reached its time limit",
    "OUT_OF_MEMORY": "it ran out of memory",
    "NODE_FAIL": "one of its nodes failed",
    "PREEMPTED": "it was preempted",
    "BOOT_FAIL": "one of its nodes failed to boot",
    "DEADLINE": "it could not meet its deadline",
    "CANCELLED": "it was cancelled",
}
_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}
#: Slurm stores its own error numbers in place of a wait status. A failed launch reads as signal 53.
_LAUNCH_FAILURE = 53


def base(state: str) -> str:
    """`CANCELLED by 1234` is CANCELLED."""
    return state.partition(" ")[0]


def canceller(state: str) -> int | None:
    """The uid in `CANCELLED by 1234`. Only sacct prints one."""
    return values.number(state.partition(" by ")[2]) if " by " in state else None


def recorded(state: str) -> str:
    """sacct and the jobcomp file record a requeued attempt in the waiting state that followed."""
    return RESCHEDULED if state in ("PENDING", "REQUEUED") else state


def live_state(state: str, reason: str | None) -> tuple[JobState, SubState | None] | None:
    """None for a job that has ended, or that is in a transitional state such as COMPLETING."""
    if state in PLACED:
        starting = state == "RUNNING" and reason == "Prolog"
        return (JobState.RUNNING, SubState.STARTING) if starting else PLACED[state]
    if state not in WAITING:
        return None
    if hold := _hold(reason or "") or WAITING[state]:
        return JobState.QUEUED_HELD, hold
    return JobState.QUEUED, SubState.START_TIME if reason == "BeginTime" else None


def _hold(reason: str) -> SubState | None:
    # As in "launch failed requeued held", which scontrol writes with underscores.
    words = reason.lower().replace("_", " ").split()
    if "held" in words:
        return SubState.ERROR if {"failed", "failure"} & set(words) else SubState.HOLD
    return _HOLDS.get(reason)


def exit_code(given: str | None) -> tuple[int | None, int | None]:
    """The status and the signal, from `3:0` or from a raw wait status such as 768."""
    status, colon, killer = (given or "").partition(":")
    if colon:
        return values.number(status), values.number(killer)
    raw = values.number(status)
    return (None, None) if raw is None else (raw >> 8 & 0xFF, raw & 0x7F)


def attempt_end(state: str, code: str | None, *, final: bool = True) -> AttemptEnd:
    """How a run ended. Slurm prints 0:0 when it has no status, so only COMPLETED makes it 0."""
    name = base(state)
    if name == RESCHEDULED:
        return AttemptEnd(final=False, cause=SubState.RESCHEDULED, annotation="it was requeued")
    status, killer = exit_code(code)
    cause, annotation = ENDED.get(name), _ANNOTATIONS.get(name)
    if uid := canceller(state):
        annotation = f"{annotation} by uid {uid}"
    if name == "FAILED" and killer == _LAUNCH_FAILURE:
        cause, annotation = SubState.START_FAILED, "Slurm could not launch it"
    # Where Slurm ends a job itself it may store a 1, which reads as SIGHUP.
    killed_by = None if cause and killer == 1 else _SIGNAL_NAMES.get(killer or 0)
    if killer or cause == SubState.NODE_FAILURE or (not status and name != "COMPLETED"):
        status = None
    if name == "FAILED" and not (cause or status or killed_by):
        cause, annotation = SubState.SYSTEM_FAILURE, "it failed, and Slurm gives no exit status"
        if code == "":
            cause, annotation = SubState.FAILED, "the imported file does not say why it failed"
    return AttemptEnd(
        final=final,
        exit_status=status,
        terminating_signal=killed_by,
        cause=cause,
        annotation=annotation,
    )


def waiting_end(state: str, reason: str) -> tuple[SubState, str]:
    """The cause and the annotation for a job that ended while it waited."""
    end = attempt_end(state, None)
    if base(state) == "CANCELLED" and reason == "DependencyNeverSatisfied":
        return SubState.CANCELLED, "its dependency could never be met"
    if base(state) in ("CANCELLED", "DEADLINE") and end.cause:
        return SubState(end.cause), f"{end.annotation} while it waited"
    return SubState.START_FAILED, f"Slurm ended it while it waited: {values.text(reason) or state}"

"""Grid Engine's state letters as DRMAA states."""

from collections.abc import Iterable

from drmon_agents.systems.gridengine.parse.qstat import Row
from drmon_schemas.enums import JobState, SubState


def placed_state(letters: str, queue_states: Iterable[str]) -> tuple[JobState, SubState | None]:
    """Of a job that holds slots in queue instances with those states. A hold does not stop it."""
    why = None
    if "s" in letters:
        why = SubState.SUSPENDED_BY_USER
    elif "S" in letters:
        # Slot-wise subordination suspends the job and leaves no mark on its queue.
        by_queue = any("s" in state or "C" in state for state in queue_states)
        why = SubState.SUSPENDED_BY_QUEUE if by_queue else SubState.SUSPENDED_BY_SUBORDINATION
    elif "T" in letters:
        why = SubState.SUSPENDED_BY_THRESHOLD
    state = JobState.SUSPENDED if why else JobState.RUNNING
    if "d" in letters:
        return state, SubState.DELETING
    return state, why or (SubState.STARTING if "t" in letters else None)


def waiting_state(
    row: Row, *, too_early: bool, hold: SubState | None = None
) -> tuple[JobState, SubState | None]:
    """`too_early` says that the time given with `-a` is still to come; `hold`, whose it is."""
    letters = row.state
    state = JobState.QUEUED_HELD if "E" in letters or "h" in letters else JobState.QUEUED
    if "d" in letters:
        return state, SubState.DELETING
    if "E" in letters:
        return state, SubState.ERROR
    if "h" in letters:
        return state, hold or (SubState.DEPENDENCY if row.awaits_jobs else SubState.HOLD)
    return state, SubState.START_TIME if too_early else None

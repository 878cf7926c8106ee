"""The meaning of Slurm's states, reasons and exit codes."""

import pytest

from drmon_agents.systems.slurm.parse import states


@pytest.mark.parametrize(
    ("state", "code", "expected"),
    [
        ("COMPLETED", "0", (None, 0, None)),
        ("COMPLETED", "", (None, None, None)),
        ("FAILED", "768", (None, 3, None)),
        ("FAILED", "3:0", (None, 3, None)),
        ("FAILED", "0:9", (None, None, "SIGKILL")),
        ("FAILED", "", ("FAILED", None, None)),
        ("FAILED", "0:0", ("SYSTEM_FAILURE", None, None)),
        ("FAILED", "0:53", ("START_FAILED", None, None)),
        ("CANCELLED by 1234", "0:0", ("CANCELLED", None, None)),
        ("TIMEOUT", "15", ("WALLCLOCK_LIMIT", None, "SIGTERM")),
        ("OUT_OF_MEMORY", "253", ("MEMORY_LIMIT", None, None)),
        ("NODE_FAIL", "1", ("NODE_FAILURE", None, None)),
    ],
)
def test_ends(state, code, expected):
    end = states.attempt_end(state, code)
    assert (end.cause, end.exit_status, end.terminating_signal) == expected


@pytest.mark.parametrize(
    ("state", "reason", "expected"),
    [
        ("PENDING", "Resources", ("QUEUED", None)),
        ("PENDING", "launch failed requeued held", ("QUEUED_HELD", "ERROR")),
        ("REQUEUE_HOLD", "job requeued in held state", ("QUEUED_HELD", "HOLD")),
        ("SPECIAL_EXIT", "None", ("QUEUED_HELD", "HOLD")),
        ("CONFIGURING", "None", ("RUNNING", "STARTING")),
        ("STOPPED", "None", ("SUSPENDED", "SUSPENDED_BY_USER")),
        ("A_STATE_OF_A_LATER_VERSION", "None", None),
    ],
)
def test_live_states(state, reason, expected):
    assert states.live_state(state, reason) == expected

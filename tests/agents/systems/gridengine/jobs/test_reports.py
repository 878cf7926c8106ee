import pytest

from drmon_agents.systems.gridengine.jobs.reports import placed_state


@pytest.mark.parametrize(
    ("letters", "queue", "expected"),
    [
        ("hr", "", ("RUNNING", None)),
        ("Rt", "", ("RUNNING", "STARTING")),
        ("dr", "", ("RUNNING", "DELETING")),
        ("dS", "S", ("SUSPENDED", "DELETING")),
        ("S", "S", ("SUSPENDED", "SUSPENDED_BY_SUBORDINATION")),
        ("S", "", ("SUSPENDED", "SUSPENDED_BY_SUBORDINATION")),
        ("RtS", "aC", ("SUSPENDED", "SUSPENDED_BY_QUEUE")),
        ("T", "A", ("SUSPENDED", "SUSPENDED_BY_THRESHOLD")),
    ],
)
def test_states_of_a_placed_job(letters, queue, expected):
    assert placed_state(letters, [queue]) == expected

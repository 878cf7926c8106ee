"""Settings that `drmon simulate` refuses."""

import pytest

from drmon.simulate.settings import SimulateSettings
from drmon_bus.errors import FatalError


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"cluster": "default"}, "may be a real one"),
        ({"cluster": "simulatedx"}, "may be a real one"),
        ({"cluster": "not-simulated"}, "may be a real one"),
        ({"parallel": 0.9}, "--parallel 0.9, --arrays 0.12, .* more than 1"),
        ({"hosts": 1, "tasks": 2000}, "more --hosts"),
    ],
)
def test_unsafe_or_impossible_settings_are_refused(settings, complaint):
    with pytest.raises(FatalError, match=complaint):
        SimulateSettings(**settings).check()

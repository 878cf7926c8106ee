"""One recorded poll of a cell, parsed and ready for the tracker."""

import dataclasses
import math

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.systems.gridengine.parse.defaults import Defaults
from drmon_agents.systems.gridengine.parse.details import parse_details
from drmon_agents.systems.gridengine.parse.limits import NAMES
from drmon_agents.systems.gridengine.parse.qstat import parse_instances, parse_jobs
from drmon_agents.systems.gridengine.tracker import AttemptTracker, Poll
from tests.harness.gridengine.recordings import recorded

#: The limits of a queue that sets none.
NO_LIMITS = dict.fromkeys(NAMES, math.inf)

NOW = 1798218060
ROWS = parse_jobs(recorded("mixed/qstat.xml"))
DETAILS = parse_details(recorded("mixed/qstat-j-all.xml"))
# The recording was made without -F.
INSTANCES = {
    name: dataclasses.replace(instance, limits=NO_LIMITS)
    for name, instance in parse_instances(recorded("mixed/qstat-f.xml")).items()
}


def new_tracker():
    return AttemptTracker(SavedState(), Defaults())


def update(tracker, rows=ROWS, instances=INSTANCES, details=DETAILS, time=NOW, **more):
    return tracker.update(Poll(time=time, rows=rows, instances=instances, details=details, **more))

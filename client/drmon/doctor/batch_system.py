"""Checks the batch system by running one poll or one survey, as an agent does."""

import os
import time
from collections.abc import AsyncIterator, Iterable, Iterator

from drmon.doctor.findings import Finding, Grade
from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.host.node import Node
from drmon_agents.scheduler.protocol import Log, PollError
from drmon_agents.scheduler.service import REST_FACTOR
from drmon_agents.systems.registry import SYSTEMS, find_system
from drmon_bus.config.settings import SchedulerSettings

_VARIABLES = " or ".join(system.variable for system in SYSTEMS.values())
_SET_VARIABLES = f"set {_VARIABLES}; for the units, in /etc/drmon/environment"


def check_node(node: Node | None, name: str) -> Iterator[Finding]:
    if node is None:
        text = f"no batch system was found, so {name} shows only local jobs"
        yield Finding(Grade.SKIP, "tasks", text, f"if there is one, {_SET_VARIABLES}")
    elif not node.runs_here():
        text = f"the batch system's daemon was not found on {name}"
        yield Finding(Grade.WARN, "tasks", text, "on a compute node, start it")
    elif not (survey := node.survey()).complete:
        fix = "run the agent with the unit's capabilities; on Grid Engine, try --execd-spool"
        yield Finding(Grade.FAIL, "tasks", f"the tasks on {name} cannot all be listed", fix)
    else:
        yield Finding(Grade.OK, "tasks", f"{len(survey.tasks)} running on {name}")


async def check_scheduler(settings: SchedulerSettings, *, expected: bool) -> AsyncIterator[Finding]:
    if (system := find_system(settings)) is None:
        grade = Grade.FAIL if expected or settings.scheduler else Grade.SKIP
        fix = f"if this is a submit host, {_SET_VARIABLES}"
        yield Finding(grade, "commands", "no batch system's commands were found", fix)
        return
    scheduler = system.scheduler(settings, SavedState())
    began = time.monotonic()
    try:
        poll = await scheduler.poll(())
    except PollError as error:
        fix = "see that the scheduler is up, and that this user may query it from this host"
        yield Finding(Grade.FAIL, "commands", str(error), fix)
        return
    took = time.monotonic() - began
    text = f"{system.name} listed {len(poll.jobs)} jobs and {len(poll.machines)} machines"
    if took * REST_FACTOR > settings.interval:
        fix = "polls will come less often than --interval says; raise it"
        yield Finding(Grade.WARN, "commands", f"{text}, but took {took:.1f} s", fix)
    else:
        yield Finding(Grade.OK, "commands", f"{text} in {took:.1f} s")
    if poll.restricted:
        yield Finding(Grade.FAIL, "view", poll.restricted, "let the agent's user see all jobs")
    notices = {machine.drms_specific.get("slotsNotice") for machine in poll.machines.values()}
    for notice in sorted(map(str, notices - {None})):
        yield Finding(Grade.WARN, "slots", notice, "see docs/batch-systems/gridengine.md#slots")
    for finding in _check_logs(scheduler.logs):
        yield finding


def _check_logs(logs: Iterable[Log]) -> Iterator[Finding]:
    for log in logs:
        if os.path.exists(log.path) and not os.access(log.path, os.R_OK):
            text = f"{log.path} cannot be read, so {log.consequence}"
            yield Finding(Grade.FAIL, "ends", text, "let the agent's user read it")

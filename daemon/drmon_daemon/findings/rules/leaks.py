"""Memory that is about to reach its limit."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from drmon_daemon.findings.crashes import exit_of, has_memory_kill
from drmon_daemon.findings.evidence import Evidence, Note, Rule
from drmon_daemon.findings.names import task_names
from drmon_daemon.state.figures.memory_limits import MemoryUse, fullest
from drmon_daemon.state.model import TIME_TOLERANCE
from drmon_daemon.state.signs_model import Climb
from drmon_schemas.enums import JobState, Role, SubState
from drmon_schemas.findings import FindingKind
from drmon_schemas.jobs import TaskUsage
from drmon_schemas.units import duration, size

#: A climb needs this many heights before it counts as a trend.
LEAST_POINTS = 4


def memory_rising(evidence: Evidence) -> Iterator[Note]:
    signs = evidence.job.present_signs
    if signs and signs.climbs and (note := _before_the_kill(evidence, signs.climbs)):
        yield note
        return
    if not signs or evidence.job.state is not JobState.RUNNING or evidence.is_stale:
        return
    found = []
    for machine, climb in signs.climbs.items():
        if len(climb.points) < LEAST_POINTS or not (trend := _trend(evidence, machine, climb)):
            continue
        tasks = [task for task in evidence.usage.live if task.machine_name == machine]
        if tasks and (use := fullest(evidence.job, tasks)) and use.limit == climb.limit:
            found.append((trend, machine, climb, use))
    if not found:
        return
    (left, rate), machine, climb, use = min(found, key=lambda each: each[0])
    growing = _growing(evidence, climb, use)
    memory = "virtual memory" if use.virtual else "memory"
    yield Note(
        f"Its {memory} on {machine} has risen to {size(climb.points[-1][1])} of its "
        f"{size(climb.limit)} limit, and at {size(60 * rate)} a minute will reach the limit in "
        f"about {duration(math.ceil(left))}"
        + (f"; the growth is in {task_names(growing)}." if growing else "."),
        "Save its state now, if it can. Then look for a leak or, if it needs that much, "
        "ask for more memory.",
        growing,
        [machine, *(each[1] for each in found)],
    )


def _before_the_kill(evidence: Evidence, climbs: dict[str, Climb]) -> Note | None:
    """A higher limit would only put off the end of a job whose memory never stopped rising."""
    thresholds, kills = evidence.thresholds, _kill_times(evidence)
    for machine, climb in climbs.items() if kills else ():
        (first, low), (last, high) = climb.points[0], climb.points[-1]
        lasted = last - climb.start
        if len(climb.points) < LEAST_POINTS or lasted < thresholds.least_run:
            continue
        at_kill = any(last - TIME_TOLERANCE <= kill <= 2 * last - first for kill in kills)
        if high >= thresholds.memory_level * climb.limit and at_kill:
            return Note(
                f"Its memory on {machine} had been rising for {duration(round(lasted))}, "
                f"at last by {size(60 * (high - low) / (last - first))} a minute.",
                "If it should have levelled off, look for a leak: more memory would only buy time.",
                machines=[machine],
            )
    return None


def _kill_times(evidence: Evidence) -> list[float]:
    """When the job, or tasks that it outlived, may have been killed for memory."""
    end, times = evidence.job.end, []
    if has_memory_kill(evidence):
        tasks = (item.task for item in evidence.itemized)
        killed = (task for task in tasks if task.oom_kills or exit_of(task).signal == "SIGKILL")
        offset = evidence.cluster.clock_offset
        times += [t.finish_time + offset(t.machine_name) for t in killed if t.finish_time]
    causes = SubState.MEMORY_LIMIT, SubState.VIRTUAL_MEMORY_LIMIT
    if end and evidence.summary.job_sub_state in causes and evidence.summary.finish_time:
        times.append(evidence.summary.finish_time)
    return times


def _trend(evidence: Evidence, machine: str, climb: Climb) -> tuple[float, float] | None:
    """The seconds until the limit and the bytes a second, if the limit is near and nearing."""
    (first, low), *_, (before, lower), (last, high) = climb.points
    thresholds, level = evidence.thresholds, evidence.thresholds.memory_level
    if last - climb.start < thresholds.least_run:
        # Loading data looks just like a leak until it stops, and is mostly done quickly.
        level = (1 + level) / 2
    rate, since = (high - low) / (last - first), evidence.now - last
    usual = (last - first) / (len(climb.points) - 1)
    slowing = (high - lower) / (last - before) < rate / 3
    if high < level * climb.limit or slowing or since > 2 * usual + evidence.interval(machine):
        return None
    left = max(1.0, (climb.limit - high) / rate - since)
    ends_first = (evidence.summary.wallclock_remaining or math.inf) < left
    return None if ends_first or left > thresholds.memory_horizon else (left, rate)


def _growing(evidence: Evidence, climb: Climb, use: MemoryUse) -> list[TaskUsage]:
    """The tasks that have grown, unless the job has only one or all have grown alike."""
    held, running = use.by_task(), [item.task for item in evidence.itemized if item.running]
    if use.virtual:
        key = use.tasks[0].machine_name, use.tasks[0].task_id
        return [t for t in running if (t.machine_name, t.task_id) == key and len(running) > 1]
    machine, rise = use.tasks[0].machine_name, use.used - sum(climb.held.get(t, 0) for t in held)
    ranks = [task for task in running if task.rank is not None]
    ranks = [task for task in ranks if task.part_of in held and task.machine_name == machine]
    inner = replace(use, tasks=ranks)
    if 2 * sum(size - climb.held.get(t, 0) for t, size in inner.by_task().items()) > rise > 0:
        use, held = inner, inner.by_task()
    growth = {
        task.task_id: held[task.task_id] - climb.held.get(task.task_id, 0) for task in use.tasks
    }
    most = max(growth.values())
    found = [task for task in use.tasks if growth[task.task_id] > most / 2]
    alike = len(found) > 1 and len(found) >= sum(task.role is Role.SLAVE for task in use.tasks)
    return [] if alike or len(running) == 1 else found


RULES: dict[FindingKind, Rule] = {FindingKind.MEMORY_RISING: memory_rising}

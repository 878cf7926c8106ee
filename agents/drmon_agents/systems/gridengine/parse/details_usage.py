"""The part of `qstat -j -xml` that says what a running job's tasks have used."""

from dataclasses import dataclass
from datetime import UTC

from drmon_agents.systems.gridengine.parse import markup
from drmon_agents.systems.gridengine.parse.limits import LARGEST

# The sum of the tasks that have ended, which the accounting file reports by itself.
_ENDED_TASKS = "past_usage"


@dataclass(frozen=True, slots=True)
class Use:
    """One task, as its execd last reported it."""

    #: These three are None for the master task.
    pe_task: str | None = None
    host: str | None = None
    start_time: float | None = None
    cpu: float | None = None
    virtual_memory: int | None = None
    #: Only later versions measure it.
    memory: int | None = None


def parse_uses(task: markup.Element, zone: markup.Zone = UTC) -> tuple[Use, ...]:
    """For one item of `JB_ja_tasks`."""
    uses = [_use(task, "JAT_scaled_usage_list", None, None, None)]
    for slave in task.iterfind("JAT_task_list/*"):
        name, host = slave.findtext("PET_id"), slave.findtext("*/*/JG_qhostname")
        if name and host and name != _ENDED_TASKS:
            start = markup.instant(slave.findtext("PET_start_time"), zone)
            uses.append(_use(slave, "PET_usage", name, host, start))
    return tuple(uses)


def parse_ended_cpu(task: markup.Element) -> float | None:
    """Of the slave tasks that have ended. A qmaster restart loses it."""
    ended = task.find(f"JAT_task_list/*[PET_id='{_ENDED_TASKS}']")
    return None if ended is None else _use(ended, "PET_scaled_usage", None, None, None).cpu


def _use(
    parent: markup.Element, tag: str, name: str | None, host: str | None, start: float | None
) -> Use:
    figures = {
        entry.findtext("UA_name"): value
        for entry in parent.iterfind(f"{tag}/*")
        if 0 <= (value := float(entry.findtext("UA_value") or "nan")) < LARGEST
    }
    # No live process has a size of 0: the execd has yet to measure it.
    virtual, resident = (round(figures.get(key, 0)) or None for key in ("vmem", "rss"))
    # With no vmem it is systemd's figure for the job's cgroup, which counts page cache.
    resident = resident if virtual else None
    return Use(name, host, start, figures.get("cpu"), virtual, resident)

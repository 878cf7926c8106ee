"""A step's accounting record, and how far its figures can be believed."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from drmon_agents.systems.slurm.parse import hostlists, states, values
from drmon_schemas.enums import Role, Scope, Total
from drmon_schemas.reports import Accounting, StepFacts

BATCH = "batch"
#: Of one attempt, this many steps are sent whatever became of them. Past that only failures are,
#: and past the second only kills for memory.
MOST_STEPS, MOST_WITH_FAILURES, MOST_WITH_KILLS = 200, 300, 310
#: A step on more machines than this lists the first.
MOST_MACHINES = 256
_LONGEST_NAME = 255


class Step(NamedTuple):
    step_id: str
    name: str
    state: str
    exit_code: str
    node_list: str
    tasks: int | None
    start: float | None
    end: float | None
    cpu_time: float | None
    max_rss: int | None
    own_memory: bool = False

    @property
    def has_ended(self) -> bool:
        """A resize closes the record of a step that runs on, and its usage is then lost."""
        return self.end is not None and self.state not in ("RESIZING", *states.PLACED)

    @property
    def ended_by_itself(self) -> bool:
        """TotalCPU lacks the child processes of a step that a signal ended."""
        return self.state in ("COMPLETED", "FAILED") and self.exit_code.endswith(":0")


class UsageAccuracy(NamedTuple):
    """What the site's JobAcctGatherType makes of a step's figures."""

    #: Without a plugin, TotalCPU is always 0.
    cpu: bool = False
    #: Only a cgroup counts the processes that nobody waits for.
    whole_cpu: bool = False
    #: MaxRSS is never more than the task held.
    memory: bool = False


def gathering(settings: Mapping[str, str]) -> UsageAccuracy:
    """MaxRSS is anonymous memory, counted once, only from cgroup v1 before 24.11.

    From 24.11 it is the cgroup's high-water mark, page cache included. From cgroup v2 it counts
    huge pages twice up to 23.02, and then page cache, or kernel memory with `no_file_cache`. The
    linux plugin adds up processes: forks share pages even with NoShared, and Pss has mapped files.
    """
    plugin = settings.get("JobAcctGatherType", "").removeprefix("jobacct_gather/")
    # No node is newer than its controller.
    release = values.release(settings.get("SLURM_VERSION"))
    v1 = release and release < (24, 11) and settings.get("CgroupPlugin") == "cgroup/v1"
    cgroup = plugin == "cgroup"
    return UsageAccuracy(
        cpu=cgroup or plugin == "linux", whole_cpu=cgroup, memory=cgroup and bool(v1)
    )


def chosen(steps: Iterable[Step], already: int) -> list[Step]:
    """Those to send, of an attempt that has had `already` sent."""
    found: list[Step] = []
    for step in steps:
        most = MOST_STEPS if step.state == "COMPLETED" else MOST_WITH_FAILURES
        most = MOST_WITH_KILLS if step.state == "OUT_OF_MEMORY" else most
        if step.has_ended and (already + len(found) < most or step.step_id in (BATCH, "extern")):
            found.append(step)
    return found


def record_of(job_id: str, step: Step, gathered: UsageAccuracy) -> Accounting:
    end = states.attempt_end(step.state, step.exit_code)
    exact = gathered.whole_cpu and step.ended_by_itself
    return Accounting(
        job_id=job_id,
        scope=Scope.STEP,
        task_id=step.step_id,
        role=Role.MASTER if step.step_id == BATCH else Role.SLAVE,
        start_time=step.start,
        finish_time=step.end,
        cpu_time=step.cpu_time if gathered.cpu else None,
        peak_memory=step.max_rss if gathered.memory else None,
        floors=(Total.CPU_TIME.value,) if gathered.cpu and not exact else (),
        step=StepFacts(
            name=values.free_text(step.name[:_LONGEST_NAME]),
            exit_status=end.exit_status,
            terminating_signal=end.terminating_signal,
            cause=end.cause,
            machines=hostlists.expand(step.node_list)[:MOST_MACHINES],
            task_count=step.tasks,
            own_memory=step.own_memory,
        ),
    )


def add_usage(
    record: Accounting, steps: list[Step], total: float | None, gathered: UsageAccuracy, whole: bool
) -> None:
    """Give an attempt's record what its steps add up to. Unless `whole`, some usage is lost."""
    ended = [step for step in steps if step.has_ended]
    if ended and gathered.cpu and total is not None:
        exact = whole and gathered.whole_cpu and all(step.ended_by_itself for step in steps)
        record.cpu_time, record.floors = total, () if exact else (Total.CPU_TIME.value,)
    if gathered.memory:
        record.peak_memory = max((step.max_rss or 0 for step in ended), default=0) or None

"""The records of a job's steps, and how far sacct's usage figures can be trusted."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from drmon_agents.systems.slurm.parse import hostlists, states, values
from drmon_agents.systems.slurm.parse.sacct import Run, Step
from drmon_schemas.enums import Role, Scope, Total
from drmon_schemas.reports import Accounting, StepFacts

#: For one attempt, any step is sent up to the first count, a failed step up to the second, and a
#: step that ran out of memory up to the third.
MOST_STEPS, MOST_WITH_FAILURES, MOST_WITH_KILLS = 200, 300, 310
#: A step's record lists at most this many machines.
MOST_MACHINES = 256
_LONGEST_NAME = 255
_BATCH = "batch"
CPU_IS_FLOOR = (Total.CPU_TIME.value,)


class UsageAccuracy(NamedTuple):
    """Which of a step's figures are usable under the site's JobAcctGatherType."""

    #: Without a plugin, TotalCPU is always 0.
    has_cpu: bool = False
    #: Only a cgroup counts the CPU time of processes that no parent waits for.
    exact_cpu: bool = False
    #: MaxRSS never overstates the task's memory.
    has_memory: bool = False


def accuracy_of(settings: Mapping[str, str]) -> UsageAccuracy:
    """MaxRSS is anonymous memory, counted once, only from cgroup v1 before 24.11.

    From 24.11 it is the cgroup's high-water mark, page cache included. From cgroup v2 it counts
    huge pages twice up to 23.02, and then page cache, or kernel memory with `no_file_cache`. The
    linux plugin adds up processes: forks share pages even with NoShared, and Pss has mapped files.
    """
    plugin = settings.get("JobAcctGatherType", "").removeprefix("jobacct_gather/")
    # SLURM_VERSION is the controller's release, and Slurm allows no node a newer one.
    release = re.match(r"([0-9]{1,3})\.([0-9]{1,3})", settings.get("SLURM_VERSION", ""))
    old = release is not None and (int(release[1]), int(release[2])) < (24, 11)
    old_v1 = old and settings.get("CgroupPlugin") == "cgroup/v1"
    cgroup = plugin == "cgroup"
    return UsageAccuracy(
        has_cpu=cgroup or plugin == "linux", exact_cpu=cgroup, has_memory=cgroup and old_v1
    )


def to_send(steps: Iterable[Step], sent: int) -> list[Step]:
    """The ended steps that the limits leave room for, after `sent` steps of the same attempt."""
    found: list[Step] = []
    for step in steps:
        most = MOST_STEPS if step.state == "COMPLETED" else MOST_WITH_FAILURES
        most = MOST_WITH_KILLS if step.state == "OUT_OF_MEMORY" else most
        if step.has_ended and (sent + len(found) < most or step.step_id in (_BATCH, "extern")):
            found.append(step)
    return found


def record_of(job_id: str, step: Step, accuracy: UsageAccuracy) -> Accounting:
    end = states.attempt_end(step.state, step.exit_code)
    exact = accuracy.exact_cpu and step.ended_by_itself
    return Accounting(
        job_id=job_id,
        scope=Scope.STEP,
        task_id=step.step_id,
        role=Role.MASTER if step.step_id == _BATCH else Role.SLAVE,
        start_time=step.start,
        finish_time=step.end,
        cpu_time=step.cpu_time if accuracy.has_cpu else None,
        peak_memory=step.max_rss if accuracy.has_memory else None,
        floors=CPU_IS_FLOOR if accuracy.has_cpu and not exact else (),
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


def add_usage(attempt: Accounting, run: Run, accuracy: UsageAccuracy) -> None:
    ended = [step for step in run.steps if step.has_ended]
    if ended and accuracy.has_cpu and run.cpu_time is not None:
        attempt.cpu_time = run.cpu_time
        has_script = run.row.submit_line.partition(" ")[0].endswith("sbatch")
        lacks_batch = has_script and all(step.step_id != _BATCH for step in run.steps)
        # A resize loses the usage of the steps that span it, and a kill may lose a node's.
        clean = run.row.state in ("COMPLETED", "FAILED") and not (run.sizes or lacks_batch)
        exact = accuracy.exact_cpu and clean and all(step.ended_by_itself for step in run.steps)
        attempt.floors = () if exact else CPU_IS_FLOOR
    if accuracy.has_memory:
        attempt.peak_memory = max((step.max_rss or 0 for step in ended), default=0) or None

"""Finds the steps and ranks that failed by themselves, and not because something stopped them."""

import math
from collections import defaultdict
from typing import NamedTuple

from drmon_daemon.findings.evidence import Evidence
from drmon_daemon.findings.outcome import EXITS, last_attempt_counts
from drmon_daemon.findings.signals import FAULTS, Exit
from drmon_daemon.state.figures.steps import is_launch
from drmon_daemon.state.figures.survived import STOPS
from drmon_daemon.state.model import TIME_TOLERANCE
from drmon_schemas.enums import JobState, Role, SubState
from drmon_schemas.jobs import StepInfo, TaskUsage

#: Seconds in which one failure brings down the other parts of a parallel program.
KNOCK_ON = 5.0


class Crash(NamedTuple):
    how: Exit
    #: Infinite if it is not known.
    time: float
    step: StepInfo | None
    #: The tasks that are to blame, if hosts saw them end.
    tasks: list[TaskUsage]


def exit_of(part: TaskUsage | StepInfo) -> Exit:
    return Exit(part.exit_status, part.terminating_signal)


def last_steps(evidence: Evidence) -> list[StepInfo]:
    return [step for step in evidence.steps if step.attempt == len(evidence.usage.attempts)]


def has_memory_kill(evidence: Evidence) -> bool:
    """Whether the last attempt has one. It is cheap, since every running job is asked."""
    return any(
        last.sums.oom_kills or any(record.usage.oom_kills for record in last.step_records)
        for last in evidence.usage.attempts[-1:]
    )


def mpirun_ranks(evidence: Evidence) -> list[TaskUsage]:
    """Those of the last attempt. They are not among `Evidence.tasks`, which hold them."""
    return [i.task for i in evidence.itemized if i.task.part_of and i.task.rank is not None]


def crashes(evidence: Evidence) -> list[Crash]:
    """One for each launch of the last attempt, the earliest first."""
    if not (evidence.usage.attempts and last_attempt_counts(evidence.job)):
        return []
    groups: dict[str | None, list[TaskUsage]] = defaultdict(list)
    for task in evidence.tasks:
        if task.role is Role.SLAVE and (task.step_id is None or is_launch(task.step_id)):
            groups[task.step_id].append(task)
    parts = (record.usage for records in evidence.job.parts.values() for record in records.values())
    for rank in mpirun_ranks(evidence) if any(exit_of(part).failed for part in parts) else ():
        groups[rank.step_id].append(rank)
    records = evidence.usage.attempts[-1].step_records
    recorded = any(
        r.facts.cause or r.facts.exit_status or r.facts.terminating_signal for r in records
    )
    seen = any(exit_of(task).failed for tasks in groups.values() for task in tasks)
    # What fails after a kill for memory mostly fails because of it.
    if not (recorded or seen) or has_memory_kill(evidence):
        return []
    steps = {step.step_id: step for step in last_steps(evidence) if is_launch(step.step_id)}
    found = (
        _crash(evidence, steps.get(key or ""), groups.get(key, []))
        for key in dict.fromkeys([*groups, *steps])
    )
    until = _stopped_at(evidence)
    own = [crash for crash in found if crash and (crash.time < until or until == math.inf)]
    return sorted((c for c in own if not _follows(c, own)), key=lambda crash: crash.time)


def _follows(crash: Crash, others: list[Crash]) -> bool:
    """Whether the failure passes another on, as does the step that holds a crashed mpirun rank."""
    own = _precision(crash)
    return any(_precision(o) > own and abs(o.time - crash.time) <= KNOCK_ON for o in others)


def _precision(crash: Crash) -> tuple[bool, bool]:
    return any(task.part_of for task in crash.tasks[:1]), crash.how.signal is not None


def _stopped_at(evidence: Evidence) -> float:
    """The time from which failures may be the scheduler's doing."""
    job = evidence.job
    last = job.attempts[-1] if job.attempts else None
    if last and last.cause and last.cause not in EXITS:
        return (last.finished or 0) - TIME_TOLERANCE
    if job.ended_at is None and job.holds_slots:
        # Hosts see the tasks of a cancelled job end before a poll tells of the cancellation.
        deleting = job.report and job.report.job_sub_state == SubState.DELETING
        script = next((task for task in evidence.tasks if task.role is Role.MASTER), None)
        ended = script and script.finish_time and _time(evidence, script)
        return 0.0 if deleting else (ended or evidence.now) - KNOCK_ON
    return math.inf


def _crash(evidence: Evidence, step: StepInfo | None, tasks: list[TaskUsage]) -> Crash | None:
    if step and step.cause == SubState.WALLCLOCK_LIMIT:
        return None
    if culprits := _culprits(evidence, tasks):
        return Crash(exit_of(culprits[0]), _time(evidence, culprits[0]), step, culprits)
    if step is None or step.state is not JobState.FAILED:
        return None
    how = exit_of(step)
    # Scripts stop helpers that they ran in the background, and launchers stop their own daemons.
    if how.signal in STOPS or (step.cause == SubState.CANCELLED and not how.failed):
        return None
    return Crash(how, step.finish_time or math.inf, step, [])


def _culprits(evidence: Evidence, tasks: list[TaskUsage]) -> list[TaskUsage]:
    """The tasks that ended as the first to fail did. A launcher then stops the others."""
    failed = sorted((t for t in tasks if exit_of(t).failed), key=lambda t: _time(evidence, t))
    faulted = [task for task in failed if exit_of(task).signal in FAULTS]
    own = faulted or [task for task in failed if exit_of(task).signal not in STOPS]
    killed = [task for task in failed if exit_of(task).signal == "SIGKILL"]
    # A launcher kills all the ranks that are left, so a single one was killed by something else.
    if (
        not faulted
        and len(tasks) > 1
        and killed == failed[:1] != []
        and _outlived(killed[0], tasks)
    ):
        return killed
    return [task for task in own if exit_of(task) == exit_of(own[0])]


def _outlived(killed: TaskUsage, tasks: list[TaskUsage]) -> bool:
    """Whether a peer was at work after this task's end."""
    return any((peer.finish_time or math.inf) > (killed.finish_time or 0) for peer in tasks)


def _time(evidence: Evidence, task: TaskUsage) -> float:
    """When the task ended, by the daemon's clock."""
    return (task.finish_time or math.inf) + evidence.cluster.clock_offset(task.machine_name)

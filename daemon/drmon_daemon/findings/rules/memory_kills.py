"""Processes that were killed for memory: which, where, and at what limit."""

from collections.abc import Iterator

from drmon_daemon.findings.crashes import exit_of, has_memory_kill, last_steps, mpirun_ranks
from drmon_daemon.findings.evidence import Evidence, Note, with_option
from drmon_daemon.findings.names import sentence, step_name, task_names
from drmon_daemon.findings.outcome import Stop, hosts_of, last_attempt_counts, stop_for
from drmon_daemon.findings.script_lines import ask_for_more
from drmon_daemon.findings.virtual_memory import NearLimit, ask_for_more_virtual, near_virtual_limit
from drmon_daemon.report.limits import MEMORY, VIRTUAL_MEMORY
from drmon_daemon.state.bounds import known_max
from drmon_daemon.state.figures.attempt_use import memory_asked
from drmon_daemon.state.figures.steps import is_launch, with_own_limits
from drmon_daemon.state.model import Attempt, short_name
from drmon_schemas.enums import JobState, Role, SubState
from drmon_schemas.jobs import StepInfo, TaskUsage
from drmon_schemas.units import counted, first_few, size

#: A job that cannot have held this part of its limit was not killed at that limit.
FAR_BELOW = 0.75


def out_of_memory(evidence: Evidence) -> Iterator[Note]:
    job = evidence.job
    if last_attempt_counts(job) and has_memory_kill(evidence):
        yield _kill_note(evidence)
    elif stop := stop_for(job, SubState.MEMORY_LIMIT, SubState.VIRTUAL_MEMORY_LIMIT):
        yield _scheduler_note(evidence, stop)
    elif near := unnamed_virtual_limit(evidence):
        yield Note(
            f"It was stopped at a limit when {near}.",
            f"{ask_for_more_virtual(evidence, job.current_attempt)}.",
            machines=[near.machine],
        )


def unnamed_virtual_limit(evidence: Evidence) -> NearLimit | None:
    """For a job whose record says only that a limit was reached: if no other one was near."""
    stop = stop_for(evidence.job, SubState.LIMIT)
    if not (stop and stop.attempt and (limits := stop.attempt.enforced) and evidence.use):
        return None
    others = (
        (limits.wallclock_limit, evidence.use.wallclock_used),
        (limits.cpu_limit, evidence.use.cpu_time),
    )
    if any(limit and (used is None or used >= FAR_BELOW * limit) for limit, used in others):
        return None
    return near_virtual_limit(evidence)


def _scheduler_note(evidence: Evidence, stop: Stop) -> Note:
    """For an end or a hold of which only the scheduler tells."""
    attempt = stop.attempt or Attempt()
    hosts, limits = hosts_of(attempt), attempt.enforced
    if stop.cause == SubState.VIRTUAL_MEMORY_LIMIT:
        kind, limit = VIRTUAL_MEMORY, limits.virtual_memory_limit if limits else None
        advice = ask_for_more_virtual(evidence, attempt)
    else:
        kind, advice = MEMORY, _ask_for_more(evidence)
        limit = (limits and limits.memory_limit) or attempt.planned_memory
    stopped, figure = "held" if stop.held else "stopped", f" of {size(limit)}" if limit else ""
    told = f"it was {stopped} for going over its limit{figure} on {kind.words}"
    if limit and len(hosts) > 1:
        told += f", which is spread over {counted(len(hosts), evidence.words.host)}"
    where = f"on {hosts[0]}, " if len(hosts) == 1 else ""
    return Note(sentence(where + told), f"{advice}.", machines=hosts)


def _kill_note(evidence: Evidence) -> Note:
    steps = [s for s in last_steps(evidence) if s.oom_kills or s.cause == SubState.MEMORY_LIMIT]
    # A host charges the kills of a step that it missed to the script, so launches come first.
    step = min(steps, key=lambda each: not is_launch(each.step_id), default=None)
    peers = [task for task in evidence.tasks if step is None or task.step_id == step.step_id]
    counting = [task for task in peers if task.oom_kills]
    victims = _victims(peers, counting)
    seen = victims or counting or (peers if len({t.machine_name for t in peers}) == 1 else [])
    hosts = list(dict.fromkeys(t.machine_name for t in seen)) or (step.machines if step else [])
    limit, advice = _limit_and_advice(evidence, step, seen)
    victims = _victims(mpirun_ranks(evidence), counting) if counting and not victims else victims
    if victims:
        killed = f"{task_names(victims, step)} {'were' if len(victims) > 1 else 'was'} killed"
    else:
        where = f" on {'' if seen or len(hosts) < 2 else 'one of '}{first_few(hosts, 3)}"
        part = step_name(step) if step and is_launch(step.step_id) else "the job"
        killed = f"a process of {part}{where if hosts else ''} was killed"
    if others := sum(is_launch(each.step_id) for each in steps if each is not step):
        limit += f"; so were processes of {counted(others, 'more step')}"
    summary = f"{killed} for lack of memory{limit}{_sequel(evidence)}"
    return Note(sentence(summary), f"{advice}.", victims, hosts)


def _victims(peers: list[TaskUsage], counting: list[TaskUsage]) -> list[TaskUsage]:
    """The ranks that are known to have been killed.

    A kill in a cgroup that ranks share is counted for any one of them, and a launcher then kills
    the others too. So a rank is named only if its count and its end agree, or it alone was killed.
    """
    ranks = [task for task in peers if task.role is Role.SLAVE]
    killed = [task for task in ranks if exit_of(task).signal == "SIGKILL"]
    if not counting:
        return killed if len(killed) == 1 else []
    found = []
    for machine in dict.fromkeys(task.machine_name for task in counting):
        here = [task for task in killed if task.machine_name == machine]
        found += here if len(here) == 1 else [task for task in here if task.oom_kills]
    return found


def _limit_and_advice(
    evidence: Evidence, step: StepInfo | None, seen: list[TaskUsage]
) -> tuple[str, str]:
    """`seen` are tasks that show the limit where the kill happened."""
    job, words = evidence.job, evidence.words
    attempt = job.attempts[-1] if job.attempts else Attempt()
    task, hosts = seen[0] if seen else None, hosts_of(attempt)
    limit = task.memory_limit if task else None
    records = evidence.usage.attempts[-1].step_records
    asked = step and any(r.facts.own_memory for r in records if r.usage.step_id == step.step_id)
    own = task in with_own_limits(attempt, evidence.tasks) or (asked and not limit)
    whole = attempt.enforced.memory_limit if attempt.enforced else None
    if task and task.oom_kills and (spare := _spare_memory(evidence, task, whole)):
        return (
            f", {spare}, so the {words.host} itself probably ran out",
            _host_advice(evidence, attempt, task),
        )
    if own:
        return (
            f", at the step's own limit{f' of {size(limit)}' if limit else ''}",
            "Raise the step's own memory request, and the job's if that leaves no room for it",
        )
    if limit and len(hosts) > 1:
        told = f", with a limit of {size(limit)} for the job on that {words.host}"
    elif whole and len(hosts) > 1:
        told = f", with a limit of {size(whole)} for the job over {counted(len(hosts), words.host)}"
    else:
        told = f", with a limit of {size(limit or whole)} for the job" if limit or whole else ""
    return told, _ask_for_more(evidence)


def _spare_memory(evidence: Evidence, task: TaskUsage, whole: int | None) -> str | None:
    """Why a limit of the job's cannot be what killed the task, if that is sure."""
    host = short_name(task.machine_name)
    # A step that came and went unseen may have had a limit of its own.
    if task.stale or any(short_name(miss.machine) == host for miss in evidence.job.misses):
        return None
    if not task.memory_limit:
        return None if whole else "though the job has no limit"
    if (ceiling := task.job_peak_ceiling) and ceiling < FAR_BELOW * task.memory_limit:
        return (
            f"when the job had held at most {size(ceiling)} of its {size(task.memory_limit)} there"
        )
    return None


def _host_advice(evidence: Evidence, attempt: Attempt, task: TaskUsage) -> str:
    asked, held = memory_asked(attempt.planned_memory, attempt.enforced), task.job_peak_memory
    if not evidence.job.is_scheduled:
        return "Run it where more memory is free, or make it need less"
    if not task.memory_limit and (asked is None or (held or 0) > asked):
        return f"{_ask_for_more(evidence)}, so that the scheduler keeps that much free"
    alone = f", perhaps{with_option(evidence.words.exclusive)}" if evidence.words.exclusive else ""
    return (
        f"More memory would not help: run it again{alone}, and tell the admins that "
        f"{task.machine_name} ran out"
    )


def _ask_for_more(evidence: Evidence) -> str:
    job = evidence.job
    if not job.is_scheduled:
        return "Give it more memory, or make it need less"
    attempt = job.attempts[-1] if job.attempts else Attempt()
    asked = memory_asked(attempt.planned_memory, attempt.enforced)
    enforced = attempt.enforced and attempt.enforced.memory_limit
    # Where the limit is only planned, the job may have got far beyond it.
    had = asked if enforced else known_max(asked, evidence.usage.peak_memory)
    more_hosts = f"make the job need less or spread it over more {evidence.words.host}s"
    return ask_for_more(evidence, MEMORY, had, more_hosts)


def _sequel(evidence: Evidence) -> str:
    job = evidence.job
    script = next((task for task in evidence.tasks if task.role is Role.MASTER), None)
    if job.holds_slots and script and script.finish_time is None:
        return "; the job is still running"
    if job.state is JobState.DONE or (job.end and script and script.exit_status == 0):
        return "; the script went on, and exited with status 0"
    return ""

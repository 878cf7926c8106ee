"""Builds a job's steps from the tasks that hosts saw and from the steps' accounting records."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from drmon_daemon.state.bounds import known_max, known_sum, total_seconds
from drmon_daemon.state.figures import floors
from drmon_daemon.state.figures.matching import StepRecord, misses_by_attempt
from drmon_daemon.state.figures.totals import AttemptTotals, UsageTotals, sums_of
from drmon_daemon.state.model import MAX_MISSES, TIME_TOLERANCE, Attempt, Job, short_name
from drmon_schemas.enums import JobState, Role, SubState, Total
from drmon_schemas.jobs import StepInfo, TaskUsage
from drmon_schemas.reports import StepFacts

MAX_FAILED_STEPS = 10
#: A cgroup's limit is in whole pages, so a step's limit within this ratio is the job's own.
_ROUNDING = 0.99

#: An attempt's number, and a step's id.
_Key = tuple[int, str]


def steps(
    job: Job, usage: UsageTotals, wanted: Callable[[_Key], bool] | None = None
) -> list[StepInfo]:
    """The steps, by attempt: first the named ones, such as the script's, and then the numbered."""
    members: dict[_Key, list[TaskUsage]] = defaultdict(list)
    for number, attempt in enumerate(usage.attempts, 1):
        for task in attempt.tasks:
            if task.step_id:
                members[number, task.step_id].append(task)
    records = {_key(record): record for record in usage.step_records}
    live = {id(task) for task in usage.live}
    missed: dict[_Key, list[str]] = defaultdict(list)
    for index, misses in misses_by_attempt(job).items():
        for miss in misses if index < len(usage.attempts) else ():
            if miss.step_id:
                missed[index + 1, miss.step_id].append(miss.machine)
    keys = dict.fromkeys([*members, *records])
    keys |= dict.fromkeys(missed.keys() - set(map(_whole_step, keys)))
    found = [
        _step(job, usage, key, members[key], records.get(key), missed, live)
        for key in filter(wanted, keys)
    ]
    return sorted(found, key=_order)


def is_launch(step_id: str | None) -> bool:
    """Steps that a script launches are numbered. The others are the script, or sessions."""
    return step_id is not None and step_id[:1].isdecimal()


def _whole_step(key: _Key) -> _Key:
    """The key without a heterogeneous step's component, which a host that missed it cannot know."""
    return key[0], key[1].partition("+")[0]


def _order(step: StepInfo) -> tuple[int, bool, int, str]:
    """Steps are numbered as they start. Start times would not do: sources differ by a second."""
    number = step.step_id.partition("+")[0]
    return step.attempt, number.isdecimal(), len(number) * number.isdecimal(), step.step_id


def failed_steps(job: Job, usage: UsageTotals) -> list[StepInfo]:
    """The failed steps, memory kills first. The script's other failures count as the job's."""
    suspects = {
        (number, task.step_id)
        for number, attempt in enumerate(usage.attempts, 1)
        for task in attempt.tasks
        if task.step_id and (task.oom_kills or (_failed(task) and task.role is Role.SLAVE))
    } | {
        _key(record)
        for record in usage.step_records
        if record.facts.cause == SubState.MEMORY_LIMIT
        or ((record.facts.cause or _failed(record.facts)) and record.usage.role is Role.SLAVE)
    }
    if not suspects:
        return []
    found = steps(job, usage, suspects.__contains__)
    failed = [s for s in found if s.state is JobState.FAILED and not _ended_with_job(job, s)]
    return sorted(failed, key=lambda step: step.cause != SubState.MEMORY_LIMIT)


def _ended_with_job(job: Job, step: StepInfo) -> bool:
    """Whether the step was ended by what ended its attempt, such as a cancellation or a requeue."""
    attempt = job.attempts[step.attempt - 1] if step.attempt <= len(job.attempts) else Attempt()
    if not attempt.cause or step.cause == SubState.MEMORY_LIMIT:
        return False
    return (step.finish_time or math.inf) >= (attempt.finished or 0) - TIME_TOLERANCE


def signs_of_memory_kills(job: Job) -> int:
    """The number of ended tasks and steps that show a memory kill."""
    return sum(
        bool(record.usage.oom_kills and record.usage.finish_time is not None)
        or bool(record.step and record.step.cause == SubState.MEMORY_LIMIT)
        for record in job.task_records.values()
    )


def ended_by_memory_kill(attempt: AttemptTotals) -> bool:
    """Whether the kernel killed a process of the attempt's script, or of its last launch."""
    parts = attempt.tasks + [record.usage for record in attempt.step_records]
    # Records' times are whole seconds, so a named step, such as the script's, can seem the latest.
    launches = [part for part in parts if part.step_id is None or is_launch(part.step_id)]
    last = max(((part.start_time or 0, part.step_id or "") for part in launches), default=(0, ""))
    return any(
        part.oom_kills and (part.role is Role.MASTER or (part.step_id or "") == last[1])
        for part in parts
    )


def with_own_limits(attempt: Attempt, tasks: list[TaskUsage]) -> list[TaskUsage]:
    """The tasks whose steps have a lower memory limit than their job has on that host."""
    limit = attempt.enforced.memory_limit if attempt.enforced else None
    whole = limit if len(attempt.all_machines) == 1 else None
    highest: dict[str, int] = defaultdict(int)
    for task in tasks:
        highest[task.machine_name] = max(highest[task.machine_name], task.memory_limit or 0)
    return [
        task
        for task in tasks
        if task.step_id
        and 0 < (task.memory_limit or 0) < _ROUNDING * (whole or highest[task.machine_name])
    ]


def _key(record: StepRecord) -> _Key:
    return record.usage.attempt or 1, record.usage.step_id or ""


def _failed(part: TaskUsage | StepFacts) -> bool:
    return bool(part.exit_status or part.terminating_signal)


def _step(
    job: Job,
    usage: UsageTotals,
    key: _Key,
    tasks: list[TaskUsage],
    record: StepRecord | None,
    missed: Mapping[_Key, list[str]],
    live: set[int],
) -> StepInfo:
    (attempt, step_id), missed_on = key, missed.get(_whole_step(key), [])
    running = any(id(task) in live for task in tasks)
    facts = record.facts if record else StepFacts()
    whole = not missed_on and _hosts_saw_all(job, usage, attempt, tasks, facts)
    short = sums_of(tasks).floors if whole else set(floors.SUMS)
    parts = [*tasks, record.usage] if record else tasks

    own = total_seconds(_own_cpu_time(task) for task in tasks)
    cpu_time = known_max(own, record.usage.cpu_time if record else None)
    if record and floors.states_exactly(record.usage, Total.CPU_TIME, cpu_time):
        short.discard(Total.CPU_TIME)
    elif floors.exceeds(Total.CPU_TIME, cpu_time, own):
        short.add(Total.CPU_TIME)
    peak_missed = any(t.peak_memory is None or Total.PEAK_MEMORY in floors.marks(t) for t in tasks)
    if peak_missed or not whole:
        short.add(Total.PEAK_MEMORY)
    peak = known_max(*(p.peak_memory for p in (parts if Total.PEAK_MEMORY in short else tasks)))
    seen_kills = _own_kills(key, tasks, missed)
    kills = known_max(seen_kills, record.usage.oom_kills if record else None)
    if kills != seen_kills:
        short.add(Total.OOM_KILLS)
    elif not kills and Total.OOM_KILLS in short:
        kills = None

    if tasks and not (record or running):
        facts = _outcome(job, attempt, tasks, whole=whole)
    elif record and facts.exit_status:
        facts = replace(facts, exit_status=_whole_status(job, record, tasks, facts.exit_status))
    cause = None if running else SubState.MEMORY_LIMIT if kills else _cause(facts)
    ended = JobState.FAILED if cause else JobState.DONE if facts.exit_status == 0 else None
    figures = {Total.CPU_TIME: cpu_time, Total.PEAK_MEMORY: peak, Total.OOM_KILLS: kills}
    # Hosts' times are finer, but only the step's record covers the tasks that no host saw.
    timed = tasks if whole and (running or all(t.finish_time for t in tasks)) else parts
    return StepInfo(
        step_id=step_id,
        attempt=attempt,
        name=facts.name or next((task.step_name for task in tasks if task.step_name), None),
        state=JobState.RUNNING if running else ended or JobState.UNDETERMINED,
        cause=cause,
        exit_status=facts.exit_status,
        terminating_signal=facts.terminating_signal,
        start_time=min((p.start_time for p in timed if p.start_time is not None), default=None),
        finish_time=None if running else known_max(*(part.finish_time for part in timed)),
        machines=facts.machines or list(dict.fromkeys([t.machine_name for t in tasks] + missed_on)),
        task_count=facts.task_count or (len(tasks) if whole else None),
        cpu_time=cpu_time,
        peak_memory=peak,
        memory_limit=min(filter(None, (task.memory_limit for task in tasks)), default=None),
        oom_kills=kills,
        floors=tuple(total for total in figures if total in short and figures[total] is not None),
    )


def _own_kills(key: _Key, tasks: list[TaskUsage], missed: Mapping[_Key, list[str]]) -> int | None:
    """A host charges a missed step's OOM kills to the script or the extern step."""
    if not is_launch(key[1]):
        hosts = {
            short_name(h) for (attempt, _), on in missed.items() if attempt == key[0] for h in on
        }
        if any(task.oom_kills and short_name(task.machine_name) in hosts for task in tasks):
            return None
    return known_sum(task.oom_kills for task in tasks)


def _own_cpu_time(task: TaskUsage) -> float | None:
    return task.cpu_time and max(0.0, task.cpu_time - (task.unattributed_cpu_time or 0))


def _hosts_saw_all(
    job: Job, usage: UsageTotals, attempt: int, tasks: list[TaskUsage], facts: StepFacts
) -> bool:
    """Whether hosts saw all the step's tasks. With no record, every host must be watched."""
    if not tasks or job.overflowed:
        return False
    if facts.task_count and any(task.role is Role.SLAVE for task in tasks):
        seen = {short_name(task.machine_name) for task in tasks}
        return len(tasks) >= facts.task_count and seen.issuperset(map(short_name, facts.machines))
    watched = usage.attempts[attempt - 1].hosts_saw_all and len(job.misses) < MAX_MISSES
    return tasks[0].role is Role.MASTER or watched


def _outcome(job: Job, attempt: int, tasks: list[TaskUsage], *, whole: bool) -> StepFacts:
    """How a step with no record ended: as its worst task or, for the script, as its attempt."""
    record = job.attempts[attempt - 1].end if attempt <= len(job.attempts) else None
    if tasks[0].role is Role.MASTER and record and (end := record.end):
        reported = StepFacts(
            exit_status=end.exit_status, terminating_signal=end.terminating_signal, cause=end.cause
        )
        if reported.cause or not _says_how(tasks):
            return reported
    worst = max(tasks, key=lambda task: (bool(task.terminating_signal), task.exit_status or 0))
    if _failed(worst) or (whole and _says_how(tasks)):
        return StepFacts(exit_status=worst.exit_status, terminating_signal=worst.terminating_signal)
    return StepFacts()


def _whole_status(job: Job, record: StepRecord, tasks: list[TaskUsage], status: int) -> int:
    """Slurm's accounting takes 128 off a higher exit status, so 139 reads as 11."""
    seen = {task.exit_status for task in tasks}
    if record.usage.role is Role.MASTER:
        attempt = job.attempts[(record.usage.attempt or 1) - 1 :][:1]
        seen.update(a.end.end.exit_status for a in attempt if a.end and a.end.end)
    return status + 128 if status + 128 in seen else status


def _says_how(tasks: Iterable[TaskUsage]) -> bool:
    return all(task.exit_status is not None or task.terminating_signal for task in tasks)


def _cause(facts: StepFacts) -> str | None:
    if facts.cause or not _failed(facts):
        return facts.cause
    return SubState.SIGNALLED if facts.terminating_signal else SubState.NONZERO_EXIT

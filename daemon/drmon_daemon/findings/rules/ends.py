"""How a job ended, or why it is held after going wrong."""

from collections.abc import Iterator

from drmon_daemon.findings.crashes import last_steps
from drmon_daemon.findings.evidence import Evidence, Note, Rule, with_option
from drmon_daemon.findings.names import sentence, step_name
from drmon_daemon.findings.outcome import (
    EXITS,
    Stop,
    hosts_of,
    last_attempt_counts,
    run_time,
    stop_for,
    stops,
)
from drmon_daemon.findings.rules import exits, hangs, memory_kills
from drmon_daemon.findings.script_lines import array_option, ask_for_more
from drmon_daemon.report.limits import CPU_TIME, TIME
from drmon_daemon.state.array_model import NEVER_RAN
from drmon_daemon.state.figures.steps import is_launch
from drmon_daemon.state.jobs.arrays import dropped
from drmon_daemon.state.model import Attempt
from drmon_daemon.state.views.array import array_info
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.findings import FindingKind
from drmon_schemas.resources import Limits
from drmon_schemas.units import duration, exact_duration, first_few

#: The causes that have a kind of their own.
_NAMED = {
    *(SubState.NODE_FAILURE, SubState.MEMORY_LIMIT, SubState.VIRTUAL_MEMORY_LIMIT),
    *(SubState.WALLCLOCK_LIMIT, SubState.CANCELLED, SubState.PREEMPTED, SubState.START_FAILED),
    *(SubState.CPU_LIMIT, SubState.RESERVATION_ENDED, SubState.LIMIT, SubState.ERROR, *EXITS),
}
_WAITS = "; it waits until it is released, or cancelled and submitted again"


def node_failure(evidence: Evidence) -> Iterator[Note]:
    job, words = evidence.job, evidence.words
    stop = stop_for(job, SubState.NODE_FAILURE) or _host_fault(evidence)
    if stop is None:
        if lost := _lost_attempts(evidence, SubState.NODE_FAILURE):
            yield _lost_note(lost, f"a {words.host} failed")
        return
    hosts = hosts_of(stop.attempt)
    silent = [*dict.fromkeys(task.machine_name for task in evidence.tasks if task.stale)]
    if stop.cause == SubState.SYSTEM_FAILURE:
        hosts = hosts[:1]
        told = f"the batch system failed{_on(hosts)}{_reason(stop)}"
    elif len(hosts) < 2:
        told = f"its {words.host}{''.join(f', {host},' for host in hosts)} failed{_after(stop)}"
    elif len(silent) == 1:
        hosts = silent
        told = f"one of its {words.host}s failed{_after(stop)}, and {hosts[0]} had gone silent"
    else:
        told = f"one of its {words.host}s ({first_few(hosts, 3)}) failed{_after(stop)}"
    asked = job.report.current if job.report else None
    advice = "Submit it again, and tell the admins if this recurs"
    if words.rerun and not (asked and asked.rerunnable):
        advice += f";{with_option(f'`{words.rerun}`')}, the scheduler reruns such a job by itself"
    yield Note(sentence(told), f"{advice}.", machines=hosts)


def _host_fault(evidence: Evidence) -> Stop | None:
    """A failure of the batch system that its record pins on a host."""
    stop = stop_for(evidence.job, SubState.SYSTEM_FAILURE)
    record = stop.attempt.end if stop and stop.attempt else None
    return stop if record and record.machine_name else None


def preempted(evidence: Evidence) -> Iterator[Note]:
    if stop := stop_for(evidence.job, SubState.PREEMPTED):
        yield Note(
            f"It was preempted{_after(stop)}, to make room for a job of higher priority.",
            f"Submit it again, to a {evidence.words.queue} that is not preempted or with "
            "checkpoints that it can resume from.",
            machines=hosts_of(stop.attempt),
        )
    elif lost := _lost_attempts(evidence, SubState.PREEMPTED):
        yield _lost_note(lost, "it was preempted")


def _lost_attempts(evidence: Evidence, cause: SubState) -> list[Attempt]:
    """Attempts that were requeued for this cause, if they cost enough and nothing worse came."""
    job = evidence.job
    lost = [attempt for attempt in job.attempts if attempt.cause == cause]
    if not lost or stops(job):
        return []
    seconds = sum(run_time(attempt) or 0 for attempt in lost)
    return lost if seconds >= evidence.thresholds.least_run else []


def _lost_note(lost: list[Attempt], why: str) -> Note:
    hosts = list(dict.fromkeys(host for attempt in lost for host in hosts_of(attempt)))
    times = [run_time(attempt) for attempt in lost]
    spent = ("at least " if None in times else "") + duration(round(sum(filter(None, times))))
    often = f" {len(lost)} times" if len(lost) > 1 else ""
    return Note(
        f"It was requeued{often} because {why}, after running for {spent}{_on(hosts)}.",
        "The script starts again from the top, so check that its output allows for that, and "
        "write checkpoints that it can resume from.",
        machines=hosts,
    )


def time_limit(evidence: Evidence) -> Iterator[Note]:
    if stop := stop_for(evidence.job, SubState.WALLCLOCK_LIMIT):
        limit = _limits(stop).wallclock_limit
        split = "split the work, or write checkpoints and resume in a new job"
        yield Note(
            f"It was {'held' if stop.held else 'stopped'} at its time limit"
            + (f" of {exact_duration(limit)}." if limit else f"{_after(stop)}."),
            "It had hung by then, so a longer limit alone would not help."
            if hangs.has_hung(evidence)
            else f"{ask_for_more(evidence, TIME, limit, split)}.",
            machines=hosts_of(stop.attempt),
        )
    elif last_attempt_counts(evidence.job) and any(
        record.facts.cause == SubState.WALLCLOCK_LIMIT for record in evidence.usage.step_records
    ):
        timed_out = (s for s in last_steps(evidence) if s.cause == SubState.WALLCLOCK_LIMIT)
        if step := next((step for step in timed_out if is_launch(step.step_id)), None):
            told = f"{step_name(step)} was stopped at a time limit of its own"
            if step.start_time and step.finish_time:
                told += f", after running for {duration(round(step.finish_time - step.start_time))}"
            launcher = evidence.words.launcher
            where = f", which its {launcher} command sets" if launcher else ""
            advice = f"Raise the step's own time limit{where}."
            yield Note(sentence(told), advice, machines=step.machines)


def cancelled(evidence: Evidence) -> Iterator[Note]:
    job = evidence.job
    stop, by = stop_for(job, SubState.CANCELLED), job.end.cancelled_by if job.end else None
    who = "" if by is None else f" by its owner, {by}," if by == job.owner else f" by {by}"
    if by is None:
        advice = "If its owner did not cancel it, ask the admins who or what did."
    elif by == job.owner:
        advice = "If that was not meant, check for a script or a workflow tool that cancels jobs."
    else:
        advice = f"Ask {by} or the admins why, before submitting it again."
    count = dropped(job) + job.array.tasks.count([NEVER_RAN]) if job.array else 0
    if count and (stop or not stops(job)):
        told = f"{count:,} of its tasks {'was' if count == 1 else 'were'} cancelled{who}"
        summary = f"{told} before starting."
        ids, words = array_info(job).never_started_task_ids, evidence.words
        if option := ids and array_option(words, ids):
            advice += f" To run {'it' if count == 1 else 'them'}, resubmit with {option}."
        yield Note(summary, advice, array_task_ids=ids)
    elif stop:
        when = _after(stop) if stop.attempt else " while it waited"
        # A reason that only repeats the cause is left out.
        plain = by or (stop.reason or "").startswith("it was cancelled")
        told = f"it was cancelled{who}{when}".removesuffix(",")
        if not plain and stop.reason:
            told += _reason(stop)
            advice = "If that does not explain it, ask the admins who or what cancelled it."
        yield Note(sentence(told), advice)


def start_failed(evidence: Evidence) -> Iterator[Note]:
    job = evidence.job
    if not (stop := stop_for(job, SubState.ERROR, SubState.START_FAILED)) or _error_status(stop):
        return
    hosts = hosts_of(stop.attempt)[:1]
    record = stop.attempt.end if stop.attempt else None
    advice = "Check that the working directory, the command and the output files' folders exist"
    if stop.attempt:
        advice += f" on the {evidence.words.host}s, and that the job may use them"
    else:
        advice = "Correct what the reason names"
    if stop.held:
        if record and record.end and not stop.reason:
            stop = stop._replace(reason=record.end.annotation or stop.reason)
        what = "its waiting tasks are" if job.array else "it is"
        told = f"{what} held for an error{_on(hosts)}{_reason(stop)}"
        advice += _WAITS
    else:
        told = f"it failed at its start{_on(hosts)}{_reason(stop)}"
    yield Note(sentence(told), f"{advice}.", machines=hosts)


def _error_status(stop: Stop) -> int | None:
    """The exit status with which a script that ran has put its job in the error state."""
    end = stop.attempt.end.end if stop.attempt and stop.attempt.end else None
    return end.exit_status if end and not end.cause and stop.cause == SubState.ERROR else None


def other_limit(evidence: Evidence) -> Iterator[Note]:
    causes = SubState.CPU_LIMIT, SubState.RESERVATION_ENDED, SubState.LIMIT
    if not (stop := stop_for(evidence.job, *causes)) or memory_kills.unnamed_virtual_limit(
        evidence
    ):
        return
    report = evidence.job.report
    stopped, asked = "held" if stop.held else "stopped", report and report.current
    if stop.cause == SubState.CPU_LIMIT:
        limit = _limits(stop).cpu_limit
        figure = f" of {exact_duration(limit)}" if limit else ""
        told = f"it was {stopped} at its limit{figure} on CPU time"
        advice = ask_for_more(evidence, CPU_TIME, limit, "split the work")
    elif stop.cause == SubState.RESERVATION_ENDED:
        told = f"it was stopped{_after(stop)}, at the end of its reservation"
        advice = "Ask for a longer reservation, or run it outside one"
    elif stop.attempt is None and asked and asked.deadline_time:
        told = f"it never started{_reason(stop)}"
        advice = "Give it a later deadline, or a shorter time limit"
    else:
        told = f"it was {stopped}{_after(stop)}{_reason(stop) or ', at a limit'}"
        advice = (
            f"Compare what it needs with its own limits, and its {evidence.words.queue}'s and "
            "its account's"
        )
    yield Note(sentence(told), f"{advice}.", machines=hosts_of(stop.attempt))


def nonzero_exit(evidence: Evidence) -> Iterator[Note]:
    """Also for a failure of which no more is known, so that every failed job has a finding."""
    job = evidence.job
    yield from exits.nonzero_exit(evidence)
    if (stop := stop_for(job, SubState.ERROR)) and (status := _error_status(stop)):
        hosts = hosts_of(stop.attempt)[:1]
        held, waits = (", so the job is held in an error state", _WAITS) if stop.held else ("", "")
        yield Note(
            f"The script{_on(hosts)} exited with status {status}{_after(stop)}{held}.",
            f"{exits.read_the_errors(job)}{waits}.",
            machines=hosts,
        )
    own = stops(job) if job.state is JobState.FAILED else []
    if own and own[0].cause not in _NAMED and not _host_fault(evidence):
        reason = f" ({own[0].reason})" if own[0].reason else ""
        yield Note(
            f"It failed{_after(own[0])}, with no exit status on record{reason}.",
            f"{exits.read_the_errors(job)}.",
            machines=hosts_of(own[0].attempt),
        )


def _limits(stop: Stop) -> Limits:
    return (stop.attempt and stop.attempt.enforced) or Limits()


def _after(stop: Stop) -> str:
    seconds = run_time(stop.attempt)
    return f" after {duration(round(seconds))}" if seconds and seconds >= 1 else ""


def _on(hosts: list[str]) -> str:
    return f" on {first_few(hosts, 3)}" if hosts else ""


def _reason(stop: Stop) -> str:
    return f": {' '.join(stop.reason.split()).rstrip('.')}" if stop.reason else ""


RULES: dict[FindingKind, Rule] = {
    FindingKind.NODE_FAILURE: node_failure,
    FindingKind.OUT_OF_MEMORY: memory_kills.out_of_memory,
    FindingKind.TIME_LIMIT: time_limit,
    FindingKind.CANCELLED: cancelled,
    FindingKind.PREEMPTED: preempted,
    FindingKind.START_FAILED: start_failed,
    FindingKind.OTHER_LIMIT: other_limit,
    FindingKind.SIGNALLED: exits.signalled,
    FindingKind.STEP_FAILED: exits.step_failed,
    FindingKind.NONZERO_EXIT: nonzero_exit,
}

"""A script, a step or a rank that failed by itself."""

import os
from collections.abc import Iterator

from drmon_daemon.findings.crashes import (
    Crash,
    crashes,
    has_memory_kill,
    last_steps,
)
from drmon_daemon.findings.evidence import Evidence, Note
from drmon_daemon.findings.names import sentence, step_name, task_names
from drmon_daemon.findings.outcome import EXITS, hosts_of, run_time, stops
from drmon_daemon.findings.signals import STATUSES, Exit
from drmon_daemon.findings.virtual_memory import ask_for_more_virtual, near_virtual_limit
from drmon_daemon.state.figures.steps import ended_by_memory_kill, is_launch
from drmon_daemon.state.model import Job
from drmon_schemas.enums import JobState
from drmon_schemas.units import counted, duration, first_few, size

#: How a program may end when an allocation fails: with any status, or with one of these.
_NO_MEMORY = (None, "SIGSEGV", "SIGABRT")


def signalled(evidence: Evidence) -> Iterator[Note]:
    if found := [crash for crash in crashes(evidence) if _is_fatal_signal(evidence, crash)]:
        yield _crash_note(evidence, found)
    elif (how := _own_exit(evidence)) and how.signal:
        yield _exit_note(evidence, how)


def step_failed(evidence: Evidence) -> Iterator[Note]:
    if found := [crash for crash in crashes(evidence) if not _is_fatal_signal(evidence, crash)]:
        yield _crash_note(evidence, found)


def nonzero_exit(evidence: Evidence) -> Iterator[Note]:
    if (how := _own_exit(evidence)) and not how.signal:
        yield _exit_note(evidence, how)


def _is_fatal_signal(evidence: Evidence, crash: Crash) -> bool:
    """A signal that the script has survived is only the way in which a step failed."""
    end = evidence.job.end
    return bool(crash.how.signal and end and end.sub_state in EXITS)


def read_the_errors(job: Job) -> str:
    """One sentence with no full stop."""
    asked = (job.report and job.report.current) or job.submitted
    path = asked and (asked.output_path if asked.join_files else asked.error_path)
    # The file's name may have been made from the job's name at its start.
    renamed = any(change.field == "jobName" for change in job.alterations)
    if job.report and job.report.error_file and not renamed:
        path = job.report.error_file
    if path == os.devnull:
        return f"Run it again with a file for its error output, which went to {path}"
    if path:
        return f"Read the error output in {path}"
    where = (
        f", by default in {asked.working_directory}" if asked and asked.working_directory else ""
    )
    return "Read the error output" + (where if job.is_scheduled else "")


def _own_exit(evidence: Evidence) -> Exit | None:
    """How the script failed, unless a kill for memory or a failed step has passed that on."""
    end, own = evidence.job.end, stops(evidence.job)
    if not (end and own and own[0].cause in EXITS and end.state is JobState.FAILED):
        return None
    how = Exit(end.exit_status, end.terminating_signal)
    if has_memory_kill(evidence):
        explained = how.signal == "SIGKILL" or ended_by_memory_kill(evidence.usage.attempts[-1])
        return None if explained else how
    launches = [step for step in last_steps(evidence) if is_launch(step.step_id)]
    for crash in crashes(evidence):
        is_last = crash.step is None or crash.step is launches[-1]
        if is_last or crash.how == how or (how.signal and crash.how.signal == how.signal):
            return None
    return how


def _exit_note(evidence: Evidence, how: Exit) -> Note:
    job = evidence.job
    what = "the script" if job.is_scheduled else "the command"
    lasted, hosts = run_time(job.current_attempt), hosts_of(job.current_attempt)[:1]
    when = f"after {duration(round(lasted))}, " if lasted and lasted >= 1 else ""
    where = f" on {hosts[0]}" if hosts else ""
    more, advice = _more_and_advice(evidence, how)
    return Note(sentence(f"{when}{what}{where} {how.told()}{more}"), advice, (), hosts)


def _crash_note(evidence: Evidence, found: list[Crash]) -> Note:
    """About the first, since later ones often fail for want of its results."""
    (how, _, step, tasks), end = found[0], evidence.job.end
    every = step and len(tasks) == step.task_count
    if step and (every or not tasks):
        hosts = f" on {first_few(step.machines, 3)}" if step.machines else ""
        told = f"{step_name(step)}{hosts} {how.told()}"
    else:
        told = f"{task_names(tasks, step)} {how.told(plural=len(tasks) > 1)}"
    if later := len(found) - 1:
        told += f", and {counted(later, 'more step')} failed"
    more, advice = _more_and_advice(evidence, how)
    told += more
    if end and end.state is JobState.DONE:
        told += "; the script went on, and exited with status 0"
        advice += (
            " To fail with its steps, a script needs `set -e`, and must wait for each step in "
            "the background by its pid."
        )
    return Note(sentence(told), advice, tasks, step.machines if step and not tasks else ())


def _more_and_advice(evidence: Evidence, how: Exit) -> tuple[str, str]:
    """Any end of the summary, and the advice."""
    advice = (how.meaning and how.meaning.advice) or read_the_errors(evidence.job)
    attempt = evidence.job.current_attempt
    limit = attempt.enforced.virtual_memory_limit if attempt and attempt.enforced else None
    # At this limit the kernel kills nothing, but refuses memory.
    if not limit or how.signal not in _NO_MEMORY or how.status in STATUSES:
        return "", f"{advice}."
    if near := near_virtual_limit(evidence):
        more = ask_for_more_virtual(evidence, attempt)
        return f", when {near}", f"{more}, since an allocation has probably failed."
    hint = f"if an allocation failed, raise the limit of {size(limit)} on virtual memory"
    return "", f"{advice}; {hint}."

"""Why an array's tasks failed, and how to submit them again."""

from collections.abc import Iterator
from itertools import islice

from drmon_daemon.findings.evidence import Evidence, Note, Rule
from drmon_daemon.findings.failed_tasks import MARKS, Cause, FailedTasks
from drmon_daemon.findings.past import Past
from drmon_daemon.findings.rules import ends, leaks
from drmon_daemon.findings.script_lines import array_option, exclude_option
from drmon_daemon.findings.signals import Exit
from drmon_daemon.state.array_model import DROPPED, LOST, NEVER_RAN
from drmon_daemon.state.views.array import unreported_tasks
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.findings import FindingKind
from drmon_schemas.units import in_words

#: The longest list of tasks in a summary.
LONGEST_SHOWN = 40
#: The most submissions that advice spells out, where each takes only one range.
MOST_RANGES = 8

_SETTLED = (*MARKS, JobState.DONE, JobState.UNDETERMINED, DROPPED, NEVER_RAN, LOST)

#: With `{be}` for "was" or "were".
_TOLD: dict[str | None, str] = {
    None: "failed, for causes that are no longer on record",
    SubState.MEMORY_LIMIT: "ran out of memory",
    SubState.VIRTUAL_MEMORY_LIMIT: "ran out of virtual memory",
    SubState.WALLCLOCK_LIMIT: "ran out of time",
    SubState.CPU_LIMIT: "ran out of CPU time",
    SubState.LIMIT: "reached a limit",
    SubState.RESERVATION_ENDED: "{be} stopped at the end of the reservation",
    SubState.CANCELLED: "{be} cancelled after starting",
    SubState.PREEMPTED: "{be} preempted",
    SubState.NODE_FAILURE: "{be} lost with a failed {host}",
    SubState.START_FAILED: "could not start",
    SubState.ERROR: "met an error",
    SubState.SIGNALLED: "{be} killed by a signal",
    SubState.FAILED: "failed, with no cause on record",
}


def tasks_failed(evidence: Evidence) -> Iterator[Note]:
    if not (array := evidence.job.array):
        return
    size = f"{array.size:,}" if array.whole else f"{array.size:,} or more"
    for group in evidence.past.failed_tasks:
        example = group.example if group.example and evidence.sees(group.example.ref) else None
        group = group._replace(example=example)
        shown = group.task_ids if len(group.task_ids) <= LONGEST_SHOWN else _first_ids(group)
        tasks = f"{len(group.numbers):,} of its {size} tasks"
        if group.cause and group.cause.survived:
            each = "each" if group.done > 1 else "it"
            told = f"The scheduler counts {tasks} as done, but {each} had {_survived(group.cause)}"
        else:
            told = f"{tasks} {_told(evidence, group)}"
        yield Note(
            f"{told}: {shown}{_doubt(evidence)}.",
            _advice(evidence, group),
            machines=[name for name, _ in group.machines.most_common()],
            jobs=[example.ref] if example else [],
            array_task_ids=group.task_ids,
        )


def _first_ids(group: FailedTasks) -> str:
    return f"{group.task_ids[:LONGEST_SHOWN].rpartition(',')[0]} and more"


def _told(evidence: Evidence, group: FailedTasks) -> str:
    cause, plural = group.cause, len(group.numbers) > 1
    if cause is None:
        done = f", though the scheduler counts {group.done:,} of them as done" if group.done else ""
        return f"failed in several other ways{done}"
    if cause.exit_status:
        return Exit(cause.exit_status, None).told()
    end = group.example.end if group.example else None
    if cause.sub_state == SubState.SIGNALLED and end and end.terminating_signal and not plural:
        return Exit(None, end.terminating_signal).told()
    if cause.sub_state not in _TOLD:
        return f"failed ({in_words(cause.sub_state or '')})"
    told = _TOLD[cause.sub_state].format(be="were" if plural else "was", host=evidence.words.host)
    if cause.sub_state == SubState.SIGNALLED and end and end.terminating_signal:
        told += f", the last by {end.terminating_signal}"
    return told + (f" and {'are' if plural else 'is'} held" if cause.held else "")


def _survived(cause: Cause) -> str:
    if cause.sub_state == SubState.MEMORY_LIMIT:
        return "a process killed for lack of memory"
    if cause.sub_state == SubState.WALLCLOCK_LIMIT:
        return "a step stopped at a time limit of its own"
    return f"a step or rank that {Exit(cause.exit_status, cause.signal).told()}"


def _doubt(evidence: Evidence) -> str:
    """Why more tasks than those listed may have failed, or may yet."""
    array = evidence.job.array
    assert array
    if array.ended_at is None and array.tasks.count(_SETTLED) < array.size:
        return "; the array has not ended, so the list may grow"
    unknown = array.tasks.count([LOST, JobState.UNDETERMINED])
    if unknown := unknown + unreported_tasks(evidence.job).awaited:
        return f"; the list may not be whole, since {unknown:,} more ended with no record"
    # An import covers a range of time, which may cut through an array.
    cut = evidence.job.imported and not array.whole
    return "; the list may not be whole, since an import may lack some tasks" if cut else ""


def _advice(evidence: Evidence, group: FailedTasks) -> str:
    cause, example = group.cause or Cause(None), group.example
    advice = "Look at each task's own findings and error output."
    if example:
        own = Evidence(evidence.cluster, example, evidence.now, Past(), evidence.sees)
        notes = (note for rule in ends.RULES.values() for note in rule(own))
        if note := next(notes, None):
            advice = note.advice
        if leak := next(leaks.memory_rising(own), None):
            advice += f" The memory of {example.ref.job_id} rose until the kill. {leak.advice}"
    again = None if cause.held else _resubmit(evidence, group)
    flagged = [name for name in group.machines if evidence.cluster.failures.flag_on(name)]
    if again and len(flagged) == 1 and (exclude := exclude_option(evidence.words, flagged[0])):
        again += f", and keep off {flagged[0]} with {exclude}"
    return f"{advice} {again}." if again else advice


def _resubmit(evidence: Evidence, group: FailedTasks) -> str | None:
    words, them = evidence.words, "them" if len(group.numbers) > 1 else "it"
    if words.array is None:
        return None
    if not words.one_range:
        long = f"{array_option(words, 'LIST')}, where LIST is `arrayTaskIds` in the JSON"
        return f"Resubmit {them} with {array_option(words, group.task_ids) or long}"
    array = evidence.job.array
    stride = (array.tasks.stride or 1) if array and array.whole else 1
    ranges = list(islice(_ranges(group.numbers, stride), MOST_RANGES + 1))
    if len(ranges) > MOST_RANGES:
        option = words.array.replace("{}", "RANGE")
        return f"Resubmit them with `{option}`, once for each part of `arrayTaskIds` in the JSON"
    options = ", ".join(f"`{words.array.replace('{}', each)}`" for each in ranges)
    return f"Resubmit {them} {'once with each of' if len(ranges) > 1 else 'with'} {options}"


def _ranges(numbers: list[int], stride: int) -> Iterator[str]:
    """Each keeps the array's stride, which a script may take for its share of the work."""
    first = numbers[0]
    for last, following in zip(numbers, [*numbers[1:], None], strict=True):
        if following != last + stride:
            span = f"{first}-{last}" if last > first or stride > 1 else str(first)
            yield span + (f":{stride}" if stride > 1 else "")
            first = following or 0


RULES: dict[FindingKind, Rule] = {FindingKind.TASKS_FAILED: tasks_failed}

"""The lines of `drmon watch`."""

from collections.abc import Iterable, Iterator

import click

from drmon.api.job_ids import shown_id
from drmon.display.jobs import COLOURS, detail, some_hosts, total
from drmon.display.requests import change
from drmon.display.steps import step_hint
from drmon.display.table import GAP, as_text
from drmon.display.units import duration, in_words, marked, moment, plain, size
from drmon_schemas.enums import PLACED, Event, Total
from drmon_schemas.jobs import JobEvent, JobSummary

#: How many jobs' last states are kept to compare with, at about 3 kB each.
REMEMBERED = 20_000


class Narrator:
    """An event holds the whole job, so telling what changed takes the job as it was before."""

    def __init__(self, jobs: Iterable[JobSummary] = (), sequence: int = 0) -> None:
        """`jobs` reflect the events up to `sequence`."""
        self._last = {job.job_uid: (sequence, job) for job in jobs}

    def line(self, event: JobEvent) -> str:
        sequence, before = self._last.pop(event.job.job_uid, (0, None))
        self._last[event.job.job_uid] = event.sequence, event.job
        if len(self._last) > REMEMBERED:
            del self._last[next(iter(self._last))]
        return event_line(event, before if sequence < event.sequence else None)


def event_line(event: JobEvent, before: JobSummary | None = None) -> str:
    job = event.job
    state = click.style(marked(job.job_state, stale=job.stale), fg=COLOURS.get(job.job_state))
    if event.event is not Event.NEW_STATE:
        state += " (moved)" if event.event is Event.MIGRATED else " (updated)"
    elif event.previous_state:
        state = f"{event.previous_state} -> {state}"
    facts = list(_alterations(event, before))
    if before and event.event is Event.ATTRIBUTE_CHANGE and before.attempt == job.attempt:
        facts += _differences(before, job)
    if not facts or event.event is not Event.ATTRIBUTE_CHANGE:
        facts = [*_standing(job), *facts]
    who = [as_text(plain(text)) for text in (shown_id(job), job.job_owner, job.job_name)]
    parts = [moment(event.time), f"#{event.sequence}", *who, state, as_text(", ".join(facts))]
    return GAP.join(parts).rstrip()


def _standing(job: JobSummary) -> Iterator[str]:
    yield from detail(job)
    if job.job_state in PLACED and job.allocated_machines:
        if len(job.attempts) > 1 and (cause := job.attempts[-2].cause):
            yield f"last attempt: {in_words(cause)}"
        yield f"on {some_hosts(job.allocated_machines)}"
    elif job.cpu_time is not None:
        yield f"CPU {total(job, Total.CPU_TIME, duration(job.cpu_time))}"


def _alterations(event: JobEvent, before: JobSummary | None) -> Iterator[str]:
    """The daemon stamps an alteration and its event with the same time."""
    for altered in event.job.alterations:
        if altered.when == event.time and not (before and altered in before.alterations):
            shown = change(altered.field, altered.old, altered.new)
            yield f"{shown.field} {shown.old} -> {shown.new}"


def _differences(before: JobSummary, job: JobSummary) -> Iterator[str]:
    old, new = _attributes(before), _attributes(job)
    for name in old | new:
        if old.get(name) != new.get(name):
            yield f"{name} {plain(old.get(name))} -> {plain(new.get(name))}"


def _attributes(job: JobSummary) -> dict[str, object]:
    """What an event can be about, other than the requests."""
    attributes: dict[str, object] = {
        "owner": job.job_owner,
        "sub-state": in_words(job.job_sub_state or ""),
        "reason": job.annotation,
        "steps": ", ".join(step_hint(job)),
        **{f"context.{key}": value for key, value in (job.context or {}).items()},
    }
    if job.array_remainder:
        attributes |= {"waiting tasks": job.task_count, "held tasks": job.held_task_count}
    if job.job_state in PLACED:
        attributes |= {"slots": job.slots, "hosts": some_hosts(job.allocated_machines)}
    elif job.finish_time is not None:
        attributes |= {
            "CPU": total(job, Total.CPU_TIME, duration(job.cpu_time, exact=True)),
            "peak memory": total(job, Total.PEAK_MEMORY, size(job.peak_memory)),
            "read": total(job, Total.READ_BYTES, size(job.read_bytes)),
            "written": total(job, Total.WRITTEN_BYTES, size(job.written_bytes)),
        }
    return attributes

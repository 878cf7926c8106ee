"""The lines of `drmon watch`."""

from collections.abc import Iterable, Iterator

import click

from drmon.api.job_ids import shown_id
from drmon.display import units
from drmon.display.jobs import COLOURS, detail
from drmon.display.requests import change
from drmon.display.steps import step_hint
from drmon.display.table import GAP, escape_controls, marked_total
from drmon_schemas.enums import PLACED, Event, Total
from drmon_schemas.jobs import JobEvent, JobSummary
from drmon_schemas.units import duration, exact_duration, in_words, size

#: How many jobs' last states are kept to compare with, at about 3 kB each.
MAX_TRACKED_JOBS = 20_000


class EventFormatter:
    """Remembers each job's last state to show what changed, since an event has only the new one."""

    def __init__(self, jobs: Iterable[JobSummary] = (), sequence: int = 0) -> None:
        """`jobs` is a listing that reflects the events up to `sequence`."""
        self._last = {job.job_uid: (sequence, job) for job in jobs}

    def line(self, event: JobEvent) -> str:
        sequence, before = self._last.pop(event.job.job_uid, (0, None))
        self._last[event.job.job_uid] = event.sequence, event.job
        if len(self._last) > MAX_TRACKED_JOBS:
            del self._last[next(iter(self._last))]
        return event_line(event, before if sequence < event.sequence else None)


def event_line(event: JobEvent, before: JobSummary | None = None) -> str:
    job = event.job
    state = click.style(units.marked(job.job_state, stale=job.stale), fg=COLOURS.get(job.job_state))
    if event.event is not Event.NEW_STATE:
        state += " (moved)" if event.event is Event.MIGRATED else " (updated)"
    elif event.previous_state:
        state = f"{event.previous_state} -> {state}"
    details = list(_alterations(event, before))
    if before and event.event is Event.ATTRIBUTE_CHANGE and before.attempt == job.attempt:
        details += _differences(before, job)
    if not details or event.event is not Event.ATTRIBUTE_CHANGE:
        details = [*_state_details(job), *details]
    names = shown_id(job), job.job_owner, job.job_name
    who = [escape_controls(units.or_unknown(name)) for name in names]
    when = units.timestamp(event.time), f"#{event.sequence}"
    return GAP.join([*when, *who, state, escape_controls(", ".join(details))]).rstrip()


def _state_details(job: JobSummary) -> Iterator[str]:
    yield from detail(job)
    if job.job_state in PLACED and job.allocated_machines:
        if len(job.attempts) > 1 and (cause := job.attempts[-2].cause):
            yield f"last attempt: {in_words(cause)}"
        yield f"on {units.some_hosts(job.allocated_machines)}"
    elif job.cpu_time is not None:
        yield f"CPU {marked_total(job, Total.CPU_TIME, duration)}"


def _alterations(event: JobEvent, before: JobSummary | None) -> Iterator[str]:
    """This event's alterations. The daemon gives an alteration and its event the same time."""
    for altered in event.job.alterations:
        if altered.when == event.time and not (before and altered in before.alterations):
            yield "{} {} -> {}".format(*change(altered.field, altered.old, altered.new))


def _differences(before: JobSummary, job: JobSummary) -> Iterator[str]:
    old, new = _attributes(before), _attributes(job)
    for name in old | new:
        if old.get(name) != new.get(name):
            yield f"{name} {units.or_unknown(old.get(name))} -> {units.or_unknown(new.get(name))}"


def _attributes(job: JobSummary) -> dict[str, object]:
    """The values, other than requests, whose change can cause an event."""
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
        attributes |= {"slots": job.slots, "hosts": units.some_hosts(job.allocated_machines)}
    elif job.finish_time is not None:
        attributes |= {
            "CPU": marked_total(job, Total.CPU_TIME, exact_duration),
            "peak memory": marked_total(job, Total.PEAK_MEMORY, size),
            "read": marked_total(job, Total.READ_BYTES, size),
            "written": marked_total(job, Total.WRITTEN_BYTES, size),
        }
    return attributes

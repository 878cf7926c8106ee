"""The lines of `drmon watch`."""

from collections.abc import Iterable, Iterator

import click

from drmon.api.job_ids import shown_id
from drmon.api.wording import PLAIN
from drmon.display import units
from drmon.display.jobs import COLOURS, WAITING, detail, state_of
from drmon.display.requests import changes
from drmon.display.steps import step_hint
from drmon.display.table import GAP, escape_controls, marked_total
from drmon_schemas.enums import PLACED, TERMINATED, Event, JobState, SubState, Total
from drmon_schemas.jobs import JobEvent, JobSummary
from drmon_schemas.units import duration, size
from drmon_schemas.wording import Wording

#: How many jobs' last states are kept to compare with, at about 3 kB each.
MAX_TRACKED_JOBS = 20_000
#: Slurm's reasons for a job that only waits its turn. They alternate as the queue moves.
_ROUTINE_REASONS = frozenset({None, "None", "Priority", "Resources", "JobArrayTaskLimit"})
#: What a job passes through at each start. A job with no process yet is idle.
_PASSING = frozenset({"starting", "idle"})


class EventFormatter:
    """Remembers each job's last state to show what changed, since an event has only the new one."""

    def __init__(
        self,
        jobs: Iterable[JobSummary] = (),
        sequence: int = 0,
        words: Wording = PLAIN,
        *,
        everything: bool = False,
    ) -> None:
        """`jobs` is a listing that reflects the events up to `sequence`."""
        self._last = {job.job_uid: (sequence, job) for job in jobs}
        self._words, self._everything = words, everything

    def line(self, event: JobEvent) -> str | None:
        """None for a change that nobody would notice."""
        sequence, last = self._last.pop(event.job.job_uid, (0, None))
        self._last[event.job.job_uid] = event.sequence, event.job
        if len(self._last) > MAX_TRACKED_JOBS:
            del self._last[next(iter(self._last))]
        job, before = event.job, last if sequence < event.sequence else None
        news = list(_alterations(event, before, self._words))
        if event.event is Event.ATTRIBUTE_CHANGE:
            news += _news(before, job, self._words)
            if self._everything and before:
                news += _differences(_minutiae(before), _minutiae(job))
            is_shown = bool(news)
            news = news or list(_state_details(job))
        else:
            # An array's own record turns RUNNING only when its last task starts.
            is_shown = bool(news) or not (job.array and job.job_state is JobState.RUNNING)
            news = [*_state_details(job), *news]
        return _line(event, news) if is_shown or self._everything else None


def _line(event: JobEvent, details: list[str]) -> str:
    job = event.job
    state = click.style(units.marked(job.job_state, stale=job.stale), fg=COLOURS.get(job.job_state))
    if event.event is not Event.NEW_STATE:
        state += " (moved)" if event.event is Event.MIGRATED else " (updated)"
    elif event.previous_state:
        state = f"{event.previous_state} -> {state}"
    names = shown_id(job), job.job_owner, job.job_name
    who = [escape_controls(units.or_unknown(name)) for name in names]
    when = units.timestamp(event.time), f"#{event.sequence}"
    return GAP.join([*when, *who, state, escape_controls(", ".join(details))]).rstrip()


def _state_details(job: JobSummary) -> Iterator[str]:
    yield from (phrase for phrase in detail(job) if phrase not in _PASSING)
    if job.job_state in PLACED and job.allocated_machines:
        if len(job.attempts) > 1 and (cause := job.attempts[-2].cause):
            yield f"last attempt: {units.cause(cause)}"
        yield f"on {units.some_hosts(job.allocated_machines)}"
        return
    if job.job_state in TERMINATED and job.wallclock_time is not None:
        yield f"ran {duration(job.wallclock_time)}"
    if job.cpu_time is not None:
        yield f"CPU {marked_total(job, Total.CPU_TIME, units.cpu_time)}"


def _alterations(event: JobEvent, before: JobSummary | None, words: Wording) -> Iterator[str]:
    """This event's alterations. The daemon gives an alteration and its event the same time."""
    known = before.alterations if before else []
    new = [each for each in event.job.alterations if each.when == event.time and each not in known]
    return (f"{change.name} {change.old} -> {change.new}" for change in changes(new, words))


def _news(before: JobSummary | None, job: JobSummary, words: Wording) -> list[str]:
    """What a person would want to hear of a job whose state is the same."""
    if before is None:
        return _notable(job) if job.job_state not in TERMINATED else []
    if before.attempt != job.attempt:
        return list(_state_details(job))
    old, new = _notable(before), _notable(job)
    if job.job_state in TERMINATED:
        return new if new != old else []
    news = [phrase for phrase in new if phrase not in old]
    if not news and job.job_state in WAITING:
        news = [f"no longer {phrase}" for phrase in old if phrase not in new]
    cleared = [kind for kind in before.finding_kinds if kind not in job.finding_kinds]
    news += [f"finding {kind} cleared" for kind in cleared]
    return news + list(_differences(_attributes(before, words), _attributes(job, words)))


def _notable(job: JobSummary) -> list[str]:
    """The phrases for why the job is in its state, less those that come and go by themselves."""
    if state_of(job) in TERMINATED:
        return detail(job)
    if job.array and not job.task_count:
        return []
    sub_state = job.job_sub_state != SubState.STARTING and units.cause(job.job_sub_state)
    reason = job.annotation not in _ROUTINE_REASONS and job.annotation
    findings = [f"finding {kind}" for kind in job.finding_kinds]
    return [phrase for phrase in (*step_hint(job), sub_state, reason, *findings) if phrase]


def _differences(old: dict[str, object], new: dict[str, object]) -> Iterator[str]:
    for name in old | new:
        if old.get(name) != new.get(name):
            yield f"{name} {units.or_unknown(old.get(name))} -> {units.or_unknown(new.get(name))}"


def _attributes(job: JobSummary, words: Wording) -> dict[str, object]:
    attributes: dict[str, object] = {
        "owner": job.job_owner,
        **{f"context.{key}": value for key, value in (job.context or {}).items()},
    }
    if job.array_remainder:
        # The count of held tasks also falls as an array drains.
        attributes["held tasks"] = "some" if job.held_task_count else "none"
    elif job.job_state in PLACED:
        attributes[f"{words.slot}s"] = job.slots
        attributes[f"{words.host}s"] = units.some_hosts(job.allocated_machines)
    return attributes


def _minutiae(job: JobSummary) -> dict[str, object]:
    """The other values whose change can cause an event."""
    if job.array_remainder:
        return {"waiting tasks": job.task_count}
    if job.finish_time is None:
        return {}
    return {
        "CPU": marked_total(job, Total.CPU_TIME, units.cpu_time),
        "peak memory": marked_total(job, Total.PEAK_MEMORY, size),
        "read": marked_total(job, Total.READ_BYTES, size),
        "written": marked_total(job, Total.WRITTEN_BYTES, size),
    }

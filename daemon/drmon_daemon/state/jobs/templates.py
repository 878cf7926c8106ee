"""Keeps a job's requests as submitted and as they are now, and the alterations between them."""

from collections.abc import Iterator

from msgspec.structs import fields

from drmon_daemon.state.model import Job
from drmon_schemas.base import Value
from drmon_schemas.enums import Original
from drmon_schemas.jobs import Alteration, JobTemplate
from drmon_schemas.reports import JobReport

MAX_ALTERATIONS = 500

_KNOWLEDGE = list(Original)
_MAPS = ("hard", "soft", "job_environment")
_SCALARS = [
    (field.name, field.encode_name)
    for field in fields(JobTemplate)
    if field.name not in (*_MAPS, "hard_values", "soft_values", "drms_specific")
]


def note_template(job: Job, before: JobTemplate | None, report: JobReport, now: float) -> None:
    """Record any alterations. `before` is the template that the last poll showed."""
    changes: list[tuple[str, Value, Value]] = []
    submitted = report.submitted or report.current
    better = _KNOWLEDGE.index(report.original) > _KNOWLEDGE.index(job.original)
    learned = better and submitted is not None and not job.alterations
    if learned:
        job.submitted, job.original = submitted, report.original
    # An end record may have come before the first poll, and shown only some of the changes.
    if report.submitted and (learned or not job.polled) and (first := before or report.current):
        changes += _unlisted(job, first)
    if before and report.current and before != report.current:
        changes += differences(before, report.current)
    if changes:
        added = [Alteration(field=key, old=old, new=new, when=now) for key, old, new in changes]
        job.alterations = (job.alterations + added)[-MAX_ALTERATIONS:]


def _unlisted(job: Job, first: JobTemplate) -> Iterator[tuple[str, Value, Value]]:
    """The changes made before `first` was seen that are not yet among the job's alterations."""
    if job.submitted is None:
        return
    # A job never loses its command, so a template without one is an end record's partial one.
    partial = job.submitted.remote_command is not None and first.remote_command is None
    latest = {change.field: change.new for change in job.alterations}
    for key, old, new in differences(job.submitted, first, job.original is Original.KNOWN):
        shown = new is not None or key.startswith(("hard.", "soft.")) or not partial
        if shown and not _same(key, latest.get(key, old), new):
            yield key, latest.get(key, old), new


def _same(key: str, old: Value, new: Value) -> bool:
    """The order of a list of queues means nothing, and an accounting record may sort it."""
    if key == "queueName" and isinstance(old, str) and isinstance(new, str):
        return set(old.split(",")) == set(new.split(","))
    return old == new


def differences(
    old: JobTemplate, new: JobTemplate, old_is_whole: bool = True
) -> Iterator[tuple[str, Value, Value]]:
    """Each changed field. Unless `old_is_whole`, None in `old` means unknown rather than unset."""
    for name, key in _SCALARS:
        was, is_now = getattr(old, name), getattr(new, name)
        # Whether arguments are shown is a setting of the agent, not a request of the job.
        hidden = name == "args" and None in (was, is_now)
        if not _same(key, was, is_now) and not hidden and (old_is_whole or was is not None):
            yield key, was, is_now
    for name in ("hard", "soft"):
        texts = getattr(old, name), getattr(new, name)
        if None not in texts:
            values = getattr(old, f"{name}_values") or {}, getattr(new, f"{name}_values") or {}
            for key in sorted(texts[0].keys() | texts[1].keys()):
                respelled = key in values[0] and values[0][key] == values[1].get(key)
                if texts[0].get(key) != texts[1].get(key) and not respelled:
                    yield f"{name}.{key}", texts[0].get(key), texts[1].get(key)
    if old.job_environment is not None and new.job_environment is not None:
        for key in sorted(old.job_environment.keys() | new.job_environment.keys()):
            was, is_now = old.job_environment.get(key), new.job_environment.get(key)
            if was != is_now:
                yield f"jobEnvironment.{key}", was, is_now
    for key in sorted(old.drms_specific.keys() | new.drms_specific.keys()):
        was, is_now = old.drms_specific.get(key), new.drms_specific.get(key)
        if was != is_now and (old_is_whole or was is not None):
            yield f"drmsSpecific.{key}", was, is_now

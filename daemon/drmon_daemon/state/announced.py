"""Keeps each job's findings topic in step with the job."""

from drmon_daemon.state.cluster import Changes, Cluster, FindingsChange
from drmon_daemon.state.job_index import EVICT_AFTER, topic_id
from drmon_daemon.state.jobs.events import changing
from drmon_daemon.state.model import Job
from drmon_daemon.state.signs_model import Announced
from drmon_schemas.enums import PLACED
from drmon_schemas.findings import Findings, FindingsEvent


def is_followed(job: Job) -> bool:
    """Whether the job's findings are announced: it runs, or it is an array that has not ended."""
    return job.array.ended_at is None if job.array else job.state in PLACED


def announce(cluster: Cluster, job: Job, found: Findings, now: float) -> None:
    """Send an event if the kinds differ from those last sent."""
    before = job.announced.kinds if job.announced else []
    kinds = list(dict.fromkeys(finding.kind for finding in found.findings))
    if kinds == before:
        return
    event = FindingsEvent(
        job_id=found.job_id,
        job_uid=found.job_uid,
        findings=found.findings,
        unjudged=found.unjudged,
        time=now,
        job_owner=job.owner,
        appeared=[kind for kind in kinds if kind not in before],
        cleared=[kind for kind in before if kind not in kinds],
    )
    if job.announced and job.announced.owner != job.owner:
        _withdraw(cluster.changes, job, now)
    with changing(cluster, job, now):
        job.announced = Announced(job.owner, topic_id(job), kinds)
    expires = None if kinds else now + EVICT_AFTER
    cluster.changes.findings.append(FindingsChange(job.owner, topic_id(job), event, expires))


def settle(changes: Changes, now: float) -> None:
    """Clear the topics of jobs that have stopped running, in the commit that saves their ends."""
    for job in changes.jobs.values():
        if job.announced and not is_followed(job):
            _withdraw(changes, job, now)


def _withdraw(changes: Changes, job: Job, now: float) -> None:
    assert job.announced
    changes.findings.append(FindingsChange(job.announced.owner, job.announced.topic_id, None, now))
    job.announced = None

"""Writes the parts of tasks that hold mpirun's ranks into `Job.parts`."""

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.model import Job, Source
from drmon_daemon.state.usage import activity, one_record
from drmon_daemon.state.usage.job_lookup import record_key
from drmon_schemas.jobs import TaskUsage


def write_parts(
    cluster: Cluster, job: Job, parts: list[TaskUsage], offset: float, now: float, *, most: int
) -> None:
    """A part shows only beside its whole task, so its host's place in the job needs no check.

    `most` limits the job's records of both kinds.
    """
    host = cluster.host(parts[0].machine_name)
    records = job.parts.setdefault(host.name, {})
    for part in parts:
        if (record := records.get(key := record_key(Source.HOST, part))) is None:
            if job.record_count >= most:
                cluster.losses["limit"] += 1
                continue
            record = records[key] = one_record.new_record(job, Source.HOST, part, offset, now)
        one_record.update(record, part, offset, now)
        one_record.note_reading(record, host, now)
        activity.note_pace(cluster, job, record, host.interval)
        if part.finish_time is not None:
            cluster.changes.jobs[job.number] = job
    cluster.jobs.mark_unsaved(job)

"""How much of a job's latest attempt its hosts' samples cover."""

import math

from drmon_daemon.state.model import Job, Source, short_name

#: Sampled figures count only if the samples cover at least this part of the tasks' lives.
LEAST_COVERAGE = 0.75


class SampleCoverage:
    """Valid for as long as the job has the same task records and attempts."""

    def __init__(self, job: Job) -> None:
        self._job, host = job, Source.HOST
        records = (record for record in job.task_records.values() if record.source is host)
        #: The host agents' records of the latest attempt.
        self.records = list(filter(job.is_of_last_attempt, records))
        sampled = set(map(short_name, {record.usage.machine_name for record in self.records}))
        self._unsampled_hosts = tuple(job.attempts[-1].hosts - sampled) if job.attempts else ()

    def through(self) -> float | None:
        """Every running task has been sampled at or after this time. None if no task runs."""
        times = [record.seen for record in self.records if record.usage.finish_time is None]
        return min(times) if times else None

    def covers_hosts(self) -> bool:
        """Whether every host has sent the job's tasks, or has said that it runs none."""
        job = self._job
        if job.overflowed or not self.records:
            return False
        return job.idle_machines.issuperset(self._unsampled_hosts)

    def unmeasured_times(self) -> list[tuple[float, float]]:
        """The lives of the tasks that their hosts saw, but could not measure."""
        return [
            (r.began, math.inf if r.usage.finish_time is None else r.usage.finish_time + r.offset)
            for r in self.records
            if r.usage.cpu_time is None
        ]

    def covers_allocation(self) -> bool:
        """Whether every task is measured, so that the samples are not just a part of the job."""
        return self.covers_hosts() and not self.unmeasured_times()

    def covers(self, start: float, stop: float) -> bool:
        """Whether timely samples cover enough of an attempt that ran between these times."""
        if not self.covers_allocation():
            return False
        records, everything = self.records, self._job.task_records.values()
        lived = sum([(stop if r.usage.finish_time is None else r.seen) - r.began for r in records])
        # An allocation is idle before its first task, unless accounting shows unsampled tasks.
        if len(everything) > len(records) and any(
            record.source is Source.ACCOUNTING and not record.step for record in everything
        ):
            lived = max(lived, stop - start)
        watched = sum([record.watched for record in records])
        return watched > 0 and watched >= LEAST_COVERAGE * lived

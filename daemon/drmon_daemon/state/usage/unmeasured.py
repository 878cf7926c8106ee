"""Tells jobs that are idle on a host from jobs that the host's agent cannot measure.

An agent may fail to find jobs, as under a newer release of the batch system. The scheduler's
figures then stand in. A master host that sees no process of its job may be failing in this way, so
the scheduler is asked for that host's figures too.
"""

from collections import Counter
from collections.abc import Iterator

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.model import TIME_TOLERANCE, Job, Source, short_name
from drmon_daemon.state.senders.liveness import MISSED_INTERVALS
from drmon_schemas.delivery import Sample
from drmon_schemas.enums import JobState
from drmon_schemas.jobs import TaskUsage

#: An agent has this long, plus a few of its intervals, to find a job. A prolog may run first.
GRACE = 30.0
#: A job with this many CPU seconds by the scheduler's count has run more than a prolog.
LEAST_WORK = 2.0
_CHECK_INTERVAL = 5.0
#: A scheduler agent sends a machine's figures for a poll or two after they were last wanted.
_LINGER = 120.0


class Unmeasured:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._checked = 0.0
        #: By machine and job number: since when the machine's agent has seen nothing of the job.
        self._unseen: dict[tuple[str, int], float] = {}
        #: The machines whose figures the scheduler is asked for, although they have an agent.
        self.wanted: set[str] = set()
        self._last_wanted: dict[str, float] = {}
        #: By machine: the ids of the jobs that its agent calls idle, though they are not.
        self._busy: dict[str, set[str]] = {}
        #: By machine and job number: since when the machine's agent has had no trace of the job.
        self._untraced_since: dict[str, dict[int, float]] = {}

    def note_idle_jobs(self, machine: str, sample: Sample, now: float) -> None:
        """Record which jobs a host's sample shows to have no process there."""
        cluster, busy = self._cluster, self._busy.get(machine, ())
        untraced = self._untraced_jobs(machine, sample.traced_job_ids, now)
        if idle := [job_id for job_id in sample.idle_job_ids + untraced if job_id not in busy]:
            cluster.idle_jobs[machine] = frozenset(idle)
        else:
            cluster.idle_jobs.pop(machine, None)

    def mark_idle_jobs(self, machine: str) -> None:
        """Count the host as measured for its idle jobs, which its sample may just have created."""
        cluster, host = self._cluster, short_name(machine)
        for job_id in cluster.idle_jobs.get(machine, ()):
            job = cluster.newest(job_id)
            if job and job.ended_at is None and host not in job.idle_machines:
                job.idle_machines.add(host)
                cluster.jobs.mark_unsaved(job)

    def _untraced_jobs(self, machine: str, traced: list[str] | None, now: float) -> list[str]:
        """The jobs that hold slots on a host whose agent has no trace of them.

        Such a job may just have ended, so it is idle only once a later poll still shows it there.
        """
        cluster, before = self._cluster, self._untraced_since.pop(machine, {})
        if traced is None:
            return []
        known, idle = set(traced), []
        for job in cluster.jobs.on_machine(machine):
            if job.job_id not in known and job.agent and job.is_scheduled:
                since = before.get(job.number, now)
                self._untraced_since.setdefault(machine, {})[job.number] = since
                if agent := cluster.schedulers.get(job.agent.name):
                    polled = (agent.last_success or 0) - (agent.poll_duration or 0)
                    if polled > since + TIME_TOLERANCE:
                        idle.append(job.job_id)
        return idle

    def check(self, now: float) -> None:
        if 0 <= now - self._checked < _CHECK_INTERVAL:
            return
        cluster, counts = self._cluster, Counter[str]()
        self._checked, self.wanted, self._busy = now, set(), {}
        for name in self._untraced_since.keys() - cluster.hosts.keys():
            del self._untraced_since[name]
        self._unseen = {key: self._unseen.get(key, now) for key in self._find_unseen()}
        for (name, number), since in self._unseen.items():
            if now - since < GRACE + MISSED_INTERVALS * cluster.hosts[name].interval:
                continue
            job = cluster.jobs[number]
            if _scheduler_sees_work(job, name):
                self._mark_busy(job, name)
            elif job.job_id in cluster.idle_jobs.get(name, ()) or _has_figures(job, name):
                if job.attempts[-1].machines[0].machine_name == name:
                    self.wanted.add(name)
                continue
            self.wanted.add(name)
            counts[name] += 1
        cluster.outdated_machines.update(n for n, _ in counts.items() ^ cluster.unmeasured.items())
        cluster.unmeasured = dict(counts)
        lately = {name: time for name, time in self._last_wanted.items() if now - time < _LINGER}
        self._last_wanted = lately | dict.fromkeys(self.wanted, now)

    def is_needless(self, task: TaskUsage) -> bool:
        """Whether a scheduler's task is superseded by its host's own figures."""
        name = task.machine_name
        job = self._cluster.newest(task.job_id) if name in self._last_wanted else None
        return job is not None and not self._cluster.host_is_silent(name) and name in _seen_on(job)

    def _find_unseen(self) -> Iterator[tuple[str, int]]:
        cluster, seen = self._cluster, dict[int, set[str]]()
        for name, host in cluster.hosts.items():
            for number in () if host.silent else cluster.jobs.slots_on(name):
                job = cluster.jobs[number]
                # Nearly every job holds memory there, which saves a look at its tasks.
                if not job.memory_by_host.get(name) and _should_be_seen(cluster, job):
                    if number not in seen:
                        seen[number] = _seen_on(job)
                    if name not in seen[number]:
                        yield name, number

    def _mark_busy(self, job: Job, name: str) -> None:
        cluster = self._cluster
        self._busy.setdefault(name, set()).add(job.job_id)
        if name in cluster.idle_jobs:
            cluster.idle_jobs[name] -= {job.job_id}
        if short_name(name) in job.idle_machines:
            job.idle_machines.remove(short_name(name))
            cluster.changes.jobs[job.number] = job


def _should_be_seen(cluster: Cluster, job: Job) -> bool:
    """Whether the job should have processes. One with a sub-state is being started or ended."""
    running = job.state is JobState.RUNNING and job.report and not job.report.job_sub_state
    return bool(job.is_scheduled and running and job.attempts) and not cluster.agent_is_silent(job)


def _tasks(job: Job, source: Source) -> Iterator[TaskUsage]:
    records = job.task_records.values()
    return (r.usage for r in records if r.source is source and job.is_of_last_attempt(r))


def _seen_on(job: Job) -> set[str]:
    """The machines whose agents have measured a process of the job's last attempt."""
    return {
        task.machine_name
        for task in _tasks(job, Source.HOST)
        if task.cpu_time or (task.cpu_time is not None and (task.processes or task.peak_memory))
    }


def _has_figures(job: Job, name: str) -> bool:
    tasks = _tasks(job, Source.HOST)
    return any(task.machine_name == name and task.cpu_time is not None for task in tasks)


def _scheduler_sees_work(job: Job, name: str) -> bool:
    here = (t for t in _tasks(job, Source.SCHEDULER) if t.machine_name == name)
    return sum(task.cpu_time or 0.0 for task in here) >= LEAST_WORK

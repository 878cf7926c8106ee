"""Counts a host's usage for a scheduler's job only once the job has been placed on that host.

Usage can arrive before the poll that shows its attempt. Until that poll it is kept in
`Job.unplaced`, where it adds to no total.
"""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from drmon_daemon.state.bounds import known_max, known_sum
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.figures import series
from drmon_daemon.state.model import TIME_TOLERANCE, Attempt, Job, Source, TaskRecord, short_name
from drmon_schemas.enums import Scope, SubState
from drmon_schemas.topics import Kind, Sender


class Placement:
    """The hosts on which a job may have run. Valid until the job changes."""

    def __init__(self, cluster: Cluster, job: Job) -> None:
        self._cluster, self._job = cluster, job
        self._named: dict[str, bool] = {}

    def allows(self, machine: str, began: float) -> bool:
        """Whether that host's figures count for a task that began then."""
        cluster, job = self._cluster, self._job
        if job.agent is None or job.agent.kind is Kind.HOST:
            return True
        if job.number in cluster.jobs.slots_on(machine):
            return True
        if machine not in self._named:
            self._named[machine] = machine in self._names or any(
                _is_spelling(cluster, job, machine, name) for name in self._names
            )
        return self._named[machine] or (_hosts_unknown(job, began) and self._is_listed(machine))

    @cached_property
    def _names(self) -> set[str]:
        """The hosts that any poll or record has put the job on."""
        attempts = self._job.attempts
        names = {share.machine_name for attempt in attempts for share in attempt.all_machines}
        names.update(a.end.machine_name for a in attempts if a.end and a.end.machine_name)
        for record in self._job.task_records.values():
            if record.source is not Source.HOST:
                names.add(record.usage.machine_name)
                names.update(record.step.machines if record.step else ())
        return names

    def _is_listed(self, machine: str) -> bool:
        """Whether the scheduler lists the host, or lists no hosts and so rules none out."""
        if (own := self._cluster.hosts.get(machine)) and own.listed:
            return True
        spellings = self._listed.get(short_name(machine), ())
        return not self._listed or any(map(self._cluster.host_is_silent, spellings))

    @cached_property
    def _listed(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for host in self._cluster.hosts.values():
            if host.listed:
                names.setdefault(short_name(host.name), []).append(host.name)
        return names


def _is_spelling(cluster: Cluster, job: Job, machine: str, name: str) -> bool:
    """Whether `machine` is the host `name` in another domain or case, and no other host may be."""
    short = short_name(name)
    if short_name(machine) != short:
        return False
    if all((host := cluster.hosts.get(each)) and host.listed for each in (machine, name)):
        return False
    others = [name, *(other for other in job.memory_by_host if short_name(other) == short)]
    return all(other == machine or cluster.host_is_silent(other) for other in others)


def _hosts_unknown(job: Job, began: float) -> bool:
    """Whether a task may belong to an attempt whose hosts no poll or record has given."""
    attempts = job.attempts
    for index, attempt in enumerate(attempts):
        following = next((a.dispatched for a in attempts[index + 1 :] if a.dispatched), None)
        if _lacks_hosts(attempt) and (following is None or began < following + TIME_TOLERANCE):
            return True
    # The job left the queue between two polls, and nothing says whether it ran.
    waited = not attempts or (attempts[-1].left is not None and job.current_attempt is None)
    cancelled = job.end is not None and job.end.sub_state == SubState.CANCELLED
    return waited and job.gone_at is not None and not (cancelled or job.emptied)


def _lacks_hosts(attempt: Attempt) -> bool:
    if not attempt.machines:
        return True
    # The summary record of a parallel job names only its master's host.
    summary = attempt.end is not None and attempt.end.scope is Scope.TASK_OR_ATTEMPT
    granted = known_sum(share.slots for share in attempt.machines)
    return summary and (granted is None or granted < (attempt.slots or 0))


def note_unplaced(cluster: Cluster, job: Job, machine: str, now: float) -> None:
    """Start the wait after which a machine's unplaced usage is logged as refused."""
    if machine not in job.refused_machines:
        cluster.unplaced_since.setdefault(job.number, now)


def note_naming(cluster: Cluster, job: Job, now: float) -> None:
    """Check the usage that arrived before the job had an agent, now that it has one."""
    assert job.agent
    unknown = (job.usage_senders - {job.agent.name}) & cluster.schedulers.keys()
    job.usage_senders = set()
    before = len(job.task_records)
    if unknown:
        job.task_records = {k: r for k, r in job.task_records.items() if r.source is Source.HOST}
        what = f"usage of job {job.job_id}"
        cluster.refuse(before - len(job.task_records), f"schedulers/{min(unknown)}", what)
    for key in _judged(cluster, job, job.task_records, placed=False):
        record = job.unplaced[key] = job.task_records.pop(key)
        note_unplaced(cluster, job, record.usage.machine_name, now)
        job.memory_by_host.pop(record.usage.machine_name, None)
    if len(job.task_records) < before:
        job.peak_memory, job.series = known_sum(job.memory_by_host.values()), None
        # A job that was announced from its usage alone has shown its total, which must not fall.
        job.cpu_floor = job.cpu_floor if job.state else None
        _add_to_series(cluster, job, job.task_records.values())


def review(cluster: Cluster, job: Job) -> None:
    """Count the unplaced usage whose host the job's last change has allowed."""
    keys = _judged(cluster, job, job.unplaced, placed=True)
    records = {key: job.unplaced.pop(key) for key in keys}
    job.task_records |= records
    _add_to_series(cluster, job, records.values())


def _judged(
    cluster: Cluster, job: Job, records: dict[str, TaskRecord], *, placed: bool
) -> list[str]:
    """The keys of the hosts' records that are placed or, if `placed` is False, that are not."""
    allows = Placement(cluster, job).allows
    own = ((key, record) for key, record in records.items() if record.source is Source.HOST)
    return [key for key, record in own if allows(record.usage.machine_name, record.began) == placed]


def _add_to_series(cluster: Cluster, job: Job, counted: Iterable[TaskRecord]) -> None:
    """Add newly counted records to the job's series and memory, as one sample each."""
    records = [r for r in counted if r.source is Source.HOST and job.is_of_last_attempt(r)]
    held: dict[str, int] = {}
    for record in sorted(records, key=lambda record: record.began):
        usage, host = record.usage, cluster.hosts.get(record.usage.machine_name)
        if usage.cpu_time is not None and host:
            since = min(record.began, record.seen)
            series.note_cpu(job, usage.cpu_time, since, record.seen, host.interval)
        if usage.finish_time is None and usage.memory is not None:
            held[usage.machine_name] = known_sum((held.get(usage.machine_name), usage.memory)) or 0
    if held and job.holds_slots:
        job.memory_by_host |= held
        total = known_sum(job.memory_by_host.values()) or 0
        job.peak_memory = known_max(job.peak_memory, total)
        series.note_memory(job, total, max(record.seen for record in records))


def report_refusals(cluster: Cluster, now: float) -> None:
    """Count and log the usage that is still unplaced after a poll and the grace period."""
    for number, since in list(cluster.unplaced_since.items()):
        job = cluster.jobs.get(number)
        if job and job.unplaced and not _has_had_time(cluster, job, since, now):
            continue
        del cluster.unplaced_since[number]
        if job is None:
            continue
        counts = Counter(record.usage.machine_name for record in job.unplaced.values())
        for machine in counts.keys() - job.refused_machines:
            job.refused_machines.add(machine)
            cluster.jobs.mark_unsaved(job)
            what = f"usage of job {job.job_id}, which the scheduler has not placed there"
            cluster.refuse(counts[machine], str(Sender(Kind.HOST, machine)), what)


def _has_had_time(cluster: Cluster, job: Job, since: float, now: float) -> bool:
    poll = cluster.polls.get(job.agent.name) if job.agent else None
    polled = poll is not None and (poll.current_as_of or 0) > since
    return polled and now - since >= cluster.end_grace and not cluster.agent_is_silent(job)

"""Notes which jobs on a host wait for CPUs that others take, and who those others are."""

from typing import NamedTuple

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.figures.demand import BUSY, cpu_mask, present_demand
from drmon_daemon.state.model import Host, Job, TaskRecord
from drmon_daemon.state.signs_model import Crowder, Crowding, JobRef

MAX_CROWDERS = 3
#: Neighbours that make up less than this part of the load are not named for it.
LEAST_PART = 0.1


class _Load(NamedTuple):
    job: Job
    slots: int | None
    used: float
    wanted: float
    #: The CPUs that its busy tasks may run on.
    mask: int

    @property
    def overreaches(self) -> bool:
        return self.slots is not None and _exceeds(self.wanted, self.slots)


def _exceeds(wanted: float, cpus: int) -> bool:
    return wanted > 1.25 * cpus + 0.5


def note_crowding(
    cluster: Cluster, host: Host, jobs: list[tuple[Job, list[TaskRecord]]], now: float
) -> None:
    """`jobs` are those in the host's sample, each with its running tasks there."""
    strays = [each for each in host.strays or () if (each.cpus or 0) >= BUSY]
    if strays:
        cpus = {each.owner: each.cpus or 0.0 for each in strays}
        for job in cluster.jobs.on_machine(host.name):
            if job.owner in cpus and job.attempts and len(job.attempts[-1].machines) > 1:
                signs = job.open_signs()
                signs.strays_on, signs.strays_at = host.name, now
                signs.stray_time += cpus[job.owner] * host.interval
    most = cluster.site.thresholds.most_delay
    if not [r for _, own in jobs for r in own if (r.usage.run_queue_wait or 0) >= most]:
        return
    loads = [_load(job, _slots(cluster, host, job), records) for job, records in jobs]
    loads = [load for load in loads if load.wanted >= BUSY]
    everywhere = host.cpus or 0
    greedy = [load for load in loads if load.overreaches]
    pinned = [load for load in loads if 0 < load.mask.bit_count() < everywhere]
    for load in loads:
        delay = 1 - load.used / load.wanted
        own_fault = load.overreaches or _exceeds(load.wanted, load.mask.bit_count())
        if delay < most or own_fault or not load.mask:
            continue
        found = [
            Crowder(other.job.ref, other.wanted, other.slots)
            for other in greedy
            if other.mask & load.mask
        ]
        if load.mask.bit_count() < everywhere:
            found += [
                Crowder(other.job.ref, other.wanted, other.slots, pinned=True)
                for other in pinned
                if other is not load and not other.overreaches and _collide(load, other)
            ]
        found += [Crowder(JobRef("", each.owner), each.cpus or 0.0, None) for each in strays]
        # The threads that must be in line for these CPUs, to cause that delay.
        in_line = load.mask.bit_count() * delay / max(0.01, 1 - delay)
        if sum(crowder.cpus for crowder in found) >= LEAST_PART * in_line > 0:
            found.sort(key=lambda crowder: -crowder.cpus)
            _note(load.job, host, delay, found[:MAX_CROWDERS], now)


def _slots(cluster: Cluster, host: Host, job: Job) -> int | None:
    if job.is_scheduled:
        return cluster.jobs.slots_on(host.name).get(job.number)
    # A local job's one slot is no request. On a scheduler's host, it has none.
    return 0 if host.listed and job.agent else None


def _load(job: Job, slots: int | None, records: list[TaskRecord]) -> _Load:
    used = wanted = 0.0
    mask = 0
    for record in records:
        if record.activity and (demand := present_demand(record)):
            used += record.activity.cpu_rate or 0.0
            wanted += demand
            mask |= cpu_mask(record.usage.cpu_affinity) if demand >= BUSY else 0
    return _Load(job, slots, used, wanted, mask)


def _collide(one: _Load, other: _Load) -> bool:
    cpus = (one.mask | other.mask).bit_count()
    return bool(one.mask & other.mask) and _exceeds(one.wanted + other.wanted, cpus)


def _note(job: Job, host: Host, delay: float, crowders: list[Crowder], now: float) -> None:
    spells = job.open_signs().crowding
    spell = spells.setdefault(host.name, Crowding(now - host.interval))
    seconds = min(max(0.0, now - spell.latest), host.interval)
    spell.seconds += seconds
    spell.lost += seconds * delay
    spell.latest, spell.crowders = now, crowders

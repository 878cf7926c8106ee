"""Machines, reservations and queues as users see them. Occupancy is derived here."""

from collections.abc import Container, Iterable

from msgspec.structs import replace

from drmon_daemon.state.bounds import total_slots
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.job_index import by_machine, slots_by_machine
from drmon_daemon.state.model import Host, Job, Reservation
from drmon_daemon.state.resources.reservations import counted_since, reserved_time, used_time
from drmon_daemon.state.senders.liveness import has_agent, is_powered_down
from drmon_daemon.state.views.suspicion import suspicion
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.enums import JobState
from drmon_schemas.resources import (
    MachineInfo,
    MachineReservation,
    QueueInfo,
    ReservationInfo,
    SlotInfo,
)
from drmon_schemas.topics import Kind


def reservation_info(cluster: Cluster, reservation: Reservation) -> ReservationInfo:
    info = reservation.info
    jobs = cluster.jobs.in_reservation(info.reservation_id)
    used: dict[str, int | None] = {}
    for job in jobs:
        for machine, slots in slots_by_machine(job).items():
            used[machine] = total_slots([used.get(machine, 0), slots])
    order = {share.machine_name: rank for rank, share in enumerate(info.reserved_machines)}
    names = sorted(used, key=lambda name: (order.get(name, len(order)), name))
    return replace(
        info,
        used_slots=total_slots(used.values()),
        used_machines=[SlotInfo(name, used[name]) for name in names],
        reserved_slot_time=reserved_time(reservation, cluster.clock),
        used_slot_time=used_time(cluster, reservation, cluster.clock),
        counted_since=counted_since(reservation),
        job_ids=_ids(jobs),
        stale=cluster.scheduler_is_stale(reservation.listed_by),
    )


def _reservations(cluster: Cluster, names: Container[str]) -> dict[str, list[MachineReservation]]:
    """The reservations on each of these machines, and perhaps on others."""
    shares: dict[str, list[MachineReservation]] = {}
    for reservation in cluster.reservations.values():
        reserved = reservation.info.reserved_machines
        if not any(share.machine_name in names for share in reserved):
            continue
        info = reservation_info(cluster, reservation)
        used = {share.machine_name: share.slots for share in info.used_machines}
        for share in info.reserved_machines:
            shares.setdefault(share.machine_name, []).append(
                MachineReservation(
                    reservation_id=info.reservation_id,
                    reservation_name=info.reservation_name,
                    owner=info.owner,
                    reservation_state=info.reservation_state,
                    reserved_slots=share.slots,
                    used_slots=used.get(share.machine_name, 0),
                )
            )
    return shares


def machine_infos(cluster: Cluster, names: Iterable[str]) -> list[MachineInfo]:
    """The named machines, leaving out any that are unknown."""
    hosts = {name: cluster.hosts[name] for name in names if name in cluster.hosts}
    shares = _reservations(cluster, hosts)
    return [_machine_info(cluster, h, shares.get(name, [])) for name, h in hosts.items()]


def slots_used(cluster: Cluster, host: Host, state: JobState | None = None) -> int | None:
    """The slots that jobs hold on a host; with `state`, only the jobs in that state."""
    counted = []
    for number, slots in cluster.jobs.slots_on(host.name).items():
        job = cluster.jobs[number]
        # A local job takes none of a scheduler's slots.
        local = job.agent is not None and job.agent.kind is Kind.HOST
        if not (local and host.listed) and (state is None or state is job.state):
            counted.append(slots)
    return total_slots(counted)


def memory_used(host: Host) -> int | None:
    return None if host.silent else host.memory_used


def memory_allocated(cluster: Cluster, host: Host) -> int | None:
    """The scheduler's own figure or, where it gives none, the sum over the host's jobs."""
    if host.listed is None or cluster.scheduler_is_stale(host.listed_by):
        return None
    if host.listed.memory_allocated is not None:
        return host.listed.memory_allocated
    total = 0
    for job in cluster.jobs.on_machine(host.name):
        if job.is_scheduled:
            attempt = job.current_attempt
            # Nothing says how a job's memory is divided among several hosts.
            if (
                attempt is None
                or attempt.planned_memory is None
                or len(by_machine(attempt.machines)) > 1
            ):
                return None
            total += attempt.planned_memory
    return min(total, MAX_COUNT)


def stray_processes(host: Host) -> int | None:
    if host.silent or host.strays is None:
        return None
    return min(sum([each.processes for each in host.strays]), MAX_COUNT)


def scheduler_has_listed(cluster: Cluster) -> bool:
    return any(agent.listed and not agent.restricted for agent in cluster.schedulers.values())


def _machine_info(cluster: Cluster, host: Host, shares: list[MachineReservation]) -> MachineInfo:
    """The hardware is as the host's agent reports it, and the slots as the scheduler does."""
    facts, listed = host.facts, host.listed
    hardware = facts or listed or MachineInfo(name=host.name)
    capacity = listed or hardware
    jobs = cluster.jobs.on_machine(host.name)
    return replace(
        hardware,
        name=host.name,
        available=is_available(host),
        powered_down=is_powered_down(host),
        drained=capacity.drained,
        reason=capacity.reason,
        queues=capacity.queues,
        slots=capacity.slots,
        configured_slots=capacity.configured_slots,
        slots_limited_by=capacity.slots_limited_by,
        slots_used=slots_used(cluster, host),
        slots_suspended=slots_used(cluster, host, JobState.SUSPENDED),
        load=host.load,
        job_ids=_ids(jobs),
        reservations=shares,
        has_agent=has_agent(cluster, host),
        agent_version=cluster.agent_version(Kind.HOST, host.name),
        unmeasured_jobs=cluster.unmeasured.get(host.name, 0),
        known_to_scheduler=listed is not None if listed or scheduler_has_listed(cluster) else None,
        stale=is_stale(cluster, host),
        update_time=host.heard or hardware.update_time,
        drms_specific=hardware.drms_specific | capacity.drms_specific,
        memory_used=memory_used(host),
        memory_allocated=memory_allocated(cluster, host),
        strays=None if host.silent else host.strays,
        suspicion=suspicion(cluster, host.name),
    )


def is_stale(cluster: Cluster, host: Host) -> bool:
    if host.listed is None:
        return host.silent
    missed = host.silent and host.facts is not None and not host.listed.powered_down
    return missed or cluster.scheduler_is_stale(host.listed_by)


def is_available(host: Host) -> bool | None:
    """A host agent sees its batch system's daemon die minutes before the scheduler does."""
    own = host.facts.available if host.facts and not host.silent else None
    return host.listed.available if host.listed and own is not False else own


def queue_infos(cluster: Cluster) -> list[QueueInfo]:
    # A job can span queues, so only the scheduler can say how many of a queue's slots are used.
    queues = [cluster.queues[name] for name in sorted(cluster.queues)]
    return [replace(q.info, stale=cluster.scheduler_is_stale(q.listed_by)) for q in queues]


def _ids(jobs: Iterable[Job]) -> list[str]:
    return [job.job_id for job in sorted(jobs, key=lambda job: job.number)]

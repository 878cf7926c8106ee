"""Machines in brief: all of them for the map, and one job's with their other jobs."""

import gzip
from typing import NamedTuple

from drmon_daemon.http.summaries.cache import Work
from drmon_daemon.http.visibility import VisibilityFilter
from drmon_daemon.state.bounds import known_sum, total_slots
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.job_index import slots_by_machine
from drmon_daemon.state.model import Host, Job
from drmon_daemon.state.senders.liveness import has_agent, has_had_agent, is_powered_down
from drmon_daemon.state.views.resources import (
    is_available,
    is_stale,
    memory_allocated,
    memory_used,
    slots_used,
    stray_processes,
)
from drmon_daemon.state.views.suspicion import evidence
from drmon_schemas.api import HostMap, HostTile, Neighbour, Neighbours, SharedHost
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.codec import encode
from drmon_schemas.enums import ReservationState
from drmon_schemas.resources import MachineInfo

MAX_NEIGHBOURS = 10


class Encoded(NamedTuple):
    plain: bytes
    gzipped: bytes


def host_map(cluster: Cluster, now: float) -> Work[Encoded]:
    reserved, tiles = _reserved_machines(cluster, now), []
    for name in sorted(cluster.hosts):
        if name in cluster.hosts:
            tiles.append(host_tile(cluster, name, reserved))
        yield
    body = encode(HostMap(time=now, hosts=tiles))
    yield
    return Encoded(body, gzip.compress(body, 1))


def neighbours(
    cluster: Cluster, visible: VisibilityFilter, job: Job, now: float
) -> Work[Neighbours]:
    reserved, hosts = _reserved_machines(cluster, now), []
    for name in list(slots_by_machine(job)):
        slots = cluster.jobs.slots_on(name)
        others = [other for other in cluster.jobs.on_machine(name) if other is not job]
        seen = [other for other in others if visible.sees(other)]
        listed = [
            Neighbour(
                job_id=other.job_id,
                job_name=other.report.job_name if other.report else None,
                job_owner=other.owner,
                slots=slots[other.number],
                array_job_id=other.report.array_job_id if other.report else None,
                array_task_id=other.report.array_task_id if other.report else None,
            )
            for other in seen[:MAX_NEIGHBOURS]
        ]
        hosts.append(
            SharedHost(
                host=host_tile(cluster, name, reserved),
                other_slots=total_slots(slots[other.number] for other in others),
                jobs=listed,
                more_jobs=len(seen) - len(listed),
            )
        )
        yield
    return Neighbours(time=now, hosts=hosts)


def _reserved_machines(cluster: Cluster, now: float) -> set[str]:
    return {
        share.machine_name
        for info in (reservation.info for reservation in cluster.reservations.values())
        if info.reservation_state is not ReservationState.WAITING
        and (info.reserved_start_time or 0) <= now
        for share in info.reserved_machines
    }


def host_tile(cluster: Cluster, name: str, reserved: set[str]) -> HostTile:
    """Must agree with `machine_infos`. A job can be on a machine that is not in `cluster.hosts`."""
    host = cluster.hosts.get(name) or Host(name)
    hardware = host.facts or host.listed or MachineInfo(name=name)
    flag = cluster.failures.flag_on(name)
    missed = has_agent(cluster, host) is False and has_had_agent(host)
    return HostTile(
        name=name,
        slots=(host.listed or hardware).slots,
        slots_used=slots_used(cluster, host),
        cpus=min(host.cpus or 0, MAX_COUNT) or None,
        load=host.load,
        phys_memory=hardware.phys_memory,
        job_memory=None if host.silent else _job_memory(cluster, name),
        available=is_available(host),
        silent=missed and not is_powered_down(host),
        powered_down=is_powered_down(host),
        stale=is_stale(cluster, host),
        reserved=name in reserved,
        memory_used=memory_used(host),
        memory_allocated=memory_allocated(cluster, host),
        stray_processes=stray_processes(host),
        suspicion=evidence(flag) if flag else None,
    )


def _job_memory(cluster: Cluster, machine: str) -> int | None:
    jobs, idle = cluster.jobs.on_machine(machine), cluster.idle_jobs.get(machine, ())
    held = [job.memory_by_host.get(machine) for job in jobs if job.job_id not in idle]
    return None if None in held else known_sum(held) or 0

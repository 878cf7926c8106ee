"""Machines in brief: all of them for the map, and one job's with their other jobs."""

import gzip
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from drmon_daemon.http.summaries.cache import Work
from drmon_daemon.http.visibility import VisibilityFilter
from drmon_daemon.state.bounds import known_sum, total_slots
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.job_index import slots_by_machine
from drmon_daemon.state.model import Host, Job
from drmon_daemon.state.senders.liveness import has_agent, has_had_agent, is_powered_down
from drmon_daemon.state.views.resources import is_available, is_stale, slots_used
from drmon_schemas.api import HostMap, HostTile, Neighbour, Neighbours, SharedHost
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.codec import encode
from drmon_schemas.enums import ReservationState
from drmon_schemas.resources import MachineInfo

MAX_NEIGHBOURS = 10
#: Machines between two pauses. Each step may read the whole allocation of a job that is on them.
STEP = 100


class Encoded(NamedTuple):
    plain: bytes
    gzipped: bytes


def host_map(cluster: Cluster, now: float) -> Work[Encoded]:
    survey, tiles = _Survey(cluster, now), []
    for names in _steps(sorted(cluster.hosts)):
        tiles += survey.tiles([host for host in map(cluster.hosts.get, names) if host])
        yield
    body = encode(HostMap(time=now, hosts=tiles))
    yield
    return Encoded(body, gzip.compress(body, 1))


def neighbours(
    cluster: Cluster, visible: VisibilityFilter, job: Job, now: float
) -> Work[Neighbours]:
    survey, hosts = _Survey(cluster, now), []
    for tile in survey.tiles_of(list(slots_by_machine(job))):
        name = tile.name
        others = [other for other in survey.jobs(name) if other is not job]
        seen = [other for other in others if visible.sees(other)]
        listed = [
            Neighbour(
                job_id=other.job_id,
                job_name=other.report.job_name if other.report else None,
                job_owner=other.owner,
                slots=survey.slots(other, name),
            )
            for other in seen[:MAX_NEIGHBOURS]
        ]
        hosts.append(
            SharedHost(
                host=tile,
                other_slots=total_slots(survey.slots(other, name) for other in others),
                jobs=listed,
                more_jobs=len(seen) - len(listed),
            )
        )
        yield
    return Neighbours(time=now, hosts=hosts)


def _steps(names: Sequence[str]) -> Iterator[Sequence[str]]:
    return (names[start : start + STEP] for start in range(0, len(names), STEP))


class _Survey:
    """Agrees with `machine_infos`, but reads each job's allocation once and can be paused."""

    def __init__(self, cluster: Cluster, now: float) -> None:
        self._cluster = cluster
        self._reserved: set[str] = set()
        for reservation in cluster.reservations.values():
            info = reservation.info
            waits = info.reservation_state is ReservationState.WAITING
            if not waits and (info.reserved_start_time or 0) <= now:
                self._reserved.update(share.machine_name for share in info.reserved_machines)

    def jobs(self, machine: str) -> list[Job]:
        return self._cluster.jobs.on_machine(machine)

    def slots(self, job: Job, machine: str) -> int | None:
        return self._cluster.jobs.slots_on(machine)[job.number]

    def tiles(self, hosts: list[Host]) -> list[HostTile]:
        return [self._tile(host, slots_used(self._cluster, host)) for host in hosts]

    def tiles_of(self, machines: Sequence[str]) -> Iterator[HostTile]:
        """A job's machine need not be a known one."""
        for names in _steps(machines):
            yield from self.tiles([self._cluster.hosts.get(name) or Host(name) for name in names])

    def _tile(self, host: Host, used: int | None) -> HostTile:
        name, facts, listed = host.name, host.facts, host.listed
        hardware = facts or listed or MachineInfo(name=name)
        jobs = self.jobs(name)
        missed = has_agent(self._cluster, host) is False and has_had_agent(host)
        cores = (hardware.sockets or 0) * (hardware.cores_per_socket or 0)
        return HostTile(
            name=name,
            slots=(listed or hardware).slots,
            slots_used=used,
            cpus=min(cores * hardware.threads_per_core, MAX_COUNT) or None,
            load=host.load,
            phys_memory=hardware.phys_memory,
            job_memory=None if host.silent else self._memory(name, jobs),
            available=is_available(host),
            silent=missed and not is_powered_down(host),
            powered_down=is_powered_down(host),
            stale=is_stale(self._cluster, host),
            reserved=name in self._reserved,
        )

    def _memory(self, machine: str, jobs: list[Job]) -> int | None:
        idle = self._cluster.idle_jobs.get(machine, ())
        held = [job.memory_by_host.get(machine) for job in jobs if job.job_id not in idle]
        return None if None in held else known_sum(held) or 0

"""What no command shows: a partition's used slots, and who holds a reservation's from outside."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from drmon_agents.systems.slurm.parse.details import JobDetails
from drmon_agents.systems.slurm.parse.machines import Node
from drmon_agents.systems.slurm.parse.reservations import Reservation
from drmon_schemas.enums import PLACED, JobState, ReservationState
from drmon_schemas.reports import JobReport
from drmon_schemas.resources import QueueInfo, ReservationInfo, SlotInfo


def holds_slots(job: JobReport) -> bool:
    freed = job.job_state is JobState.SUSPENDED and job.suspension_frees_slots
    return job.job_state in PLACED and not freed


def with_use(queues: Mapping[str, QueueInfo], placed: Iterable[JobReport]) -> dict[str, QueueInfo]:
    used: Counter[str | None] = Counter()
    for job in placed:
        used[job.queue_name] += job.slots or 0
    return {name: replace(queue, slots_used=used[name]) for name, queue in queues.items()}


def with_outsiders(
    reservations: Mapping[str, Reservation],
    placed: Iterable[JobReport],
    allocations: Mapping[str, JobDetails],
    nodes: Mapping[str, Node],
) -> dict[str, ReservationInfo]:
    """Under IGNORE_JOBS, a job that does not name a reservation can run on in it."""
    on_host = defaultdict(list)
    for job in placed if reservations else ():
        for share in job.allocated_machines:
            on_host[share.machine_name].append((job, share.slots))

    def completed(reservation: Reservation) -> ReservationInfo:
        info = reservation.info
        active = info.reservation_state is ReservationState.RUNNING
        shares: list[SlotInfo] = []
        job_ids: set[str] = set()
        for host in (share.machine_name for share in info.reserved_machines if active):
            held = {
                job.job_id: slots
                if reservation.whole
                else _overlap(
                    reservation, host, allocations.get(job.job_id), nodes.get(host), slots
                )
                for job, slots in on_host.get(host, ())
                if job.reservation_id != info.reservation_id
            }
            job_ids.update(i for i, slots in held.items() if slots or reservation.whole)
            if (total := _total(held.values())) != 0:
                shares.append(SlotInfo(host, total))
        return replace(
            info,
            outside_slots=_total(share.slots for share in shares),
            outside_machines=shares,
            outside_job_ids=sorted(job_ids, key=int),
        )

    return {name: completed(reservation) for name, reservation in reservations.items()}


def _overlap(
    reservation: Reservation,
    host: str,
    allocation: JobDetails | None,
    node: Node | None,
    slots: int | None,
) -> int | None:
    """A reservation numbers cores, and a job's allocation numbers threads."""
    reserved, cpu_ids = reservation.cores.get(host), allocation and allocation[host].cpu_ids
    if not (reserved and cpu_ids and node and node.cpus_per_core):
        return None
    cores = {cpu // node.info.threads_per_core for part in cpu_ids for cpu in part}
    cpus = len(cores & {core for part in reserved for core in part}) * node.cpus_per_core
    return min(cpus, slots or cpus)


def _total(counts: Iterable[int | None]) -> int | None:
    known = list(counts)
    return None if None in known else sum(filter(None, known))

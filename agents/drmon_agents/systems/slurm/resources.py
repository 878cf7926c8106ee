"""The facts about partitions and reservations that no command prints."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from drmon_agents.delivery.saved_state import SavedState, json_codec
from drmon_agents.systems.slurm.parse.details import NO_DETAILS, JobDetails
from drmon_agents.systems.slurm.parse.machines import Node
from drmon_agents.systems.slurm.parse.reservations import Reservation
from drmon_schemas.enums import PLACED, JobState, ReservationState
from drmon_schemas.reports import JobReport, Report, ReservationGone
from drmon_schemas.resources import QueueInfo, ReservationInfo, SlotInfo

#: Each reservation's start and end, by name.
_Dates = dict[str, tuple[float | None, float | None]]


def holds_slots(job: JobReport) -> bool:
    freed = job.job_state is JobState.SUSPENDED and job.suspension_frees_slots
    return job.job_state in PLACED and not freed


def add_used_slots(queues: Mapping[str, QueueInfo], placed: Iterable[JobReport]) -> None:
    used: Counter[str | None] = Counter()
    for job in placed:
        used[job.queue_name] += job.slots or 0
    for name, queue in queues.items():
        queue.slots_used = used[name]


def add_outside_jobs(
    reservations: Mapping[str, Reservation],
    placed: Iterable[JobReport],
    details: Mapping[str, JobDetails],
    nodes: Mapping[str, Node],
) -> None:
    """Adds the jobs that hold a reservation's slots without naming it, as IGNORE_JOBS allows."""
    on_host = defaultdict(list)
    for job in placed if reservations else ():
        for share in job.allocated_machines:
            on_host[share.machine_name].append((job, details.get(job.job_id), share.slots))
    for reservation in reservations.values():
        info = reservation.info
        active = info.reservation_state is ReservationState.RUNNING
        shares: list[SlotInfo] = []
        job_ids: set[str] = set()
        for host in (share.machine_name for share in info.reserved_machines if active):
            held = {
                job.job_id: _overlap(reservation, host, nodes.get(host), own or NO_DETAILS, slots)
                for job, own, slots in on_host.get(host, ())
                if job.reservation_id != info.reservation_id
            }
            job_ids.update(key for key, slots in held.items() if slots or reservation.whole)
            if (total := _total(held.values())) != 0:
                shares.append(SlotInfo(host, total))
        info.outside_slots = _total(share.slots for share in shares)
        info.outside_machines, info.outside_job_ids = shares, sorted(job_ids, key=int)


def _overlap(
    reservation: Reservation, host: str, node: Node | None, job: JobDetails, slots: int | None
) -> int | None:
    """How many of a job's `slots` on the host are the reservation's. None if unknown."""
    if reservation.whole:
        return slots
    reserved, share = reservation.cores.get(host), job.shares.get(host)
    if not (reserved and share and share.cpu_ids and node and node.cpus_per_core):
        return None
    # A reservation numbers cores, and a job's share numbers threads.
    cores = {cpu // node.info.threads_per_core for part in share.cpu_ids for cpu in part}
    cpus = len(cores & {core for part in reserved for core in part}) * node.cpus_per_core
    return min(cpus, slots or cpus)


def _total(counts: Iterable[int | None]) -> int | None:
    """None if any count is unknown."""
    listed = list(counts)
    return None if None in listed else sum(filter(None, listed))


class OccurrenceTracker:
    """Ends each occurrence of a repeating reservation. Slurm keeps the name and moves the dates."""

    def __init__(self, saved: SavedState) -> None:
        self._dates = saved.value("slurm-reservations", json_codec(_Dates))

    def update(self, reservations: Mapping[str, ReservationInfo], now: float) -> list[Report]:
        """The ends of the occurrences that later ones have replaced."""
        before = self._dates.get() or {}
        ended: list[Report] = []
        for name, new in reservations.items():
            start, end = before.get(name, (None, None))
            # A reservation that is postponed before it has begun is still the same occurrence.
            if start and end and start <= now and end <= (new.reserved_start_time or 0):
                expired = end <= now and "repeats" in new.drms_specific
                state = ReservationState.EXPIRED if expired else ReservationState.ENDED
                ended.append(ReservationGone(name, state, finish_time=end if expired else None))
        dates = {n: (r.reserved_start_time, r.reserved_end_time) for n, r in reservations.items()}
        self._dates.put(dates or None)
        return ended

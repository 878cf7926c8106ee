"""Finds the jobs, users and reservations that hold slots on each machine."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from drmon.api.connection import Api
from drmon.api.lookup import find_job
from drmon_schemas.api import Page
from drmon_schemas.enums import PLACED, JobState
from drmon_schemas.jobs import LOCAL_PREFIX, JobSummary
from drmon_schemas.resources import MachineInfo, ReservationInfo

#: Up to this many jobs are fetched one by one, which is faster than listing all of a large
#: cluster's jobs.
MAX_SINGLE_LOOKUPS = 64


class JobOnMachine(NamedTuple):
    machine_name: str
    job: JobSummary
    slots: int | None
    #: A local job on a scheduler's host. It takes none of the scheduler's slots.
    local: bool


JobsByMachine = dict[str, list[JobOnMachine]]


def find_jobs_on(api: Api, machines: Sequence[MachineInfo]) -> JobsByMachine:
    ids = {job_id for machine in machines for job_id in machine.job_ids}

    def placed(**filters: str) -> Iterator[JobSummary]:
        return api.items("jobs", Page[JobSummary], state=",".join(PLACED), tasks="false", **filters)

    if len(ids) > MAX_SINGLE_LOOKUPS:
        return jobs_by_machine(list(placed()), machines)
    jobs: list[JobSummary] = []
    for job in filter(None, (find_job(api, job_id) for job_id in ids)):
        # A Slurm array's last task runs under the array's id, whose lookup gives the whole array.
        jobs += placed(arrayJobId=job.job_id) if job.array else [job]
    return jobs_by_machine(jobs, machines)


def jobs_by_machine(jobs: Sequence[JobSummary], machines: Sequence[MachineInfo]) -> JobsByMachine:
    """Match jobs to machines. A job that left its machine between the two requests is omitted."""
    shares = {
        (job.job_id, share.machine_name): (job, 0 if _has_freed_slots(job) else share.slots)
        for job in jobs
        if job.job_state in PLACED
        for share in job.allocated_machines
    }
    found: JobsByMachine = {machine.name: [] for machine in machines}
    for machine in machines:
        for job_id in machine.job_ids:
            if share := shares.get((job_id, machine.name)):
                local = bool(machine.known_to_scheduler) and job_id.startswith(LOCAL_PREFIX)
                found[machine.name].append(JobOnMachine(machine.name, *share, local))
    return found


def find_ownerless_reservations(
    api: Api, machines: Sequence[MachineInfo]
) -> dict[str, ReservationInfo]:
    """Fetch the machines' reservations that have no owner, since a machine's record lacks ACLs."""
    ids = {hold.reservation_id for m in machines for hold in m.reservations if hold.owner is None}
    present = api.items("reservations", Page[ReservationInfo]) if ids else ()
    return {info.reservation_id: info for info in present if info.reservation_id in ids}


def slots_by_user(entries: Sequence[JobOnMachine]) -> list[str]:
    """Each user's slots, as `alice:4`. The count is omitted if any job's slots are unknown."""
    counts: dict[str, list[int | None]] = {}
    local: dict[str, None] = {}
    for entry in entries:
        user = entry.job.job_owner or "(unknown)"
        if entry.local:
            local[f"{user}:local"] = None
        else:
            counts.setdefault(user, []).append(entry.slots)
    totals = {user: sum(filter(None, slots)) for user, slots in counts.items()}
    ranked = sorted(totals, key=lambda user: (-totals[user], user))
    scheduled = [user if None in counts[user] else f"{user}:{totals[user]}" for user in ranked]
    return [*scheduled, *local]


def _has_freed_slots(job: JobSummary) -> bool:
    frees = any(attempt.suspension_frees_slots for attempt in job.attempts[-1:])
    return frees and job.job_state is JobState.SUSPENDED

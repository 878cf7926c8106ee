"""Which jobs and reservations, and so which users, hold slots on each machine."""

from collections.abc import Sequence
from typing import NamedTuple

from drmon.api.connection import Api
from drmon.api.lookup import find_job
from drmon_schemas.api import Page
from drmon_schemas.enums import PLACED, JobState
from drmon_schemas.jobs import LOCAL_PREFIX, JobSummary
from drmon_schemas.resources import MachineInfo, ReservationInfo

#: Up to this many jobs are asked for one by one, which beats listing a large cluster's.
FEW = 64


class Holder(NamedTuple):
    machine_name: str
    job: JobSummary
    slots: int | None
    #: It runs beside a scheduler's jobs, and takes none of their slots.
    local: bool


Holders = dict[str, list[Holder]]


def find_holders(api: Api, machines: Sequence[MachineInfo]) -> Holders:
    ids = {job_id for machine in machines for job_id in machine.job_ids}
    if len(ids) <= FEW:
        return holders_among([job for job_id in ids if (job := find_job(api, job_id))], machines)
    placed = api.items("jobs", Page[JobSummary], state=",".join(PLACED), tasks="false")
    return holders_among(list(placed), machines)


def holders_among(jobs: Sequence[JobSummary], machines: Sequence[MachineInfo]) -> Holders:
    """A job that has left the machine between the two requests is left out."""
    shares = {
        (job.job_id, share.machine_name): (job, 0 if _has_freed_slots(job) else share.slots)
        for job in jobs
        if job.job_state in PLACED
        for share in job.allocated_machines
    }
    return {
        machine.name: [
            Holder(machine.name, *share, bool(machine.known_to_scheduler) and _is_local(job_id))
            for job_id in machine.job_ids
            if (share := shares.get((job_id, machine.name)))
        ]
        for machine in machines
    }


def find_ownerless(api: Api, machines: Sequence[MachineInfo]) -> dict[str, ReservationInfo]:
    """The reservations there that have no owner, by id. Only their own records have the ACLs."""
    ids = {hold.reservation_id for m in machines for hold in m.reservations if hold.owner is None}
    present = api.items("reservations", Page[ReservationInfo]) if ids else ()
    return {info.reservation_id: info for info in present if info.reservation_id in ids}


def slots_by_user(holders: Sequence[Holder]) -> list[str]:
    """As `alice:4`. A user has no count if that of one of their jobs is unknown."""
    counts: dict[str, list[int | None]] = {}
    local: dict[str, None] = {}
    for holder in holders:
        user = holder.job.job_owner or "(unknown)"
        if holder.local:
            local[f"{user}:local"] = None
        else:
            counts.setdefault(user, []).append(holder.slots)
    totals = {user: sum(filter(None, slots)) for user, slots in counts.items()}
    ranked = sorted(totals, key=lambda user: (-totals[user], user))
    return [user if None in counts[user] else f"{user}:{totals[user]}" for user in ranked] + [
        *local
    ]


def _has_freed_slots(job: JobSummary) -> bool:
    frees = any(attempt.suspension_frees_slots for attempt in job.attempts[-1:])
    return frees and job.job_state is JobState.SUSPENDED


def _is_local(job_id: str) -> bool:
    return job_id.startswith(LOCAL_PREFIX)

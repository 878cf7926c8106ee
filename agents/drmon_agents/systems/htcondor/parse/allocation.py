"""The CPUs and GPUs that a job's latest run was given."""

import re
from collections.abc import Iterator

from drmon_agents.systems.htcondor.parse.classads import Ad
from drmon_agents.systems.htcondor.parse.jobs import Job
from drmon_agents.systems.htcondor.parse.machines import Pool
from drmon_schemas.gpus import GpuClaim
from drmon_schemas.resources import SlotInfo

_MAX_GPUS = 1024
#: The name of a slot that was cut from a partitionable one, to the size of a request.
_DYNAMIC = re.compile(r"[^@]*\d_\d+@")


def machines(job: Job, pool: Pool) -> list[SlotInfo]:
    """The job's CPUs on each machine. Node 0's machine comes first."""
    shares: dict[str, int | None] = {}
    for name in job.slot_names:
        machine, cpus = pool.machine_of(name), _cpus(job, name, pool)
        before = shares.get(machine, 0)
        shares[machine] = None if before is None or cpus is None else before + cpus
    return [SlotInfo(*share) for share in shares.items()]


def gpus(job: Job, pool: Pool) -> list[GpuClaim]:
    claims: list[GpuClaim] = []
    for name in job.slot_names:
        machine = pool.machine_of(name)
        for device in _devices(job, _slot(job, name, pool)):
            # A startd may offer one device several times.
            if device is None or GpuClaim(machine, device) not in claims:
                claims.append(GpuClaim(machine, device))
    return claims


def _slot(job: Job, name: str, pool: Pool) -> Ad | None:
    """The slot's ad, if it names this job. The collector may still have the previous job's."""
    slot = pool.slots.get(name)
    own = f"{job.schedd}#{job.cluster}.{'' if job.parallel else f'{job.proc}#'}"
    return slot if slot and f"{slot.text('GlobalJobId')}#".startswith(own) else None


def _cpus(job: Job, name: str, pool: Pool) -> int | None:
    """A slot can be larger than the request, and the request can be edited while the job runs."""
    if not job.parallel and (provisioned := job.ad.count("CpusProvisioned")):
        return provisioned
    if slot := _slot(job, name, pool):
        return slot.count("Cpus")
    if job.parallel and not _DYNAMIC.match(name):
        # A static slot keeps its size from job to job, and no request says what that is.
        slot = pool.slots.get(name)
        if slot is None or slot.text("SlotType") != "Partitionable":
            return slot.count("Cpus") if slot else None
    requests = {ad.count("RequestCpus") for ad in (job.ad, *job.others)}
    return requests.pop() if len(requests) == 1 else None


def _devices(job: Job, slot: Ad | None) -> Iterator[str | None]:
    names = slot.names("AssignedGPUs") if slot else []
    if not slot and not job.parallel:
        count = min(job.ad.count("GPUsProvisioned") or 0, _MAX_GPUS)
        # Until the shadow's first update, the job ad's list is that of the previous run.
        names = job.ad.names("AssignedGPUs") if job.usage_is_current else [""] * count
    for name in dict.fromkeys(names) if all(names) else names:
        # CUDA0 is in CUDA's order, which need not be the driver's.
        yield name if name.startswith(("GPU-", "MIG-")) else None

"""Works out a job's GPUs from the scheduler's allocation and the hosts' readings."""

import re
from collections.abc import Iterable, Iterator

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.model import Job
from drmon_schemas.enums import JobState
from drmon_schemas.gpus import GpuClaim, GpuInfo, GpuReading, GpuUsage

#: In a Slurm node's `gres`, as in `gpu:a100:2(S:0),shard:8`.
_GRES_COUNT = re.compile(r"(?:^|,)gpu(?::[^:,()]+)*:(\d{1,9})(?=[(,]|$)")
#: A scheduler's claim on a GPU, with the UUIDs of the devices that it may mean.
_Open = tuple[GpuClaim, set[str]]


def job_gpus(cluster: Cluster, job: Job, machines: Iterable[str]) -> list[GpuUsage]:
    """The job's GPUs on the machines where it holds slots."""
    claims = job.report.allocated_gpus if job.report else []
    found: list[GpuUsage] = []
    for machine in machines if claims else filter(cluster.gpu_readings.get, machines):
        here = [claim for claim in claims if claim.machine_name == machine]
        if here or cluster.gpu_readings.get(machine):
            found += _on_machine(cluster, job.job_id, machine, here, any_claim=bool(claims))
    return found


def note_idle_gpus(cluster: Cluster, machine: str, seconds: float) -> None:
    """Add to jobs' watched and idle GPU time, taking the last readings to hold for `seconds`."""
    for job in cluster.jobs.on_machine(machine):
        claims = job.report.allocated_gpus if job.report and job.attempts else []
        here = [claim for claim in claims if claim.machine_name == machine]
        gpus = list(_on_machine(cluster, job.job_id, machine, here, any_claim=True)) if here else []
        for gpu in gpus if job.state is JobState.RUNNING else ():
            if gpu.share == 1 and gpu.utilization is not None:
                signs = job.open_signs()
                signs.rated_gpu_time += seconds
                signs.busy_gpu_time += seconds * gpu.utilization
        if known := [(gpu.share, gpu.idle) for gpu in gpus if gpu.share and gpu.idle is not None]:
            attempt = job.attempts[-1]
            attempt.watched_gpu_time += seconds * sum(share for share, _ in known)
            # Time spent suspended is not counted as the owner's waste.
            if job.state is not JobState.SUSPENDED:
                attempt.idle_gpu_time += seconds * sum(share for share, idle in known if idle)
            cluster.jobs.mark_unsaved(job)


def devices(cluster: Cluster, machine: str) -> list[tuple[GpuInfo, GpuReading]]:
    """A machine's GPUs with their readings. A silent host's readings are empty."""
    host = cluster.hosts.get(machine)
    if host is None or host.facts is None:
        return []
    readings = {r.uuid: r for r in cluster.gpu_readings.get(machine, ()) if not host.silent}
    return [(gpu, readings.get(gpu.uuid) or GpuReading(uuid=gpu.uuid)) for gpu in host.facts.gpus]


def _on_machine(
    cluster: Cluster, job_id: str, machine: str, claims: list[GpuClaim], *, any_claim: bool
) -> Iterator[GpuUsage]:
    present = devices(cluster, machine)
    gpus = [gpu for gpu, _ in present]
    used = {r.uuid for _, r in present if any(s.job_id == job_id for s in r.shares or ())}
    managed = _managed(cluster, machine)
    options = [_candidates(claim.device, gpus, managed) for claim in claims]
    if managed is None and not used <= set[str]().union(*options):
        # The job uses other devices than its claims number, and the scheduler may manage only some.
        options = [_candidates(claim.device, gpus, len(claims)) for claim in claims]
    split, lacking = any(gpu.mig for gpu in gpus), _lacks_a_device(gpus, managed)
    pairs = list(zip(claims, options, strict=True))
    given, unsettled = _settle(pairs, used, countable=not split and not lacking)
    for gpu, reading in present:
        if gpu.uuid in given or gpu.uuid in used:
            allocated = gpu.uuid in given if any_claim else None
            yield _usage(job_id, machine, gpu, reading, allocated, given.get(gpu.uuid))
    known = {reading.uuid for _, reading in present if _is_attributed(reading)}
    # Several MIG instances of one device look like one, and a missing device may be the job's.
    doubt = bool(used) if split else lacking
    for claim, uuids in unsettled:
        idle = True if uuids and uuids <= known and not doubt else None
        yield GpuUsage(machine_name=machine, allocated=True, share=claim.share, idle=idle)


def _managed(cluster: Cluster, machine: str) -> int | None:
    """How many GPUs the scheduler manages on the machine, if it says."""
    host = cluster.hosts.get(machine)
    gres = host.listed.drms_specific.get("gres") if host and host.listed else None
    return sum(map(int, _GRES_COUNT.findall(gres))) or None if isinstance(gres, str) else None


def _lacks_a_device(gpus: list[GpuInfo], managed: int | None) -> bool:
    return len(gpus) < max([managed or 0, *(gpu.index + 1 for gpu in gpus)])


def _is_uuid(name: str | None) -> bool:
    """Whether a name is a device's UUID, or the start of one. A MIG instance's names no device."""
    return name is not None and not name.isdecimal() and not name.startswith("MIG-")


def _candidates(name: str | None, gpus: list[GpuInfo], managed: int | None) -> set[str]:
    """The UUIDs of the devices that a claim may stand for."""
    if name and _is_uuid(name):
        return {gpu.uuid for gpu in gpus if gpu.uuid.startswith(name)}
    # On a machine with MIG a scheduler numbers the instances.
    unsure = any(gpu.mig for gpu in gpus) or _lacks_a_device(gpus, managed)
    if not name or not name.isdecimal() or unsure:
        return {gpu.uuid for gpu in gpus}
    # Slurm counts only the devices that it manages, in nvidia-smi's order or that of their files.
    by_index = sorted(gpus, key=lambda gpu: gpu.index)
    by_file = sorted(gpus, key=lambda g: g.index if g.minor_number is None else g.minor_number)
    span = slice(int(name), int(name) + 1 + len(gpus) - (managed or len(gpus)))
    return {gpu.uuid for gpu in (*by_index[span], *by_file[span])}


def _settle(
    claims: list[_Open], used: set[str], *, countable: bool
) -> tuple[dict[str, float | None], list[_Open]]:
    """Resolve claims. Return the job's share of each identified device, and the unresolved claims.

    `countable` says that each claim is for a separate device, and that the host lists them all.
    """
    given: dict[str, float | None] = {}
    unsettled = []
    for claim, uuids in claims:
        if len(uuids) == 1 and (countable or _is_uuid(claim.device)):
            given[min(uuids)] = claim.share
        else:
            unsettled.append((claim, uuids))
    possible = set[str]().union(*(uuids for _, uuids in unsettled)) - given.keys()
    # With as many claims as candidates, the job has them all. Otherwise go by the devices it uses.
    found = sorted(possible if countable and len(possible) == len(unsettled) else possible & used)
    given |= {uuid: claim.share for uuid, (claim, _) in zip(found, unsettled, strict=False)}
    return given, unsettled[len(found) :]


def _is_attributed(reading: GpuReading) -> bool:
    """Whether every process on a GPU is a job's. Another, like an MPS server, may serve one."""
    return reading.shares is not None and all(share.job_id for share in reading.shares)


def _usage(
    job_id: str,
    machine: str,
    gpu: GpuInfo,
    reading: GpuReading,
    allocated: bool | None,
    part: float | None,
) -> GpuUsage:
    shares = reading.shares or []
    own = next((share for share in shares if share.job_id == job_id), None)
    idle = False if own else (_is_attributed(reading) or None)
    shared = None if reading.shares is None else any(share is not own for share in shares)
    utilization = reading.utilization if shared is False else None
    return GpuUsage(
        machine_name=machine,
        uuid=gpu.uuid,
        index=gpu.index,
        name=gpu.name,
        allocated=allocated,
        share=part,
        idle=idle,
        shared=shared,
        utilization=0.0 if idle and reading.utilization is not None else utilization,
        memory=own.memory if own else 0 if idle else None,
        # A device's power is not that of one of its MIG instances.
        power=reading.power if shared is False and not gpu.mig else None,
    )

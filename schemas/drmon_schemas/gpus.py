"""GPUs: what a machine has, what a job is given, and what it uses."""

from typing import Annotated

from msgspec import Meta

from drmon_schemas.base import Bytes, Count, Name, Record

Fraction = Annotated[float, Meta(ge=0, le=1, description="from 0 to 1")]
Watts = Annotated[float, Meta(ge=0, description="watts")]


class GpuInfo(Record, kw_only=True):
    uuid: Name
    #: `index` is nvidia-smi's number for the device, and `minorNumber` the N of /dev/nvidiaN.
    index: Count
    minor_number: Count | None = None
    name: str | None = None
    total_memory: Bytes | None = None
    #: The device is split into MIG instances.
    mig: bool = False


class GpuClaim(Record):
    """One GPU that the scheduler has given to a job."""

    machine_name: Name
    #: The GPU's number on that machine, its UUID, or a prefix of its UUID. Null if not named.
    device: Name | None = None
    #: The job's fraction of the GPU, where the scheduler shares GPUs out. Null if not known.
    share: Fraction | None = 1.0


class GpuShare(Record, kw_only=True):
    """One job's processes on a device. With no `jobId` they are of no job."""

    job_id: Name | None = None
    processes: Count
    memory: Bytes | None = None


class GpuReading(Record, kw_only=True):
    """A whole device at one moment. What it does not support is null."""

    uuid: Name
    utilization: Fraction | None = None
    memory: Bytes | None = None
    power: Watts | None = None
    #: Null if the device's processes cannot be listed.
    shares: list[GpuShare] | None = None


class GpuUsage(Record, kw_only=True):
    """A GPU that a job has been given, or uses. Its figures are of this job alone."""

    machine_name: Name
    #: Null if drmon cannot tell which device the scheduler means.
    uuid: Name | None = None
    index: Count | None = None
    name: str | None = None
    #: Null if the scheduler names no GPU of this job.
    allocated: bool | None = None
    #: The fraction of the GPU that the scheduler gave the job. Null if none, or not known.
    share: Fraction | None = None
    #: No process of the job has the GPU open.
    idle: bool | None = None
    #: Other processes use the GPU too, so the job's part of its utilization and power is unknown.
    shared: bool | None = None
    utilization: Fraction | None = None
    memory: Bytes | None = None
    power: Watts | None = None

"""GPUs: what a machine has, what a job is given, and what it uses."""

from typing import Annotated

from msgspec import Meta

from drmon_schemas.base import Bytes, Count, Name, Record

Fraction = Annotated[float, Meta(ge=0, le=1, description="from 0 to 1")]
Watts = Annotated[float, Meta(ge=0, description="watts")]


class GpuInfo(Record, kw_only=True):
    uuid: Name
    #: As nvidia-smi numbers it, and the N of /dev/nvidiaN.
    index: Count
    minor_number: Count | None = None
    name: str | None = None
    total_memory: Bytes | None = None
    #: It is split into MIG instances.
    mig: bool = False


class GpuClaim(Record):
    """One GPU that the scheduler has given to a job."""

    machine_name: Name
    #: Its number on that machine, or its UUID or the start of that. Null if it is not named.
    device: Name | None = None
    #: How much of it, where the scheduler shares a GPU out. Null if that is not known.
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
    #: Null if its processes cannot be listed.
    shares: list[GpuShare] | None = None


class GpuUsage(Record, kw_only=True):
    """A GPU that a job has been given, or uses. Its figures are of this job alone."""

    machine_name: Name
    #: Null if the device that the scheduler means cannot be told.
    uuid: Name | None = None
    index: Count | None = None
    name: str | None = None
    #: Null if the scheduler names no GPU of this job.
    allocated: bool | None = None
    #: How much of it the scheduler gave the job. Null if none, or if that is not known.
    share: Fraction | None = None
    #: No process of the job has it open.
    idle: bool | None = None
    #: Other processes use it too, so that the job's part of its utilization and power is unknown.
    shared: bool | None = None
    utilization: Fraction | None = None
    memory: Bytes | None = None
    power: Watts | None = None

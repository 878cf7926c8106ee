"""Divides the simulated hosts among the kinds of job."""

import math
import random
from collections import Counter, deque
from dataclasses import dataclass, field

from drmon.simulate.applications import Application, random_application, user_name
from drmon.simulate.hosts import Core, Host
from drmon.simulate.jobs import Job
from drmon.simulate.settings import SimulateSettings
from drmon_schemas.enums import ReservationState
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.resources import ReservationInfo, SlotInfo

#: Parallel jobs run this many times as long as other jobs.
PARALLEL_RUN_TIME_FACTOR = 8
#: The run time when --end-rate is 0.
ENDLESS = 86_400.0
MAX_GPUS = 8
DAY = 86_400


@dataclass
class Partition:
    """The cores that are set aside for one kind of job, so that placing a job needs no search."""

    base: JobTemplate
    #: Jobs are started while the partition runs fewer tasks than this.
    quota: int
    #: Tasks in a job, on average.
    ranks: int = 1
    arrays: bool = False
    spare_cores: int = 0
    #: The partition's weight, for each running job, when the waiting jobs are divided up.
    demand: float = 1.0
    running: int = 0
    waiting_quota: int = 0
    apps: list[Application] = field(default_factory=list)
    cores: list[Core] = field(default_factory=list)
    free: deque[Core] = field(default_factory=deque)
    waiting: deque[Job] = field(default_factory=deque)

    @property
    def jobs(self) -> float:
        return self.quota / self.ranks

    @property
    def run_time_factor(self) -> int:
        return PARALLEL_RUN_TIME_FACTOR if self.ranks > 1 else 1


def make_partitions(
    settings: SimulateSettings, hosts: list[Host], rng: random.Random
) -> list[Partition]:
    shares = [settings.parallel, settings.arrays, settings.gpus, *[settings.reserved / 2] * 2]
    *quotas, serial = _apportion(settings.tasks, [*shares, max(0.0, settings.serial)])
    parallel, arrays, gpus, *reserved = quotas
    with_gpu = JobTemplate(queue_name="gpu", hard={"gpu": "1"}, hard_values={"gpu": 1.0})
    every = [
        Partition(
            JobTemplate(queue_name="parallel", parallel_environment="mpi"),
            parallel,
            ranks=settings.ranks,
            # The last job to start may exceed the quota.
            spare_cores=settings.ranks * 3 // 2,
            demand=0.3,
        ),
        Partition(JobTemplate(queue_name="serial"), serial),
        Partition(JobTemplate(queue_name="serial"), arrays, arrays=True, demand=0.05),
        *(
            Partition(JobTemplate(queue_name="serial", reservation_id=key), n, spare_cores=n // 2)
            for key, n in zip(("1", "2"), reserved, strict=True)
        ),
        Partition(with_gpu, gpus, spare_cores=gpus // 4),
    ]
    partitions = [partition for partition in every if partition.quota]
    _assign_cores(partitions, hosts)
    waiting = _apportion(settings.waiting, [p.jobs * p.demand for p in partitions])
    ending = sum(partition.jobs / partition.run_time_factor for partition in partitions)
    run_time = ending / settings.end_rate if settings.end_rate else ENDLESS
    users = max(5, round(2 * math.sqrt(settings.hosts)))
    for partition, count in zip(partitions, waiting, strict=True):
        partition.waiting_quota = count
        _add_applications(partition, rng, users, run_time * partition.run_time_factor)
    return partitions


def reservations(
    partitions: list[Partition], hosts: list[Host], now: float, duration: float
) -> list[ReservationInfo]:
    """The partitions' reservations, which outlast the run, and a later maintenance window."""
    after = float(int(now + duration) + DAY)
    found = [
        ReservationInfo(
            reservation_id=key,
            reservation_name=f"workshop-{key}",
            reservation_state=ReservationState.RUNNING,
            owner=partition.apps[0].owner,
            users_acl=sorted({app.owner for app in partition.apps}),
            reserved_start_time=float(int(now - 2 * max(a.run_time for a in partition.apps))),
            reserved_end_time=after,
            reserved_slots=len(partition.cores),
            reserved_machines=[
                SlotInfo(*share) for share in Counter(s.host.name for s in partition.cores).items()
            ],
        )
        for partition in partitions
        if (key := partition.base.reservation_id)
    ]
    rack = [SlotInfo(host.name, host.slots) for host in hosts[:8]]
    maintenance = ReservationInfo(
        reservation_id="3",
        reservation_name="firmware",
        reservation_state=ReservationState.WAITING,
        owner="root",
        maintenance=True,
        reserved_start_time=after,
        reserved_end_time=after + DAY / 6,
        reserved_slots=sum(share.slots or 0 for share in rack),
        reserved_machines=rack,
    )
    return [*found, maintenance]


def _apportion(total: int, weights: list[float]) -> list[int]:
    """Split `total` into whole numbers in proportion to the weights."""
    boundaries = [round(total * sum(weights[:n]) / sum(weights)) for n in range(len(weights) + 1)]
    return [boundaries[n + 1] - boundaries[n] for n in range(len(weights))]


def _assign_cores(partitions: list[Partition], hosts: list[Host]) -> None:
    """Give every host about as many cores, so that all samples are about the same size."""
    owners = [p for p in partitions for _ in range(p.quota + p.spare_cores)]
    for index, partition in enumerate(owners):
        host, queue = hosts[index * len(hosts) // len(owners)], partition.base.queue_name
        partition.cores.append(Core(host, host.cores))
        if queue == "gpu" and len(host.gpus) < MAX_GPUS:
            host.gpus.append(host.cores)
        if queue and queue not in host.queues:
            host.queues.append(queue)
        host.cores += 1
    for partition in partitions:
        partition.free.extend(partition.cores)


def _add_applications(
    partition: Partition, rng: random.Random, users: int, run_time: float
) -> None:
    count = 4 if partition.base.reservation_id else max(4, min(users * 2, int(partition.jobs / 4)))
    lengths = [rng.uniform(0.3, 1.7) for _ in range(count)]
    for index, length in enumerate(lengths):
        tasks = max(1, partition.ranks * (2, 1, 3)[index % 3] // 2) if partition.ranks > 1 else 1
        seconds = run_time * length * count / sum(lengths)
        owner = user_name(rng.randrange(users))
        partition.apps.append(random_application(rng, owner, tasks, seconds, partition.base))

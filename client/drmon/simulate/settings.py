"""The settings of `drmon simulate`."""

from typing import Annotated

from drmon_bus.config.settings import Interval, ServiceSettings, about
from drmon_bus.errors import FatalError

MARK = "simulated"
MAX_TASKS_PER_HOST = 1024


def is_simulated(cluster: str) -> bool:
    return cluster == MARK or cluster.startswith(f"{MARK}-")


class SimulateSettings(ServiceSettings, kw_only=True, frozen=True):
    section = "simulate"

    cluster: Annotated[
        str, about(f"The cluster: {MARK}, or {MARK}-ANYTHING.", "NAME", max_length=100)
    ] = MARK
    hosts: Annotated[int, about("Hosts, each with an agent.", "N", ge=1, le=100_000)] = 50
    tasks: Annotated[int, about("Running tasks.", "N", ge=1, le=5_000_000)] = 500
    waiting: Annotated[int, about("Waiting jobs.", "N", ge=0, le=5_000_000)] = 200
    end_rate: Annotated[float, about("Jobs that end each second.", "N", ge=0, le=5000)] = 2.0
    parallel: Annotated[
        float, about("The share of tasks that are in parallel jobs.", "SHARE", ge=0, le=1)
    ] = 0.6
    arrays: Annotated[float, about("The share in array jobs.", "SHARE", ge=0, le=1)] = 0.12
    gpus: Annotated[float, about("The share in GPU jobs.", "SHARE", ge=0, le=1)] = 0.04
    reserved: Annotated[
        float, about("The share in reservations. The rest are serial.", "SHARE", ge=0, le=1)
    ] = 0.06
    ranks: Annotated[int, about("Tasks in a parallel job, on average.", "N", ge=4, le=4096)] = 32
    interval: Interval = 10.0
    duration: Annotated[float, about("Seconds until it stops.", "S", gt=0, le=1e6)] = 600.0
    connections: Annotated[int, about("Connections that the hosts share.", "N", ge=1, le=1000)] = 20
    seed: Annotated[int, about("Chooses the users and their jobs.", "N", ge=0)] = 1

    @property
    def serial(self) -> float:
        return 1 - self.parallel - self.arrays - self.gpus - self.reserved

    def check(self) -> None:
        # The daemon ends every job that a listing omits, so a simulation would end all of a real
        # cluster's jobs.
        if not is_simulated(self.cluster):
            raise FatalError(
                f"the cluster {self.cluster!r} may be a real one; "
                f"give --cluster {MARK}, or a name that starts with {MARK}-"
            )
        if self.serial < -1e-9:
            raise FatalError(
                f"--parallel {self.parallel:g}, --arrays {self.arrays:g}, --gpus {self.gpus:g} "
                f"and --reserved {self.reserved:g} add up to more than 1; lower some of them"
            )
        if self.tasks > MAX_TASKS_PER_HOST * self.hosts:
            raise FatalError(f"a host can have {MAX_TASKS_PER_HOST} tasks; give more --hosts")

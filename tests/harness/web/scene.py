"""A small cluster with one of each thing that the page must tell apart."""

import contextlib
import time

from drmon_schemas.enums import JobState, ReservationState
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.reports import MachineChanged, ReservationChanged
from drmon_schemas.resources import Limits, MachineInfo, ReservationInfo
from tests.harness.reports import T0, ended, running, shares, task, waiting
from tests.harness.senders import Host, Scheduler
from tests.harness.site import Site

GIB = 2**30
MARKUP = '<img src="x" onerror="document.title=1">'
ODD_ID = "a/b?c#d"
HARDWARE = {"sockets": 2, "cores_per_socket": 4, "phys_memory": 16 * GIB, "slots": 8}
#: The number of erin's waiting jobs. Their ids start at 100.
CROWD = 60


@contextlib.contextmanager
def serving_scene(folder):
    """A site whose daemon has this cluster. Tests share the site, so none may change it."""
    with contextlib.closing(Site(folder)) as site:
        site.start_broker()
        daemon = site.start_daemon()
        _populate(site)
        yield site
        assert "Traceback" not in daemon.output


def _populate(site):
    now = time.time()

    def mpi(limit):
        return running(
            "7",
            now - 1000,
            {"node1": 3, "node2": 3},
            job_name="mpi",
            submission_time=now - 1600,
            reservation_id="course",
            current=JobTemplate(wallclock_limit=limit, memory_limit=8 * GIB, remote_command=MARKUP),
            enforced=Limits(wallclock_limit=7200, memory_limit=8 * GIB),
        )

    def reservation(key, owner, state, hours, **slots):
        info = ReservationInfo(
            reservation_id=key,
            owner=owner,
            users_acl=["bob"],
            accounts_acl=["physics"],
            comment=MARKUP,
            reservation_state=state,
            reserved_start_time=now + 3600 * hours[0],
            reserved_end_time=now + 3600 * hours[1],
            reserved_slots=sum(slots.values()),
            reserved_machines=shares(**slots),
        )
        return ReservationChanged(info)

    rest = {"array_job_id": "12", "array_remainder": True, "task_count": 9, "held_task_count": 2}
    Scheduler(site).send(
        *(MachineChanged(MachineInfo(name=f"node{n}", **HARDWARE)) for n in (1, 2, 3)),
        MachineChanged(MachineInfo(name="node10", available=False, reason=MARKUP)),
        reservation("course", "alice", ReservationState.RUNNING, (-6, 6), node1=4, node2=4),
        reservation("idle", "bob", ReservationState.RUNNING, (-1, 1), node1=2),
        reservation("later", None, ReservationState.WAITING, (6, 12), node3=8),
        ended("5", 3, job={"job_name": "first"}),
        waiting("5", job_name="second", submission_time=T0 + 1000),
        mpi(3600),
        mpi(7200),
        running("8", now - 500, {"node2": 2}, job_owner="bob", job_name="Neighbour"),
        running("9", now - 300, {"node3": 4, "node10": 1}, job_name="half-seen"),
        waiting("12", **rest),
        waiting(ODD_ID, JobState.QUEUED_HELD, job_name=MARKUP, slots=None),
        *(waiting(str(100 + n), job_owner="erin") for n in range(CROWD)),
    )

    def rank(number, host, cpu=990, wait=0.01):
        figures = {"memory": GIB, "processes": 1, "run_queue_wait": wait}
        affinity = str(number % 3)
        return task("7", f"0.{number}", host, now - 1000, cpu, cpu_affinity=affinity, **figures)

    ranks = [rank(3, "node2"), rank(4, "node2", cpu=400, wait=0.6), rank(5, "node2")]
    neighbour = task("8", on="node2", start=now - 500, cpu=30, memory=2 * GIB, job_owner="bob")
    Host(site, "node1").sample(*(rank(n, "node1") for n in range(3)), loads={"node1": 2})
    Host(site, "node2").sample(*ranks, neighbour, loads={"node2": 12})
    lost = Host(site, "node3")
    lost.machine(**HARDWARE)
    lost.sample(task("9", on="node3", start=now - 300, cpu=120, memory=GIB, processes=1))
    lost.status(online=False)
    site.job("7", cpuTime=5350)
    site.job("9", cpuTime=120, stale=True)

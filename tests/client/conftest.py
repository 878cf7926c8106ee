import contextlib
import time

import pytest

from drmon_schemas.enums import ReservationState
from drmon_schemas.reports import MachineChanged, QueueChanged, ReservationChanged
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo, SlotInfo
from tests.harness.client import books, history
from tests.harness.reports import T0, ended, running, shares, waiting
from tests.harness.senders import Scheduler
from tests.harness.site import Site


def _reserved(number, name, machines):
    return ReservationChanged(
        ReservationInfo(
            reservation_id=number,
            reservation_name=name,
            owner="alice",
            reservation_state=ReservationState.RUNNING,
            reserved_end_time=time.time() + 7200,
            reserved_machines=machines,
        )
    )


def _component(job_id, offset):
    return waiting(job_id, drms_specific={"hetJobId": "10", "hetJobOffset": offset})


@pytest.fixture(scope="session")
def mixed_site(tmp_path_factory):
    """A daemon with jobs under each batch system's kind of id. Tests only read from it."""
    with contextlib.closing(Site(tmp_path_factory.mktemp("mixed"))) as site:
        site.start_broker()
        site.start_daemon()
        Scheduler(site).send(
            *(MachineChanged(MachineInfo(name=f"node{n}", slots=16)) for n in (1, 2)),
            QueueChanged(QueueInfo(name="all.q")),
            _reserved("3", "course", shares(node1=8, node2=1)),
            _reserved("4", "vague", [SlotInfo("node2")]),
            running("1", on={"node2": 1, "node1": 4}, reservation_id="3"),
            running("2", on={"node1": 3}),
            running("21", on={"node1": 8}, job_owner="bob", array_job_id="7", array_task_id=5),
            waiting(
                "7", array_job_id="7", array_remainder=True, task_count=9, annotation="Resources"
            ),
            *(_component(*numbers) for numbers in [("10", 0), ("11", 1), ("14", 2)]),
            ended("12.1", finish=T0 + 3600, cpu=1.5),
            ended("12.10", 3, finish=T0 + 2 * 86400, job={"job_name": "=1+1"}),
            waiting("30.0@submit.example.org", job_owner="carol"),
            waiting("9$(id)", job_owner="$(id)"),
            waiting("last", current=books.booked("physics", "high", "lhc")),
        )
        site.job("last")
        yield site


@pytest.fixture(scope="session")
def history_site(tmp_path_factory):
    """A daemon with the jobs of `history.populate`. Tests only read from it."""
    with contextlib.closing(Site(tmp_path_factory.mktemp("past"))) as site:
        site.start_broker()
        site.start_daemon()
        site.bobs_start = history.populate(site)
        yield site

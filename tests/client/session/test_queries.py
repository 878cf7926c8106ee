"""The package's exports, the sessions' getters and `JobFilter`, against a real daemon."""

import dataclasses
from datetime import UTC, datetime, timedelta

import pytest

import drmon as package
from drmon import AsyncMonitoringSession, JobFilter, SlotInfo
from drmon_schemas.enums import JobState
from drmon_schemas.reports import MachineChanged, QueueChanged, ReservationChanged
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo
from tests.harness.reports import T0, ended, running, waiting


def test_every_exported_name_is_there():
    assert all(getattr(package, name) for name in package.__all__)
    assert not hasattr(package, "Nothing")


async def test_getters_and_filters(site, scheduler, session):
    scheduler.send(
        *(MachineChanged(MachineInfo(name=name)) for name in ("node1", "node12")),
        QueueChanged(QueueInfo(name="all.q")),
        ReservationChanged(ReservationInfo(reservation_id="7")),
        waiting("1", job_owner="bob", submission_time=T0 + 5),
        running("2", on={"node1": 4, "node2": 8}),
        ended("3", 3, cpu=30),
    )
    site.job("3")
    for fields, expected in [
        ({}, "321"),
        ({"job_owner": "alice", "job_state": JobState.FAILED}, "3"),
        ({"exit_status": 0}, ""),
        ({"cpu_time": 30}, "3"),
        ({"cpu_time": 30.5}, ""),
        ({"wallclock_time": 40}, "2"),
        ({"submission_time": T0 + 5}, "1"),
        ({"finish_time": 0}, "3"),
        ({"finish_time": datetime.fromtimestamp(T0 + 50, UTC)}, "3"),
        ({"cpu_time": timedelta(minutes=1)}, ""),
        ({"allocated_machines": ["node1"]}, "32"),
        ({"allocated_machines": ["node1", SlotInfo("node2", 8)]}, "2"),
        ({"allocated_machines": [SlotInfo("node2", 9)]}, ""),
    ]:
        assert "".join(j.job_id for j in session.get_all_jobs(JobFilter(**fields))) == expected
    assert session.get_job(2).slots == 12
    with pytest.raises(package.UnknownJobError):
        session.get_job("9")
    with pytest.raises(ValueError, match="running"):
        dataclasses.replace(JobFilter(), job_state="running")

    other = AsyncMonitoringSession(site.url)
    assert [m.name for m in await other.get_all_machines("node12")] == ["node12"]
    assert (await other.get_machine_info("node1")).slots_used == 4
    assert [queue.name for queue in await other.get_all_queues()] == ["all.q"]
    assert (await other.get_all_reservations())[0].reservation_id == "7"
    assert (await other.get_job("3")) == (await other.get_all_jobs())[0] == await other.wait("3")

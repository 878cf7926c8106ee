"""PrivateData: what it hides from ordinary users, and from the agent."""

import pytest

from drmon_agents.systems.slurm.commands import cluster
from drmon_schemas.enums import Private
from drmon_schemas.reports import JobGone, ReservationGone
from tests.harness.slurm.stand_in import DATABASE, StandIn, T, ran, reservation, row


@pytest.mark.parametrize(
    ("setting", "private"),
    [
        ("none", set()),
        ("accounts,cloud,events,users", set()),
        ("jobs,usage,reservations", {Private.JOBS, Private.USAGE, Private.RESERVATIONS}),
        ("nodes,partitions", {Private.MACHINES, Private.QUEUES}),
    ],
)
async def test_the_setting_is_reported_even_by_an_agent_that_sees_everything(setting, private):
    slurm = StandIn()
    slurm.config["PrivateData"] = setting
    await slurm.poll()
    assert (slurm.snapshot.private, slurm.snapshot.restricted) == (private, None)


async def test_a_database_counts_as_private_only_until_it_has_answered(monkeypatch, caplog):
    for pause in ("PRIVACY_RETRY", "PRIVACY_INTERVAL"):
        monkeypatch.setattr(cluster, pause, 0)
    slurm, told = StandIn(), []
    slurm.config |= DATABASE
    for failing in ({"sacctmgr"}, {"sacctmgr"}, set(), {"sacctmgr"}):
        slurm.failing = failing
        await slurm.poll()
        told.append(slurm.snapshot.private)
    assert told == [{Private.USAGE}, {Private.USAGE}, set(), set()]
    assert caplog.text.count("until slurmdbd answers") == 1


async def test_private_data_that_is_turned_on_ends_nothing():
    slurm = StandIn(uid=1234)
    slurm.shown["reservation"] = reservation(T, T + 9000)
    await slurm.poll(ran(1), row(2), ran(3))
    slurm.config["PrivateData"] = "jobs,reservations,usage"
    slurm.shown["reservation"] = "No reservations in the system\n"
    records = await slurm.poll(row(2, "CANCELLED"), ran(3))
    assert not any(isinstance(record, JobGone | ReservationGone) for record in records)
    assert "hides jobs, reservations" in slurm.snapshot.restricted
    slurm.daemon.wait(600)
    shown = [(slurm.job(n).job_state, slurm.job(n).stale) for n in (1, 2, 3)]
    assert shown == [("RUNNING", True), ("QUEUED", True), ("RUNNING", False)]
    assert slurm.snapshot.queues["batch"].slots_used is None

    slurm.config["PrivateData"] = "none"
    for _ in range(2):
        await slurm.poll(ran(1), row(2, "CANCELLED"))
    assert (slurm.job(1).stale, slurm.job(2).job_state) == (False, "FAILED")
    assert not slurm.daemon.cluster.reservations


@pytest.mark.parametrize("uid", [0, 64030])
async def test_private_data_hides_nothing_from_root_or_slurm_user(uid):
    slurm = StandIn(uid)
    slurm.config["PrivateData"] = "jobs"
    await slurm.poll()
    assert slurm.snapshot.restricted is None

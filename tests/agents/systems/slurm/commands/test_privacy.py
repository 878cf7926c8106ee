import pytest

from drmon_agents.systems.slurm.commands import privacy
from drmon_schemas.enums import Private
from tests.harness.slurm.stand_in import DATABASE, StandIn


@pytest.mark.parametrize(
    ("setting", "private"),
    [
        ("none", set()),
        ("accounts,cloud,events,users", set()),
        ("jobs,usage,reservations", {Private.JOBS, Private.USAGE, Private.RESERVATIONS}),
        ("nodes,partitions", {Private.MACHINES, Private.QUEUES}),
    ],
)
async def test_it_is_told_even_by_an_agent_that_sees_everything(setting, private):
    slurm = StandIn()
    slurm.config["PrivateData"] = setting
    await slurm.poll()
    assert (slurm.snapshot.private, slurm.snapshot.restricted) == (private, None)


async def test_a_database_counts_as_private_only_until_it_has_answered(monkeypatch, caplog):
    for pause in ("RETRY", "INTERVAL"):
        monkeypatch.setattr(privacy, pause, 0)
    slurm, told = StandIn(), []
    slurm.config |= DATABASE
    for failing in ({"sacctmgr"}, {"sacctmgr"}, set(), {"sacctmgr"}):
        slurm.failing = failing
        await slurm.poll()
        told.append(slurm.snapshot.private)
    assert told == [{Private.USAGE}, {Private.USAGE}, set(), set()]
    assert caplog.text.count("until slurmdbd answers") == 1

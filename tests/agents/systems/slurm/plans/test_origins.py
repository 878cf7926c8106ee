"""Origins and planning figures. The rows are as Slurm 22.05 shows jobs in these partitions."""

import time

import pytest

from tests.harness.slurm.stand_in import StandIn, completion, ran, recorded, row

MIB = 2**20
SAME, OWN = "EQUALS_DEFAULT", "DECLARED"
USUAL = {"min_memory": "200M", "tres": "cpu=1,mem=200M,node=1"}


@pytest.fixture
def slurm():
    slurm = StandIn()
    slurm.config |= {"DefMemPerCPU": 200, "SelectTypeParameters": "CR_CORE_MEMORY"}
    slurm.shown |= {"partition": recorded("partitions.txt")}
    return slurm


@pytest.mark.parametrize(
    ("make", "partition", "each", "cpus", "total", "planned", "origin"),
    [
        (row, "batch", 200, 1, 200, 200, SAME),
        (ran, "batch", 200, 2, 400, 400, SAME),
        # --mem=200 has the default's number, but not for each CPU.
        (ran, "batch", 200, 2, 200, 200, OWN),
        (ran, "def", 500, 2, 500, 500, SAME),
        (row, "max", 300, 3, 900, 900, SAME),
        (row, "def,max", 500, 1, 500, 500, SAME),
        # MaxMemPerCPU halves the default, and doubles the CPUs.
        (row, "cap", 100, 1, 200, 200, SAME),
        (ran, "cap", 100, 2, 200, 200, SAME),
        (row, "max", 0, 1, 8000, None, OWN),
        (ran, "max", 0, 2, 8000, 8000, OWN),
        (ran, "unlisted", 200, 1, 200, None, None),
    ],
)
async def test_memory(slurm, make, partition, each, cpus, total, planned, origin):
    shown = {"min_memory": f"{each}M" if each else 0, "tres": f"cpu={cpus},mem={total}M,node=1"}
    await slurm.poll(make(1, partition=partition, cpus=cpus, **shown))
    job = slurm.job(1)
    assert job.planned_memory == (planned and planned * MIB)
    assert (job.origins and job.origins.memory_limit) == origin


async def test_memory_that_is_no_consumable_is_not_planned_with(slurm):
    slurm.config["SelectTypeParameters"] = "CR_CORE"
    await slurm.poll(ran(1, time_limit="UNLIMITED", **USUAL))
    job = slurm.job(1)
    assert (job.planned_memory, job.planned_duration) == (None, None)
    assert (job.origins.memory_limit, job.origins.planned_memory) == (SAME, None)


@pytest.mark.parametrize(
    ("partition", "qos", "account", "minutes", "origin"),
    [
        ("batch", "normal", "a", 25, SAME),
        ("batch", "normal", "a", 9, OWN),
        ("batch", "short", "a", 15, SAME),
        ("max", "normal", "root", 30, SAME),
        ("pq", "normal", "a", 7, SAME),
        ("def", "short", "a", 20, SAME),
        ("def", "short", "a", 15, OWN),
        ("def", "normal", "a", 60, OWN),
        ("batch", "mins", "a", 6, None),
        ("batch", "normal", "hidden", 9, None),
    ],
)
async def test_time_under_a_qos_or_an_account(slurm, partition, qos, account, minutes, origin):
    slurm.config["AccountingStorageEnforce"] = "associations,limits,qos"
    slurm.shown["flags=assoc,qos"] = recorded("assoc-mgr.txt")
    job = row(1, partition=partition, qos=qos, account=account, time_limit=f"{minutes}:00", **USUAL)
    await slurm.poll(job)
    assert slurm.job(1).planned_duration == minutes * 60
    assert slurm.job(1).origins.planned_duration == origin
    assert await slurm.poll(job) == []
    assert not any("assoc_mgr" in call for call in slurm.calls)


async def test_new_defaults_change_no_job_that_is_there(slurm):
    def job(job_id, minutes, state="RUNNING", **more):
        return ran(job_id, state, partition="def", time_limit=f"{minutes}:00", **USUAL, **more)

    def origins():
        return [slurm.job(job_id).origins.wallclock_limit for job_id in (1, 2, 3, 4)]

    await slurm.poll(job(1, 20), job(2, 45))
    slurm.shown["partition"] = slurm.shown["partition"].replace("00:20:00", "00:45:00")
    slurm.config["SelectTypeParameters"] = "CR_CORE"
    slurm.restart()
    later = int(time.time()) + 100
    others = job(2, 45, "SUSPENDED"), job(3, 20), job(4, 20, submit=later, start=later)
    await slurm.poll(job(1, 20), *others)
    assert origins() == [SAME, OWN, SAME, OWN]
    assert slurm.snapshot.jobs["1"].planned_memory == 200 * MIB
    await slurm.poll(job(1, 10), *others)
    assert (origins()[0], slurm.job(1).planned_duration) == (OWN, 600)


async def test_a_job_that_only_the_jobcomp_file_shows(slurm, tmp_path):
    path = tmp_path / "jobcomp"
    path.touch()
    slurm.config |= {"JobCompType": "jobcomp/filetxt", "JobCompLoc": path}
    await slurm.poll()
    record = completion("ID").replace("Tres=cpu=1", "Tres=cpu=1,mem=200M,node=1")
    rounded_up = record.replace("ProcCnt=1", "ProcCnt=2")
    path.write_text(record.replace("=ID", "=1") + rounded_up.replace("=ID", "=2"))
    slurm.config["NEXT_JOB_ID"] = 3
    await slurm.poll()
    await slurm.poll()
    job = slurm.job(1)
    assert (job.planned_duration, job.origins.planned_duration) == (600, OWN)
    assert (job.planned_memory, job.origins.planned_memory) == (200 * MIB, SAME)
    assert slurm.job(2).planned_memory is None

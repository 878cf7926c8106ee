"""A running job's spare CPUs, enforced limits, and forms for suggested limits."""

import pytest

from drmon_schemas.directives import directives
from drmon_schemas.resources import Limits
from tests.harness.slurm.stand_in import DATABASE, StandIn, T, line, ran, recorded, row

MIB = 2**20
NODE = "NodeName=node1 CoresPerSocket=8 CPUTot=16 RealMemory=8000 Sockets=1 State=IDLE "


@pytest.fixture
def slurm():
    slurm = StandIn()
    slurm.config |= {"DefMemPerCPU": 200, "SelectTypeParameters": "CR_CORE_MEMORY"}
    slurm.shown |= {"partition": recorded("partitions.txt"), "node": NODE + "ThreadsPerCore=2\n"}
    return slurm


def given(cpus, each, total, per_task=1, make=ran, **more):
    usual = {"tasks": 1, "cpus_per_task": per_task, "min_memory": f"{each}M", "oversubscribe": "OK"}
    tres = f"cpu={cpus},mem={total}M,node=1" + more.pop("gpus", "")
    return make(1, cpus=cpus, tres=tres, **usual | more)


def lines(report, **limits):
    return directives(report.directives, Limits(**limits), report.slots)


async def test_threads_that_a_job_may_not_use_do_not_multiply_its_memory(slurm):
    await slurm.poll(given(8, 200, 800, per_task=4, threads=1))
    report = slurm.snapshot.jobs["1"]
    assert lines(report, memory_limit=6000 * MIB) == ["#SBATCH --mem-per-cpu=1500M"]
    assert (report.spare_slots, report.origins.memory_limit) == (4, "EQUALS_DEFAULT")


@pytest.mark.parametrize(
    ("sharing", "spare"),
    [
        ({}, 1),
        ({"oversubscribe": "NO"}, 0),
        ({"oversubscribe": "NO", "exclusive": "NO"}, 1),
        ({"oversubscribe": "NO", "exclusive": "NODE"}, 0),
    ],
)
async def test_a_whole_node_that_was_asked_for_is_not_spare(slurm, sharing, spare):
    await slurm.poll(given(16, 200, 3200, per_task=15, **sharing))
    assert slurm.snapshot.jobs["1"].spare_slots == spare


@pytest.mark.parametrize(("kind", "option"), [("CPU", "--mem-per-cpu"), ("Node", "--mem")])
async def test_only_scontrol_tells_how_a_job_of_one_cpu_asked(slurm, kind, option):
    await slurm.poll(given(1, 200, 200))
    assert lines(slurm.snapshot.jobs["1"], memory_limit=MIB) == []
    slurm.details = (
        f"JobId=1 JobName=x SubmitTime={T}~ StartTime={T + 10}~ NodeList=node1 "
        f"MinCPUsNode=1 MinMemory{kind}=200M\n"
    )
    slurm.restart()
    await slurm.poll(given(1, 200, 200))
    assert lines(slurm.snapshot.jobs["1"], memory_limit=MIB) == [f"#SBATCH {option}=1M"]


@pytest.mark.parametrize(
    ("total", "gpus", "expected"),
    [
        (600, ",gres/gpu=2", "--mem-per-gpu=50M"),
        (600, "", "--mem-per-gpu=50M"),
        (8000, ",gres/gpu=2", "--mem=100M"),
    ],
)
async def test_memory_for_each_gpu(slurm, total, gpus, expected):
    await slurm.poll(given(2, 0, total, gpus=gpus, memory_per_tres="gres/gpu:300"))
    assert lines(slurm.snapshot.jobs["1"], memory_limit=100 * MIB) == [f"#SBATCH {expected}"]


async def test_many_jobs_with_unclear_memory_do_not_make_every_poll_list_all_jobs(slurm):
    def listings():
        return sum(call.endswith("--oneliner show job ") for call in slurm.calls)

    jobs = [given(1, 200, 200)._replace(job_id=str(n)) for n in range(1, 101)]
    await slurm.poll(*jobs[:50])
    assert listings() == 1
    await slurm.poll(*jobs)
    assert listings() == 0 and "".join(slurm.calls).count("show job") == 20


async def test_cpus_that_max_mem_per_cpu_may_have_added_are_kept(slurm):
    await slurm.poll(given(4, 100, 400, per_task=4, partition="cap"))
    report = slurm.snapshot.jobs["1"]
    assert lines(report, memory_limit=80 * MIB) == ["#SBATCH --mem-per-cpu=20M --cpus-per-task=4"]
    assert 400 * MIB <= report.directives[-1].most < 800 * MIB


async def test_a_time_lies_between_time_min_and_max_time(slurm):
    await slurm.poll(given(2, 200, 400, partition="max", min_time="5:00"))
    form = slurm.snapshot.jobs["1"].directives[0]
    assert (form.limit, form.least, form.most) == ("wallclock_limit", 300, 1800)


@pytest.mark.parametrize(
    ("asked", "got", "typed", "expected"),
    [
        ("cpu=1,mem=100M", "cpu=2,mem=200M", "", ["--mem-per-cpu=300M"]),
        ("cpu=3,mem=300M", "cpu=4,mem=300M", "", ["--mem=600M"]),
        ("cpu=4,mem=800M", "cpu=8,mem=800M", "", []),
        ("cpu=4,mem=800M", "cpu=8,mem=800M", "-J x --mem 800", ["--mem=600M"]),
        ("cpu=4,mem=800M", "cpu=8,mem=800M", "job.sh --mem 800", []),
    ],
)
async def test_a_form_from_sacct_alone(slurm, asked, got, typed, expected):
    slurm.config |= DATABASE
    tres = {"ReqTRES": f"{asked},node=1", "AllocTRES": f"{got},node=1"}
    slurm.sacct = [line(1, "COMPLETED", AllocCPUS=got[4], SubmitLine=f"sbatch {typed}", **tres)]
    [end] = [each.job for each in await slurm.poll() if getattr(each, "end", None)]
    assert lines(end, memory_limit=600 * MIB) == [f"#SBATCH {each}" for each in expected]
    assert (end.spare_slots, end.current.min_slots) == (int(got[4]) - int(asked[4]), int(asked[4]))


CGROUP = {"TaskPlugin": "task/cgroup,task/affinity", "ConstrainRAMSpace": "yes"}
WATCHED = {"JobAcctGatherType": "jobacct_gather/linux", "JobAcctGatherParams": "OverMemoryKill"}


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({}, None),
        (CGROUP | {"ConstrainRAMSpace": "no"}, None),
        (CGROUP | {"TaskPlugin": "task/affinity"}, None),
        (CGROUP, 400 * MIB),
        (CGROUP | {"AllowedRAMSpace": "150.0%"}, 600 * MIB),
        (CGROUP | WATCHED | {"AllowedRAMSpace": "150.0%"}, 400 * MIB),
        (CGROUP | {"ConstrainRAMSpace": "no", "ConstrainSwapSpace": "yes"}, 400 * MIB),
        (WATCHED, 400 * MIB),
    ],
)
async def test_memory_is_a_limit_only_where_slurm_enforces_it(slurm, settings, limit):
    slurm.config |= settings
    await slurm.poll(given(2, 200, 400))
    assert slurm.job(1).enforced.memory_limit == limit


async def test_a_job_first_seen_running_asked_for_less_than_it_got(slurm):
    await slurm.poll(given(2, 200, 400))
    await slurm.poll(given(1, 200, 200, make=row, restarts=1, submit=T + 50))
    job = slurm.job(1)
    assert (job.current.min_slots, job.current.memory_limit, job.alterations) == (1, 200 * MIB, [])

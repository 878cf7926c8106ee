"""A job's slots on each host, and how many commands they cost."""

import re

import pytest

from drmon_agents.scheduler.commands import Output
from drmon_agents.systems.slurm.commands import details
from tests.harness.reports import shares
from tests.harness.slurm.stand_in import detail, ran, recorded, recorded_rows


async def test_recorded_slots_by_host_are_asked_for_once(slurm):
    rows = [each._replace(submit="1", start="1") for each in recorded_rows("parallel/squeue-O.txt")]
    slurm.details = re.sub(r"Time=2026\S+", "Time=1~", recorded("parallel/scontrol-job.txt"))
    await slurm.poll(*rows)
    assert slurm.job(2).allocated_machines == shares(node1=4, node2=8)
    [call] = (call for call in slurm.calls if "--details" in call)
    assert call.split()[-3:] == ["show", "job", "2"]
    await slurm.poll(*rows)
    assert len(slurm.calls) == 6


async def test_many_new_jobs_cost_one_command(slurm):
    numbers = range(1, details.MOST_BY_ID + 2)
    block = "Nodes=node[1-2] CPU_IDs=0-1 Mem=1 GRES="
    slurm.details = "".join(detail(n, "node[1-2]", block) for n in numbers)
    await slurm.poll(*(ran(n, node_list="node[1-2]", cpus=4, batch_host="node2") for n in numbers))
    assert len(slurm.calls) == 7
    assert all(slurm.job(n).allocated_machines == shares(node2=2, node1=2) for n in numbers)


@pytest.mark.parametrize("field", ["name", "tail"])
async def test_an_imitated_record_gives_no_job_its_slots(slurm, field):
    def block(first, second):
        return f"Nodes=node1 CPU_IDs={first} Mem=1 GRES=   Nodes=node2 CPU_IDs={second} Mem=1 GRES="

    imitation = "x\n" + detail(2, "node[1-2]", block("0-2", "0")).replace("~", "@guessed0")
    slurm.details = detail(1, "node[1-2]", block("0", "0-2"), **{field: imitation})
    slurm.details += detail(2, "node[1-2]", block("4-5", "4-5"))
    await slurm.poll(*(ran(n, node_list="node[1-2]", cpus=4) for n in (1, 2)))
    assert slurm.job(2).allocated_machines == shares(node1=2, node2=2)
    assert slurm.job(1).allocated_machines == shares(node1=1, node2=3)


async def test_cpu_ids_are_threads_where_slots_may_be_cores(slurm):
    slurm.shown["node"] = slurm.shown["node"].replace("ThreadsPerCore=1", "ThreadsPerCore=2")
    slurm.details = "".join(
        detail(n, "node[1-2]", "Nodes=node[1-2] CPU_IDs=0-3 Mem=1 GRES=") for n in (1, 2)
    )
    await slurm.poll(ran(1, node_list="node[1-2]", cpus=4), ran(2, node_list="node[1-2]", cpus=5))
    assert slurm.job(1).allocated_machines == shares(node1=2, node2=2)
    assert slurm.job(2).allocated_machines == shares(node1=None, node2=None)


async def test_a_task_that_was_just_purged_fails_no_poll(slurm, monkeypatch):
    usual = slurm.run

    async def run(name, *args, **options):
        purged = Output(name, 1, "", "Job 12_3 not found\n")
        return purged if "--details" in args else await usual(name, *args, **options)

    monkeypatch.setattr(slurm, "run", run)
    await slurm.poll(ran(13, array_job_id=12, array_tasks=3, node_list="node[1-2]"))
    assert slurm.job(13).job_state == "RUNNING"

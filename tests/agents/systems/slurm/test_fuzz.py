"""Whatever one of Slurm's commands prints, a poll gives records or fails as a poll."""

import contextlib
import re

import pytest

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.scheduler.sanitising import sanitised
from drmon_agents.systems.slurm.parse.squeue import COLUMNS, Row
from drmon_schemas.codec import InvalidMessageError, decode, encode
from tests.harness.mutation import ROUNDS, mutants
from tests.harness.slurm import stand_in
from tests.harness.slurm.stand_in import DATABASE, StandIn, line, recorded, recorded_rows, step

SEPARATOR = "\x1f"
ROWS = [
    *(each._replace(submit="1", start="1") for each in recorded_rows("parallel/squeue-O.txt")),
    *(each for each in recorded_rows("states/squeue-O.txt") if each.job_id in ("4", "5", "10")),
]
OUTPUTS = {
    "squeue": "\n".join(SEPARATOR.join(each[: len(COLUMNS)]) for each in ROWS),
    "details": re.sub(r"Time=2026\S+", "Time=1~", recorded("parallel/scontrol-job.txt")),
    "partition": recorded("partitions.txt"),
    "assoc_mgr": recorded("assoc-mgr.txt"),
    "config": "NEXT_JOB_ID = 7\nSlurmUser = slurm(64030)\nDefMemPerCPU = 100\n",
    "sacct": "\n".join(
        [
            line(90, "COMPLETED", cpu="1:02.5"),
            step("90.0", MaxRSS=5),
            line(91, "FAILED", spelled="9_[1-3]"),
        ]
    ),
}


async def poll(outputs):
    slurm = StandIn()
    slurm.config |= DATABASE
    slurm.config["AccountingStorageEnforce"] = "limits"
    slurm.config |= dict(re.findall(r"(\w+) = (.*)", outputs["config"]))
    slurm.shown |= {"partition": outputs["partition"], "flags=assoc,qos": outputs["assoc_mgr"]}
    slurm.details, slurm.sacct = outputs["details"], [outputs["sacct"]]
    cells = (text.split(SEPARATOR) for text in outputs["squeue"].split("\n"))
    await slurm.poll(*(Row(*each) for each in cells if len(each) == len(COLUMNS)))
    return slurm


@pytest.mark.parametrize("command", OUTPUTS)
async def test_a_poll_survives(command, monkeypatch):
    # Records are sanitised as in the agent. The daemon drops one that is still invalid.
    monkeypatch.setattr(stand_in, "to_builtins", lambda r: decode(encode(sanitised(r)), object))
    whole = await poll(OUTPUTS)
    assert len(whole.job(2).allocated_machines) == 2 and whole.job(90).cpu_time == 62.5
    for mutant in mutants(OUTPUTS[command], ROUNDS // 4, seed=command):
        with contextlib.suppress(PollError, InvalidMessageError):
            await poll(OUTPUTS | {command: mutant})

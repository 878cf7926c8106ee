"""Prints the records of an agent's first poll, as JSON. Run it inside a lab.

With an argument, the agent's query of the database by time starts then.
"""

import asyncio
import sys

import msgspec

from drmon_agents.scheduler.redaction import NOTHING
from drmon_agents.systems.slurm.client import Client
from drmon_agents.systems.slurm.poll import Slurm
from drmon_agents.systems.slurm.sacct import OVERLAP

if __name__ == "__main__":
    slurm = Slurm(Client(60), NOTHING, 0)
    if sys.argv[1:]:
        slurm.resume({"slurm-sacct": str(float(sys.argv[1]) + OVERLAP).encode()})
    snapshot = asyncio.run(slurm.poll(()))
    sys.stdout.buffer.write(msgspec.json.encode(snapshot.records))

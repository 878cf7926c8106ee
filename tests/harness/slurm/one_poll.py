"""Prints the records of an agent's first poll, as JSON. Run it inside a lab.

With an argument, the agent's first query of the database starts at that Unix time.
"""

import asyncio
import sys

import msgspec

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.systems.slurm.commands.client import Client
from drmon_agents.systems.slurm.endings.sacct import OVERLAP
from drmon_agents.systems.slurm.poll import SlurmScheduler
from drmon_bus.config.settings import SchedulerSettings

if __name__ == "__main__":
    stored = {"slurm-sacct": b"%f" % (float(sys.argv[1]) + OVERLAP)} if sys.argv[1:] else {}
    slurm = SlurmScheduler(Client(60), 0, SchedulerSettings(), SavedState(stored))
    snapshot = asyncio.run(slurm.poll(()))
    sys.stdout.buffer.write(msgspec.json.encode(snapshot.records))

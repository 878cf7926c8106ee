"""`drmon agent host --once`: one sample, with no broker and no saved state."""

import asyncio
import time
from pathlib import Path

from msgspec.structs import replace

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.host.hardware.gpus import GpuPoller, Gpus
from drmon_agents.host.hardware.machine import machine_name, read_load, read_machine
from drmon_agents.host.kernel.procfs import ProcFs
from drmon_agents.host.node import Node
from drmon_agents.host.processes.table import ProcessTable
from drmon_agents.host.tracking.tracker import TaskTracker
from drmon_bus.config.ratings import parse_rating
from drmon_bus.config.settings import HostSettings
from drmon_schemas.gpus import GpuInfo, GpuReading


def look_once(settings: HostSettings, node: Node | None, root: Path) -> dict[str, object]:
    name = machine_name(settings, node, root)
    tasks = TaskTracker(name, SavedState())
    ended = []
    if node:
        survey, table = node.survey(), ProcessTable(ProcFs(root))
        table.refresh()
        ended = [record.task for record in tasks.update(survey, table, time.time())]
    machine = replace(
        read_machine(name, settings.slots, root), rating=parse_rating(settings.rating)
    )
    # NVML describes the real machine, so it is not asked when a folder stands in for `/`.
    devices, readings = asyncio.run(_read_gpus(tasks)) if root == Path("/") else ([], [])
    usages = tasks.usage() + ended
    parts = [usage for usage in usages if usage.part_of]
    return {
        "machine": replace(machine, gpus=devices, load=read_load(root), update_time=time.time()),
        "tasks": [usage for usage in usages if not usage.part_of],
        **({"parts": parts} if parts else {}),
        **({"gpus": readings} if readings else {}),
    }


async def _read_gpus(tasks: TaskTracker) -> tuple[list[GpuInfo], list[GpuReading]]:
    gpus = GpuPoller(Gpus())
    devices = await gpus.describe()
    return devices, await gpus.read(tasks.job_of_pid()) if devices else []

"""A job's GPUs, as `drmon job` shows them."""

from collections.abc import Sequence

from drmon.display.table import Column, table
from drmon.display.units import UNKNOWN, percent, plain, size
from drmon_schemas.gpus import GpuUsage


def _notes(gpu: GpuUsage) -> list[str]:
    found = {"idle": gpu.idle, "shared": gpu.shared, "not allocated": gpu.allocated is False}
    part = [f"{percent(gpu.share)} allocated"] if gpu.share is not None and gpu.share < 1 else []
    return part + [note for note, holds in found.items() if holds]


_COLUMNS: list[Column[GpuUsage]] = [
    Column("HOST", lambda gpu: gpu.machine_name, least=14),
    Column("GPU", lambda gpu: plain(gpu.index), right=True),
    Column("MODEL", lambda gpu: plain(gpu.name), least=12, spare=2),
    Column("BUSY", lambda gpu: percent(gpu.utilization), right=True),
    Column("MEMORY", lambda gpu: size(gpu.memory), right=True),
    Column(
        "POWER", lambda g: UNKNOWN if g.power is None else f"{g.power:.0f}W", right=True, spare=1
    ),
    Column("NOTE", _notes, least=8, wraps=True),
]


def gpu_table(gpus: Sequence[GpuUsage], width: int | None) -> list[str]:
    return table(_COLUMNS, gpus, width)

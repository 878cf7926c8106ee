"""How a job asked for its memory, and what Slurm holds it to.

squeue prints one size, without saying whether it is for each CPU or for each node, and sacct
prints only totals. Which it is mostly follows from the total that the job was given.
"""

import functools
import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from drmon_agents.systems.slurm.parse import submit_line, values
from drmon_agents.systems.slurm.parse.squeue import Row

MIB = 2**20
Option = Literal["--mem", "--mem-per-cpu", "--mem-per-gpu"]

_PER_GPU = re.compile(r"\bgpu[:=]([1-9][0-9]{0,9})")


class Asked(NamedTuple):
    option: Option
    #: What Slurm multiplied its value by: nodes, GPUs, or the threads that the job may use.
    parts: int


def asked(row: Row) -> Asked | None:
    """For a job that has its nodes. None if it cannot be told."""
    if row.min_memory:
        return _from_listing(
            row.min_memory, row.tres, row.memory_per_tres, asked_cpus(row), row.per_cpu
        )
    return _from_record(row) if row.asked_tres else None


def asked_cpus(row: Row) -> int | None:
    """What its tasks need, which is less than the whole cores or nodes that it may be given."""
    if row.asked_tres:
        return values.number(values.tres(row.asked_tres).get("cpu"))
    tasks, each = values.number(row.tasks), values.number(row.cpus_per_task)
    return tasks * each if tasks and each and not values.text(row.cpus_per_tres) else None


# Asked of every running job in every poll, and most jobs are alike.
@functools.lru_cache(maxsize=4096)
def _from_listing(
    min_memory: str, tres: str, per_tres: str, cpus: int | None, per_cpu: bool | None
) -> Asked | None:
    given = values.tres(tres)
    each, total = values.size(min_memory), values.size(given.get("mem"))
    nodes, gpus = values.number(given.get("node")), values.gpu_count(given)
    if each is None or not nodes:
        return None
    if each == 0:
        # DefMemPerGPU shows there too, even beside --mem.
        if not (for_gpu := _PER_GPU.search(per_tres)):
            return Asked("--mem", nodes)
        size = int(for_gpu[1]) * MIB
        # TRES counts GPUs only where AccountingStorageTRES names them.
        gpus = gpus or (total or 0) // size
        if gpus and total in (None, size * gpus):
            return Asked("--mem-per-gpu", gpus)
        return Asked("--mem", nodes) if total else None
    parts = total // each if total and total % each == 0 else None
    if per_cpu is None and parts and (parts > nodes or (cpus or 0) > parts):
        per_cpu = parts > nodes
    if per_cpu is None:
        return None
    if not per_cpu:
        return Asked("--mem", nodes)
    return Asked("--mem-per-cpu", parts or cpus or nodes)


def _from_record(row: Row) -> Asked | None:
    wish, given = values.tres(row.asked_tres), values.tres(row.tres)
    wished, total = values.size(wish.get("mem")), values.size(given.get("mem"))
    cpus, least_nodes = values.number(wish.get("cpu")), values.number(wish.get("node"))
    slots, nodes = values.number(given.get("cpu")), values.number(given.get("node"))
    if not (wished and total and cpus and least_nodes and slots and nodes):
        return None
    each, gpus = wished // cpus, values.gpu_count(given)
    fits: dict[Option, int] = {}
    if wished * nodes == total * least_nodes:
        fits["--mem"] = nodes
    # A job may use all threads of its cores, or an equal part of each.
    usable = total // each if each and wished % (cpus * MIB) == 0 and total % each == 0 else 0
    if usable and slots % usable == 0:
        fits["--mem-per-cpu"] = usable
    if gpus and total % (gpus * MIB) == 0:
        fits["--mem-per-gpu"] = gpus
    typed = submit_line.options(row.submit_line)
    found = [option for option in fits if option in typed] or list(fits)
    return Asked(found[0], fits[found[0]]) if len(found) == 1 else None


def enforced_share(settings: Mapping[str, str]) -> float | None:
    """The part of its memory at which a job is killed or refused more. None if it never is."""
    shares = []
    gathers = settings.get("JobAcctGatherType", "").endswith(("linux", "cgroup"))
    if gathers and "overmemorykill" in settings.get("JobAcctGatherParams", "").lower():
        shares.append(1.0)
    if "cgroup" in settings.get("TaskPlugin", ""):
        if settings.get("ConstrainRAMSpace") == "yes":
            shares.append(_percent(settings.get("AllowedRAMSpace"), 1.0))
        elif settings.get("ConstrainSwapSpace") == "yes":
            # The limit on memory and swap together is then the one on memory too.
            shares.append(1.0 + _percent(settings.get("AllowedSwapSpace"), 0.0))
    return min(shares, default=None)


def _percent(given: str | None, default: float) -> float:
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?)%?", given or "")
    return float(match[1]) / 100 if match else default

"""Works out which option a job used to ask for its memory.

squeue prints one size, without saying whether it is for each CPU or for each node, and sacct
prints only totals. The option can mostly be told from the total that the job was given.
"""

import functools
import re
from typing import Literal, NamedTuple

from drmon_agents.systems.slurm.parse import submit_line, values
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_agents.systems.slurm.parse.values import MIB

Option = Literal["--mem", "--mem-per-cpu", "--mem-per-gpu"]

_PER_GPU = re.compile(r"\bgpu[:=]([1-9][0-9]{0,9})")


class MemoryRequest(NamedTuple):
    option: Option
    #: Slurm multiplied the option's value by this: nodes, GPUs, or the threads the job may use.
    parts: int


def request_of(row: Row) -> MemoryRequest | None:
    """For a job that has its nodes. None if the row fits several options, or none."""
    if row.min_memory:
        return _from_listing(
            row.min_memory, row.tres, row.memory_per_tres, asked_cpus(row), row.per_cpu
        )
    return _from_sacct(row) if row.asked_tres else None


def asked_cpus(row: Row) -> int | None:
    """The CPUs that the job's tasks need. Whole cores or whole nodes may give it more."""
    if row.asked_tres:
        return values.number(values.tres(row.asked_tres).get("cpu"))
    tasks, each = values.number(row.tasks), values.number(row.cpus_per_task)
    return tasks * each if tasks and each and not values.text(row.cpus_per_tres) else None


# Cached because each poll calls this for every running job, and most jobs ask alike.
@functools.lru_cache(maxsize=4096)
def _from_listing(
    min_memory: str, tres: str, per_tres: str, cpus: int | None, per_cpu: bool | None
) -> MemoryRequest | None:
    given = values.tres(tres)
    each, total = values.size(min_memory), values.size(given.get("mem"))
    nodes, gpus = values.number(given.get("node")), values.gpu_count(given)
    if each is None or not nodes:
        return None
    if each == 0:
        # mem-per-tres also shows the site's DefMemPerGPU, even for a job that used --mem.
        if not (for_gpu := _PER_GPU.search(per_tres)):
            return MemoryRequest("--mem", nodes)
        size = int(for_gpu[1]) * MIB
        # TRES counts GPUs only where AccountingStorageTRES names them.
        gpus = gpus or (total or 0) // size
        if gpus and total in (None, size * gpus):
            return MemoryRequest("--mem-per-gpu", gpus)
        return MemoryRequest("--mem", nodes) if total else None
    parts = total // each if total and total % each == 0 else None
    if per_cpu is None and parts and (parts > nodes or (cpus or 0) > parts):
        per_cpu = parts > nodes
    if per_cpu is None:
        return None
    if not per_cpu:
        return MemoryRequest("--mem", nodes)
    return MemoryRequest("--mem-per-cpu", parts or cpus or nodes)


def _from_sacct(row: Row) -> MemoryRequest | None:
    """Tries which options turn ReqTRES into AllocTRES. The SubmitLine decides among several."""
    asked, given = values.tres(row.asked_tres), values.tres(row.tres)
    asked_total, total = values.size(asked.get("mem")), values.size(given.get("mem"))
    cpus, asked_nodes = values.number(asked.get("cpu")), values.number(asked.get("node"))
    slots, nodes = values.number(given.get("cpu")), values.number(given.get("node"))
    if not (asked_total and total and cpus and asked_nodes and slots and nodes):
        return None
    each, gpus = asked_total // cpus, values.gpu_count(given)
    fits: dict[Option, int] = {}
    if asked_total * nodes == total * asked_nodes:
        fits["--mem"] = nodes
    # A job may use all threads of its cores, or an equal part of each core's.
    usable = total // each if each and asked_total % (cpus * MIB) == 0 and total % each == 0 else 0
    if usable and slots % usable == 0:
        fits["--mem-per-cpu"] = usable
    if gpus and total % (gpus * MIB) == 0:
        fits["--mem-per-gpu"] = gpus
    typed = submit_line.options(row.submit_line)
    found = [option for option in fits if option in typed] or list(fits)
    return MemoryRequest(found[0], fits[found[0]]) if len(found) == 1 else None

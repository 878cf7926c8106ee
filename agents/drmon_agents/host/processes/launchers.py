"""Finds the ranks that an MPI launcher has started among a task's processes.

A rank is a launcher's child whose environment declares a rank. So a wrapper script is the rank,
its children are not ranks of their own, and no environment is read in a task with no launcher.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from drmon_agents.host.kernel.procfs import ProcFs
from drmon_agents.host.processes.table import Process

#: The programs that are the parents of ranks: Open MPI's up to 4 and from 5, and Hydra's.
_OPEN_MPI = ("mpirun", "mpiexec", "mpirun.openmpi", "mpiexec.openmpi", "orterun", "orted")
_PRRTE = ("prterun", "prte", "prted")
_HYDRA = ("hydra_pmi_proxy", "pmi_proxy", "hydra_bstrap_proxy")
LAUNCHERS = frozenset([*_OPEN_MPI, *_PRRTE, *_HYDRA])
_NAMES = frozenset(map(str.encode, LAUNCHERS))


class Declared(NamedTuple):
    rank: int
    #: Tells apart the programs that one launcher starts, each with its own rank 0.
    world: int


def launched(processes: Iterable[Process], proc: ProcFs) -> Iterator[tuple[Process, str]]:
    """The processes whose parents are launchers, each with a key for its launcher."""
    keys: dict[int, str | None] = {}
    for process in processes:
        if (pid := process.parent) not in keys:
            # The process table may have the name of a script that has since exec'd mpirun.
            stat = proc.stat(pid)
            keys[pid] = f"{pid}.{stat.start}" if stat and stat.name in _NAMES else None
        if key := keys[pid]:
            yield process, key


def declared_by(child: Process, proc: ProcFs) -> Declared | None:
    """None for a launcher's helper, such as ssh, and for a rank that has yet to exec."""
    own = _declared(proc.environment(child.pid))
    return own if own and own != _declared(proc.environment(child.parent)) else None


def _declared(environment: Mapping[bytes, bytes]) -> Declared | None:
    """srun sets PMIX_RANK and PMI_RANK too, so neither counts by itself."""
    rank = environment.get(b"OMPI_COMM_WORLD_RANK")
    if rank is None and b"MPI_LOCALRANKID" in environment:
        rank = environment.get(b"PMI_RANK") or environment.get(b"PMI_ID")
    if not rank or not rank.isdigit() or len(rank) > 9:
        return None
    return Declared(int(rank), zlib.crc32(environment.get(b"PMIX_NAMESPACE", b"")))

"""An index of recent successful runs, so that finding a job's earlier ones needs no query."""

from bisect import bisect_right
from collections.abc import Collection
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from drmon_daemon.state.model import Job
from drmon_daemon.storage.blocks import Block
from drmon_daemon.storage.reader import Reader

#: The index covers this many of the newest blocks: about a million jobs, in at most 28 MB.
MOST_BLOCKS = 250
MOST_RUNS = 10
#: Schedulers make these names up, or take them from an interpreter, so they name no one program.
_NO_NAMES = frozenset(
    {"wrap", "sbatch", "stdin", "interactive", "qlogin", "qrlogin", "(null)", "allocation", "env"}
    | {"sh", "bash", "csh", "tcsh", "zsh", "python", "python3", "perl", "r", "rscript", "java"}
    | {"julia", "matlab", "mpirun", "mpiexec", "singularity", "apptainer", "sleep"}
)
_RUN = np.dtype([("finish", "f8"), ("length", "f4"), ("cpu_time", "f4"), ("block", "i4")])
_Hash = TypeVar("_Hash", int, NDArray[np.int64])


class Run(NamedTuple):
    length: float
    #: NaN unless it is exact.
    cpu_time: float


class RunIndex(NamedTuple):
    """Runs in the order of their keys, and then of their ends."""

    keys: NDArray[np.int64] = np.empty(0, np.int64)
    runs: NDArray[np.void] = np.empty(0, _RUN)
    blocks: frozenset[int] = frozenset()

    def before(self, key: int, time: float) -> list[Run]:
        """The last few runs that had ended by then, oldest first."""
        first = self.keys.searchsorted(key)
        if first == len(self.keys) or self.keys[first] != key:
            return []
        own = self.runs[first : self.keys.searchsorted(key, "right")]
        stop = bisect_right(own["finish"], time)
        return [Run(*run[1:3]) for run in own[max(0, stop - MOST_RUNS) : stop].tolist()]

    def renewed(self, reader: Reader, changed: Collection[int]) -> "RunIndex":
        """Reads only the blocks that have changed, or that the index lacks."""
        newest = sorted(reader.bounds(), key=lambda b: (b.newest, b.block))[-MOST_BLOCKS:]
        blocks = frozenset(bounds.block for bounds in newest)
        current = (blocks & self.blocks).difference(changed)
        kept = np.isin(self.runs["block"], list(current))
        parts = [(self.keys[kept], self.runs[kept])]
        parts += map(_runs, reader.blocks(b for b in newest if b.block not in current))
        keys, runs = (np.concatenate(column) for column in zip(*parts, strict=True))
        order = np.lexsort((runs["finish"], keys))
        return RunIndex(keys[order], runs[order], blocks)


def key_of(job: Job) -> int | None:
    """A hash of the owner, name and slots. An array's task is compared only with the tasks of the
    same number in earlier arrays, since its siblings have other input."""
    report, attempt = job.report, job.current_attempt
    if not (
        report and attempt and attempt.slots and job.is_scheduled and _is_name(report.job_name)
    ):
        return None
    task = -1 if report.array_task_id is None else report.array_task_id
    return _key(hash(report.job_owner), hash(report.job_name), attempt.slots, task)


def _key(owner: _Hash, name: _Hash, slots: _Hash, task: _Hash) -> _Hash:
    return (((owner * 1_000_003 + name) * 1_000_003 + slots) * 2_147_483_659 + task) & (2**63 - 1)


def _is_name(name: str | None) -> bool:
    return name is not None and name.lower() not in _NO_NAMES


def _runs(block: Block) -> tuple[NDArray[np.int64], NDArray[np.void]]:
    """A later attempt may have resumed from a checkpoint, so only first ones count."""
    length, slots = block.numbers("wallclock_need"), block.numbers("slots")
    first = block.numbers("attempt") == 1
    rows = np.flatnonzero(block.flags("succeeded") & first & (slots > 0) & (length > 0))
    task = np.nan_to_num(block.numbers("array_task")[rows], nan=-1)
    owners, names = (block.texts(name).hashes()[rows] for name in ("owner", "name"))
    runs = np.empty(len(rows), _RUN)
    runs["finish"], runs["length"] = block.numbers("finish")[rows], length[rows]
    runs["cpu_time"] = np.where(block.flags("cpu_is_exact"), block.numbers("cpu_time"), np.nan)[
        rows
    ]
    runs["block"] = block.bounds.block
    return _key(owners, names, slots[rows].astype(np.int64), task.astype(np.int64)), runs

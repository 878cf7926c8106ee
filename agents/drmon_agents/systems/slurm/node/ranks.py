"""Finds the global ranks of a step's tasks, where their cgroups do not give them."""

import logging
import os
import re
import shutil
import subprocess
from pathlib import Path

from drmon_agents.host.kernel.procfs import ProcFs
from drmon_agents.host.node import run_program

log = logging.getLogger(__name__)

TIMEOUT = 3.0


class Ranks:
    def __init__(self, proc: ProcFs, config: Path | None) -> None:
        self._proc = proc
        # With no file to read, scontrol would ask the controller for one.
        usable = config is not None and proc.root == Path("/")
        self._scontrol, self._config = shutil.which("scontrol") if usable else None, config
        self._listed: dict[int, int] | None = None

    def forget(self) -> None:
        """Call this before each survey. Its new steps share one answer from scontrol."""
        self._listed = None

    def of(self, leaders: list[int]) -> dict[int, int]:
        """The rank of each process that is a task's first, as far as it can be told."""
        ranks = {pid: rank for pid in leaders if (rank := self._declared(pid)) is not None}
        if len(set(ranks.values())) == len(leaders):
            return ranks
        if self._listed is None:
            self._listed = self._ask_stepds()
        if listed := {pid: self._listed[pid] for pid in leaders if pid in self._listed}:
            return listed
        return ranks if len(set(ranks.values())) == len(ranks) else {}

    def _declared(self, pid: int) -> int | None:
        """The environment's rank. Its job id is not used: that is wrong in a heterogeneous job."""
        environment = self._proc.environment(pid)
        rank = environment.get(b"SLURM_PROCID", b"")
        own = environment.get(b"SLURM_TASK_PID", b"%d" % pid) == b"%d" % pid
        return int(rank) if own and rank.isdigit() and len(rank) < 10 else None

    def _ask_stepds(self) -> dict[int, int]:
        """`listpids` talks to this host's slurmstepds alone. It exits 1 if one has just gone."""
        if not self._scontrol:
            return {}
        env = {**os.environ, "SLURM_CONF": str(self._config)}
        try:
            return parse_listpids(run_program([self._scontrol, "listpids"], TIMEOUT, env).stdout)
        except (OSError, subprocess.SubprocessError) as error:
            log.warning("some ranks are numbered from 0 on this host: %s", error)
            return {}


def parse_listpids(output: bytes) -> dict[int, int]:
    rows = re.findall(rb"^ *(\d+) +\d+ +\S+ +\d+ +(\d+) *$", output, re.M)
    return {int(pid): int(rank) for pid, rank in rows}

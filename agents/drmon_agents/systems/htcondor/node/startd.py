"""Asks a starter's own startd which job is in its slot. No job can write to that source."""

import logging
import re
import shutil
import subprocess
import time
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from drmon_agents.files import bytes_of
from drmon_agents.host.node import run_program
from drmon_agents.systems.htcondor.parse.classads import Ad, parse_json
from drmon_agents.systems.htcondor.parse.jobs import Universe, job_id, schedd_in

log = logging.getLogger(__name__)

#: A query takes about 30 ms of CPU and holds up the sample, so a failed one is not soon repeated.
TIMEOUT, RETRY_AFTER = 5.0, 60.0
_ATTRIBUTES = "Name,JobId,JobUniverse,RemoteScheddName,GlobalJobId,RemoteUser"
_PARENT = re.compile(rb"(?:^|\0)CONDOR_INHERIT=\d+ (<[!-~]+>)")
_JOB_ID = re.compile(r"(\d{1,10})\.(\d{1,10})")


class Claim(NamedTuple):
    job_id: str
    owner: str | None
    universe: int | None


class Startds:
    def __init__(self) -> None:
        #: The slots by startd address. They are kept for one survey, since slot names are reused.
        self._answers: dict[str, list[Ad]] = {}
        self._next_try = 0.0
        self._problem = ""

    def forget_answers(self) -> None:
        self._answers = {}

    def claim_of(self, process: Path, args: list[str]) -> Claim | None:
        """`process` is a starter's folder in /proc. The answer is valid if it still runs."""
        if not (parent := _PARENT.search(bytes_of(f"{process}/environ"))):
            return None
        address = parent[1].decode()
        if address not in self._answers:
            self._answers[address] = self._ask(address)
        # `-a` is the suffix of the starter's log: its slot, unless STARTER_LOG_NAME_APPEND is set.
        options = dict(pairwise(args))
        name = options.get("-slot-name") or options.get("-a")
        busy = [slot for slot in self._answers[address] if slot.has("JobId")]
        own = [s for s in busy if name is None or (s.text("Name") or "").startswith(f"{name}@")]
        return _claim(own[0]) if len(own) == 1 else None

    def _ask(self, address: str) -> list[Ad]:
        if time.monotonic() < self._next_try:
            return []
        program = shutil.which("condor_status") or "condor_status"
        try:
            command = [program, "-direct", address, "-json", "-attributes", _ATTRIBUTES]
            done = run_program(command, TIMEOUT)
            if slots := parse_json(done.stdout.decode(errors="replace")).ads:
                self._problem = ""
                return slots
            words = done.stderr.decode(errors="replace").split()
            problem = " ".join(words)[:300] or "it lists no slot"
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            problem = str(error)
        if problem != self._problem:
            log.warning("the startd does not tell which jobs it runs: %s", problem)
        self._problem, self._next_try = problem, time.monotonic() + RETRY_AFTER
        return []


def _claim(slot: Ad) -> Claim | None:
    numbers, universe = _JOB_ID.fullmatch(slot.text("JobId") or ""), slot.count("JobUniverse")
    if not numbers or not (schedd := slot.text("RemoteScheddName") or schedd_in(slot)):
        return None
    proc = 0 if universe == Universe.PARALLEL else int(numbers[2])
    owner = (slot.text("RemoteUser") or "").partition("@")[0][:255]
    return Claim(job_id(int(numbers[1]), proc, schedd), owner or None, universe)

"""Recorded outputs, and commands that print them in place of a pool."""

import json
import os
import re
from pathlib import Path

from drmon_agents.scheduler.sanitising import sanitised
from drmon_agents.scheduler.tracker import JobTracker
from drmon_agents.systems.htcondor.poll import HTCondorScheduler
from drmon_bus.config.settings import SchedulerSettings
from tests.harness.daemon.bench import Bench
from tests.harness.saved_state import Disk

RECORDINGS = Path(__file__).parents[2] / "recordings" / "htcondor"
#: Job 1.0 of one pool: in its first run, held, in its second run, and in the history.
FIRST, EVICTED = "first-run.q.json", "evicted.q.json"
SECOND, ENDED = "second-run.q.json", "second-run.history.json"

_COMMAND = """#!/bin/sh
echo "${0##*/} $*" >>"$POOL/calls"
case "${0##*/} $*" in
    "condor_status -schedd"*) file=schedds ;;
    condor_status*) file=slots ;;
    condor_config_val*) file=$2.default ;;
    *-factory*) file=$2.factories ;;
    condor_q*) file=$2.queue ;;
    *) file=$2.history ;;
esac
[ -e "$POOL/$file.sh" ] && . "$POOL/$file.sh"
[ ! -e "$POOL/$file" ] || cat "$POOL/$file"
"""


def text(name):
    return (RECORDINGS / name).read_text()


def ads(name):
    return json.loads(text(name))


def ad(name, cluster, **changes):
    """The cluster's first ad in a recording. A change to None removes an attribute."""
    found = next(item for item in ads(name) if item["ClusterId"] == cluster) | changes
    return {key: value for key, value in found.items() if value is not None}


def state(job):
    return job.job_state, job.job_sub_state


class Replay:
    """The agent's own steps from a poll to the daemon's state. A schedd's address is its name."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.disk, self.bench = folder, Disk(), Bench()
        self.bench.now = 1798240000
        for name in ("condor_q", "condor_history", "condor_status", "condor_config_val"):
            (folder / name).write_text(_COMMAND)
            (folder / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        monkeypatch.setenv("POOL", str(folder))
        self.advertise("pool")
        self.restart()

    def restart(self, **settings):
        saved = self.disk.restart()
        self.scheduler = HTCondorScheduler(SchedulerSettings(**settings), saved)
        self._tracker, self._listing = JobTracker(saved), True

    def advertise(self, *names):
        self.put("schedds", [{"Name": n, "Machine": "submit", "MyAddress": n} for n in names])

    def put(self, file, listed):
        (self.folder / file).write_text(json.dumps(listed) if listed else "")

    def run_before(self, file, script):
        """Make the command that prints this file run a line of shell first."""
        (self.folder / f"{file}.sh").write_text(script)

    def calls(self, pattern):
        return re.findall(f"^{pattern}.*", (self.folder / "calls").read_text(), re.M)

    async def poll(self, queue=None, left=(), unwatched=()):
        """`left` is what the first schedd's history has gained, newest first."""
        if queue is not None:
            self.put("pool.queue", queue)
        self.put("pool.history", list(left))
        snapshot = await self.scheduler.poll(unwatched)
        records = self._tracker.records_for(snapshot, snapshot.time, listing=self._listing)
        self.saved_changes = self.disk.commit()
        self._listing = False
        if records:
            self.bench.send(*map(sanitised, records))
        return snapshot

    def job(self, number, schedd="pool"):
        return self.bench.job(f"{number}@{schedd}")

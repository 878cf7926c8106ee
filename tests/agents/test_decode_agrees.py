"""`drmon decode` and the scheduler agent make the same jobs of the same recordings."""

import json
import time

import msgspec
import pytest
from click.testing import CliRunner

from drmon.cli import main
from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.scheduler.commands import Output
from drmon_agents.scheduler.tracker import JobTracker
from drmon_agents.systems.gridengine.cell import Cell
from drmon_agents.systems.gridengine.client import Client
from drmon_agents.systems.gridengine.poll import GridEngineScheduler
from drmon_bus.config.settings import SchedulerSettings
from drmon_daemon.state.views.job import job_info
from tests.harness.daemon.bench import Bench
from tests.harness.gridengine import recordings as gridengine
from tests.harness.htcondor import recordings as htcondor
from tests.harness.slurm import stand_in as slurm

pytestmark = pytest.mark.usefixtures("set_zone")

#: Fields that decode and the agent must give alike, even where they are null.
ALWAYS = {"jobName", "jobOwner", "jobState", "exitStatus", "terminatingSignal", "finishTime"}
ALWAYS |= {"arrayJobId", "arrayTaskId", "arrayRemainder", "taskCount", "heldTaskCount"}
#: Fields that depend on the daemon's store, its clock or its host agents, and are not compared.
NEVER = {"jobUid", "updateTime", "partial", "sampled"}
UNKNOWN = (None, [], {}, "UNKNOWN")


def decoded(system, text):
    result = CliRunner().invoke(main, ["decode", system, "-"], input=text)
    return {job["jobId"]: job for job in json.loads(result.stdout)["jobs"]}


def differences(saved, live, path):
    """One output may tell more or less than a poll's commands, but must not contradict them."""
    if isinstance(saved, dict) and isinstance(live, dict):
        for key, value in saved.items():
            yield from differences(value, live.get(key), f"{path}.{key}")
    elif isinstance(saved, list) and isinstance(live, list) and len(saved) == len(live):
        for index, pair in enumerate(zip(saved, live, strict=True)):
            yield from differences(*pair, f"{path}.{index}")
    elif saved not in UNKNOWN and live not in UNKNOWN and saved != live:
        yield path, saved, live


def assert_same(saved, bench, besides=()):
    named = (job for job in bench.cluster.jobs.values() if job.report and not job.emptied)
    infos = (job_info(bench.cluster, job, bench.now) for job in named)
    live = {info.job_id: json.loads(msgspec.json.encode(info)) for info in infos}
    assert saved and saved.keys() == live.keys()
    found = []
    for i in saved.keys() - set(besides):
        job = saved[i]
        for name in job.keys() - NEVER:
            if name in ALWAYS and job[name] != live[i][name]:
                found.append((f"{i}.{name}", job[name], live[i][name]))
            found += differences(job[name], live[i][name], f"{i}.{name}")
    assert not found, "\n".join(map(str, sorted(found)))


@pytest.fixture
def cell(tmp_path, monkeypatch):
    """A Grid Engine scheduler whose commands print the recordings of one moment."""

    async def run(self, name, *args, **_):
        if name == "qconf":
            return Output(name, 1, "", 'denied: host "a" is not an admin host')
        listings = {"-j": "qstat-j-all", "-f": "qstat-f", "-r": "qstat"}
        file = {"qhost": "mixed/qhost-q-j-F", "qrstat": "errors/qrstat-empty"}.get(name)
        file = file or next((f"mixed/{v}" for k, v in listings.items() if k in args), None)
        return Output(name, 0, gridengine.recorded(f"{file or 'errors/qstat-empty'}.xml"), "")

    monkeypatch.setattr(Client, "run", run)
    return GridEngineScheduler(Cell(tmp_path, "default"), SchedulerSettings(), SavedState())


@pytest.mark.parametrize(
    ("name", "besides"),
    [
        ("qstat-f", []),
        # Without -f, a parallel job shows only its master host.
        ("qstat", ["1"]),
        # The agent's listing was recorded without -r, which tells a dependency from a hold.
        ("qstat-r-ext-gt", ["11"]),
    ],
)
async def test_a_grid_engine_listing(cell, name, besides):
    bench, snapshot = Bench(), await cell.poll(())
    bench.now = snapshot.time
    bench.send(*JobTracker(SavedState()).records_for(snapshot, snapshot.time, listing=True))
    assert_same(decoded("gridengine", gridengine.recorded(f"mixed/{name}.xml")), bench, besides)


def test_grid_engine_accounting(cell):
    text, bench = gridengine.recorded("files/accounting"), Bench()
    log = next(log for log in cell.logs if log.path.name == "accounting")
    bench.now = 1798218169
    bench.send(*(record for line in text.splitlines() for record in log.read(line)))
    # These ended in the error state, and only a poll can tell whether they are still queued.
    assert_same(decoded("gridengine", text), bench, besides=["5", "14"])


@pytest.mark.parametrize(("moment", "now"), [("states", 1798218101), ("parallel", 1798218082)])
async def test_a_slurm_listing(moment, now, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: now)
    agent = slurm.StandIn()
    await agent.poll(*slurm.recorded_rows(f"{moment}/squeue-O.txt"))
    assert_same(decoded("slurm", slurm.recorded(f"{moment}/scontrol-job.txt")), agent.daemon)


@pytest.mark.parametrize("name", ["running.q", "changed.q", "parallel.q", "evicted.q", "history"])
async def test_htcondor_ads(name, tmp_path, monkeypatch):
    agent, ads = htcondor.Replay(tmp_path, monkeypatch), htcondor.ads(f"{name}.json")
    agent.bench.now = ads[0].get("ServerTime", agent.bench.now)
    await agent.poll([])
    await (agent.poll([], left=ads) if name == "history" else agent.poll(ads))
    # No ad dates the end of 5.0's first run. Decode takes HTCondor's own total for its length.
    besides = ["5.0@pool"] if name == "history" else []
    assert_same(decoded("htcondor", htcondor.text(f"{name}.json")), agent.bench, besides)

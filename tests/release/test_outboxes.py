"""Today's agents go on from the released agents' outboxes, and lose nothing that is in them."""

import contextlib
import json
import os
import re
import shutil

import msgspec
import pytest

from drmon_agents.delivery.outbox import Outbox
from drmon_agents.host.local.jobs import LocalJob
from drmon_agents.host.meters.meter import Meter
from drmon_agents.host.meters.remainder import Remainder
from drmon_agents.scheduler.follower import Cursor
from drmon_agents.scheduler.setting_history import Period
from drmon_agents.systems.gridengine.plans import Plan
from drmon_agents.systems.slurm import resources
from drmon_agents.systems.slurm.endings import jobcomp
from drmon_agents.systems.slurm.jobs.saved import SavedJob
from drmon_agents.systems.slurm.parse.partitions import Defaults
from drmon_schemas.codec import check_report
from tests.harness.gridengine.idle_cell import cell_with_no_qmaster
from tests.harness.release.comparing import losses, spelt_out
from tests.harness.release.player import AGENTS, HERE, SYSTEMS, rows, waiting
from tests.harness.waiting import wait_for

pytestmark = pytest.mark.parametrize("system", SYSTEMS)

#: The type of each saved state, by the start of its key.
KINDS = {
    "task/": Meter,
    "pool/": Remainder,
    "local/": LocalJob,
    "slurm-job:": SavedJob,
    "slurm-sacct": float,
    "slurm-jobcomp": jobcomp._Saved,
    "slurm-reservations": resources._Dates,
    "slurm-defaults": tuple[Period[dict[str, Defaults]], ...],
    "gridengine-plan:": tuple[float, Plan],
}


def released(system, agent):
    return HERE / system / f"{agent}-outbox.sqlite"


@pytest.mark.parametrize("agent", AGENTS)
def test_an_outbox_opens_whole(system, agent, tmp_path):
    source = released(system, agent)
    with contextlib.closing(Outbox(tmp_path / shutil.copy(source, tmp_path), 2**29)) as outbox:
        (head,) = rows(source, "SELECT * FROM outbox")
        assert (outbox.stream, outbox.starts) == (head["stream"], head["starts"] + 1)
        batch, state = outbox.batch(0), outbox.saved_state()
    records = dict(enumerate(batch.records, batch.first)) if batch else {}
    assert records == waiting(source)
    for record in records.values():
        assert list(losses(record, spelt_out(check_report(record)))) == []

    assert state == {row["key"]: row["body"] for row in rows(source, "SELECT * FROM notes")}
    state.pop("boot", None)
    assert state
    for key, entry in state.items():
        if key.startswith("place:"):
            assert b"%d %s" % Cursor.decode(entry) == entry
            continue
        (kind,) = (kind for start, kind in KINDS.items() if key.startswith(start))
        loaded = spelt_out(msgspec.json.decode(entry, type=kind))
        assert list(losses(json.loads(entry), loaded, key)) == []


def unreachable(system, folder):
    """The environment of a submit host whose scheduler does not answer."""
    if system == "gridengine":
        return cell_with_no_qmaster(folder)
    for command in ("squeue", "scontrol", "sacct"):
        (folder / command).symlink_to(shutil.which("false"))
    return {"PATH": str(folder), "SLURM_CONF": os.devnull}


def test_agents_deliver_every_waiting_record_to_the_released_store(system, site):
    def place(source, service, name):
        (site.folder / service).mkdir()
        shutil.copy(source, site.folder / service / name)

    def sent(sender):
        batches = wire.messages(f"{sender}/records")
        return {n: each for b in batches for n, each in enumerate(b["records"], b["first"])}

    def confirmed(sender):
        return max((each["through"] for each in wire.messages(f"receipts/{sender}")), default=0)

    def ended(sender):
        tasks = [each["task"] for each in sent(sender).values() if each["type"] == "TaskEnded"]
        return {(task["jobId"], task["taskId"], task["peakMemory"]) for task in tasks}

    site.start_broker()
    wire = site.subscribe("drmon/#")
    place(HERE / system / "store.sqlite", "daemon", "store.sqlite")
    # The recording will one day be older than the history that is kept by default.
    site.start_daemon("--history-days", "100000")
    late, held = (site.get(f"jobs?search={name}")["items"][0] for name in ("late", "held"))
    assert (late["jobState"], held["jobState"]) == ("RUNNING", "QUEUED_HELD")

    environment = unreachable(system, site.folder)
    for agent, sender in AGENTS.items():
        kind, name = sender.split("s/")
        place(released(system, agent), agent, f"{kind}-outbox.sqlite")
        flags = ["--name", name, "--scheduler", system]
        site.start_service(agent, "agent", kind, *flags, env=environment)
    for agent, sender in AGENTS.items():
        if records := waiting(released(system, agent)):
            wait_for(lambda s=sender, r=records: confirmed(s) >= max(r), f"{agent}'s receipt")
            assert list(losses(records, sent(sender))) == []

    site.job(late["jobId"], jobState="DONE", exitStatus=0, jobUid=late["jobUid"])
    # A task that is gone by now ends with the totals that the released agent had saved.
    for node in ("node1", "node2"):
        saved = rows(released(system, node), "SELECT body FROM notes WHERE key LIKE 'task/%'")
        meters = [json.loads(entry["body"]) for entry in saved]
        totals = {(m["task"]["job_id"], m["task"]["task_id"], m["peak_memory"]) for m in meters}
        assert totals
        wait_for(lambda t=totals, n=node: t <= ended(AGENTS[n]), f"{node}'s saved tasks")
    counts = re.findall(r"(?m)^drmon_records_lost_total\S* (.*)", site.fetch("/metrics")[1])
    assert set(counts) == {"0.0"}
    for process in site.processes[2:]:
        assert not re.search("Traceback|WARNING dropped", process.output)

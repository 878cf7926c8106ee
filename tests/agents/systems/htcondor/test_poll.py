"""The commands of a poll, and what follows when one fails."""

import time

import pytest

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.htcondor import client, schedd
from drmon_agents.systems.registry import find_system
from drmon_bus.config.settings import SchedulerSettings
from tests.harness.htcondor.recordings import RECORDINGS, ad, ads

DOWN = f"cat {RECORDINGS}/schedd-down.txt >&2; exit 1"


@pytest.fixture
async def two(pool):
    pool.advertise("pool", "other")
    pool.put("other.queue", [ad("running.q.json", 4)])
    await pool.poll(ads("running.q.json"))
    return pool


def test_htcondor_is_found_only_where_it_is_configured(pool, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", "/nonexistent")
    assert find_system(SchedulerSettings(scheduler="htcondor")) is None
    monkeypatch.setenv("CONDOR_CONFIG", "/dev/null")
    assert find_system(SchedulerSettings(scheduler="htcondor")).name == "htcondor"


async def test_an_empty_queue_prints_nothing(pool):
    snapshot = await pool.poll([])
    assert (snapshot.jobs, list(snapshot.queues)) == ({}, ["pool"])


async def test_each_schedd_costs_three_commands_and_an_idle_poll_saves_no_job(two):
    before = len(two.calls("condor_"))
    snapshot = await two.poll()
    assert len(two.calls("condor_")) - before == 2 + 2 * 3
    assert all("-allusers" in call and "-attributes" in call for call in two.calls("condor_q"))
    assert {"4.0@pool", "4.0@other"} < snapshot.jobs.keys()
    assert two.saved_changes.keys() <= {"last-poll"}


async def test_a_first_start_reads_on_from_the_newest_job(pool):
    pool.run_before("pool.history", f'case "$*" in *-match*) cat {RECORDINGS}/exit3.*;; esac')
    assert not (await pool.poll([ad("first-run.q.json", 6)])).records
    assert "-since ClusterId =?= 2 && ProcId =?= 0 &&" in pool.calls("condor_history")[-1]
    await pool.poll(left=ads("history.json"))
    pool.restart()
    await pool.poll()
    cursor = "ClusterId =?= 4 && ProcId =?= 0 && EnteredCurrentStatus =?= 1798218444"
    assert f"-since {cursor} -scanlimit 20000 " in pool.calls("condor_history")[-1]


async def test_a_history_that_fails_is_read_later(pool):
    await pool.poll([ad("evicted.q.json", 1), ad("running.q.json", 9)])
    pool.run_before("pool.history", "echo [; exit 1")
    assert list((await pool.poll([ad("running.q.json", 9)])).jobs) == ["9.0@pool"]
    pool.run_before("pool.history", "")
    await pool.poll(left=[ad("second-run.history.json", 1)])
    job = pool.job("1.0")
    assert (job.job_state, job.attempt, job.cpu_time) == ("FAILED", 2, 4)


async def test_a_history_that_is_too_long_is_cut(pool, monkeypatch, caplog):
    monkeypatch.setattr(client, "MAX_READ", 8)
    monkeypatch.setattr(client, "MIN_READ", 1)
    pool.restart(command_timeout=1)
    await pool.poll([])
    pool.run_before("pool.history", 'case "$*" in *"-scanlimit 8"*) sleep 60;; esac')
    assert not (await pool.poll(left=ads("history.json")[:4])).records
    assert (await pool.poll(left=ads("history.json")[:4])).records
    assert "how the older ones ended stays unknown" in caplog.text


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(DOWN, id="down"),
        "echo '-- Failed to fetch ads from: <10.78.0.1:9618> : pool' >&2; exit 0",
        'head -n 9 "$POOL/other.queue" | head -c 99; exit 0',
        "echo something else; exit 0",
        "not advertised",
    ],
)
async def test_a_silent_schedd_ends_no_job_and_hides_no_other(two, fault):
    two.run_before("other.queue", fault)
    if fault == "not advertised":
        two.advertise("pool")
    for restarted in (False, True):
        for _ in range(3):
            await two.poll(ads("changed.q.json"))
            two.bench.wait(70)
            job = two.job("4.0", "other")
            assert (job.job_state, job.stale) == ("RUNNING", True)
            assert (two.job("7.0").job_state, two.job("7.0").stale) == ("SUSPENDED", False)
        # Job 8.0 left the schedd that answers, with no record of its end.
        assert restarted or two.job("8.0").job_state == "UNDETERMINED"
        two.restart()
    await two.poll()
    two.advertise("pool", "other")
    two.run_before("other.queue", "")
    await two.poll()
    job = two.job("4.0", "other")
    assert (job.stale, job.attempt, job.alterations) == (False, 1, [])


async def test_a_job_that_a_schedd_lost_while_it_was_silent_is_gone(two):
    two.advertise("pool")
    await two.poll()
    await two.poll()
    two.advertise("pool", "other")
    two.put("other.queue", [])
    await two.poll()
    two.bench.wait(1000)
    assert two.job("4.0", "other").job_state == "UNDETERMINED"


async def test_a_schedd_that_hangs_is_skipped_for_a_while(two):
    two.restart(command_timeout=1)
    two.run_before("other.queue", "sleep 60")
    await two.poll()
    asked = len(two.calls("condor_q -address other"))
    assert (await two.poll()).unsettled == {"4.0@other"}
    assert len(two.calls("condor_q -address other")) == asked


async def test_a_schedd_that_stays_away_is_forgotten(two, monkeypatch):
    two.advertise("pool")
    await two.poll()
    later = time.time() + schedd.RETIREMENT + 1
    monkeypatch.setattr(time, "time", lambda: later)
    await two.poll()
    two.bench.wait(1000)
    assert two.job("4.0", "other").job_state == "UNDETERMINED"
    two.restart()
    assert list((await two.poll()).queues) == ["pool"]


@pytest.mark.parametrize("file", ["pool.queue", "schedds", "slots"])
async def test_the_poll_fails_with_the_collector_or_the_only_schedd(pool, file):
    pool.run_before(file, DOWN)
    with pytest.raises(PollError, match="exited with status 1: Error: Can't find address"):
        await pool.poll()


async def test_a_static_slot_has_its_size_before_the_collector_shows_its_parallel_job(pool):
    static = {"Machine": "b", "SlotType": "Static", "Cpus": 4, "State": "Unclaimed"}
    pool.put("slots", [static | {"Name": f"slot{n}@b"} for n in (1, 2)])
    await pool.poll([ads("parallel.q.json")[0] | {"AllRemoteHosts": "slot1@b,slot2@b"}])
    assert pool.job(f"{ads('parallel.q.json')[0]['ClusterId']}.0").slots == 8


async def test_machines(pool):
    static = {"Machine": "b.example", "SlotType": "Static", "Cpus": 4, "State": "Unclaimed"}
    halves = [static | {"Name": f"slot{n}@startd@alias", "TotalSlots": 2} for n in (1, 2)]
    drained = ads("pslot.status.json")[0] | {"Draining": True, "DrainReason": "new disks"}
    backfill = drained | {"Name": "slot2@pool", "BackfillSlot": True}
    pool.put("slots", [*ads("running.status.json")[1:], drained, backfill, *halves])
    job = ad("running.q.json", 4, RemoteHost="slot3@startd@alias")
    snapshot = await pool.poll([job], unwatched={"pool"})
    first, second = snapshot.machines["pool"], snapshot.machines["b.example"]
    assert (first.slots, first.available, first.reason) == (8, False, "new disks")
    assert (first.phys_memory, first.machine_arch) == (24102 * 2**20, "X64")
    assert (second.slots, second.available, snapshot.loads) == (8, True, {"pool": 2.39})
    assert (first.drained, second.drained) == (True, False)
    assert pool.job("4.0").allocated_machines[0].machine_name == "b.example"
    pool.put("slots", [drained | {"Absent": True}])
    absent = (await pool.poll()).machines["pool"]
    assert (absent.slots, absent.available, absent.drained) == (8, False, False)
    pool.put("slots", halves[:1])
    assert (await pool.poll()).machines["b.example"].slots is None

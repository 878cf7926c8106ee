"""Idle CPUs and GPUs, and what delays a job."""

import pytest
from msgspec.structs import replace

from drmon_schemas.activity import Pressure, Strays
from drmon_schemas.findings import FindingKind
from drmon_schemas.gpus import GpuClaim, GpuInfo, GpuReading, GpuShare
from drmon_schemas.resources import Limits, MachineInfo
from drmon_schemas.thresholds import SiteFindings, Thresholds
from tests.harness.daemon.bench import host
from tests.harness.daemon.stage import MIB, Stage


@pytest.fixture
def stage():
    return Stage()


def script(stage, slots, job_id="1", report=None, **pace):
    actor = stage.job(job_id, on={"node1": slots}, **report or {})
    vars(actor).update(pace | {"more": actor.more | pace.get("more", {})})
    return actor


@pytest.mark.parametrize(
    ("slots", "pace", "kind", "words"),
    [
        (8, {"cpus": 1}, "ONE_THREAD", "1.0 of its 8 slots over 10m00s"),
        (2, {"cpus": 1}, "ONE_THREAD", "1.0 of its 2 slots"),
        (8, {"cpus": 0.3, "waiting": 0.7}, "ONE_THREAD", "0.30 of its 8 slots"),
        (8, {"cpus": 2, "threads": 2}, "IDLE_CPUS", "2.0 of its 8 slots over 10m00s, which is 25%"),
        (8, {"cpus": 4, "threads": 4}, "IDLE_CPUS", "which is 50%"),
        (8, {"cpus": 1, "threads": 8}, "IDLE_CPUS", "which is 12%"),
        (
            1,
            {"cpus": 0.2, "faults": 500, "more": {"pressure": Pressure(cpu=0, io=0, memory=120)}},
            "SWAPPING",
            "20% of its 10m00s waiting for pages to come back from disk.",
        ),
        (1, {}, "IDLE_CPUS", "next to nothing"),
        (2, {"cpus": 2, "waiting": 6, "threads": 8}, "TOO_MANY_THREADS", "a CPU 75% of the time"),
        (1, {"cpus": 8, "threads": 8}, "TOO_MANY_THREADS", "CPUs that it did not ask for"),
        (
            4,
            {"cpus": 1, "waiting": 3, "threads": 4, "more": {"cpu_affinity": "3"}},
            "TOO_MANY_THREADS",
            "pinned to only 1 of its 4 slots",
        ),
        (
            4,
            {"cpus": 0.1, "blocked": 0.8, "io": 2 * MIB},
            "IO_WAIT",
            "80% of its 10m00s waiting for a disk or a file server, reading 2.0MiB/s",
        ),
        (
            1,
            {"cpus": 0.1, "io": MIB, "more": {"pressure": Pressure(cpu=0, io=480, memory=0)}},
            "IO_WAIT",
            "80% of",
        ),
        (
            1,
            {"cpus": 0.2, "throttling": 0.8, "waiting": 0.8},
            "THROTTLED",
            "for 8m00s, beside 2m00s",
        ),
        (
            1,
            {"cpus": 0.2, "blocked": 0.7, "faults": 500, "more": {"swap": 900 * MIB}},
            "SWAPPING",
            "70% of its 10m00s waiting for pages to come back from disk, with up to 900MiB in swap",
        ),
    ],
)
def test_each_kind_while_it_runs_and_once_it_has_ended(stage, slots, pace, kind, words):
    script(stage, slots, **pace)
    assert words in stage.play(600).only(kind).summary
    stage.end()
    assert words in stage.only(kind).summary


@pytest.mark.parametrize(
    ("slots", "pace"),
    [
        (1, {"cpus": 0.1}),
        (1, {"cpus": 0.005, "io": MIB}),
        (1, {"cpus": 1, "waiting": 1, "threads": 2}),
        (1, {"cpus": 1, "blocked": 0, "more": {"pressure": Pressure(cpu=0, io=50, memory=0)}}),
        (1, {"cpus": 0.9, "faults": 20, "blocked": 0.05, "more": {"swap": 900 * MIB}}),
        (8, {"cpus": 4, "threads": 8}),
        (4, {"cpus": 0.2, "threads": 3, "more": {"run_queue_wait": 0.93}}),
        (8, {"cpus": 1, "waiting": 1.5, "threads": 8}),
        (8, {"cpus": 1, "waiting": 7, "threads": 8}),
        (8, {"cpus": 1, "more": {"floors": ("cpuTime",)}}),
    ],
)
def test_healthy_and_doubtful_jobs_have_none(stage, slots, pace):
    script(stage, slots, **pace)
    assert not stage.play(600).ever["1"]


def test_what_is_not_judged_is_said(stage):
    script(stage, 8, cpus=1, more={"floors": ("cpuTime",)})
    script(stage, 8, "2", cpus=2, waiting=6, threads=8)
    assert "once it has run for 2m00s" in stage.play(30).judged().unjudged[0]
    assert "CPU time may be missing" in stage.play(300).judged().unjudged[0]
    assert "waited for a CPU 75% of the time" in stage.judged("2").unjudged[0]


def test_waste_that_is_too_small_to_matter(stage):
    script(stage, 64, cpus=1)
    script(stage, 2, "2", cpus=1)
    stage.play(50).end()
    stage.play(100).end("2")
    assert stage.kinds() == stage.kinds("2") == []


def test_one_slot_may_wait_as_long_as_a_job_may_stall(stage):
    script(stage, 1)
    assert not stage.play(290).ever["1"]
    stage.play(20).only("IDLE_CPUS")


def test_a_slow_delivery_is_not_the_jobs_idleness(stage):
    stage.job(on={"node1": 8}, job_sub_state="STARTING")
    stage.actors.clear()
    stage.play(300).poll(job_sub_state=None)
    stage.reports["1"]["job_sub_state"] = None
    stage.task("batch.0", step_id="batch").cpus = 8
    assert not stage.play(100).ever["1"]


def test_a_small_neighbour_is_not_blamed_for_a_crowded_host(stage):
    script(stage, 1, cpus=0.1, waiting=0.9)
    script(stage, 1, "2", cpus=0.6, waiting=5.4, threads=6)
    assert not stage.play(200).ever["1"]


def test_a_long_jobs_serial_start_is_not_judged(stage):
    actor = script(stage, 64, report={"enforced": Limits(wallclock_limit=86400)}, cpus=1)
    stage.play(800)
    actor.cpus = actor.threads = 64
    stage.hosts["node1"], actor.more["cpu_affinity"] = {}, "0-63"
    assert not stage.play(600).ever["1"]


def test_the_advice_has_the_most_that_the_job_wanted(stage):
    actor = script(stage, 16, cpus=1)
    stage.play(500)
    actor.cpus = actor.threads = 3
    assert stage.play(100).only("IDLE_CPUS").advice.startswith("Ask for 3 slots,")


def test_one_thread_on_each_core_is_no_waste(stage):
    script(stage, 8, cpus=4, threads=4)
    script(stage, 2, "2", cpus=1)
    facts = MachineInfo(name="node1", sockets=1, cores_per_socket=8, threads_per_core=2, slots=16)
    stage.bench.fold.machine(host("node1"), facts)
    assert not stage.play(600).ever["1"] | stage.ever["2"]


def test_steps_in_turn_are_one_thread_and_steps_at_once_are_not(stage):
    stage.job(on={"node1": 3})
    for step in "012":
        ranks = stage.ranks("node1", step=step)
        stage.play(200).finish(*ranks)
    stage.only("ONE_THREAD")
    stage.ranks("node1", "node1", step="3", cpus=0.6)
    assert stage.play(600).kinds() == ["IDLE_CPUS"]


def test_all_work_on_one_host(stage):
    actor = stage.job(on={"node1": 4, "node2": 4})
    actor.cpus = actor.threads = 4
    finding = stage.play(300).only("ONE_HOST")
    assert (
        finding.summary
        == "All its work is on node1, while 4 slots on node2 have been idle for 5m00s."
    )
    assert finding.machines == ["node1", "node2"]
    stage.ranks("node2")
    assert "ONE_HOST" not in stage.play(20).kinds()


def test_a_starved_job_is_on_one_host_though_its_record_has_a_little_more_cpu_time(stage):
    actor = stage.job(on={"node1": 4, "node2": 4})
    actor.cpus, actor.waiting = 0.02, 0.7
    stage.play(300).end(more_cpu=0.4)
    assert "ONE_HOST" in stage.kinds()


@pytest.mark.parametrize("why", ["no agent", "ssh"])
def test_a_host_whose_work_is_not_seen_is_not_idle(stage, why):
    stage.job(on={"node1": 1, "node2": 4}).cpus = 1
    if why == "ssh":
        stage.hosts["node2"]["strays"] = [Strays(owner="alice", processes=4, cpus=4)]
    else:
        del stage.hosts["node2"]
    assert not stage.play(600).ever["1"]
    assert "node2" in stage.judged().unjudged[0]


def test_a_short_login_of_its_owner_hides_neither_idle_hosts_nor_a_hang(stage):
    worker = stage.job(on={"node1": 1, "node2": 4})
    worker.cpus = 1
    stage.hosts["node2"]["strays"] = [Strays(owner="alice", processes=1, cpus=1)]
    stage.play(20).hosts["node2"]["strays"] = []
    stage.play(600).only("ONE_HOST")
    worker.cpus = 0
    stage.play(400).only("STALLED")


def test_a_job_whose_ranks_work_outside_it_has_not_stalled(stage):
    worker = stage.job(on={"node1": 1, "node2": 4})
    worker.cpus = 1
    stage.hosts["node2"]["strays"] = [Strays(owner="alice", processes=4, cpus=4)]
    stage.play(60)
    worker.cpus = 0
    assert not stage.play(900).ever["1"]


def test_a_job_that_is_long_in_starting_is_not_called_young(stage):
    stage.job(job_sub_state="STARTING")
    assert stage.play(1200).judged().unjudged == [
        "Its use of CPUs is judged once it is known to have started."
    ]


def test_a_short_read_between_two_waits_is_a_sign_of_life(stage):
    own = script(stage, 1)
    stage.play(160)
    own.io = 100_000
    stage.play(10)
    own.io = 0
    assert not stage.play(200).ever["1"]


def crowd(stage):
    script(stage, 1, cpus=0.25, waiting=0.75)
    bob = {"job_owner": "bob"}
    script(stage, 4, "2", bob, cpus=1, waiting=3, threads=4)
    return script(stage, 1, "3", bob, cpus=8, waiting=24, threads=32)


def test_the_neighbour_that_exceeds_its_slots_is_named_to_those_who_may_see_it(stage):
    crowd(stage)
    finding = stage.play(110).only("NOISY_NEIGHBOUR")
    assert finding.summary == (
        "For 1m40s on node1 it has waited for a CPU 75% of the time, while job 3 of bob ran 32 "
        "busy threads on 1 slot."
    )
    assert (finding.job_ids, stage.kinds("3")) == (["1", "3"], ["TOO_MANY_THREADS"])
    (hidden,) = stage.judged(sees=lambda other: other.owner == "alice").findings
    assert hidden.job_ids == ["1"] and "while another user's job ran 32" in hidden.summary


@pytest.mark.parametrize(("calm", "kinds"), [(100, ["NOISY_NEIGHBOUR"]), (2000, [])])
def test_a_neighbour_clears_and_is_kept_for_the_end_if_it_mattered(stage, calm, kinds):
    crowd(stage)
    stage.play(200).end("3")
    stage.actors[0].cpus, stage.actors[0].waiting = 1, 0
    assert stage.play(calm).kinds() == []
    stage.end()
    assert stage.kinds() == kinds


def test_a_neighbour_that_is_confined_to_other_cpus_is_not_blamed(stage):
    crowd(stage).more["cpu_affinity"] = "9"
    stage.actors[0].more["cpu_affinity"] = "0-3"
    assert not stage.play(200).ever["1"]


def test_jobs_that_are_pinned_to_one_cpu_name_each_other(stage):
    for job_id in "12":
        script(stage, 1, job_id, cpus=0.5, waiting=0.5, more={"cpu_affinity": "0"})
    assert (
        "job 2 of alice was pinned to the same" in stage.play(100).only("NOISY_NEIGHBOUR").summary
    )


def test_stray_processes_are_a_neighbour(stage):
    script(stage, 1, cpus=0.5, waiting=0.5)
    stage.hosts["node1"]["strays"] = [Strays(owner="bob", processes=30, cpus=15.5)]
    finding = stage.play(100).only("NOISY_NEIGHBOUR")
    assert "processes of bob that belong to no job used 15.5 CPUs" in finding.summary
    assert "bob" not in stage.judged(sees=lambda other: False).findings[0].summary


@pytest.mark.parametrize(
    ("loads", "words"),
    [
        ([None], "Its GPU is open in no process, and 100% of its GPU time"),
        ([0.9, 0.9, 0.9, None], "1 of its 4 GPUs is open in no process, and 25% of"),
        ([0.02], "It has kept its GPU only 2% busy over 10m00s"),
        ([0.6, 0.3], None),
    ],
)
def test_gpus(stage, loads, words):
    script(
        stage,
        8,
        report={"allocated_gpus": [GpuClaim("node1", str(i)) for i in range(len(loads))]},
        cpus=1,
    )
    gpus = [GpuInfo(uuid=f"GPU-{i}", index=i, minor_number=i) for i in range(len(loads))]
    stage.bench.fold.machine(host("node1"), MachineInfo(name="node1", gpus=gpus))
    own = [GpuShare(job_id="1", processes=1)]
    stage.hosts["node1"]["gpus"] = [
        GpuReading(uuid=gpu.uuid, utilization=load or 0, shares=own if load else [])
        for gpu, load in zip(gpus, loads, strict=True)
    ]
    stage.play(600)
    assert words in stage.only("IDLE_GPUS").summary if words else not stage.ever["1"]


def test_a_site_sets_thresholds_adds_advice_and_ignores_kinds(stage):
    script(stage, 8, cpus=1)
    site = stage.cluster.site = SiteFindings(advice={FindingKind.ONE_THREAD: "See the wiki."})
    assert stage.play(600).only("ONE_THREAD").site_advice == "See the wiki."
    stage.cluster.site = replace(site, thresholds=Thresholds(least_idle_cpu_time=5000))
    assert stage.kinds() == []
    stage.cluster.site = replace(site, ignore=frozenset({FindingKind.ONE_THREAD}))
    assert stage.kinds() == []

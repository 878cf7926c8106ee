"""Leaks, stopped ranks and stalled jobs, and the healthy jobs that look like them."""

import pytest

from drmon_schemas.enums import JobState, SubState
from drmon_schemas.gpus import GpuClaim
from drmon_schemas.resources import Limits
from tests.harness.daemon.stage import MIB, Stage

LIMIT = 1000 * MIB


@pytest.fixture
def stage():
    return Stage()


def limited(stage, *hosts, **fields):
    script = stage.job(on={name: hosts.count(name) for name in hosts}, **fields)
    script.more["memory_limit"] = LIMIT
    return stage.ranks(*hosts, memory_limit=LIMIT)


def grow(actor, mib):
    return lambda: setattr(actor, "memory", actor.memory + int(mib * MIB))


def test_a_leak_is_named_with_its_rank_its_hosts_limit_and_its_time(stage):
    ranks = limited(stage, "node1", "node1", "node2", "node2")
    ranks[2].memory = 400 * MIB
    stage.play(120, grow(ranks[3], 30))
    assert not stage.ever["1"]
    finding = stage.play(20, grow(ranks[3], 30)).only("MEMORY_RISING")
    assert finding.summary == (
        "Its memory on node2 has risen to 830MiB of its 1000MiB limit, and at 180MiB a minute will "
        "reach the limit in about 57s; the growth is in rank 3 of step 0 on node2."
    )
    assert ([task.rank for task in finding.tasks], finding.machines) == ([3], ["node2"])
    assert stage.play(40).kinds() == []


def test_a_slow_leak_after_a_quick_load_has_its_own_rate(stage):
    (rank,) = limited(stage, "node1")
    stage.play(50, grow(rank, 120)).play(4500, grow(rank, 0.5))
    assert "at 3.0MiB a minute" in stage.only("MEMORY_RISING").summary


def test_a_leak_under_a_saw_tooth_is_found(stage):
    (rank,) = limited(stage, "node1")
    for _ in range(12):
        stage.play(10, grow(rank, 200)).play(20, grow(rank, -70))
    assert stage.ever["1"] == {"MEMORY_RISING"}


@pytest.mark.parametrize(
    "phases",
    [
        [(50, 170), (600, 0)],
        [(250, 28), (600, 0)],
        [(50, 170), (10, -700), *[(200, 35), (10, -700)] * 3],
        [(50, 160), (6000, 0.1)],
    ],
    ids=["a quick load", "a slow load", "a saw-tooth", "a creep"],
)
def test_memory_that_will_not_reach_its_limit_soon(stage, phases):
    (rank,) = limited(stage, "node1")
    for seconds, mib in phases:
        stage.play(seconds, grow(rank, mib))
    assert not stage.ever["1"]


def test_a_job_that_will_end_first_is_not_warned(stage):
    (rank,) = limited(stage, "node1", enforced=Limits(wallclock_limit=900))
    assert not stage.play(880, grow(rank, 10)).ever["1"]


def test_two_steps_with_equal_limits_of_their_own_are_not_added_up(stage):
    stage.job(on={"node1": 2}).more["memory_limit"] = 4 * LIMIT
    steps = [stage.ranks("node1", step=step, memory_limit=LIMIT)[0] for step in "01"]
    assert not stage.play(300, lambda: [grow(rank, 20)() for rank in steps]).ever["1"]


def test_a_later_step_is_followed_from_its_own_start(stage):
    (first,) = limited(stage, "node1")
    first.memory = 950 * MIB
    stage.play(30).finish(first)
    (second,) = stage.ranks("node1", step="1", memory_limit=LIMIT)
    assert stage.play(280, grow(second, 30)).only("MEMORY_RISING").tasks[0].task_id == "1.0"


def test_a_limit_on_virtual_memory_is_for_each_slot(stage):
    stage.job(on={"node1": 1, "node2": 3}, enforced=Limits(virtual_memory_limit=4 * LIMIT))
    leaking, *_ = stage.ranks("node1", "node2", "node2", "node2", virtual_memory=0, processes=1)
    stage.play(
        280, lambda: leaking.more.update(virtual_memory=leaking.more["virtual_memory"] + 30 * MIB)
    )
    assert (
        "virtual memory on node1 has risen to 840MiB of its 1000MiB"
        in stage.only("MEMORY_RISING").summary
    )


def test_address_spaces_are_not_added_up(stage):
    stage.job(on={"node1": 2}, enforced=Limits(virtual_memory_limit=LIMIT))
    ranks = stage.ranks("node1", "node1", virtual_memory=0, processes=1)

    def load():
        for rank in ranks:
            rank.memory += 10 * MIB
            rank.more["virtual_memory"] = rank.memory + 300 * MIB

    assert not stage.play(350, load).ever["1"]
    assert (
        "Its memory on node1 has risen to 9" in stage.play(100, load).only("MEMORY_RISING").summary
    )


@pytest.mark.parametrize(("size", "rank"), [(2, 0), (2, 1), (8, 5)])
def test_a_rank_that_stops_after_an_hour_is_found_by_its_present_rate(stage, size, rank):
    ranks = limited(stage, *["node1", "node2"] * (size // 2))
    stage.play(3600)
    ranks[rank].cpus = 0.005
    assert not stage.play(50).ever["1"]
    finding = stage.play(10).only("RANK_STOPPED")
    assert [task.rank for task in finding.tasks] == [rank]
    assert "used next to no CPU time and done no I/O for 1m00s, while" in finding.summary
    shown = {task.rank: (task.cpu_rate, task.quiet_time) for task in stage.bench.job().tasks}
    assert (shown[rank], shown[rank - 1 if rank else 1]) == ((0.005, 60), (1, 0))
    ranks[rank].cpus = 1
    assert stage.play(10).kinds() == []


def test_a_rank_that_a_signal_has_stopped_is_found_sooner(stage):
    ranks = limited(stage, "node1", "node2")
    stage.play(100)
    ranks[1].cpus, ranks[1].stopped = 0, 1
    assert "for 20s, stopped by a signal" in stage.play(20).only("RANK_STOPPED").summary


def test_a_rank_that_never_worked_is_found_unless_it_is_rank_0(stage):
    ranks = limited(stage, "node1", "node1", "node1", "node1")
    ranks[0].cpus = ranks[2].cpus = 0
    assert [task.rank for task in stage.play(100).only("RANK_STOPPED").tasks] == [2]


@pytest.mark.parametrize("pace", [{"cpus": 0.01, "waiting": 0.99}, {"cpus": 0.005, "faults": 100}])
def test_a_rank_that_is_starved_or_reads_a_mapped_file_has_not_stopped(stage, pace):
    ranks = limited(stage, "node1", "node2")
    stage.play(100)
    vars(ranks[1]).update(pace)
    assert "RANK_STOPPED" not in stage.play(200).ever["1"]


def test_a_rank_that_gets_nearly_as_much_as_its_starved_peers_has_not_stopped(stage):
    ranks = limited(stage, "node1", "node2")
    stage.play(100)
    ranks[0].cpus, ranks[1].cpus = 0.03, 0.018
    assert "RANK_STOPPED" not in stage.play(200).ever["1"]


def test_a_checkpoint_and_a_serial_phase_stop_no_rank(stage):
    ranks = limited(stage, "node1", "node1", "node2", "node2")
    stage.play(600)
    ranks[0].cpus, ranks[0].io = 0.001, MIB
    stage.play(200)
    ranks[0].cpus = 1
    for rank in ranks[1:]:
        rank.cpus = 0
        stage.play(10)
    stage.play(200)
    for rank in ranks:
        rank.cpus = 1
        stage.play(10)
    assert not stage.ever["1"]


def test_ranks_that_have_come_back_from_pauses_get_more_time(stage):
    ranks = limited(stage, "node1", "node2")
    for pause in (50, 90, 170):
        ranks[1].cpus = 1
        stage.play(300)
        ranks[1].cpus = 0
        stage.play(pause)
    assert not stage.ever["1"]
    stage.play(20).only("RANK_STOPPED")


def test_unknown_io_and_a_silent_host_stop_no_rank(stage):
    ranks = limited(stage, "node1", "node2")
    ranks[0].more["read_bytes"] = None
    stage.play(100)
    ranks[0].cpus = 0
    assert "RANK_STOPPED" not in stage.play(100).ever["1"]
    del stage.hosts["node2"]
    judged = stage.play(400).judged()
    assert (judged.findings, "out of date" in judged.unjudged[0]) == ([], True)


def test_a_job_that_hangs_on_a_file_server_is_stalled_until_it_goes_on(stage):
    ranks = limited(stage, "node1", "node2")
    stage.play(1000)
    for rank in ranks:
        rank.cpus, rank.blocked = 0, 1
    assert not stage.play(290).ever["1"]
    assert stage.play(10).only("STALLED").summary == (
        "It has used next to no CPU time and done no I/O for 5m00s, "
        "blocked on a disk or a file server."
    )
    ranks[0].io = MIB
    assert "STALLED" not in stage.play(10).kinds()


@pytest.mark.parametrize("cpus", [0, 0.05, 0.2, 0.4, 1])
def test_a_job_that_hangs_early_is_stalled_or_idle_however_little_it_did(stage, cpus):
    script = stage.job()
    script.cpus = cpus
    stage.play(10)
    script.cpus = 0
    assert stage.play(300).kinds() == ["STALLED" if cpus > 0.3 else "IDLE_CPUS"]


def test_a_job_that_hung_for_most_of_a_short_limit_needs_no_more_time(stage):
    (rank,) = limited(stage, "node1")
    stage.play(20)
    rank.cpus = 0
    stage.play(100).end(cause=SubState.WALLCLOCK_LIMIT)
    assert stage.kinds() == ["TIME_LIMIT", "STALLED"]


def test_a_quiet_majority_gets_as_long_as_a_whole_job(stage):
    ranks = limited(stage, "node1", "node1", "node2", "node2")
    stage.play(600)
    for rank in ranks[1:]:
        rank.cpus = 0
    judged = stage.play(120).judged()
    assert not judged.findings and "3 ranks have been quiet for up to 2m00s" in judged.unjudged[0]
    assert len(stage.play(180).only("RANK_STOPPED").tasks) == 3


def test_a_stopped_rank_is_still_named_once_its_peers_have_ended(stage):
    ranks = limited(stage, "node1", "node1", "node2")
    stage.play(600)
    ranks[2].cpus = 0
    stage.play(100).finish(*ranks[:2])
    assert "while 2 others went on and ended" in stage.play(100).only("RANK_STOPPED").summary
    stage.end(cause=SubState.CANCELLED)
    assert stage.kinds() == ["CANCELLED", "RANK_STOPPED"]


@pytest.mark.parametrize(("plateau", "more"), [(0, ["MEMORY_RISING"]), (600, [])])
def test_a_job_that_is_killed_for_memory_keeps_its_leak(stage, plateau, more):
    (rank,) = limited(stage, "node1")
    stage.play(320, grow(rank, 30)).play(plateau).end(cause=SubState.MEMORY_LIMIT)
    assert stage.kinds() == ["OUT_OF_MEMORY", *more]
    assert not more or "by 180MiB a minute" in stage.judged().findings[1].summary


def test_so_does_one_that_outlives_its_killed_rank(stage):
    first, _ = limited(stage, "node1", "node1")
    stage.play(310, grow(first, 30)).finish(first, terminating_signal="SIGKILL", oom_kills=1)
    assert stage.play(600).kinds()[:2] == ["OUT_OF_MEMORY", "MEMORY_RISING"]
    stage.end()
    assert stage.kinds()[:2] == ["OUT_OF_MEMORY", "MEMORY_RISING"]


def test_a_hung_job_is_not_called_wasteful_between_its_kill_and_its_record(stage):
    ranks = limited(stage, "node1", "node1", "node1", "node2")
    stage.play(20)
    ranks[3].cpus = 0
    stage.play(900).only("RANK_STOPPED")
    stage.finish(*ranks, terminating_signal="SIGTERM")
    assert stage.play(10).kinds() == [] and "ask again" in stage.judged().unjudged[0]


def test_a_suspension_is_no_stall(stage):
    (rank,) = limited(stage, "node1")
    stage.play(100).poll(state=JobState.SUSPENDED)
    rank.cpus = 0
    stage.play(1000).poll()
    assert not stage.play(20).ever["1"]


def test_the_end_of_a_long_step_is_no_stall(stage):
    ranks = limited(stage, "node1", "node2")
    stage.play(1000).bench.wait(3)
    stage.finish(*ranks)
    assert stage.kinds() == [] and not stage.play(100).ever["1"]


def test_short_steps_are_progress(stage):
    stage.job().cpus = 1
    stage.play(100).actors[0].cpus = 0
    for step in range(30):
        (rank,) = stage.ranks("node1", step=str(step), cpus=0)
        stage.play(20).finish(rank)
    assert not stage.ever["1"]


def test_a_job_may_be_waiting_for_a_gpu_that_is_not_seen(stage):
    script = stage.job(allocated_gpus=[GpuClaim("node1", "0")])
    script.cpus = 1
    stage.play(100)
    script.cpus = 0
    assert not stage.play(1000).ever["1"]


@pytest.mark.parametrize(("hung", "kind"), [(1, "RANK_STOPPED"), (2, "STALLED"), (0, None)])
def test_a_job_that_ran_out_of_time_says_if_it_had_hung(stage, hung, kind):
    ranks = limited(stage, "node1", "node2")
    stage.play(1000)
    for rank in ranks[:hung]:
        rank.cpus = 0
    stage.play(400).end(cause=SubState.WALLCLOCK_LIMIT)
    stage.bench.wait(100)
    risks = [finding for finding in stage.judged().findings if finding.severity == "RISK"]
    assert [finding.kind for finding in risks] == ([kind] if kind else [])
    assert all("6m40s" in risk.summary for risk in risks)
    assert ("would not help" in stage.judged().findings[0].advice) == bool(kind)


def under_mpirun(stage):
    """Four ranks on two hosts, and a function that keeps the tasks that hold them in step."""
    script = stage.job(on={"node1": 2, "node2": 2})
    wholes, ranks = [script, stage.task("0.0", on="node2", step_id="0")], []
    for whole, numbers in zip(wholes, [(0, 1), (2, 3)], strict=True):
        whole.more["memory_limit"], name = LIMIT, whole.task_id
        stage.task(name, on=whole.on, part_of=name)
        for n in numbers:
            ranks.append(stage.task(f"{name}/mpi.{n}", on=whole.on, part_of=name, rank=n))
            ranks[-1].cpus = 1.0

    def add_up():
        for whole in wholes:
            own = [rank for rank in ranks if rank.on == whole.on]
            whole.cpus, whole.memory = sum(r.cpus for r in own), sum(r.memory for r in own)

    return ranks, add_up


def test_a_leak_in_one_of_mpiruns_ranks(stage):
    ranks, add_up = under_mpirun(stage)
    ranks[2].memory = 400 * MIB
    finding = stage.play(140, lambda: (grow(ranks[3], 30)(), add_up())).only("MEMORY_RISING")
    assert [(task.task_id, task.rank) for task in finding.tasks] == [("0.0/mpi.3", 3)]


def test_one_of_mpiruns_ranks_stops(stage):
    ranks, add_up = under_mpirun(stage)
    assert not stage.play(600, add_up).ever["1"]
    ranks[1].cpus = 0
    finding = stage.play(600, add_up).judged().findings[0]
    assert (finding.kind, [task.rank for task in finding.tasks]) == ("RANK_STOPPED", [1])
    assert "while 3 others go on" in finding.summary

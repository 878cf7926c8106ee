import pytest

from drmon_daemon.state.views.gpus import note_idle_gpus
from drmon_schemas.enums import JobState
from drmon_schemas.gpus import GpuClaim, GpuInfo, GpuReading, GpuShare
from drmon_schemas.reports import MachineChanged
from drmon_schemas.resources import MachineInfo
from tests.harness.daemon.bench import host
from tests.harness.reports import ended, running

UUIDS = ["GPU-aa01", "GPU-bb02", "GPU-bb03"]


def shown(bench, claims, users, minors=(0, 1, 2), mig=False, gres=None, share=1.0):
    """`users` has each device's job ids, or None if they cannot be listed."""
    gpus = [GpuInfo(uuid=UUIDS[i], index=i, minor_number=m, mig=mig) for i, m in enumerate(minors)]
    bench.fold.machine(host("node1"), MachineInfo(name="node1", gpus=gpus))
    bench.send(MachineChanged(MachineInfo(name="node1", drms_specific={"gres": gres})))
    bench.send(running(allocated_gpus=[GpuClaim("node1", name, share) for name in claims]))
    readings = [
        GpuReading(
            uuid=uuid,
            utilization=None if mig else 0.5,
            power=70,
            shares=ids and [GpuShare(job_id=job_id, processes=1, memory=9) for job_id in ids],
        )
        for uuid, ids in zip(UUIDS, users, strict=False)
    ]
    bench.sample(on="node1", gpus=readings)
    return figures(bench)


def figures(bench):
    gpus = bench.job().gpus
    return [(g.index, g.allocated, g.idle, g.utilization, g.memory, g.power) for g in gpus]


def busy(index, allocated=True):
    return index, allocated, False, 0.5, 9, 70


def idle(index):
    return index, True, True, 0, 0, 70


UNTOLD_AND_IDLE = (None, True, True, None, None, None)


@pytest.mark.parametrize(
    ("claims", "users", "expected"),
    [
        (["0", "1"], [["1"], [], ["2"]], [busy(0), idle(1)]),
        (["GPU-aa", "GPU-bb03"], [[], [], ["1"]], [idle(0), busy(2)]),
        (["GPU-bb"], [[], [], []], [UNTOLD_AND_IDLE]),
        ([None, None], [[], ["1"], []], [busy(1), UNTOLD_AND_IDLE]),
        (["0"], [[], ["1"], []], [idle(0), busy(1, allocated=False)]),
        ([], [[], ["1"], ["2"]], [busy(1, allocated=None)]),
        (["0"], [["1", "2"], [], []], [(0, True, False, None, 9, None)]),
        (["0"], [["2"], [], []], [(0, True, True, 0, 0, None)]),
        (["0"], [[None], [], []], [(0, True, None, None, None, None)]),
        (["0"], [None, [], []], [(0, True, None, None, None, None)]),
    ],
)
def test_what_is_the_jobs(bench, claims, users, expected):
    assert shown(bench, claims, users, gres="gpu:a:1(S:0),gpu:b:2(S:0-1),shard:12") == expected


def test_a_number_is_trusted_only_where_both_numberings_agree(bench):
    crossed = (1, 0, 2)
    assert shown(bench, ["0"], [[], [], []], crossed) == [UNTOLD_AND_IDLE]
    assert shown(bench, ["0"], [[], ["1"], []], crossed) == [busy(1)]
    assert shown(bench, ["0", "1"], [[], [], []], crossed) == [idle(0), idle(1)]


UNKNOWN = (None, True, None, None, None, None)


@pytest.mark.parametrize(
    ("gres", "claims", "users", "expected"),
    [
        ("gpu:2", ["0"], [[], ["1"], ["2"]], [busy(1)]),
        ("gpu:2", ["0"], [[], [], ["2"]], [UNTOLD_AND_IDLE]),
        ("gpu:a100:2(S:0)", ["0", "1"], [[], ["1"], ["1"]], [busy(1), busy(2)]),
        ("gpu:2", ["0", "1"], [[], [], ["1"]], [busy(2), UNTOLD_AND_IDLE]),
        ("gpu:2", ["1"], [["1"], [], []], [busy(0, allocated=False), UNTOLD_AND_IDLE]),
        ("gpu:1", ["0"], [[None], [], []], [UNKNOWN]),
        (None, ["0"], [[], [], ["1"]], [busy(2)]),
    ],
)
def test_a_scheduler_that_manages_only_some_devices(bench, gres, claims, users, expected):
    assert shown(bench, claims, users, gres=gres) == expected


@pytest.mark.parametrize(
    ("claims", "users", "expected"),
    [
        (["0"], [[], []], [UNKNOWN]),
        (["2"], [[], []], [UNKNOWN]),
        (["0", "1"], [[], ["1"]], [busy(1), UNKNOWN]),
        ([None], [[], []], [UNKNOWN]),
        (["GPU-bb03"], [[], []], [UNKNOWN]),
        (["GPU-aa01"], [[], []], [idle(0)]),
    ],
)
def test_a_device_that_the_host_has_lost_is_not_idle(bench, claims, users, expected):
    assert shown(bench, claims, users, minors=(0, 1), gres="gpu:3") == expected


@pytest.mark.parametrize(
    ("share", "user", "watched", "unused"),
    [(1.0, "2", 10, 10), (0.25, "2", 2.5, 2.5), (0.25, "1", 2.5, 0), (None, "2", 0, 0)],
)
def test_a_part_of_a_device_counts_as_that_part(bench, share, user, watched, unused):
    shown(bench, ["0"], [[user], [], []], share=share)
    (gpu,) = bench.job().gpus
    assert (gpu.index, gpu.share, gpu.idle) == (0, share, user != "1")
    cluster = bench.fold.cluster
    attempt = cluster.newest("1").attempts[-1]
    attempt.watched_gpu_time = attempt.idle_gpu_time = 0
    note_idle_gpus(cluster, "node1", 10)
    assert (attempt.watched_gpu_time, attempt.idle_gpu_time) == (watched, unused)


def test_a_suspended_job_wastes_no_gpu_time(bench):
    shown(bench, ["0"], [[], [], []])
    bench.send(running(state=JobState.SUSPENDED, allocated_gpus=[GpuClaim("node1", "0")]))
    note_idle_gpus(bench.fold.cluster, "node1", 10)
    attempt = bench.fold.cluster.newest("1").attempts[-1]
    assert (attempt.watched_gpu_time, attempt.idle_gpu_time) == (10, 0)


def test_mig_instances(bench):
    assert shown(bench, ["0", "1"], [[], [], []], mig=True) == [UNTOLD_AND_IDLE] * 2
    assert shown(bench, ["0", "1"], [[], [], ["1"]], mig=True) == [
        (2, True, False, None, 9, None),
        (None, True, None, None, None, None),
    ]


def test_a_silent_host_has_no_figures_and_an_ended_job_no_gpus(bench):
    shown(bench, ["0"], [[], [], []])
    bench.wait(60)
    assert figures(bench) == [(0, True, None, None, None, None)]
    bench.send(ended())
    assert (bench.job().gpus, len(bench.job().allocated_gpus)) == ([], 1)

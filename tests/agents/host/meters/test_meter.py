"""Tasks of real processes, marked by a gid as Grid Engine selector them."""

import itertools
import os
import signal
import time
from pathlib import Path

import psutil
import pytest

from drmon_agents.host.kernel.procfs import ProcFs
from drmon_agents.host.meters.measure import measure as measure_task
from drmon_agents.host.meters.meter import Meter
from drmon_agents.host.meters.usage import usage_of
from drmon_agents.host.node import Selector, Task
from drmon_agents.host.processes.table import ProcessTable
from drmon_schemas.enums import Role
from tests.harness.host.actors import Actor
from tests.harness.waiting import unavailable, wait_for

MB = 2**20
GIDS = itertools.count(3_000_000 + os.getpid() * 100)


@pytest.fixture
def gid():
    return next(GIDS)


@pytest.fixture
def actor(gid):
    if os.geteuid() != 0:
        unavailable("giving a process a supplementary group needs root")
    with Actor(extra_groups=[gid]) as started:
        yield started


@pytest.fixture
def measure(actor, gid):
    table = ProcessTable(ProcFs(Path("/")))
    table.refresh()
    start = psutil.Process(actor.pid).create_time()
    selector = Selector(gid=gid)
    task = Task(
        job_id="1", task_id="m", role=Role.MASTER, owner="a", start_time=start, selector=selector
    )
    meter = Meter.of(task, table)

    def usage():
        table.refresh()
        measure_task(meter, table)
        return usage_of(meter, "here")

    return usage


def end(pid):
    os.kill(pid, signal.SIGKILL)

    def gone():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(gone)


def near(seconds):
    return pytest.approx(seconds, abs=0.08)


def test_a_child_counts_once_while_it_runs_as_a_zombie_and_after_it_is_reaped(actor, measure):
    child = actor.do(f"worker(0.3, {5 * MB})")
    running = measure()
    end(child)
    zombie = measure()
    actor.do(f"os.waitpid({child}, 0)")
    reaped = measure()
    assert [u.processes for u in (running, zombie, reaped)] == [2, 1, 1]
    for usage in (running, zombie, reaped):
        assert usage.cpu_time == near(actor.cpu_time())
        assert usage.written_bytes == pytest.approx(5 * MB, rel=0.01)


def test_a_child_that_lives_between_two_samples_is_counted(actor, measure):
    measure()
    child = actor.do(f"worker(0.3, {MB})")
    end(child)
    actor.do(f"os.waitpid({child}, 0)")
    usage = measure()
    assert usage.cpu_time == near(actor.cpu_time())
    assert usage.written_bytes == pytest.approx(MB, rel=0.01)


@pytest.mark.parametrize("daemon", [True, False], ids=["daemon", "SIGCHLD ignored"])
def test_a_child_that_nobody_reaps_is_kept_once(actor, measure, daemon):
    if not daemon:
        actor.do("bool(signal.signal(signal.SIGCHLD, signal.SIG_IGN))")
    child = actor.do(f"worker(0.3, {MB}, daemon={daemon})")
    assert measure().processes == 2
    end(child)
    measure()
    actor.do(f"burn(0.2), write({2 * MB})")
    usage = measure()
    assert usage.cpu_time == near(actor.cpu_time() + 0.3)
    assert usage.written_bytes == pytest.approx(3 * MB, rel=0.01)


def test_a_storm_of_short_children_is_never_counted_twice(actor, measure):
    loop = "for i in $(seq 150); do (head -c 100000 /dev/zero >/dev/null; :) & wait; done"
    actor.tell(f"os.system({loop!r})")
    deadline = time.monotonic() + 60
    while measure().written_bytes < 150 * 100_000:
        assert time.monotonic() < deadline
    assert actor.popen.stdout.readline() == "0\n"
    usage = measure()
    assert usage.written_bytes == pytest.approx(150 * 100_000, abs=20_000)
    assert usage.cpu_time == near(actor.cpu_time())


def test_memory_now_and_a_peak_between_samples(actor, measure):
    before = measure()
    actor.do(f"globals().update(held=b'x' * {40 * MB})")
    assert measure().memory - before.memory == pytest.approx(40 * MB, abs=3 * MB)
    actor.do(f"globals().update(held=None), len(b'x' * {100 * MB})")
    after = measure()
    assert after.memory == pytest.approx(before.memory, abs=3 * MB)
    assert after.peak_memory - before.memory == pytest.approx(100 * MB, abs=3 * MB)


def test_a_name_that_looks_like_the_rest_of_the_line(actor, measure):
    actor.do(r"open('/proc/self/comm', 'wb', 0).write(b'a) Z 1\n(\xff')")
    usage = measure()
    assert (usage.processes, usage.cpu_time) == (1, near(actor.cpu_time()))


def test_a_descendant_that_drops_the_gid_still_belongs(actor, measure):
    actor.do("globals().update(p=subprocess.Popen(['cat'], stdin=-1, extra_groups=[]))")
    assert measure().processes == 2


def test_a_mapped_file_is_not_memory_even_at_the_peak(actor, measure, tmp_path):
    with open(tmp_path / "big", "wb") as file:
        file.truncate(120 * MB)
    if os.stat(tmp_path).st_dev in {os.stat(p).st_dev for p in tmpfs_mounts()}:
        pytest.skip("a file in tmpfs is shared memory")
    before = measure()
    mapping = f"__import__('mmap').mmap(os.open({str(tmp_path / 'big')!r}, 0), 0, prot=1)"
    actor.do(f"globals().update(m={mapping}), m.find(b'x')")
    assert psutil.Process(actor.pid).memory_info().rss > 120 * MB
    mapped = measure()
    actor.do("m.close()")
    for usage in (mapped, measure()):
        assert max(usage.memory, usage.peak_memory) < before.memory + 15 * MB


def tmpfs_mounts():
    return [p.mountpoint for p in psutil.disk_partitions(all=True) if p.fstype == "tmpfs"]


def test_what_forked_workers_share_counts_once(actor, measure):
    before = measure()
    actor.do(f"globals().update(held=b'x' * {40 * MB}, m=__import__('mmap').mmap(-1, {20 * MB}))")
    actor.do("m.write(memoryview(held)[: len(m)]), [worker() for _ in range(3)]")
    usage = measure()
    assert usage.processes == 4
    assert usage.shared_memory == pytest.approx(20 * MB, abs=MB)
    assert usage.memory - before.memory == pytest.approx(60 * MB, abs=8 * MB)


@pytest.mark.parametrize("how", ["read", "read among other faults", "written"])
def test_a_file_that_was_mapped_between_two_samples_is_no_peak(actor, measure, tmp_path, how):
    if os.stat(tmp_path).st_dev in {os.stat(p).st_dev for p in tmpfs_mounts()}:
        pytest.skip("a file in tmpfs is shared memory")
    with open(tmp_path / "big", "wb") as file:
        file.truncate(100 * MB)
    before = measure()
    actor.do("globals().update(mmap=__import__('mmap').mmap)")
    actor.do(f"globals().update(m=mmap(os.open({str(tmp_path / 'big')!r}, os.O_RDWR), 0))")
    actor.do(
        "len([m.write(b'x' * 4096) for _ in range(25600)])" if how == "written" else "m.find(b'x')"
    )
    if how == "read among other faults":
        actor.do(f"len([mmap(-1, {MB}, 2).write(bytes({MB})) for _ in range(300)])")
    actor.do("m.close()")
    assert measure().peak_memory < before.memory + 4 * MB


def test_workers_that_each_fill_a_part_of_one_table(actor, measure):
    before = measure()
    actor.do(f"globals().update(m=__import__('mmap').mmap(-1, {80 * MB}))")
    fill = f"[m.__setitem__(n * {20 * MB} + i, 1) for i in range(0, {20 * MB}, 4096)]"
    workers = []
    for n in range(4):
        actor.do(f"globals().update(n={n}, write=lambda size: {fill})")
        workers.append(actor.do("worker()"))
    usage = measure()
    assert usage.shared_memory == pytest.approx(80 * MB, abs=MB)
    assert usage.peak_memory - before.memory == pytest.approx(80 * MB, abs=8 * MB)
    assert "peakMemory" not in usage.floors


def test_a_lost_daemon_makes_floors_and_a_reaped_child_does_not(actor, measure):
    child, daemon = actor.do("worker()"), actor.do("worker(daemon=True)")
    measure()
    end(child)
    actor.do(f"os.waitpid({child}, 0)")
    assert not {"cpuTime", "readBytes"} & set(measure().floors)
    actor.do("time.sleep(0.2)")
    os.kill(daemon, signal.SIGKILL)
    wait_for(lambda: not psutil.pid_exists(daemon))
    assert {"cpuTime", "readBytes", "peakMemory"} <= set(measure().floors)


@pytest.mark.parametrize("how", ["a memfd that is written", "a table that ended workers filled"])
def test_shared_memory_that_no_process_maps_is_under_the_ceiling(actor, measure, how):
    measure()
    if how == "a memfd that is written":
        actor.do("globals().update(fd=os.memfd_create('held'))")
        actor.do(f"sum(os.write(fd, bytes({MB})) for _ in range(160))")
    else:
        actor.do(f"globals().update(m=__import__('mmap').mmap(-1, {160 * MB}))")
        fill = f"[m.__setitem__(n * {40 * MB} + i, 1) for i in range(0, {40 * MB}, 4096)]"
        for n in range(4):
            actor.do(f"globals().update(n={n}, write=lambda size: {fill})")
            child = actor.do("worker()")
            measure()
            end(child)
            actor.do(f"os.waitpid({child}, 0)")
    usage = measure()
    assert usage.peak_memory < 100 * MB and "peakMemory" in usage.floors

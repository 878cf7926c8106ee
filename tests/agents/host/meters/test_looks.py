"""Threads, commands and pressure, of real processes that know what they are doing."""

import os
import re
import signal
from pathlib import Path

import psutil
import pytest

from drmon_agents.host.kernel.cgroupfs import UNIFIED
from tests.harness.host.real_task import accounting_controllers, own_cgroups, real_task
from tests.harness.waiting import wait_for

#: Takes about 10 ms, so that a look seldom finds the same process twice.
SHORT = "sh -c 'i=0; while [ $i -lt 8000 ]; do i=$((i+1)); done'"
THREAD = "__import__('threading').Thread"


@pytest.fixture(params=["proc", "cgroup"])
def task(request):
    with real_task(accounting_controllers() if request.param == "cgroup" else ()) as made:
        assert made.sample().source == request.param
        yield made


@pytest.fixture
def plain():
    with real_task() as made:
        yield made


def start(task, command):
    return task.actor.do(f"subprocess.Popen({command!r}, shell=True).pid")


def after_looks(task, count):
    """The usage once the threads have been read that many more times."""
    task.sample()
    (meter,) = task.tracker.meters.values()
    for _ in range(count):
        usage = task.until(lambda usage, at=meter.contention.at: meter.contention.at != at)
    return usage


def test_a_pool_of_threads_on_one_cpu_waits_and_then_rests(task):
    # Hashing a large block releases the interpreter's lock.
    hashing = "[__import__('hashlib').md5(block) for _ in iter(done.is_set, True)]"
    task.actor.do("globals().update(block=bytes(2**23), done=__import__('threading').Event())")
    task.actor.do(f"[{THREAD}(target=time.sleep, args=[999]).start() for _ in range(3)]")
    task.actor.do(
        f"[{THREAD}(target=lambda: ({hashing}, time.sleep(999))).start() for _ in range(4)]"
    )
    usage = task.until(lambda usage: usage.threads and usage.threads.busy == 4)
    assert usage.run_queue_wait > 0.6
    task.actor.do("done.set()")
    usage = task.until(lambda usage: usage.threads.busy == 0)
    files = Path(f"/proc/{task.actor.pid}/task").glob("*/schedstat")
    waited = sum(int(file.read_text().split()[1]) for file in files) / 1e9
    assert usage.threads.wait_time == pytest.approx(waited, abs=0.3)
    # On a full machine, the first thread's start can still count beside the others.
    assert (most := usage.threads.most_busy) in (4, 5)

    task.restart()
    task.actor.tell("os._exit(0)")
    last = task.until(lambda usage: usage.finish_time)
    assert (last.threads.busy, last.threads.most_busy) == (0, most)
    assert usage.threads.wait_time <= last.threads.wait_time < 1.5 * waited


def test_short_processes_in_a_row_are_one_thread(plain):
    start(plain, f"while :; do {SHORT}; /bin/true; /bin/true; done")
    assert after_looks(plain, 2).threads.most_busy == 1


def test_short_processes_side_by_side_are_several(task):
    start(task, f"yes | xargs -P 6 -n 1 {SHORT}")
    assert task.until(lambda usage: usage.threads and usage.threads.busy > 3).threads.busy <= 7


def test_a_sleeping_process_that_is_stopped_shows_until_it_goes_on(task):
    child = task.actor.do("worker()")
    os.kill(child, signal.SIGSTOP)
    task.until(lambda usage: usage.threads and usage.threads.stopped == 1)
    os.kill(child, signal.SIGCONT)
    task.until(lambda usage: not usage.threads.stopped)


@pytest.mark.parametrize("where", ["{}", f"{THREAD}(target=lambda: {{}}).start()"])
def test_uninterruptible_sleep_is_blocked_time(task, tmp_path, where):
    # A thread that has called vfork cannot be interrupted until the child has opened the pipe.
    os.mkfifo(pipe := tmp_path / "pipe")
    opening = [(os.POSIX_SPAWN_OPEN, 9, str(pipe), os.O_RDONLY, 0)]
    task.actor.tell(
        where.format(f"os.posix_spawn('/bin/true', ['true'], {{}}, file_actions={opening})")
    )
    usage = task.until(lambda usage: usage.threads and usage.threads.blocked_time > 1)
    age = float(Path("/proc/uptime").read_text().split()[0]) - (
        psutil.Process(task.actor.pid).create_time() - psutil.boot_time()
    )
    assert usage.threads.blocked_time < age
    task.restart()
    assert task.sample().threads.blocked_time == usage.threads.blocked_time


def test_a_frozen_task_is_not_blocked():
    if "freezer" not in own_cgroups():
        pytest.skip("only v1's freezer makes processes look blocked")
    with real_task(["freezer"]) as task:
        state = task.file("freezer", "freezer.state")
        state.write_text("FROZEN")
        try:
            wait_for(lambda: psutil.Process(task.actor.pid).status() == psutil.STATUS_DISK_SLEEP)
            assert after_looks(task, 2).threads.blocked_time == 0
        finally:
            state.write_text("THAWED")


def test_major_faults_are_those_that_the_process_counts(task, tmp_path):
    def own():
        return task.actor.do("__import__('resource').getrusage(0).ru_majflt")

    with open(tmp_path / "data", "wb") as file:
        file.write(os.urandom(200 * 4096))
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    task.actor.do(f"globals().update(mmap=__import__('mmap'), fd=os.open({file.name!r}, 0))")
    task.actor.do("globals().update(m=mmap.mmap(fd, 0, prot=1)), m.madvise(mmap.MADV_RANDOM)")
    before = own()
    task.actor.do("len(m[::4096])")
    if (faults := own() - before) < 40:
        pytest.skip("this file system keeps its pages in memory")
    task.until(lambda usage: usage.threads and faults <= usage.threads.major_faults <= own())


def test_commands_go_by_name_and_outlive_their_processes(task):
    def run(name, seconds):
        task.actor.do(f"open('/proc/self/comm', 'wb', 0).write({name!r})")
        child = task.actor.do(f"worker({seconds})")
        task.actor.do("open('/proc/self/comm', 'wb', 0).write(b'driver')")
        task.sample()
        os.kill(child, signal.SIGKILL)
        task.actor.do(f"os.waitpid({child}, 0)")

    run(b"a) \x1b\n(\xff", 0.2)
    run(b"align", 0.15)
    task.restart()
    run(b"align", 0.15)
    task.actor.tell("burn(0.5) or os._exit(0)")
    wait_for(lambda: psutil.Process(task.actor.pid).status() == psutil.STATUS_ZOMBIE)
    own = sum(psutil.Process(task.actor.pid).cpu_times()[:2])
    commands = task.until(lambda usage: usage.finish_time).commands
    assert [each.name for each in commands] == ["driver", "align", "a) \x1b\n(\ufffd"]
    assert [each.cpu_time for each in commands] == pytest.approx([own, 0.33, 0.21], abs=0.1)


def test_pressure_is_the_kernels_up_to_the_end():
    def stalled():
        texts = (task.file(UNIFIED, f"{n}.pressure").read_text() for n in ("cpu", "io", "memory"))
        return [int(re.search(r"total=(\d+)", text)[1]) / 1e6 for text in texts]

    with real_task([UNIFIED]) as task:
        if not task.file(UNIFIED, "cpu.pressure").exists():
            pytest.skip("this kernel keeps no pressure figures")
        task.sample()
        task.actor.do(
            "bool((pid := os.fork()) and (burn(0.2), os.wait()) or burn(0.2) or os._exit(0))"
        )
        before = stalled()[0]
        assert 0.1 < before <= task.sample().pressure.cpu <= stalled()[0]
        task.actor.tell("(pid := os.fork(), burn(0.1), pid and os.wait(), os._exit(0))")
        wait_for(lambda: psutil.Process(task.actor.pid).status() == psutil.STATUS_ZOMBIE)
        last = task.until(lambda usage: usage.finish_time).pressure
        assert [last.cpu, last.io, last.memory] == pytest.approx(stalled(), abs=0.02)

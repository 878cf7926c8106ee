import os
from pathlib import Path

import pytest

from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, ProcFs
from drmon_agents.host.processes.contention import Contention
from tests.harness.host.actors import Actor
from tests.harness.host.trees import FakeProc, write

SECOND = 10**9


def update(contention, root, threads):
    for tid, (ran, waited, cpus) in threads.items():
        folder = root / f"proc/1/task/{tid}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "schedstat").write_text(f"{int(ran * SECOND)} {int(waited * SECOND)} 9\n")
        (folder / "status").write_text(f"Name:\tx\nCpus_allowed_list:\t{cpus}\n")
    stat = ProcFs(FakeProc(root).root).stat(1)
    stat.threads = 3
    contention.update({1: stat}, 0, contention.at + 10 * TICKS_PER_SECOND, ProcFs(root))
    return contention.affinity, contention.wait


def test_only_busy_threads_and_the_time_since_the_last_update_count(tmp_path):
    seen = Contention()
    threads = {1: (0.01, 0, "0-63"), 2: (10, 0, "0-1,9"), 3: (10, 0, "2,4")}
    assert update(seen, tmp_path, threads) == ("0-2,4,9", 0)
    assert update(seen, tmp_path, {2: (11, 3, "5")}) == ("5", 0.75)
    assert (seen.busy, seen.most_busy) == (1, 2)
    assert update(seen, tmp_path, {}) == ("5", None)
    # Another thread has taken the number.
    assert update(seen, tmp_path, {3: (1, 1, "7")}) == ("7", 0.5)
    assert seen.wait_time == 4
    # A thread that has stopped running may be blocked.
    assert (seen.active, seen.recent) == ([(1, 3)], [(1, 3), (1, 2)])


@pytest.mark.parametrize("threads", [{}, {1: (0, 0, "")}], ids=["no file", "zeros"])
def test_a_kernel_without_the_figures_gives_null(tmp_path, threads):
    (tmp_path / "proc/1/task/1").mkdir(parents=True)
    assert update(seen := Contention(), tmp_path, threads) == (None, None)
    assert seen.busy is None


@pytest.mark.parametrize(
    ("processes", "cpu_time", "busy"),
    [
        pytest.param([(1, 5, "S"), (2, 5, "R")], 10, 1, id="a driver, and then its child"),
        pytest.param([(1, 9, "R"), (2, 9, "R")], 18, 2, id="a driver beside its child"),
        pytest.param([(1, 0, "S"), *[(2, 0.5, "S")] * 8], 4, 8, id="a pool that mostly sleeps"),
        pytest.param([(1, 10, "R"), (1, 0.3, "R")], 10.3, 1, id="a helper that does little"),
        pytest.param([(1, 3, "R"), (2, 0, "R")], 10, 1, id="a shell that has just forked"),
        pytest.param([(1, 0, "R"), *[(2, 0, "R")] * 8], 10, 8, id="make -j8 on one CPU"),
        pytest.param([(1, 0, "S")], 79, 8, id="workers that have all ended"),
    ],
)
def test_busy_threads_in_ten_seconds(tmp_path, processes, cpu_time, busy):
    """Each process has a parent, its seconds on a CPU and a state. The first is pid 2."""
    tree, proc, seen, stats = FakeProc(tmp_path), ProcFs(tmp_path), Contention(), {}
    for pid, (parent, ran, state) in enumerate(processes, 2):
        tree.add(pid, parent=parent, start=pid)
        files = {"schedstat": f"{int(ran * SECOND)} 0 9", "stat": f"{pid} (x) {state} 1"}
        write(tmp_path / f"proc/{pid}/task/{pid}", files)
        stats[pid] = proc.stat(pid)
    seen.update(stats, cpu_time, 10 * TICKS_PER_SECOND, proc)
    assert seen.busy == busy


@pytest.mark.parametrize(("state", "busy"), [("S", 2), ("R", 3)], ids=["joins", "takes part"])
def test_a_main_thread_that_has_just_started_two_workers(tmp_path, state, busy):
    write(tmp_path / "proc/1/task/1", {"stat": f"1 (x) {state} 0"})
    update(seen := Contention(), tmp_path, {1: (2, 0, "0-3"), 2: (8, 0, "0-3"), 3: (8, 0, "0-3")})
    assert seen.most_busy == busy


def test_real_processes_pinned_to_one_cpu_wait_for_it():
    cpu, seen, proc = min(os.sched_getaffinity(0)), Contention(), ProcFs(Path("/"))
    with Actor() as a, Actor() as b, Actor() as c:
        for actor in (a, b, c):
            actor.do(f"os.sched_setaffinity(0, [{cpu}])")
        seen.update({a.pid: proc.stat(a.pid)}, 0, proc.uptime(), proc)
        for rival in (b, c):
            rival.tell("burn(0.5) or os._exit(0)")
        a.do("burn(0.3)")
        seen.update({a.pid: proc.stat(a.pid)}, 0.3, proc.uptime(), proc)
    assert seen.affinity == str(cpu)
    assert 0.4 < seen.wait < 1

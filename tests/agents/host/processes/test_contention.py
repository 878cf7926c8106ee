import os
from pathlib import Path

from drmon_agents.host.kernel.procfs import ProcFs
from drmon_agents.host.processes.contention import Contention
from tests.harness.host.actors import Actor

SECOND = 10**9


def update(contention, root, threads):
    for tid, (ran, waited, cpus) in threads.items():
        folder = root / f"proc/1/task/{tid}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "schedstat").write_text(f"{int(ran * SECOND)} {int(waited * SECOND)} 9\n")
        (folder / "status").write_text(f"Name:\tx\nCpus_allowed_list:\t{cpus}\n")
    contention.update([1], ProcFs(root))
    return contention.affinity, contention.wait


def test_only_busy_threads_and_the_time_since_the_last_update_count(tmp_path):
    seen = Contention()
    threads = {1: (0.01, 0, "0-63"), 2: (10, 0, "0-1,9"), 3: (10, 0, "2,4")}
    assert update(seen, tmp_path, threads) == ("0-2,4,9", 0)
    assert update(seen, tmp_path, {2: (11, 3, "5")}) == ("5", 0.75)
    assert update(seen, tmp_path, {}) == ("5", None)
    # Another thread has taken the number.
    assert update(seen, tmp_path, {3: (1, 1, "7")}) == ("7", 0.5)


def test_a_kernel_without_the_figures_gives_null(tmp_path):
    (tmp_path / "proc/1/task/1").mkdir(parents=True)
    assert update(Contention(), tmp_path, {}) == (None, None)


def test_real_processes_pinned_to_one_cpu_wait_for_it():
    cpu, seen, proc = min(os.sched_getaffinity(0)), Contention(), ProcFs(Path("/"))
    with Actor() as a, Actor() as b, Actor() as c:
        for actor in (a, b, c):
            actor.do(f"os.sched_setaffinity(0, [{cpu}])")
        seen.update([a.pid], proc)
        for rival in (b, c):
            rival.tell("burn(0.5) or os._exit(0)")
        a.do("burn(0.3)")
        seen.update([a.pid], proc)
    assert seen.affinity == str(cpu)
    assert 0.4 < seen.wait < 1

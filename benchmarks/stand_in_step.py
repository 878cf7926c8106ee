"""Stands in for a slurmstepd and its job. Python reads it from stdin, so that argv is a title.

At each NUDGE, every process of the job runs, takes a page fault and writes BYTES. At a CHURN it
does the same with a fault for each of PAGES.
"""

import mmap
import os
import signal
import time

#: Real-time signals are queued, so none is merged with another.
NUDGE, CHURN = signal.SIGRTMIN, signal.SIGRTMIN + 1
PAGES = 64
BYTES = 1000


def _write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)


def main() -> None:
    _write("/proc/self/comm", "slurmstepd")
    signal.pthread_sigmask(signal.SIG_BLOCK, [NUDGE, CHURN])
    if pid := os.fork():
        os.waitpid(pid, 0)
        return
    os.setpgid(0, 0)
    for folder in filter(None, os.environ["FOLDERS"].split(":")):
        _write(f"{folder}/cgroup.procs", "0")
    _write("/proc/self/comm", "job")
    sink = os.open(os.devnull, os.O_WRONLY)
    # This is enough CPU time to show in /proc, which counts in ticks.
    while time.process_time() < 0.025:
        pass
    if all(os.fork() for _ in range(int(os.environ["PROCESSES"]) - 1)):
        os.write(1, b"%d\n" % os.getpid())
    while number := signal.sigwait([NUDGE, CHURN]):
        pages = PAGES if number == CHURN else 1
        with mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE) as memory:
            memory[:: mmap.PAGESIZE] = bytes(pages)
        os.write(sink, bytes(BYTES))


if __name__ == "__main__":
    main()

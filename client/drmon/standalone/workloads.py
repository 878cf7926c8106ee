"""The demo's jobs, run as a script: `workloads.py KIND SECONDS FOLDER`.

Together they take about a third of a core, at most 200 MiB, and 16 MiB of disk.
"""

import ctypes
import hashlib
import itertools
import os
import resource
import select
import signal
import sys
import tempfile
import time
from collections.abc import Iterator

MIB = 2**20
TICK = 0.25


def _ticks(seconds: float) -> Iterator[int]:
    """Count ticks until the time is up. At the end of standard input, the job dies of SIGTERM."""
    deadline = time.monotonic() + seconds
    for tick in itertools.count():
        yield tick
        if select.select([sys.stdin], [], [], TICK)[0] and not os.read(0, 4096):
            signal.raise_signal(signal.SIGTERM)
        if time.monotonic() > deadline:
            return


def cpu(seconds: float, folder: str) -> None:
    """Two processes, each busy for a tenth of the time."""
    child = os.fork()
    digest = b""
    for _ in _ticks(seconds):
        until = time.process_time() + TICK / 10
        while time.process_time() < until:
            digest = hashlib.sha256(digest * 1000).digest()
    if not child:
        os._exit(0)
    os.waitpid(child, 0)


def memory(seconds: float, folder: str) -> None:
    """Grows by 128 MiB in half a minute, frees it, and grows again."""
    held: list[bytes] = []
    for tick in _ticks(seconds):
        if tick % 128 == 0:
            held.clear()
        held.append(os.urandom(1024) * 1024)


def io(seconds: float, folder: str) -> None:
    """Writes 256 KiB a second to a file with no name, and reads it back from the disk."""
    block = os.urandom(MIB // 16)
    with tempfile.TemporaryFile(dir=folder) as file:
        for tick in _ticks(seconds):
            offset = tick * len(block) % (16 * MIB)
            os.pwrite(file.fileno(), block, offset)
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            os.pread(file.fileno(), len(block), offset)


def fail(seconds: float, folder: str) -> None:
    memory(seconds, folder)
    sys.exit(3)


def crash(seconds: float, folder: str) -> None:
    """Reads through a null pointer, and leaves no core file."""
    memory(seconds, folder)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def hang(seconds: float, folder: str) -> None:
    """Works for a while, and then waits for input that never comes."""
    cpu(seconds, folder)
    sys.stdin.read()
    signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    kinds = {work.__name__: work for work in (cpu, memory, io, fail, crash, hang)}
    kinds[sys.argv[1]](float(sys.argv[2]), sys.argv[3])

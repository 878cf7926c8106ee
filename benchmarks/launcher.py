"""Runs `drmon daemon` with instruments inside its process.

    python -m benchmarks.launcher FD ARGUMENTS...

FD is a socket on which a benchmark gives one command in each line, and reads one line of JSON.
"""

import asyncio
import functools
import gc
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import msgspec

from benchmarks.profiler import Profiler
from drmon import cli
from drmon_bus.config.settings import DaemonSettings
from drmon_bus.service.lifecycle import Lifecycle
from drmon_daemon import service
from drmon_daemon.http.routing import Backend
from drmon_daemon.metrics.scrape import Health

#: The stack is recorded for a hold of the event loop that reaches this length.
LONG_HOLD = 0.05
HOLDS = 5


class Hold(msgspec.Struct, order=True):
    seconds: float
    #: The CPU time of the loop's thread and of the whole process. The rest went to other programs.
    loop_cpu: float
    process_cpu: float
    where: str


class Reading(msgspec.Struct):
    #: The package that the event loop is from.
    loop: str
    time: float
    cpu: float
    #: Resident bytes: now, and the most so far.
    memory: int
    peak_memory: int
    samples: int
    unpublished: int
    #: The longest holds since `watch`, and how long the last `collect` took.
    holds: list[Hold]
    collection: float


class Instruments:
    def __init__(self) -> None:
        self.health: Callable[[], Health] | None = None
        self._holds: list[Hold] = []
        self._least = self._collection = 0.0
        self._where = ""
        self._woke: tuple[float, float, float] | None = None
        self._profile = Profiler()

    async def serve_commands(self, channel: socket.socket, life: Lifecycle) -> None:
        reader, writer = await asyncio.open_connection(sock=channel)
        async for line in reader:
            command, _, argument = line.decode().strip().partition(" ")
            self._do(command, argument)
            writer.write(msgspec.json.encode(self._reading()) + b"\n")
        # The benchmark is gone.
        life.stop()

    def _do(self, command: str, argument: str) -> None:
        selector = vars(asyncio.get_running_loop())["_selector"]
        if command == "watch":
            signal.signal(signal.SIGALRM, self._record_stack)
            selector.select = functools.partial(self._select, selector.select)
        elif command == "unwatch":
            del selector.select
            signal.setitimer(signal.ITIMER_REAL, 0)
        elif command == "collect":
            began = time.monotonic()
            gc.collect()
            self._collection = time.monotonic() - began
        elif command == "profile":
            self._profile.start()
        elif command == "dump":
            self._profile.save(Path(argument))

    def _select(self, select: Callable[[float | None], Any], timeout: float | None) -> Any:
        """A hold is one round of the loop: the time for which it does not look at its sockets."""
        if (before := self._woke) and time.monotonic() - before[0] > self._least:
            now = _clocks()
            hold = Hold(now[0] - before[0], now[1] - before[1], now[2] - before[2], self._where)
            self._holds = sorted([*self._holds, hold], reverse=True)[:HOLDS]
            self._least = self._holds[-1].seconds if len(self._holds) == HOLDS else 0.0
        try:
            return select(timeout)
        finally:
            self._where, self._woke = "", _clocks()
            signal.setitimer(signal.ITIMER_REAL, LONG_HOLD)

    def _record_stack(self, number: int, frame: FrameType | None) -> None:
        codes = [f.f_code for f, _ in traceback.walk_stack(frame)]
        ours = [c for c in codes if "drmon_" in c.co_filename or c.co_filename == __file__]
        self._where = " < ".join(f"{Path(c.co_filename).stem}.{c.co_name}" for c in ours[:5])

    def _reading(self) -> Reading:
        lines = Path("/proc/self/status").read_text().splitlines()
        sizes = {line.split()[0]: int(line.split()[1]) * 1024 for line in lines if "kB" in line}
        health = self.health() if self.health else None
        return Reading(
            loop=type(asyncio.get_running_loop()).__module__.partition(".")[0],
            time=time.time(),
            cpu=time.process_time(),
            memory=sizes["VmRSS:"],
            peak_memory=sizes["VmHWM:"],
            samples=health.received.get("usage", 0) if health else 0,
            unpublished=health.unpublished if health else 0,
            holds=self._holds,
            collection=self._collection,
        )


def _clocks() -> tuple[float, float, float]:
    return time.monotonic(), time.thread_time(), time.process_time()


def main() -> None:
    channel, instruments = socket.socket(fileno=int(sys.argv[1])), Instruments()
    names = vars(service)
    serve, serving = names["serve"], names["serving"]

    async def watched(settings: DaemonSettings, life: Lifecycle, *more: Any) -> None:
        commands = asyncio.create_task(instruments.serve_commands(channel, life))
        try:
            await serve(settings, life, *more)
        finally:
            commands.cancel()

    def tapped(listener: socket.socket, backend: Backend) -> Any:
        instruments.health = backend.health
        return serving(listener, backend)

    names.update(serve=watched, serving=tapped)
    cli.main(["daemon", *sys.argv[2:]])


if __name__ == "__main__":
    main()

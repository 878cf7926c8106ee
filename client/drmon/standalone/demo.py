"""Keeps a few real local jobs running, each started with `drmon run` as a user would."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from drmon.standalone import workloads
from drmon_bus.service.lifecycle import Lifecycle, wait_any

log = logging.getLogger(__name__)

STOP_TIMEOUT = 5.0


class DemoJob(NamedTuple):
    name: str
    workload: str
    seconds: int
    #: Seconds between the job's end and its next run.
    delay: int


# The long jobs end at different times, so some job is always running.
JOBS = (
    DemoJob("demo-cpu", "cpu", 290, 1),
    DemoJob("demo-memory", "memory", 230, 1),
    DemoJob("demo-io", "io", 170, 1),
    DemoJob("demo-fails", "fail", 4, 110),
    DemoJob("demo-short", "cpu", 12, 65),
    DemoJob("demo-crashes", "crash", 1, 150),
    DemoJob("demo-hangs", "hang", 40, 1),
)


async def run_demo(state_dir: Path, life: Lifecycle) -> None:
    """Repeat the demo jobs until `life` stops, and return once all have ended."""
    async with asyncio.TaskGroup() as group:
        for job in JOBS:
            group.create_task(_repeat(job, state_dir, life))
        life.ready()


async def _repeat(job: DemoJob, state_dir: Path, life: Lifecycle) -> None:
    while True:
        await _run(job, state_dir, life)
        if not await life.pause(job.delay):
            return


async def _run(job: DemoJob, state_dir: Path, life: Lifecycle) -> None:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "drmon", "run", "--config", os.devnull),
        *("--name", job.name, "--state-dir", state_dir, "--"),
        *(sys.executable, "-I", workloads.__file__, job.workload, str(job.seconds), state_dir),
        # A workload ends when this pipe closes, so none outlives a `drmon up` that is killed.
        stdin=PIPE,
        stdout=DEVNULL,
        # Keep the terminal's Ctrl-C from the jobs: they must end while the agent can still report
        # their ends.
        start_new_session=True,
    )
    ended = asyncio.Event()
    waiting = asyncio.create_task(process.wait())
    waiting.add_done_callback(lambda _: ended.set())
    try:
        await wait_any(ended, life.stopping)
    finally:
        if process.stdin:
            process.stdin.close()
        await wait_any(ended, timeout=STOP_TIMEOUT)
        if not ended.is_set():
            log.warning("%s did not end, and is being killed", job.name)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        await waiting

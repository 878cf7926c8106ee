"""Runs a command, and reports its start and end to the host agent."""

import contextlib
import os
import resource
import time
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from drmon.run.child import Child, exit_like, original_environment
from drmon.run.reporter import Reporter
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, ProcFs
from drmon_agents.host.local.protocol import MAX_MESSAGE, Announcement, Counters, Ending
from drmon_schemas.codec import encode

#: The announcement is repeated, for an agent that starts late or has lost its state.
ANNOUNCE_EVERY = 5.0


def warn(line: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, os.fsencode(f"drmon: {line}\n"))


def run_watched(
    command: list[str], name: str | None, folders: list[Path], *, quiet: bool
) -> NoReturn:
    """Run the command and exit as it does. `quiet` omits the warnings about the monitor."""
    reporter, environment = Reporter(folders), original_environment()
    message = _announcement(command, name)
    try:
        child = Child(command, environment)
    except OSError as error:
        failure = f"cannot run {message.command}: {error.strerror}"
        warn(failure)
        status = 127 if isinstance(error, FileNotFoundError) else 126
        used = Counters(cpu_time=0)
        ending = Ending(finish_time=time.time(), exit_status=status, failure=failure, used=used)
        reporter.finish(replace(message, ending=ending))
        exit_like(status)

    message = replace(message, helper_pid=child.probe.pid)
    if not reporter.announce(message) and not quiet:
        warn(f"no monitor is up in {folders[0]}; running the command anyway")
        quiet = True
    due = time.monotonic() + ANNOUNCE_EVERY
    while child.code is None:
        if (left := due - time.monotonic()) > 0.01 and message.helper_pid == child.probe.pid:
            child.handle_signal(left)
        else:
            message = replace(message, helper_pid=child.probe.pid)
            reporter.announce(message)
            due = time.monotonic() + ANNOUNCE_EVERY
    ending = _ending(child.code, child.peak_memory, message.before)
    if not reporter.finish(replace(message, ending=ending)) and not quiet:
        warn("the monitor did not answer, so it may not know how the command ended")
    child.probe.stop()
    exit_like(child.code)


def _announcement(command: list[str], name: str | None) -> Announcement:
    try:
        directory = _text(os.getcwd())[:2000]
    except OSError:
        directory = None
    args = [_text(arg) for arg in command[1:]]
    return Announcement(
        nonce=os.urandom(8).hex(),
        name=_text(name or os.path.basename(command[0]))[:255] or "command",
        command=_text(command[0])[:2000],
        args=args if len(encode(args)) < MAX_MESSAGE // 4 else None,
        working_directory=directory,
        start_time=time.time(),
        start_ticks=int(time.clock_gettime(time.CLOCK_BOOTTIME) * TICKS_PER_SECOND),
        before=_counters(after_reading=True),
    )


def _ending(code: int, peak_memory: int, before: Counters) -> Ending:
    now = _counters(after_reading=False)
    # A child inherits its parent's peak memory, so a peak near this process's own says nothing
    # about the command.
    inherited = ProcFs(Path("/")).peak_resident(os.getpid()) * 1.1
    return Ending(
        finish_time=time.time(),
        exit_status=code if code >= 0 else None,
        signal=-code if code < 0 else None,
        used=Counters(
            cpu_time=round(now.cpu_time - before.cpu_time, 6),
            read_bytes=_growth(before.read_bytes, now.read_bytes),
            written_bytes=_growth(before.written_bytes, now.written_bytes),
        ),
        peak_memory=peak_memory if peak_memory > inherited > 0 else None,
    )


def _counters(*, after_reading: bool) -> Counters:
    """The reaped children's CPU time, and the I/O of this process and those children.

    `after_reading` also counts this function's own read of /proc/self/io.
    """
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_time = reaped.ru_utime + reaped.ru_stime
    try:
        text = Path("/proc/self/io").read_bytes()
    except OSError:
        return Counters(cpu_time=cpu_time)
    fields = text.split()
    read = int(fields[1]) + (len(text) if after_reading else 0)
    return Counters(cpu_time=cpu_time, read_bytes=read, written_bytes=int(fields[3]))


def _growth(before: int | None, now: int | None) -> int | None:
    return None if before is None or now is None else now - before


def _text(argument: str) -> str:
    """Replace any bytes that are not UTF-8, which JSON cannot carry."""
    return os.fsencode(argument).decode(errors="replace")

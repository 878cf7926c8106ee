"""Finds the process that a systemd unit runs, and checks that it is this drmon."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from drmon.doctor.findings import Finding, Grade
from drmon_agents.files import text_of

#: A process's start is counted from the kernel's boot time, which is cut to a whole second.
_START_ERROR = 2


def main_process(unit: str) -> psutil.Process | None:
    """The unit's oldest Python. A wrapper may come before it, and other commands after."""
    found = [
        process
        for process in psutil.process_iter(["cmdline", "create_time"])
        if os.path.basename((process.info["cmdline"] or [""])[0]).startswith("python")
        and f"/{unit}\n" in text_of(Path("/proc", str(process.pid), "cgroup")) + "\n"
    ]
    return min(found, key=lambda process: process.info["create_time"], default=None)


def check_program(unit: str) -> Iterator[Finding]:
    if not (process := main_process(unit)):
        return
    with contextlib.suppress(OSError):
        theirs, ours = Path(process.info["cmdline"][0]).parent.parent, Path(sys.prefix)
        if theirs.resolve() != ours.resolve():
            text = f"{unit} runs the drmon in {theirs}, and this one is in {ours}"
            cure = f"restart it; if that does not help, see `systemctl cat {unit}`"
            yield Finding(Grade.WARN, "program", text, cure)
        elif process.info["create_time"] + _START_ERROR < os.stat(__file__).st_ctime:
            text = f"{unit} has run since before this drmon was installed"
            yield Finding(Grade.WARN, "program", text, f"systemctl restart {unit}")
        else:
            yield Finding(Grade.OK, "program", f"{unit} runs this drmon")

"""Child processes that a test starts and always ends."""

import itertools
import os
import socket
import subprocess
import sys
from signal import SIGKILL, SIGTERM

import psutil

DRMON = [sys.executable, "-m", "drmon"]
_OWN = ("DRMON_", "SGE_", "SLURM_", "CONDOR_", "_CONDOR_")


def clean_environment(**extra):
    """The caller's environment without its drmon settings or a batch system of its own."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(_OWN)}
    nowhere = dict.fromkeys(("SGE_ROOT", "SLURM_CONF", "CONDOR_CONFIG"), "/nonexistent")
    return {**kept, "DRMON_CONFIG": os.devnull, **nowhere, **extra}


def drmon(*args, env=None, **options):
    """Run one drmon command to its end."""
    return subprocess.run(
        [*DRMON, *map(str, args)],
        env=clean_environment(**(env or {})),
        **{"capture_output": True, "text": True, "timeout": 60, **options},
    )


# Below the kernel's ephemeral range, and apart for each pytest-xdist worker, so that nothing else
# takes a port between choosing it and using it, or while its server restarts.
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
_first_port = 10000 + (os.getpid() * 37 + _worker * 5500) % 21000
_ports = itertools.cycle(range(_first_port, _first_port + 1000))


def free_port():
    for port in _ports:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
    raise AssertionError("unreachable")


class Process:
    """A child process whose stdout and stderr go to one file."""

    def __init__(self, command, log_path, *, wrapped=False, env=None, **options):
        self.log_path = log_path
        self._wrapped = wrapped
        with log_path.open("ab") as log:
            self.popen = subprocess.Popen(
                [str(part) for part in command],
                env=clean_environment(**(env or {})),
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options},
            )

    @property
    def output(self):
        return self.log_path.read_text(errors="replace")

    def signal(self, number):
        if self.popen.poll() is not None:
            return
        # nsenter forks to enter a PID namespace, and passes no signal on.
        children = psutil.Process(self.popen.pid).children() if self._wrapped else []
        (children[0] if children else self.popen).send_signal(number)

    def stop(self, number=SIGTERM):
        """End the process and return its exit status."""
        self.signal(number)
        try:
            return self.popen.wait(15)
        except subprocess.TimeoutExpired:
            self.signal(SIGKILL)
            self.popen.wait()
            raise

    def kill(self):
        self.stop(SIGKILL)

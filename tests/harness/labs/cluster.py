"""A real batch cluster whose hosts are namespaces of this machine, made by a lab script."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.harness.processes import clean_environment
from tests.harness.waiting import need, unavailable

LABS = Path(__file__).parents[2] / "labs"
CLONE_NEWNET = 0x40000000


class Lab:
    master_address = "10.77.0.1"

    def __init__(self, script, folder_variable, **settings):
        if os.geteuid() != 0:
            unavailable("a lab needs root, for its namespaces")
        need("ip", "iproute2")
        if subprocess.run([need("unshare", "util-linux"), "-n", "-m", "true"]).returncode:
            unavailable("this machine does not allow the namespaces that a lab needs")
        self._script = LABS / script
        # Not under pytest's own directory, which the lab's users may not enter.
        self.folder = Path(tempfile.mkdtemp(prefix="drmon-lab-", dir="/tmp"))
        # The lab's script makes the folder, and refuses one that it did not make.
        self.folder.rmdir()
        self._place = f"{folder_variable}={self.folder}"
        self.environment = {folder_variable: str(self.folder), **settings}
        self._network = ThreadPoolExecutor(1, initializer=self._enter_network)

    @contextlib.contextmanager
    def running(self):
        try:
            self.control("up")
            yield self
        finally:
            self.control("down")
            shutil.rmtree(self.folder, ignore_errors=True)

    def name(self, host):
        """The batch system's name for a host."""
        return host

    def prefix(self, where):
        return ["env", self._place, "bash", str(self._script), "exec", where]

    def run(self, where, *command, check=True, **options):
        """Run a command as `[USER@]HOST` and return its output."""
        # scontrol, for one, leaves files where it runs.
        options.setdefault("cwd", self.folder)
        done = subprocess.run(
            [*self.prefix(where), *map(str, command)],
            env=clean_environment(),
            **{"capture_output": True, "text": True, "errors": "replace", "timeout": 60, **options},
        )
        assert done.returncode == 0 or not check, f"{command}: {done.stdout}{done.stderr}"
        return done.stdout

    def in_network(self, function, *args):
        """Call a function on a thread that is in the master's network namespace."""
        return self._network.submit(function, *args).result()

    def _enter_network(self):
        pid = (self.folder / "run" / "master.pid").read_text().split()[0]
        with open(f"/proc/{pid}/ns/net") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "setns")

    def control(self, verb):
        env = clean_environment(**self.environment)
        done = subprocess.run(["bash", self._script, verb], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

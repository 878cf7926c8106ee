"""The Debian 13 machine of labs/vm-lab, with drmon installed as docs/install.md says."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness.cluster import LABS
from tests.harness.manual import ROOT, blocks
from tests.harness.processes import clean_environment, free_port
from tests.harness.waiting import need, unavailable

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
UNITS = "drmon-daemon drmon-scheduler-agent drmon-host-agent"
# The page's "Without TLS". The settings that ship already name this machine's broker.
WITHOUT_TLS = f"""
install -m 644 $share/deploy/mosquitto/drmon.conf /etc/mosquitto/conf.d/
install -D -m 644 $share/systemd/drmon.toml /etc/drmon/drmon.toml
systemctl restart mosquitto
systemctl enable --now {UNITS}
"""


class Machine:
    def __init__(self, folder, port):
        self.folder = folder
        self._environment = clean_environment(VM_LAB_DIR=str(folder), VM_LAB_PORT=str(port))

    def control(self, *args, **options):
        command = ["bash", LABS / "vm-lab", *args]
        done = subprocess.run(
            command, env=self._environment, capture_output=True, text=True, timeout=900, **options
        )
        assert done.returncode == 0, f"{args}: {done.stdout}{done.stderr}"
        return done.stdout

    def run(self, command, user=None, **options):
        """The output of shell commands, all of which must succeed."""
        return self.control("exec", *filter(None, [user]), f"set -e\n{command}", **options)

    def get(self, path):
        return json.loads(
            self.run(f"curl -sS --fail-with-body 'http://127.0.0.1:9931/api/v1/{path}'")
        )

    def install_package(self):
        """Before the boot, in the image's tree, where pip compiles at full speed."""
        house = self.folder / "srv/drmon/wheelhouse"
        subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", house, ROOT], check=True)
        # The page builds it on a machine like the cluster's. This one may have another Python.
        version = self.control("chroot", "python3 -V").split()[1]
        target = ["--only-binary=:all:", "--python-version", version, "--dest", house]
        pinned = ["--constraint", ROOT / "constraints.txt", *house.glob("drmon-*.whl")]
        subprocess.run([*PIP, "download", *target, *pinned], check=True)
        self.control("chroot", blocks("install", "3. ")[0])

    def start_services(self):
        self.run(blocks("install", "3. ")[1] + WITHOUT_TLS)


@contextlib.contextmanager
def vm_lab():
    """It is not yet booted. What a test puts in its `folder`'s opt/ before that is in its /opt."""
    if os.geteuid() != 0:
        unavailable("the machine's image needs root, for its chroot")
    need("qemu-system-x86_64", "qemu-system-x86")
    need("qemu-img", "qemu-utils")
    need("mmdebstrap", "mmdebstrap")
    need("mke2fs", "e2fsprogs")
    need("ssh", "openssh-client")
    # Not under pytest's own directory, whose path can be too long for ssh's socket.
    with tempfile.TemporaryDirectory(prefix="drmon-vm-") as folder:
        machine = Machine(Path(folder), free_port())
        machine.control("build")
        try:
            yield machine
        finally:
            machine.control("down")

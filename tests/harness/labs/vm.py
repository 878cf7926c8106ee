"""The Debian 13 machine of the VM lab, with drmon installed as docs/admin/install.md says."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

from tests.harness.install.package import build_package
from tests.harness.labs.cluster import LABS
from tests.harness.manual import blocks
from tests.harness.processes import clean_environment, free_port
from tests.harness.waiting import need, unavailable, wait_for

TREE = Path(os.environ.get("VM_LAB_IMAGE", "/var/tmp/vm-lab-image"), "root")
PYTHON = "3.13"
UNITS = "drmon-daemon drmon-scheduler-agent drmon-host-agent"
URL = "https://monitor.example.org:9931"
CURL = "curl -sS --fail-with-body --cacert /etc/drmon/ca.pem"

# The image's Python, run outside its tree.
_PYTHON = f"""#!/bin/sh
libraries={TREE}/usr/lib/x86_64-linux-gnu
exec $libraries/ld-linux-x86-64.so.2 --library-path $libraries {TREE}/usr/bin/python{PYTHON} "$@"
"""
_SITE = """
echo 127.0.0.1 monitor.example.org >>/etc/hosts
mkdir /srv/drmon
ln -s /opt/drmon.deb /srv/drmon/
echo PrivateData=jobs >>/etc/slurm/slurm.conf
systemctl restart slurmctld slurmd
"""
_FORGET = """
dpkg --purge drmon
systemctl stop 'drmon-*'
rm -f /opt/drmon /usr/local/bin/drmon /etc/sysusers.d/drmon.conf /etc/systemd/system/*/drmon-*
rm -rf /etc/drmon /var/lib/drmon /etc/mosquitto/drmon /etc/mosquitto/conf.d/drmon* /etc/prometheus
rm -rf /etc/systemd/system/{drmon-*,mosquitto.service.d} /root/*
systemctl daemon-reload
"""


class Machine:
    def __init__(self, folder, port):
        self.folder = folder
        self._environment = clean_environment(VM_LAB_DIR=str(folder), VM_LAB_PORT=str(port))
        #: The name of the install that the machine has now, if any.
        self.installed = None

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

    def get(self, path, user=None, flags=""):
        return json.loads(self.run(f"{CURL} {flags} '{URL}/api/v1/{path}'", user))

    def follow(self, *headings, page="admin/install"):
        """Run the blocks under these headings of a page of the manual."""
        script = "".join(block for heading in headings for block in blocks(page, heading))
        output = self.run(f"exec 2>&1\n{script}", stdin=subprocess.DEVNULL)
        print(output)
        return output

    def add_package(self):
        """Add the package before the boot, compiled: compiling under emulation takes minutes."""
        tools = self.folder / "tools"
        tools.mkdir()
        (tools / f"python{PYTHON}").write_text(_PYTHON)
        (tools / f"python{PYTHON}").chmod(0o755)
        path = {"PATH": f"{tools}:{os.environ['PATH']}"}
        built = build_package(self.folder / "opt", "--python", PYTHON, env=path)
        built.rename(built.with_name("drmon.deb"))

    def boot(self):
        self.control("up")
        self.run(_SITE)

    def begin_install(self, name):
        """Remove the previous install, since all tests share one boot."""
        if self.installed:
            self.run(_FORGET)
        self.installed = name

    def wait_for_agents(self, flags=""):
        def watched():
            node = self.get("machines/node1", flags=flags)
            return node["hasAgent"] and node["knownToScheduler"]

        wait_for(watched, "both agents to report", 300)


@contextlib.contextmanager
def vm_lab():
    """A machine that is not yet booted.

    Files put in `folder`/opt before the boot appear in /opt.
    """
    if os.geteuid() != 0:
        unavailable("the machine's image needs root, for its chroot")
    need("qemu-system-x86_64", "qemu-system-x86")
    need("qemu-img", "qemu-utils")
    need("mmdebstrap", "mmdebstrap")
    need("mke2fs", "e2fsprogs")
    need("dpkg-deb", "dpkg")
    need("ssh", "openssh-client")
    # Not under pytest's own directory, whose path can be too long for ssh's socket.
    with tempfile.TemporaryDirectory(prefix="drmon-vm-") as folder:
        machine = Machine(Path(folder), free_port())
        machine.control("build")
        (machine.folder / "opt").mkdir(0o755)
        try:
            yield machine
        finally:
            machine.control("down")

"""A throw-away copy of this machine's root or of an image, to install into. No systemd runs."""

import os
import subprocess
import sys
from pathlib import Path

import psutil

from tests.harness.waiting import need, unavailable, wait_for

_START = r"""
set -eu
mount -t tmpfs none "$1"
cd "$1"
mkdir -m 755 upper work root
mount -t overlay none -o lowerdir=$4,upperdir=upper,workdir=work root
mount --rbind /dev root/dev
mount -t proc none root/proc
mount -t tmpfs -o mode=755 none root/run
mkdir -p root/srv/drmon
mount --bind "$2" root/srv/drmon
touch root/run/scratch-root
hostname "$3"
ip link set lo up
cd root
exec chroot . bash -ec '
    rm -rf /opt/drmon* /etc/drmon /var/lib/drmon /etc/mosquitto/conf.d/* /etc/apt/sources.list*
    rm -f /etc/hosts /etc/resolv.conf
    echo "127.0.0.1 localhost monitor.example.org $HOSTNAME" >/etc/hosts
    # Outside a lab, a batch system would look for its master.
    rm -rf /etc/{slurm,condor} /var/lib/gridengine /usr/bin/{qstat,scontrol,squeue,condor_q}
    echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/scratch-root
    echo ready
    exec sleep infinity'
"""
_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "HOME": "/root", "LANG": "C.UTF-8"}


class ScratchRoot:
    """A root whose /srv/drmon is `shared`. Its network is only loopback, or that of `beside`."""

    def __init__(self, site, shared, name="node1", beside=None, tree="/"):
        unshare = [need("unshare", "util-linux"), "--mount", "--uts", "--pid", "--kill-child"]
        if os.geteuid() or subprocess.run([*unshare, "--net", "true"]).returncode:
            unavailable("a throw-away root needs root, and namespaces")
        if "overlay" not in Path("/proc/filesystems").read_text():
            unavailable("a throw-away root needs overlayfs")
        need("ip", "iproute2")
        network = ["nsenter", "--net", "--target", beside.pid] if beside else ["unshare", "--net"]
        folder = site.folder / name
        folder.mkdir()
        command = [*network, *unshare, "bash", "-c", _START, "-", folder, shared, name, tree]
        self._holder = site.start(name, command)
        wait_for(lambda: self._holder.output, "the throw-away root")
        assert self._holder.output == "ready\n"
        self.pid = psutil.Process(self._holder.popen.pid).children()[0].pid

    def close(self):
        """The first process of a PID namespace ignores SIGTERM."""
        self._holder.kill()

    def run(self, script, status=0):
        """The stdout and stderr of shell commands, which stop at the first that fails."""
        enter = ["nsenter", f"--target={self.pid}", "--mount", "--uts", "--net", "--pid", "--root"]
        # `test -e` makes sure that the script cannot run in the real root.
        guarded = f"set -e; test -e /run/scratch-root; cd /root\n{script}"
        done = subprocess.run(
            [*enter, "--wd", "bash", "-c", guarded],
            env=_ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        sys.stdout.write(done.stdout)
        assert done.returncode == status, f"{script}\n{done.stdout}"
        return done.stdout

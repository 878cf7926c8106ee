"""A machine made of namespaces, with its own /etc, /run, host name and processes."""

import os
import subprocess
import sys
from pathlib import Path

import psutil

from tests.harness.processes import clean_environment
from tests.harness.waiting import need, unavailable, wait_for

SCRIPTS = Path(__file__).parent
PATH = "/usr/local/sbin:/usr/sbin:/usr/bin"
PROGRAM = Path(sys.executable).with_name("drmon")
BOOT = r"""
set -eu
name=$1 scratch=$2 program=$3 python=$4 systemctl=$5
mount -t tmpfs -o mode=755 none $scratch
cd $scratch
for folder in /etc /opt /usr/local /var/lib; do
    mkdir -p .$folder/upper .$folder/work
    # A lab mounts its own over these, and an overlay would not show them.
    [[ $folder != /etc ]] || cp /etc/{hosts,passwd,group} etc/upper/
    mount -t overlay none -o lowerdir=$folder,upperdir=.$folder/upper,workdir=.$folder/work $folder
done
mkdir -p run/munge
[[ ! ${SLURM_LAB_DIR:-} ]] || mount --bind /run/munge run/munge
mount --rbind run /run
mount -t tmpfs -o mode=755 none /var/log
hostname $name
ip link set lo up
printf '%s: files\n' passwd group hosts >/etc/nsswitch.conf
echo 127.0.0.1 localhost monitor monitor.example.org >>/etc/hosts
rm -rf /opt/drmon /etc/{drmon,nats,prometheus/drmon,mosquitto/drmon,mosquitto/conf.d/*} \
    /var/lib/{drmon,nats} /etc/systemd/system/{,*.wants/}{drmon,mosquitto,nats}*
sed -i '/^drmon:/d' /etc/{passwd,group,shadow,gshadow}
install -d -o mosquitto /{run,var/log,var/lib}/mosquitto
mkdir -p /run/admin /run/systemd/system /usr/local/sbin
ln -sf $program /usr/local/sbin/drmon
printf '#!/bin/sh\nexec %s -SI %s "$@"\n' $python $systemctl >/usr/local/sbin/systemctl
chmod 755 /usr/local/sbin/systemctl
echo booted
while :; do sleep infinity & wait $! || true; done
"""


class Machine:
    """A throw-away machine. It has its own network, or that of `beside` or of a lab's host."""

    def __init__(self, site, name, beside=None):
        unshare = [need("unshare", "util-linux"), "--mount", "--uts", "--pid", "--kill-child"]
        if os.geteuid() or subprocess.run([*unshare, "--net", "true"]).returncode:
            unavailable("a throw-away /etc needs root, and namespaces")
        if "overlay" not in Path("/proc/filesystems").read_text():
            unavailable("a throw-away /etc needs overlayfs")
        if subprocess.run(["test", "-x", sys.executable], user=65534).returncode:
            unavailable("the services' users cannot run this environment's Python")
        need("ip", "iproute2")
        need("mosquitto", "mosquitto")
        need("systemd-sysusers", "systemd")
        self.site, self.name = site, name
        scratch = site.folder / f"machine-{len(site.processes)}"
        scratch.mkdir()
        if beside:
            unshare = ["nsenter", "-t", beside.pid, "--net", *unshare]
        elif not site.lab:
            unshare.append("--net")
        arguments = [name, scratch, PROGRAM, sys.executable, SCRIPTS / "systemctl.py"]
        command = [*unshare, "--mount-proc", "bash", "-c", BOOT, "-", *arguments]
        boot = site.start(f"machine-{name}", command, where=name)
        wait_for(lambda: "booted" in boot.output or boot.popen.poll() is not None, "the boot")
        assert "booted" in boot.output, boot.output
        family = psutil.Process(boot.popen.pid).children(recursive=True)
        self.pid = next(p.pid for p in family if p.cmdline()[:2] == ["bash", "-c"])
        # Make sure that the tests cannot write to the real /etc.
        assert not self.path("/etc").samefile("/etc")

    def path(self, name):
        return Path(f"/proc/{self.pid}/root", name if name[0] != "/" else f".{name}")

    def prefix(self, user=None):
        entry = ["nsenter", "-t", str(self.pid), "-m", "-u", "-p", "-n", "--wdns=/run/admin"]
        become = ["runuser", "-u", user, "--"] if user else []
        return [*entry, *become, "env", "-u", "DRMON_CONFIG", f"PATH={PATH}"]

    def attempt(self, script, user=None, **options):
        """Run a script with a strict umask, as a careful admin would, and return the result."""
        return subprocess.run(
            [*self.prefix(user), "bash", "-ec", f"umask 077\n{script}"],
            env=clean_environment(),
            **{"capture_output": True, "text": True, "timeout": 120, **options},
        )

    def run(self, script, user=None, **options):
        done = self.attempt(script, user, **options)
        assert done.returncode == 0, f"{script}: {done.stdout}{done.stderr}{self.logs()}"
        return done.stdout

    def refusal(self, script, **options):
        """Run a command that must fail and change nothing, and return its one line of error."""
        before = self.files()
        done = self.attempt(script, **options)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1), done
        assert self.files() == before
        return done.stderr

    def without_systemd(self):
        self.path("/run/systemd/system").rmdir()
        return self

    def receive(self, server, bundle):
        self.path(f"/run/admin/{bundle}").write_bytes(
            server.path(f"/run/admin/{bundle}").read_bytes()
        )

    def files(self):
        """The content of each file that setup could touch."""
        root = self.path("/")
        folders = ("drmon", "mosquitto", "nats", "prometheus/drmon", "systemd/system")
        found = [p for name in folders for p in (root / "etc" / name).rglob("*")]
        found += (root / "run/admin").rglob("*")
        return {
            f"/{p.relative_to(root)}": p.read_bytes()
            for p in found
            if not p.is_symlink() and p.is_file()
        }

    def secrets_of(self, user):
        """The keys, tokens and password files that the user can read."""
        names = r"\( -name '*.key' -o -name '*token' -o -name '*.passwords' \)"
        folders = "/etc/drmon /etc/mosquitto /etc/nats /etc/prometheus"
        return set(self.attempt(f"find {folders} {names} -readable", user).stdout.split())

    def pids(self):
        return {file.stem: file.read_text() for file in self.path("/run").glob("*.pid")}

    def logs(self):
        files = [*self.path("/run").glob("*.log"), *self.path("/var/log").glob("*/*.log")]
        return "".join(f"\n--- {file.name}\n{file.read_text()[-2000:]}" for file in files)

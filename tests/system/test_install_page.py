"""The commands of docs/install.md and docs/broker.md, run over a throw-away /etc and network.

A link to this environment stands in for the wheelhouse, and a shell function for systemctl.
"""

import os
import subprocess
import sys
from pathlib import Path

from tests.harness.manual import ROOT, blocks
from tests.harness.waiting import need, unavailable, wait_for

MACHINE = r"""
set -eu
mount -t tmpfs none work
cd work
for folder in /etc /opt /usr/local /var /run; do
    mkdir -p .$folder/upper .$folder/work
    mount -t overlay none -o lowerdir=$folder,upperdir=.$folder/upper,workdir=.$folder/work $folder
done
ip link set lo up
hostname node1
echo 127.0.0.1 localhost monitor.example.org node1 >/etc/hosts
rm -rf /opt/drmon /etc/drmon /var/lib/drmon /etc/mosquitto/conf.d/*
install -d -o mosquitto /run/mosquitto /var/log/mosquitto /var/lib/mosquitto
share=/opt/drmon/lib/python3.x/site-packages/drmon/share
mkdir -p $share /opt/drmon/bin
ln -s "$1/systemd" "$1/deploy" $share/
ln -s "$2" /opt/drmon/bin/
systemctl() {
    case $* in
    "restart mosquitto")
        mosquitto -c /etc/mosquitto/mosquitto.conf &
        until (: </dev/tcp/127.0.0.1/8884) 2>/dev/null; do sleep 0.1; done ;;
    "enable --now drmon-daemon" | "enable drmon-host-agent")
        unit=/etc/systemd/system/${!#}.service
        mkdir -p /etc/systemd/system/multi-user.target.wants
        ln -s $unit /etc/systemd/system/multi-user.target.wants/
        [[ $2 != --now ]] || systemctl start ${!#} ;;
    start*)
        $(sed -n 's/^ExecStart=//p' /etc/systemd/system/$2.service) &>$2.log &
        until grep -qs 'connected to the broker' $2.log; do kill -0 $!; sleep 0.1; done ;;
    esac
}
"""
CHECKS = r"""
systemctl start drmon-host-agent
until drmon machines | grep '^node1 *ok'; do sleep 0.1; done
for user in drmon nobody; do
    echo $user reads $(runuser -u $user -- find /etc/drmon -type f -readable -printf '%f\n' | sort)
done
chgrp root /etc/drmon/http.key
drmon doctor daemon || echo "doctor exits $?"
"""


def test_from_nothing_to_a_node_that_reports_over_tls(site):
    unshare = [need("unshare", "util-linux"), "--mount", "--net", "--uts", "--pid", "--kill-child"]
    if os.geteuid() or subprocess.run([*unshare, "true"]).returncode:
        unavailable("a throw-away /etc needs root, and namespaces")
    if "overlay" not in Path("/proc/filesystems").read_text():
        unavailable("a throw-away /etc needs overlayfs")
    for program in ("mosquitto", "openssl"):
        need(program, program)
    need("ip", "iproute2")
    need("systemd-sysusers", "systemd")
    steps = [
        *blocks("broker", "Certificates"),
        *blocks("install", "3.")[1:],
        *blocks("broker", "Mosquitto"),
        *blocks("install", "4."),
        *blocks("install", "6."),
    ]
    (site.folder / "work").mkdir()
    script = "".join([MACHINE, *steps, CHECKS])
    program = Path(sys.executable).with_name("drmon")
    admin = site.start(
        "admin",
        [*unshare, "--mount-proc", "bash", "-c", script, "-", ROOT, program],
        cwd=site.folder,
        env={"DRMON_CONFIG": "/etc/drmon/drmon.toml", "PATH": "/usr/local/bin:/usr/sbin:/usr/bin"},
    )
    wait_for(lambda: admin.popen.poll() is not None, "the last step", timeout=120)
    assert admin.popen.returncode == 0
    for line in (
        "connected to monitor.example.org:8883 with TLS",
        "drmon reads ca.pem daemon.key daemon.pem drmon.toml host.key host.pem http.key http.pem "
        "http.token\n",
        "nobody reads ca.pem daemon.pem drmon.toml host.pem http.pem\n",
        "the user drmon cannot read /etc/drmon/http.key",
        "doctor exits 1",
    ):
        assert line in admin.output

"""The blocks of docs/admin/install.md on three throw-away machines, one installed from wheels.

A script stands in for systemctl. tests/vm follows the page under the real systemd.
"""

import contextlib
import re
import shutil

from tests.harness.install.package import build_package, build_wheelhouse
from tests.harness.install.scratch_root import ScratchRoot
from tests.harness.manual import ROOT, blocks
from tests.harness.waiting import need, wait_for

BOOT = r"""
mkdir -p /run/systemd/system /srv/drmon/bundles
ln -s /srv/drmon/bundles .
install -d -o mosquitto /{run,var/log,var/lib}/mosquitto
printf '#!/bin/sh\nexec /usr/bin/python3 /srv/drmon/systemctl.py "$@"\n' >/usr/local/bin/systemctl
chmod 755 /usr/local/bin/systemctl
"""


def test_a_server_a_node_and_a_login_host(site):
    for program, package in (("mosquitto", "mosquitto"), ("systemd-sysusers", "systemd")):
        need(program, package)
    shared = site.folder / "shared"
    shared.mkdir()
    shutil.copy(ROOT / "tests/harness/client/systemctl.py", shared)
    with contextlib.ExitStack() as stack:

        def boot(name, beside=None):
            machine = stack.enter_context(
                contextlib.closing(ScratchRoot(site, shared, name, beside))
            )
            machine.run(BOOT)
            return machine

        server = boot("monitor")
        node, login = boot("node1", server), boot("login1", server)
        build_package(shared).rename(shared / "drmon.deb")
        build_wheelhouse(ROOT, shared / "wheelhouse", node.run("python3 -V").split()[1])
        (install,), (serve,) = blocks("admin/install", "2. "), blocks("admin/install", "3. ")
        make, join = blocks("admin/install", "4. ")
        make_login, join_login = blocks("admin/install", "5. ")

        server.run(install + serve + make.replace("--from-scheduler", "node1") + make_login)
        node.run("".join(blocks("admin/install", "From wheels\n")[1:]) + join)
        login.run(install + join_login)
        wait_for(lambda: re.search(r"(?m)^node1 +ok ", server.run("drmon machines")))
        assert "connected to monitor.example.org:8883 with TLS" in node.run("drmon doctor host")
        assert "/opt/drmon/bin/drmon agent host" in node.run("ps -u drmon -o args=")
        assert "node1" in login.run("cd /; runuser -u nobody -- drmon machines")

        server.run(*blocks("admin/install", "6. "))
        said = server.run("chgrp root /etc/drmon/http.key; drmon doctor", status=1)
        assert "the user drmon cannot read /etc/drmon/http.key" in said

"""The files in systemd/, and what each service tells systemd."""

import contextlib
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile

import pytest

from drmon_bus.config.loading import load
from drmon_bus.config.settings import SECTIONS
from drmon_daemon.storage.store import Store
from tests.harness.gridengine.idle_cell import cell_with_no_qmaster
from tests.harness.processes import DRMON
from tests.harness.system.units import SYSTEMD, directives
from tests.harness.waiting import need

UNITS = ["drmon-daemon.service", "drmon-host-agent.service", "drmon-scheduler-agent.service"]
PROGRAM = "/opt/drmon/bin/drmon"


# Directives and groups of system calls. Before adding one, see which release brought it.
KNOWN_TO_239 = """
    Description After Wants StartLimitIntervalSec WantedBy Type ExecStart EnvironmentFile User
    StateDirectory StateDirectoryMode UMask TimeoutStartSec WatchdogSec Restart RestartSec Nice
    AmbientCapabilities CapabilityBoundingSet NoNewPrivileges ProtectHome ProtectSystem PrivateTmp
    PrivateDevices PrivateMounts DevicePolicy DeviceAllow ProtectKernelTunables RemoveIPC
    ProtectKernelModules ProtectControlGroups RestrictAddressFamilies RestrictNamespaces
    RestrictRealtime LockPersonality MemoryDenyWriteExecute SystemCallArchitectures
    SystemCallErrorNumber SystemCallFilter @system-service @privileged @resources
"""


@pytest.mark.parametrize("unit", UNITS)
def test_a_unit_needs_nothing_newer_than_systemd_239(unit):
    used = {*directives(unit), *re.findall(r"@[\w-]+", (SYSTEMD / unit).read_text())}
    assert used - set(KNOWN_TO_239.split()) == set()


@pytest.mark.parametrize("unit", UNITS)
def test_a_unit_scores_3_or_better(unit):
    command = [need("systemd-analyze", "systemd"), "security", "--offline=true", SYSTEMD / unit]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"exposure level for \S+: ([\d.]+)", output)[1]) <= 3.0


def test_the_sandbox_leaves_the_agents_what_they_read():
    host, scheduler = map(directives, UNITS[1:])
    assert "PrivateDevices" not in host and host["DeviceAllow"] == "char-nvidia* rw"
    for unit in (host, scheduler):
        assert unit["ProtectHome"] == "read-only"
        assert {"AF_UNIX", "AF_INET"} <= set(unit["RestrictAddressFamilies"].split())


def test_systemd_has_no_complaint(tmp_path):
    for unit in UNITS:
        # systemd-analyze checks that the program exists.
        (tmp_path / unit).write_text((SYSTEMD / unit).read_text().replace(PROGRAM, sys.executable))
    command = [need("systemd-analyze", "systemd"), "verify", *(tmp_path / u for u in UNITS)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "drmon" not in done.stdout + done.stderr, done.stderr


def test_the_units_run_as_the_user_that_the_sysusers_file_makes(tmp_path):
    (tmp_path / "etc").mkdir()
    command = [need("systemd-sysusers", "systemd"), "--dry-run", f"--root={tmp_path}", "-"]
    text = (SYSTEMD / "drmon.sysusers").read_text()
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    for unit in UNITS:
        assert f"Creating user '{directives(unit)['User']}'" in done.stderr


@pytest.mark.parametrize("kind", SECTIONS.values())
def test_the_example_settings_load_and_are_the_defaults(kind, monkeypatch):
    for name in [name for name in os.environ if name.startswith("DRMON_")]:
        monkeypatch.delenv(name)
    assert load(kind, {}, str(SYSTEMD / "drmon.toml")) == kind()


@contextlib.contextmanager
def notify_socket():
    # Not under pytest's own directory, whose path can be too long for a socket.
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener,
    ):
        listener.bind(f"{folder}/notify")
        listener.settimeout(40)
        yield listener


@pytest.mark.parametrize("unit", UNITS)
def test_a_service_is_ready_and_alive_with_the_broker_down(unit, site):
    settings = directives(unit)
    program, *args, state_dir = shlex.split(settings["ExecStart"])
    assert (program, state_dir) == (PROGRAM, f"/var/lib/{settings['StateDirectory']}")
    assert settings["Type"] == "notify" and int(settings["WatchdogSec"]) > 0
    with notify_socket() as systemd:
        env = {
            "NOTIFY_SOCKET": systemd.getsockname(),
            "WATCHDOG_USEC": "300000",
            "DRMON_CONFIG": str(SYSTEMD / "drmon.toml"),
            "DRMON_BROKER": site.broker_url,
            "DRMON_LISTEN": f"127.0.0.1:{site.http_port}",
            # The watchdog must be fed between rounds too.
            "DRMON_INTERVAL": "3600",
            **(cell_with_no_qmaster(site.folder) if "agent" in args else {}),
        }
        service = site.start("service", [*DRMON, *args, site.folder / "state"], env=env)
        while systemd.recv(100) != b"READY=1":
            pass
        assert [systemd.recv(100) for _ in range(3)] == [b"WATCHDOG=1"] * 3
        service.popen.terminate()
        while (state := systemd.recv(100)) == b"WATCHDOG=1":
            pass
        assert state == b"STOPPING=1"
        assert service.popen.wait(40) == 0
    assert f"waiting for the broker at 127.0.0.1:{site.mqtt_port}" in service.output
    assert "Traceback" not in service.output


def test_a_daemon_with_a_large_store_asks_for_time_to_migrate_it(site):
    store = Store(site.folder / "daemon")
    store.close()
    os.truncate(store.path, 3 * 10**9)
    with notify_socket() as systemd:
        listen = f"127.0.0.1:{site.http_port}"
        env = {"NOTIFY_SOCKET": systemd.getsockname()}
        site.start_service("daemon", "daemon", "--listen", listen, env=env)
        assert [systemd.recv(100) for _ in range(2)] == [
            b"EXTEND_TIMEOUT_USEC=600000000",
            b"READY=1",
        ]

"""Release 0.1.0, taken from git, and installed and secured by its own install page."""

import shutil
import subprocess

import pytest

from tests.harness.install.package import build_wheelhouse
from tests.harness.labs.vm import PYTHON
from tests.harness.manual import ROOT, blocks

COMMIT = "58b66a4289e2b30cc0750a9cd4954ef2215193b0"
TOKEN = '-H "Authorization: Bearer $(</etc/drmon/http.token)"'
# The release's page on Slurm asks for SlurmUser under PrivateData, but gives no commands for it.
_AS_SLURM_USER = """
mkdir /etc/systemd/system/drmon-scheduler-agent.service.d
printf '%s\\n' [Service] User=slurm SupplementaryGroups=drmon \\
    >/etc/systemd/system/drmon-scheduler-agent.service.d/override.conf
"""


def add_release(machine):
    """Install the release in the image's tree before the boot, where pip compiles at full speed."""
    git = ["git", "-C", ROOT, "archive", COMMIT]
    archive = shutil.which("git") and subprocess.run(git, capture_output=True).stdout
    if not archive:
        return
    checkout = machine.folder / "release"
    checkout.mkdir()
    subprocess.run(["tar", "-x", "-C", checkout], input=archive, check=True)
    build_wheelhouse(checkout, machine.folder / "srv/drmon/wheelhouse", PYTHON)
    # Move /opt/drmon aside until `install_release`, or it would get in the package's way.
    machine.control("chroot", blocks("install", "3. ", checkout)[0] + "mv /opt/drmon /opt/link")


def install_release(machine):
    checkout = machine.folder / "release"
    if not checkout.exists():
        # Always a skip: a shallow clone or an export can never run this, whatever is installed.
        pytest.skip(f"this copy has no git history with release 0.1.0 ({COMMIT[:7]})")
    machine.begin_install("release")
    steps = [
        "cp -P /opt/link /opt/drmon\n",
        *blocks("broker", "Certificates", checkout),
        *blocks("install", "3. ", checkout)[1:],
        *blocks("broker", "Mosquitto", checkout),
        *blocks("install", "4. ", checkout),
        _AS_SLURM_USER,
        # This step's check is left out, since it runs as the user drmon.
        blocks("install", "5. ", checkout)[0].partition("runuser")[0],
        *blocks("install", "6. ", checkout),
        "systemctl start drmon-host-agent",
    ]
    print(machine.run("".join(steps)))
    machine.wait_for_agents(TOKEN)

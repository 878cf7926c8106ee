from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.labs.vm import vm_lab
from tests.harness.vm.jobs import build_work
from tests.harness.vm.release import add_release

JUDGE_SHORT_JOBS = r"""
printf '[thresholds]\nleast_run = 15\n' >/opt/findings.toml
mkdir /etc/systemd/system/drmon-daemon.service.d
cd /etc/systemd/system/drmon-daemon.service.d
printf '[Service]\nEnvironment=DRMON_FINDINGS_FILE=/opt/findings.toml\n' >findings.conf
systemctl daemon-reload
"""


@pytest.fixture(scope="session")
def machine(request):
    """Booted once, with the package at hand and Slurm hiding other users' jobs."""
    with vm_lab() as machine:
        with ThreadPoolExecutor() as pool:
            package = pool.submit(machine.add_package)
            if any(item.path.stem == "test_upgrade" for item in request.session.items):
                add_release(machine)
            package.result()
        build_work(machine.folder / "opt")
        machine.boot()
        yield machine
        print(machine.run("journalctl --no-pager -u 'drmon-*' -u mosquitto"))


@pytest.fixture(scope="module")
def cluster(machine):
    """The machine as server and node in one, after the install page's steps."""
    if machine.installed != "page":
        machine.begin_install("page")
        machine.follow("2. ")
        states = machine.run("systemctl list-units --plain --no-legend 'drmon-*'")
        assert states + machine.run("find /etc -name 'drmon*'") == "", "installing starts nothing"
        machine.run(JUDGE_SHORT_JOBS)
        machine.follow("3. ", "4. ")
        machine.wait_for_agents()
    return machine

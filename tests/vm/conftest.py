import pytest

from tests.harness.vm_lab import vm_lab
from tests.harness.waiting import wait_for
from tests.vm.jobs import build_work


@pytest.fixture(scope="session")
def machine():
    """Booted once, with drmon's three units running on their default settings."""
    with vm_lab() as machine:
        machine.install_package()
        build_work(machine.folder / "opt")
        machine.control("up")
        machine.start_services()

        def watched():
            node = machine.get("machines/node1")
            return node["hasAgent"] and node["knownToScheduler"]

        wait_for(watched, "both agents to report", 300)
        yield machine
        print(machine.run("journalctl --no-pager -u 'drmon-*'"))

"""The priority of a real host agent's threads, as the kernel gives it."""

import os
import subprocess

import psutil
import pytest

from tests.harness.host.watching import HostWatch
from tests.harness.manual import ROOT
from tests.harness.processes import DRMON
from tests.harness.waiting import wait_for


def units_priority():
    unit = (ROOT / "systemd/drmon-host-agent.service").read_text()
    return int(unit.partition("\nNice=")[2].split()[0])


@pytest.mark.parametrize("chosen", [0, 5])
def test_the_agent_takes_the_units_priority_if_it_may_and_none_was_chosen(site, chosen):
    site.start_broker()
    watch = HostWatch(site)
    flags = ["--broker", site.broker_url, "--state-dir", site.folder / "host"]
    agent = site.start("host", ["nice", f"-n{chosen}", *DRMON, "agent", "host", *flags])
    wait_for(watch.samples, "the agent")
    right = min(19, os.nice(0) + chosen)
    if right == 0:
        # Where it is not allowed, `nice` says so and goes on.
        right = int(subprocess.check_output(["nice", f"-n{units_priority()}", "nice"]))
    threads = psutil.Process(agent.popen.pid).threads()
    assert {os.getpriority(os.PRIO_PROCESS, thread.id) for thread in threads} == {right}

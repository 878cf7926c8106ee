"""The daemon's own troubles, which it must not hold against the hosts."""

import signal
import time

import pytest

from drmon_daemon.state.senders.liveness import CLOCK_TOLERANCE
from tests.harness.daemon.scraping import scrape
from tests.harness.reports import running, task, task_ended
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import wait_for


def test_tasks_keep_their_times_when_the_daemon_is_frozen(site):
    site.start_broker()
    daemon = site.start_daemon()
    start, hosts = time.time(), {"1": Host(site, "known"), "2": Host(site, "new")}
    Scheduler(site).send(*(running(j, start, {h.sender.name: 1}) for j, h in hosts.items()))
    hosts["1"].sample(task("1", start=start, cpu=0.5))
    site.job("1", cpuTime=0.5)

    daemon.signal(signal.SIGSTOP)
    finish = time.time()
    for job_id, host in hosts.items():
        host.send(task_ended(job_id, start=start, finish=finish, cpu=1))
    time.sleep(CLOCK_TOLERANCE + 1.5)
    daemon.signal(signal.SIGCONT)

    for job_id in hosts:
        (only,) = site.job(job_id, cpuTime=1)["tasks"]
        assert [only["startTime"], only["finishTime"]] == pytest.approx([start, finish], abs=0.01)


def test_hosts_are_stale_and_not_silent_while_the_daemon_has_no_broker(site):
    def tile():
        return site.get("hostmap")["hosts"][0]

    broker = site.start_broker()
    site.start_daemon()
    site.start_service("node1", "agent", "host", "--name", "node1", "--interval", "0.2")
    up = 'drmon_machine_agent_up{machine="node1"}'
    wait_for(lambda: scrape(site).get(up) == 1)

    broker.stop()
    wait_for(lambda: tile()["stale"] and not tile()["silent"])
    assert site.get("machines/node1")["hasAgent"] is None and up not in scrape(site)
    site.start_broker()
    wait_for(lambda: scrape(site).get(up) == 1)

"""Forgetting dead hosts."""

from drmon_schemas.reports import MachineChanged
from drmon_schemas.resources import MachineInfo
from tests.harness.daemon.scraping import exposition
from tests.harness.daemon.topics import retained
from tests.harness.processes import drmon
from tests.harness.reports import running
from tests.harness.secured import Secured
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import wait_for


def machines(site):
    return [machine["name"] for machine in site.get("machines")["items"]]


def test_the_command_retires_a_host_for_good_under_the_shipped_acl(site):
    def retire(host, flags):
        return drmon("retire", host, "--broker", site.broker_url, *flags)

    def topics_of_node1():
        subscriber = broker.subscribe("drmon-daemon")
        broker.publish("drmon-daemon", "drmon/v1/default/daemon/marker")
        wait_for(lambda: subscriber.messages("marker"))
        subscriber.process.kill()
        return {topic for topic, _ in subscriber.raw() if "node1" in topic}

    broker = Secured(site)
    login = broker.flags("drmon-daemon")
    daemon = site.start_daemon(*login)
    agent = site.start_service("host", "agent", "host", "--name", "node1", *broker.flags("node1"))
    wait_for(lambda: site.get("machines/node1")["hasAgent"])
    assert "its agent is still reporting" in retire("node1", login).stderr
    assert "no machine has that name" in retire("node2", login).stderr
    agent.kill()
    wait_for(lambda: not site.get("machines/node1")["hasAgent"])
    assert len(topics_of_node1()) == 3 and "node1" in exposition(site)

    assert retire("node1", login).stdout == "retired node1\n"
    assert machines(site) == [] and "node1" not in exposition(site)
    wait_for(lambda: not topics_of_node1())
    daemon.kill()
    site.start_daemon(*login)
    assert "no machine has that name" in retire("node1", login).stderr


def test_only_a_host_that_is_silent_and_unlisted_is_retired_by_time(site):
    site.start_broker()
    site.start_daemon("--retire-days", 0.5 / 86400)
    Scheduler(site).send(MachineChanged(MachineInfo(name="listed")))
    hosts = {name: Host(site, name) for name in ("listed", "live", "dead")}
    for host in hosts.values():
        host.sample()
        host.machine(slots=2)
    hosts["dead"].send(running("local-1@dead", on={"dead": 1}))
    site.job("local-1@dead", jobState="RUNNING")
    hosts["listed"].status(online=False)
    hosts["dead"].status(online=False)

    wait_for(lambda: machines(site) == ["listed", "live"])
    assert site.job("local-1@dead")["jobState"] == "UNDETERMINED"
    wait_for(lambda: retained(site, "hosts/dead/#", "machines/dead") == {})
    done = drmon("retire", "listed", "--broker", site.broker_url)
    assert done.returncode == 1 and "the scheduler still lists it" in done.stderr
    hosts["dead"].sample()
    wait_for(lambda: site.get("machines/dead")["hasAgent"])

"""Two agents under one name, on a real daemon."""

import shutil

from drmon_schemas.reports import ListingEnded, ListingStarted
from tests.harness.daemon.scraping import scrape
from tests.harness.daemon.topics import PREFIX
from tests.harness.processes import DRMON
from tests.harness.reports import ended, running, task, task_ended
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import wait_for


def test_a_newcomer_is_told_to_wait_and_nothing_of_its_counts(shared):
    old, new = Host(shared, "twin", "old"), Host(shared, "twin", "new")
    receipts = shared.subscribe(f"{PREFIX}receipts/hosts/twin")
    Scheduler(shared).send(running("1", on={"twin": 1}))
    shared.job("1")
    old.sample(task(cpu=5, memory=100))
    new.sample(task(cpu=900, memory=900))
    new.send(task_ended(on="twin", cpu=900))
    wait_for(lambda: len(receipts.messages()) == 2)
    answers = [(r["stream"], r["through"], r["ignored"]) for r in receipts.messages()]
    assert answers == [("new", 0, True)] * 2
    assert shared.job("1")["cpuTime"] == 5
    assert "the one with outbox new is ignored in favour of old" in shared.daemon.output
    assert scrape(shared)['drmon_messages_dropped_total{reason="replaced"}'] == 2


def test_one_message_under_a_made_up_name_ends_no_job(site):
    site.start_broker()
    daemon, real = site.start_daemon(), Scheduler(site)
    real.send(ListingStarted(), running("1", job_owner="root"), ListingEnded())
    site.job("1")
    Scheduler(site, name="made-up").batch(1, ended("1", cpu=3.6e7, job={"job_owner": "root"}))
    wait_for(lambda: scrape(site)['drmon_messages_dropped_total{reason="standby"}'] == 1)
    site.job("1", jobState="RUNNING", cpuTime=None)
    wait_for(lambda: "ignoring schedulers/made-up, since schedulers/head" in daemon.output)
    assert [each["name"] for each in site.get("status")["schedulers"]] == ["head"]


def start_agent(site, folder, slots, name="same"):
    flags = ["--name", name, "--interval", "0.2", "--slots", slots]
    return site.start_service(folder, "agent", "host", *flags)


def serves(site, slots, name="same"):
    def described():
        machine = site.get(f"machines/{name}")
        return machine["hasAgent"] and machine["slots"] == slots

    return wait_for(described)


def test_a_running_agent_keeps_its_name_and_gets_it_back_after_an_absence(shared):
    real = start_agent(shared, "real", 3)
    serves(shared, 3)
    other = start_agent(shared, "users", 5)
    wait_for(lambda: "reports as hosts/same too, and the daemon ignores this one" in other.output)
    wait_for(lambda: "the daemon ignores that one" in real.output)
    assert shared.get("machines/same")["slots"] == 3
    real.stop()
    serves(shared, 5)
    wait_for(lambda: "heeds this agent again" in other.output)
    real = start_agent(shared, "real", 3)
    serves(shared, 3)
    other.stop()
    real.stop()


def test_the_later_of_two_agents_on_copies_of_one_outbox_takes_a_new_stream_and_waits(shared):
    real = start_agent(shared, "original", 3, "cloned")
    serves(shared, 3, "cloned")
    real.stop()
    shutil.copytree(shared.folder / "original", shared.folder / "clone")
    real = start_agent(shared, "original", 4, "cloned")
    serves(shared, 4, "cloned")
    clone = start_agent(shared, "clone", 5, "cloned")
    wait_for(lambda: "runs on a copy of this outbox" in clone.output)
    wait_for(lambda: "the daemon ignores this one" in clone.output)
    serves(shared, 4, "cloned")
    assert "runs on a copy" not in real.output
    assert "from copies of one outbox" in shared.daemon.output
    clone.stop()
    real.stop()


def test_each_agents_version_is_shown(site):
    site.start_broker()
    daemon, host = site.start_daemon(), Host(site)
    Scheduler(site).status(poll_ok=True, version="0.0.8")
    host.status(version="0.0.9")
    host.machine(slots=1)
    wait_for(lambda: site.get("machines/node1")["agentVersion"] == "0.0.9")
    daemon.stop()
    site.start_daemon()
    assert site.get("status")["schedulers"][0]["version"] == "0.0.8"
    assert {series for series in scrape(site) if series.startswith("drmon_agent_info")} == {
        'drmon_agent_info{agent="node1",kind="host",version="0.0.9"}',
        'drmon_agent_info{agent="head",kind="scheduler",version="0.0.8"}',
    }
    table = site.start("machines", [*DRMON, "machines", "--url", site.url])
    assert table.popen.wait(40) == 0 and "AGENT" in table.output and "0.0.9" in table.output


def test_after_a_restart_the_holders_keep_their_names_until_they_can_be_heard(site):
    site.start_broker()
    daemon = site.start_daemon()
    Host(site).sample()
    Scheduler(site).send(running("1"))
    site.job("1")
    daemon.kill()
    site.start_daemon()
    Host(site, stream="other").sample(task(cpu=900))
    Scheduler(site, name="made-up").send(ended("1"))
    dropped = 'drmon_messages_dropped_total{{reason="{}"}}'.format
    wait_for(lambda: [scrape(site)[dropped(why)] for why in ("replaced", "standby")] == [1, 2])
    site.job("1", jobState="RUNNING", cpuTime=None)

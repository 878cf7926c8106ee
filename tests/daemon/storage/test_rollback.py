"""A store that a snapshot or a plain copy has rolled back, on a real broker."""

import shutil
import signal
import time
import urllib.request

import pytest

from drmon_schemas.codec import encode
from drmon_schemas.delivery import Mark, Ping
from tests.harness.daemon.topics import PREFIX, retained
from tests.harness.processes import DRMON, free_port
from tests.harness.reports import ended, running, task_ended, waiting
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import wait_for

ALARM = "the store has been rolled back"


class Scene:
    def __init__(self, site):
        self.site, self.state, self.copy = site, site.folder / "daemon", site.folder / "snapshot"
        self.broker, self.daemon = site.start_broker(), site.start_daemon()
        self.scheduler = Scheduler(site)
        self.scheduler.send(running("1"))
        site.job("1")
        self.store_id = site.get("jobs")["storeId"]

    def snapshot(self):
        self.daemon.signal(signal.SIGSTOP)
        shutil.copytree(self.state, self.copy)
        self.daemon.signal(signal.SIGCONT)

    def go_on(self):
        self.scheduler.send(ended("1"), waiting("lost"))
        wait_for(lambda: retained(self.site, "jobs/+/lost/state"))
        return self.site.job("lost")["jobUid"]

    def roll_back(self):
        self.daemon.kill()
        shutil.rmtree(self.state)
        shutil.copytree(self.copy, self.state)

    def restart_broker(self):
        self.broker.kill()
        self.broker = self.site.start_broker()

    def start(self, ready=True):
        self.daemon = self.site.start_daemon(ready=ready)

    def next_job(self):
        """Have one more job named, and return the storeId after that."""
        self.scheduler.send(waiting(name := f"new{self.scheduler.sent}"))
        self.uid = self.site.job(name)["jobUid"]
        return self.site.get("jobs")["storeId"]


@pytest.fixture
def scene(site):
    return Scene(site)


def published_store_ids(wire):
    return {event["storeId"] for event in wire.messages("/state") if event}


def test_the_retained_mark_alone_shows_it_before_anything_is_published(site, scene):
    scene.snapshot()
    lost = scene.go_on()
    scene.roll_back()
    wire = site.subscribe(f"{PREFIX}jobs/#", f"{PREFIX}daemon/status")
    before = len(wire.raw())
    scene.start()
    new = site.get("jobs")["storeId"]
    assert new != scene.store_id and "as the broker's retained mark shows" in scene.daemon.output
    assert scene.next_job() == new and scene.uid != lost
    wait_for(lambda: wire.messages("jobs/alice/lost/state")[-1] is None)
    assert not [text for _, text in wire.raw()[before:] if text and scene.store_id in text]
    assert site.job("1")["partial"] and scene.daemon.output.count(ALARM) == 1

    # The snapshot is now from before that restore.
    scene.roll_back()
    scene.start()
    assert site.get("jobs")["storeId"] not in (new, scene.store_id)
    scene.daemon.stop()
    assert retained(site, "daemon/status")["daemon/status"]["storeId"] not in (new, scene.store_id)


def test_watch_misses_no_event_that_comes_after_it(site, scene):
    watch = site.start("watch", [*DRMON, "watch", "--url", site.url])
    wait_for(lambda: "Watching" in watch.output)
    watch.signal(signal.SIGSTOP)
    scene.snapshot()
    scene.go_on()
    scene.roll_back()
    scene.start()
    scene.next_job()
    watch.signal(signal.SIGCONT)
    wait_for(lambda: "  new" in watch.output)
    assert "store changed" in watch.output and "skipping" not in watch.output


def test_a_batch_past_the_cursor_alone_shows_it_before_it_is_applied(site, scene):
    scene.snapshot()
    lost = scene.go_on()
    scene.roll_back()
    scene.restart_broker()
    scene.start()
    assert scene.next_job() != scene.store_id and scene.uid != lost
    assert "as a receipt of schedulers/head shows" in scene.daemon.output


def test_a_real_agents_greeting_alone_shows_it_before_any_job_is_published(site, scene):
    def run(name):
        command = [*DRMON, "run", "--state-dir", site.folder / "agent", "--name", name, "true"]
        assert site.start("run", command).popen.wait(40) == 0
        wait_for(lambda: site.get(f"jobs?search={name}&state=DONE")["items"])

    def start_agent():
        return site.start_service("agent", "agent", "host", "--name", "n", "--interval", "0.2")

    agent = start_agent()
    wait_for(lambda: site.get("machines/n")["hasAgent"])
    run("early")
    scene.snapshot()
    run("late")
    agent.stop()
    scene.roll_back()
    scene.restart_broker()
    wire = site.subscribe(f"{PREFIX}jobs/#", f"{PREFIX}daemon/status")
    scene.start(ready=False)
    wait_for(lambda: wire.messages("status"))
    # This one knows of no rollback, and its job would get a number that has been given.
    scene.scheduler.send(waiting("first"))
    start_agent()
    site.job("first")
    new = site.get("jobs")["storeId"]
    assert new != scene.store_id and "as a receipt of hosts/n shows" in scene.daemon.output
    wait_for(lambda: wire.messages("jobs/alice/first/state"))
    assert published_store_ids(wire) == {new}


def test_a_running_daemon_notices_when_it_reconnects(site, scene):
    """As after a snapshot that has the machine's memory too."""
    ahead = Mark(store_id=scene.store_id, sequence=99, restored=2e11, session="later")
    stream = urllib.request.urlopen(f"{site.url}/api/v1/events/stream", timeout=40)
    scene.daemon.signal(signal.SIGSTOP)
    scene.restart_broker()
    site.publish(f"{PREFIX}daemon/mark", encode(ahead), "--retain")
    scene.daemon.signal(signal.SIGCONT)
    wait_for(lambda: ALARM in scene.daemon.output and site.fetch("/readyz")[0] == 200)
    assert scene.next_job() != scene.store_id
    with stream:
        assert b"data:" not in stream.read(), "a new store's event under the old one's id"
    assert retained(site, "daemon/mark")["daemon/mark"]["restored"] < ahead.restored


def test_no_alarm_after_a_kill_a_new_broker_or_another_daemons_turn(site, scene):
    scene.go_on()
    scene.daemon.kill()
    scene.start()
    assert scene.next_job() == scene.store_id
    scene.restart_broker()
    wait_for(lambda: retained(site, "daemon/mark"))
    assert scene.next_job() == scene.store_id
    scene.daemon.stop()
    other = site.start_service("other", "daemon", "--listen", f"127.0.0.1:{free_port()}")
    wait_for(lambda: retained(site, "daemon/mark")["daemon/mark"]["storeId"] != scene.store_id)
    scene.scheduler.send(waiting("the other's"))
    other.stop()
    scene.start()
    assert scene.next_job() == scene.store_id


def test_no_alarm_after_a_normal_restore_though_agents_come_back_only_after_a_restart(site, scene):
    backup = [*DRMON, "backup", scene.copy, "--state-dir", scene.state]
    assert site.start("backup", backup).popen.wait(40) == 0
    scene.go_on()
    scene.daemon.kill()
    shutil.rmtree(scene.state)
    scene.state.mkdir()
    shutil.copy(scene.copy, scene.state / "store.sqlite")
    scene.start()
    restored = site.get("jobs")["storeId"]
    assert ALARM not in scene.daemon.output
    scene.daemon.kill()
    scene.start()
    assert scene.next_job() == restored != scene.store_id


def test_hosts_cannot_force_one_restore_after_another(site, scene):
    def lie(host):
        mark = Mark(store_id=site.get("jobs")["storeId"], sequence=10**6, session="x")
        site.publish(host.topic("ping"), encode(Ping(host.stream, time.time(), mark=mark)))

    first, second, stranger = (Host(site, name) for name in ("node1", "node2", "stranger"))
    for host in first, second:
        host.send(task_ended())
    scene.next_job()
    scene.daemon.stop()
    scene.start()
    lie(stranger)
    lie(stranger)
    assert scene.next_job() == scene.store_id
    lie(first)
    wait_for(lambda: ALARM in scene.daemon.output)
    once = site.get("jobs")["storeId"]
    lie(first)
    for host in first, second, stranger:
        host.status(online=False)
    assert scene.next_job() == once
    scene.daemon.stop()
    scene.start()
    lie(second)
    wait_for(lambda: "a host's word has caused a restore lately" in scene.daemon.output)
    assert scene.next_job() == once


def test_the_new_records_of_an_agent_whose_outbox_was_rolled_back_count(site):
    def run_on_agent(*names):
        agent = site.start_service("agent", "agent", "host", "--name", "n", "--interval", "0.2")
        wait_for(lambda: "connected" in agent.output and site.get("machines/n")["hasAgent"])
        for name in names:
            command = [*DRMON, "run", "--state-dir", state, "--name", name, "true"]
            assert site.start("run", command).popen.wait(40) == 0
            wait_for(lambda name=name: name in done())
        agent.stop()
        wait_for(lambda: not site.get("machines/n")["hasAgent"])

    def done():
        return sorted(job["jobName"] for job in site.get("jobs?state=DONE")["items"])

    state, copy = site.folder / "agent", site.folder / "copy"
    site.start_broker()
    daemon = site.start_daemon()
    run_on_agent("a")
    shutil.copytree(state, copy)
    run_on_agent("b", "c")
    shutil.rmtree(state)
    shutil.copytree(copy, state)
    run_on_agent("d")
    assert done() == list("abcd") and len(site.get("jobs")["items"]) == 4
    assert "the outbox of hosts/n is a copy or has been rolled back" in daemon.output

"""`drmon simulate` against a real broker and daemon."""

import json
import shutil

import msgspec

from benchmarks.audit import differences
from drmon.simulate.totals import Totals
from tests.harness.processes import DRMON, drmon
from tests.harness.waiting import wait_for

SMALL = ["--hosts=6", "--tasks=60", "--waiting=20", "--ranks=8", "--interval=0.2", "--json"]


def scrape(site):
    return site.fetch("/metrics")[1].encode()


def test_the_daemon_shows_what_was_sent_and_no_agent_topic_stays(site):
    site.start_broker()
    site.start_daemon("--cluster", "simulated")
    done = drmon("simulate", "--broker", site.broker_url, *SMALL, "--end-rate=10", "--duration=1")
    assert done.returncode == 0, done.stderr
    sent = msgspec.json.decode(done.stdout, type=Totals)
    assert (sent.samples + sent.samples_unsent, sent.done + sent.failed) == (30, 10)

    def agree():
        assert differences(scrape(site), sent, every_sample=True) == []
        return True

    wait_for(agree)
    wrong = msgspec.structs.replace(sent, cpu_time=sent.cpu_time + 0.02, done=sent.done + 1)
    found = [line.partition(":")[0] for line in differences(scrape(site), wrong, True)]
    assert found == ["DONE jobs", "CPU seconds"]

    report = site.get("report")["total"]
    assert report["unusedMemoryTime"] > 0 and report["idleSlotTime"] > 0 and report["gpuTime"] > 0
    used = {r["reservationId"]: r["usedSlots"] for r in site.get("reservations")["items"]}
    assert used["1"] > 0 and used["2"] > 0 and used["3"] == 0
    kept = {topic.split("/")[3] for topic, _ in site.subscribe("drmon/v1/simulated/#").raw()}
    assert kept == {"daemon", "jobs", "machines", "reservations"}


def test_a_new_store_gets_a_listing_and_a_signal_stops_it(site):
    site.start_broker()
    daemon = site.start_daemon("--cluster", "simulated-2")
    place = ["--broker", site.broker_url, "--cluster", "simulated-2"]
    simulator = site.start("simulate", [*DRMON, "simulate", *place, *SMALL, "--end-rate=0"])

    def jobs():
        return {job["jobId"] for job in site.get("jobs")["items"]}

    wait_for(lambda: "the hosts report" in simulator.output, "the first listing")
    before = jobs()
    daemon.kill()
    shutil.rmtree(site.folder / "daemon")
    site.start_daemon("--cluster", "simulated-2")
    wait_for(lambda: jobs() == before, "the second listing")
    assert simulator.stop() == 0
    assert len(before) > 20 and json.loads(simulator.output.splitlines()[-1])["listings"] == 2


def test_it_says_that_the_daemon_has_gone_and_a_signal_then_stops_it_at_once(site):
    site.start_broker()
    daemon = site.start_daemon("--cluster", "simulated")
    command = [*DRMON, "simulate", "--broker", site.broker_url, *SMALL, "--end-rate=10"]
    simulator = site.start("simulate", command)
    wait_for(lambda: "the hosts report" in simulator.output, "the first listing")
    daemon.kill()
    wait_for(lambda: "the daemon has gone" in simulator.output, "the warning")
    records = site.subscribe("drmon/v1/simulated/schedulers/+/records")
    wait_for(records.raw, "a batch that nobody confirms")
    # The harness waits half as long as the simulator would for a daemon that is there.
    assert simulator.stop() == 1
    assert "the daemon did not confirm" in simulator.output


def test_it_names_the_cluster_whose_daemon_is_missing(site):
    site.start_broker()
    site.start_daemon()
    done = drmon("simulate", "--broker", site.broker_url, *SMALL)
    assert done.returncode == 1 and "no daemon for the cluster 'simulated'" in done.stderr


def test_it_runs_against_drmon_up(site):
    ports = ["--listen", f":{site.http_port}", "--mqtt-listen", f":{site.mqtt_port}"]
    place = ["--cluster", "simulated", "--state-dir", site.folder / "up"]
    up = site.start("up", [*DRMON, "up", *place, *ports])
    wait_for(lambda: "Ctrl-C" in up.output, "the banner")
    done = drmon("simulate", "--broker", site.broker_url, *SMALL, "--duration=0.1")
    assert done.returncode == 0 and "some hosts will send no sample" in done.stderr, done.stderr
    running = site.get("jobs?state=RUNNING")["items"]
    assert len(running) == json.loads(done.stdout)["runningJobs"] > 0


def test_it_sends_nothing_to_a_cluster_that_may_be_real(site):
    broker = site.start_broker()
    done = drmon("simulate", "--broker", site.broker_url, env={"DRMON_CLUSTER": "hpc"})
    assert done.returncode == 1 and "'hpc' may be a real one" in done.stderr
    site.publish("marker", b"0")
    wait_for(lambda: "New client connected" in broker.output, "the broker's log")
    assert " as drmon-" not in broker.output

"""What the daemon does with agents' messages, good and bad."""

import json
import time

import pytest

from drmon_schemas.codec import encode
from drmon_schemas.reports import ListingEnded, ListingStarted
from tests.harness.daemon.scraping import INVALID, rise, scrape
from tests.harness.reports import ended, running, task, task_ended, waiting
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import wait_for

PREFIX = "drmon/v1/default"
DROPPED = 'drmon_messages_dropped_total{reason="invalid"}'
GAP = 'drmon_records_lost_total{reason="gap"}'

#: A valid message for each channel, with room for a text and a number.
FORMS = {
    "machine": b'{"name": %b, "slots": %b}',
    "status": b'{"online": true, "stream": %b, "backlog": %b}',
    "usage": b'{"stream": %b, "sequence": %b, "time": 1, "interval": 1}',
    "records": b'{"stream": %b, "first": %b, "time": 1, "records": []}',
}
CHANNELS = [("hosts", c) for c in FORMS] + [("schedulers", c) for c in FORMS if c != "machine"]
BAD_TEXTS = [b"7", b'""', b'"\xff\xfe"', b'"\\ud800"', b'"\x00"', b'"%b"' % (b"x" * 256)]
BAD_NUMBERS = [b'"1"', b"-1", b"1.5", b"NaN", b"Infinity", b"1e999", b"%d" % 2**63, b"9" * 5000]
NESTED = [b"[" * depth + b"]" * depth for depth in (900, 100_000)]


def bad_payloads(form):
    return [
        *(b"not JSON", b"null", b"[]", b"{}", (form % (b'"s"', b"1"))[:-1]),
        *(form % (text, b"1") for text in BAD_TEXTS + NESTED),
        *(form % (b'"s"', number) for number in BAD_NUMBERS),
    ]


@pytest.fixture
def shared(site):
    """A daemon for each test, since it heeds one scheduler agent."""
    site.start_broker()
    site.daemon = site.start_daemon()
    return site


@pytest.fixture
def receipts(shared):
    subscriber = shared.subscribe(f"{PREFIX}/receipts/#")

    def of(agent, count):
        """Wait for that many receipts to the agent, and return them."""
        wait_for(lambda: len(subscriber.messages(f"/{agent.sender}")) >= count, "receipts")
        return subscriber.messages(f"/{agent.sender}")

    return of


@pytest.mark.parametrize(("kind", "channel"), CHANNELS)
def test_an_invalid_message_is_counted_logged_and_dropped(site, kind, channel):
    # The log takes only so many complaints in a minute, so each case has a daemon of its own.
    site.start_broker()
    daemon = site.start_daemon()
    payloads = bad_payloads(FORMS[channel])
    topics = [f"{PREFIX}/{kind}/bad{index}/{channel}" for index in range(len(payloads))]
    for topic, payload in zip(topics, payloads, strict=True):
        site.publish(topic, payload)
    site.publish(f"{PREFIX}/{kind}/good/{channel}", FORMS[channel] % (b'"s"', b"1"))

    received = f'drmon_messages_received_total{{channel="{channel}"}}'
    wait_for(lambda: scrape(site)[received] == len(payloads) + 1)
    values = scrape(site)
    assert values[DROPPED] == len(payloads)
    assert [series for series in values if '="bad' in series] == []
    assert [t for t in topics if f"dropped an invalid message on {t}: " not in daemon.output] == []
    assert daemon.stop() == 0


@pytest.mark.parametrize("level", ["", "node%31", "a%2fb", "a b", "%FF", "%", "é", "x" * 256])
def test_a_bad_topic_level_names_no_sender(shared, level):
    dropped, machines = rise(shared, DROPPED), shared.get("machines")["items"]
    shared.publish(f"{PREFIX}/hosts/{level}/machine", b'{"name": "node1"}')
    wait_for(lambda: dropped() == 1)
    assert f"invalid message on {PREFIX}/hosts/{level}/machine: " in shared.daemon.output
    assert shared.get("machines")["items"] == machines


def test_bad_records_do_not_block_the_good_ones_around_them(shared, receipts):
    def job(**fields):
        return {"type": "JobChanged", "job": {"jobId": "bad", "jobState": "QUEUED"} | fields}

    bad = [
        *(None, 7, "text", [], {}, {"type": "FromTheFuture"}, json.loads("[" * 200 + "]" * 200)),
        *(job(jobId=""), job(jobState="qw"), job(slots=2**63), job(submissionTime=1e300)),
        job(drmsSpecific={"a": [[1]]}),
        job(jobState="DONE"),
    ]
    lost, scheduler = rise(shared, INVALID), Scheduler(shared, name="mixed")
    scheduler.send(waiting("before"), *bad, waiting("after"))
    assert receipts(scheduler, 2)[-1]["through"] == len(bad) + 2
    statuses = [shared.fetch(f"/api/v1/jobs/{name}")[0] for name in ("before", "bad", "after")]
    assert statuses == [200, 404, 200]
    assert lost() == len(bad)
    assert "dropped an invalid record from schedulers/mixed: " in shared.daemon.output


def test_a_host_cannot_speak_for_the_scheduler_or_another_host(shared, receipts):
    lost, host = rise(shared, INVALID), Host(shared, "bold")
    Scheduler(shared, name="owner").send(running("own", on={"bold": 1}))
    host.send(ended("own"), task_ended("own", on="other", cpu=4))
    receipts(host, 1)
    job = shared.job("own", cpuTime=4)
    assert (job["jobState"], job["tasks"][0]["machineName"], lost()) == ("RUNNING", "bold", 1)
    assert "that hosts/bold may not send" in shared.daemon.output


def test_a_repeated_batch_applies_once_and_is_receipted_again(shared, receipts):
    scheduler, start = Scheduler(shared, name="twice"), shared.get("queues")["sequence"]
    records = [waiting("twice"), running("twice"), ended("twice", cpu=5)]
    for first, last in [(1, 2), (1, 2), (2, 3), (1, 2)]:
        scheduler.batch(first, *records[first - 1 : last])
    assert [receipt["through"] for receipt in receipts(scheduler, 4)] == [2, 2, 3, 3]
    events = shared.get(f"events?after={start}")["items"]
    assert [event["job"]["jobState"] for event in events] == ["QUEUED", "RUNNING", "DONE"]
    assert shared.job("twice")["cpuTime"] == 5


def test_receipts_ask_for_a_listing_at_first_and_after_a_gap(shared, receipts):
    scheduler, gap = Scheduler(shared, "outbox", "lister"), rise(shared, GAP)
    scheduler.send(ListingStarted(), ListingEnded(exclusive=False))
    scheduler.batch(6, waiting("after-gap"))
    got = receipts(scheduler, 3)
    assert [(r["through"], r["wantListing"]) for r in got] == [(0, True), (2, False), (6, True)]
    assert {(r["storeId"], r["stream"]) for r in got} == {
        (shared.get("queues")["storeId"], "outbox")
    }
    assert gap() == 3 and "3 records from schedulers/lister were lost" in shared.daemon.output


def test_an_older_sample_is_ignored(shared, receipts):
    host = Host(shared, "late")
    Scheduler(shared, name="sampled").send(running("sampled", on={"late": 1}))
    host.sample(task("sampled", cpu=2, memory=200), sequence=5)
    host.sample(task("sampled", cpu=1, memory=100), sequence=4)
    host.batch(1)
    receipts(host, 1)
    job = shared.job("sampled")
    assert (job["cpuTime"], job["memory"]) == (2, 200)


def test_a_nul_does_not_cut_a_name_short(shared):
    Scheduler(shared, name="nul").send(waiting("nul"), waiting("nul\0a", job_owner="al\0ice"))
    Host(shared, "no\0de").machine(slots=3)
    wait_for(lambda: shared.get("machines/no%00de")["slots"] == 3)
    assert shared.job("nul\0a")["jobOwner"] == "al\0ice"
    assert [job["jobId"] for job in shared.get("jobs?owner=al%00ice")["items"]] == ["nul\0a"]
    assert shared.fetch("/api/v1/jobs/nul%00b")[0] == 404


def test_a_repeated_complaint_is_logged_once(shared):
    dropped = rise(shared, DROPPED)
    for _ in range(3):
        shared.publish(f"{PREFIX}/hosts/noisy/usage", b"?")
    wait_for(lambda: dropped() == 3)
    assert shared.daemon.output.count("hosts/noisy/usage") == 1


def test_another_clusters_messages_are_not_read(shared):
    batch = {"stream": "s", "first": 1, "time": time.time(), "records": [waiting("foreign")]}
    shared.publish("drmon/v1/other/schedulers/head/records", encode(batch))
    Scheduler(shared, name="native").send(waiting("native"))
    shared.job("native")
    assert shared.fetch("/api/v1/jobs/foreign")[0] == 404

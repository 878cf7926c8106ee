"""The files in deploy/, on real Mosquitto and Prometheus."""

import asyncio
import signal
import subprocess

from drmon_bus.config.addresses import parse_broker
from drmon_bus.config.settings import DEFAULT_LISTEN
from drmon_bus.mqtt.access import Access
from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import Link
from tests.harness.secured import Secured
from tests.harness.shipped import DEPLOY, adapted
from tests.harness.site import Subscriber
from tests.harness.waiting import need, wait_for


async def test_mosquitto_replays_more_retained_topics_than_it_would_by_default(site):
    secured = Secured(site)
    pem, key = map(str, secured.ca.issue("drmon-daemon"))
    brokers = (parse_broker(site.broker_url),)
    access = Access(brokers, ca_file=str(secured.ca.pem), cert_file=pem, key_file=key)
    topics = [f"drmon/v1/default/jobs/alice/{number}/state" for number in range(3000)]
    async with Link(access).open() as link:
        await asyncio.wait_for(link.connected.wait(), 40)
        for start in range(0, len(topics), 500):
            part = topics[start : start + 500]
            assert await link.publish(*(Message(topic, b"{}", retain=True) for topic in part))
    command = [*secured.client("mosquitto_sub", "alice"), "-v", "-q", "1", "-t", "drmon/#"]
    alice = Subscriber(site.start("mosquitto_sub", command))
    wait_for(lambda: len(alice.raw()) == len(topics))
    assert {topic for topic, _ in alice.raw()} == set(topics)


def test_no_shipped_broker_takes_a_client_without_a_login(site):
    assert not [f for f in DEPLOY.rglob("*.conf") if "allow_anonymous true" in f.read_text()]
    secured = Secured(site)
    command = [need("mosquitto_pub", "mosquitto-clients"), "-h", "127.0.0.1", "-q", "1", "-n"]
    command += ["--cafile", secured.ca.pem, "-t", "drmon/v1/default/hosts/n/status"]
    # The shipped file relies on one of Mosquitto's defaults, which must also hold after a reload.
    for reloads in (1, 2):
        for port in (site.mqtt_port, secured.users_port):
            assert subprocess.run([*command, "-p", str(port)], timeout=20).returncode
        secured.publish("n", "drmon/v1/default/hosts/n/status")
        secured.broker.signal(signal.SIGHUP)
        wait_for(lambda n=reloads: secured.broker.output.count("Reloading config") == n)


def test_promtool_accepts_the_prometheus_file():
    config = DEPLOY / "prometheus/prometheus.yml"
    command = [need("promtool", "prometheus or promtool"), "check", "config", config]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "SUCCESS" in done.stdout, done.stderr


def test_prometheus_scrapes_the_daemon_with_the_shipped_file(site):
    changes = {DEFAULT_LISTEN: f"127.0.0.1:{site.http_port}", ": 15s": ": 2s"}
    command = [
        need("prometheus", "prometheus"),
        f"--config.file={adapted('prometheus/prometheus.yml', site.folder, changes)}",
        f"--storage.tsdb.path={site.folder / 'tsdb'}",
        f"--web.listen-address=127.0.0.1:{site.prometheus_port}",
    ]
    site.start("prometheus", command)
    site.start_daemon(ready=False)
    wait_for(lambda: site.promql("up", "job", "cluster") == {("drmon", "default"): 1})

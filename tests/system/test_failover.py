"""Services on a three-node NATS cluster, as deploy/nats/ sets it up."""

import json
import re
import subprocess

import pytest

from tests.harness.processes import drmon, free_port
from tests.harness.shipped import adapted
from tests.harness.waiting import need, wait_for


def by_hand(port, program, *args):
    command = [need(program, "mosquitto-clients"), "-h", "127.0.0.1", "-p", str(port), *args]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def is_2_9():
    command = [need("nats-server", "nats-server"), "--version"]
    return "v2.9." in subprocess.check_output(command, text=True)


def start_cluster(site):
    """Each node by its MQTT port."""
    routes, nodes = [free_port() for _ in range(3)], {}
    for number, route in enumerate(routes, 1):
        folder, port = site.folder / f"nats{number}", free_port()
        folder.mkdir()
        changes = {
            "server_name: nats1": f"server_name: node{number}",
            ":4222": f":{free_port()}",
            "0.0.0.0:1883": f"127.0.0.1:{port}",
            "0.0.0.0:6222": f"127.0.0.1:{route}",
            "/var/lib/nats": f'"{folder}"',
            **{f"nats{n}:6222": f"127.0.0.1:{other}" for n, other in enumerate(routes, 1)},
        }
        config = adapted("nats/drmon.conf", folder, changes)
        nodes[port] = site.start("nats", [need("nats-server", "nats-server"), "-c", config])
    try:
        await_service(nodes, timeout=12)
    except pytest.fail.Exception:
        # Now and then a new cluster of NATS 2.10 finds no peers for its streams: see broker.md.
        for node in nodes.values():
            node.stop()
        nodes = {port: site.start("nats", node.popen.args) for port, node in nodes.items()}
        await_service(nodes, timeout=40)
    return nodes


def await_service(nodes, timeout):
    """NATS sets MQTT up on a node at its first client, which it may fail to do with a node down."""
    wait_for(lambda: any("metadata leader" in node.output for node in nodes.values()), "a leader")
    for port in nodes:
        publish = (port, "mosquitto_pub", "-t", "first", "-n")
        wait_for(lambda p=publish: by_hand(*p).returncode == 0, "an MQTT service", timeout)


def test_the_services_go_on_when_their_node_is_killed(site):
    nodes = start_cluster(site)
    *first, site.mqtt_port = nodes
    site.broker_url = f"mqtt://127.0.0.1:{site.mqtt_port}"
    others = [part for port in first for part in ("--broker", f"mqtt://127.0.0.1:{port}")]
    daemon = site.start_daemon(*others)
    name = "n" if is_2_9() else "n.example.org"
    agent = site.start_service("n", "agent", "host", "--name", name, "--interval", 0.3, *others)
    wait_for(lambda: site.get(f"machines/{name}")["hasAgent"])

    def run_jobs(count):
        for _ in range(count):
            assert drmon("run", "--state-dir", site.folder / "n", "--", "true").returncode == 0

    def ports(service):
        return [int(port) for port in re.findall(r"connected to .*:(\d+)", service.output)]

    run_jobs(2)
    wait_for(lambda: len(site.get("jobs?state=DONE")["items"]) == 2)
    victim = ports(daemon)[-1]
    nodes.pop(victim).kill()
    run_jobs(3)
    wait_for(lambda: len(site.get("jobs?state=DONE")["items"]) == 5, timeout=90)
    assert ports(daemon)[-1] in nodes and ports(agent)[-1] in nodes

    def retained():
        # Another node of NATS 2.10 may have lost its feed of retained topics.
        own = ports(daemon)[-1]
        port = next(port for port in nodes if port != own) if is_2_9() else own
        done = by_hand(port, "mosquitto_sub", "-t", "drmon/v1/default/jobs/#", "-C", "5", "-W", "5")
        events = map(json.loads, done.stdout.splitlines())
        return {event["job"]["jobId"]: event["job"]["jobState"] for event in events}

    stored = {job["jobId"]: "DONE" for job in site.get("jobs")["items"]}
    wait_for(lambda: retained() == stored, timeout=90)
    assert len(stored) == 5 and "ERROR" not in daemon.output + agent.output

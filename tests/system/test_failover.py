"""Services on a three-node NATS cluster, as deploy/nats/ and `drmon setup` set it up."""

import json
import re
import signal
import socket
import subprocess
from contextlib import closing

import pytest

from drmon.setup import certificates, nats
from drmon.setup.certificates import Identity
from tests.harness.past import one_job_batch, write_trace
from tests.harness.processes import drmon, free_port
from tests.harness.site import Site, Subscriber
from tests.harness.waiting import need, wait_for

PREFIX = "drmon/v1/default/"


def is_2_9():
    command = [need("nats-server", "nats-server"), "--version"]
    return "v2.9." in subprocess.check_output(command, text=True)


class Cluster:
    def __init__(self, site, hosts):
        self.site, self.ca, self._key = site, site.folder / "ca.pem", certificates.new_key()
        self._ca = certificates.self_sign(self._key)
        self.ca.write_bytes(certificates.pem(self._ca))
        self._issue("nats", Identity("drmon-nats", hosts=("127.0.0.1",)))
        self.list_hosts(hosts)
        self.routes = [free_port() for _ in range(3)]
        #: Each node by its MQTT port, and the ports of NATS's own protocol.
        self.nodes, self.own_ports = {}, []
        for number, route in enumerate(self.routes, 1):
            port = free_port()
            self.nodes[port] = self.start_node(number, port, route)
        try:
            self._await_service(timeout=12)
        except pytest.fail.Exception:
            # About one new cluster of NATS 2.10 in 20 finds no peers for its streams.
            for node in self.nodes.values():
                node.stop()
            self.nodes = {p: site.start("nats", node.popen.args) for p, node in self.nodes.items()}
            self._await_service(timeout=40)

    def start_node(self, number, port, route, identity="nats"):
        self.own_ports.append(free_port())
        text = nats.node_conf(f"nats{number}.example.org", ["nats1", "nats2", "nats3"])
        changes = {
            ":4222": f":{self.own_ports[-1]}",
            "0.0.0.0:8883": f"127.0.0.1:{port}",
            "0.0.0.0:6222": f"127.0.0.1:{route}",
            "/var/lib/nats": f"{self.site.folder}/store{number}",
            "/etc/nats/drmon/nats": f"/etc/nats/drmon/{identity}",
            "/etc/nats/drmon": str(self.site.folder),
            **{f"nats{n}:6222": f"127.0.0.1:{other}" for n, other in enumerate(self.routes, 1)},
        }
        for old, new in changes.items():
            assert old in text
            text = text.replace(old, new)
        (config := self.site.folder / f"nats{number}.conf").write_text(text)
        return self.site.start("nats", [need("nats-server", "nats-server"), "-c", config])

    def _await_service(self, timeout):
        """NATS sets MQTT up on a node at its first client, and may fail to with a node down."""
        wait_for(
            lambda: any("metadata leader" in n.output for n in self.nodes.values()), "a leader"
        )
        for port in self.nodes:
            publish = (port, "drmon-daemon", "mosquitto_pub", "-t", f"{PREFIX}daemon/first", "-n")
            wait_for(lambda p=publish: self.run(*p).returncode == 0, "an MQTT service", timeout)

    def list_hosts(self, hosts):
        (self.site.folder / "logins.conf").write_text(nats.logins_conf(hosts))

    def _issue(self, stem, identity):
        pem, key_file = self.site.folder / f"{stem}.pem", self.site.folder / f"{stem}.key"
        if not pem.exists():
            key = certificates.new_key()
            key_file.write_bytes(certificates.key_pem(key))
            pem.write_bytes(certificates.pem(certificates.sign(identity, key, self._ca, self._key)))
        return pem, key_file

    def login(self, name):
        return self._issue(name, Identity(name))

    def flags(self, login):
        """The flags with which a drmon service logs in."""
        pem, key = self.login(login)
        brokers = [
            part for port in self.nodes for part in ("--broker", f"mqtts://127.0.0.1:{port}")
        ]
        return ["--ca-file", self.ca, "--cert-file", pem, "--key-file", key, *brokers[:-2]]

    def client(self, port, login, program, *args):
        command = [need(program, "mosquitto-clients"), "-h", "127.0.0.1", "-p", str(port)]
        pem, key = self.login(login) if login else (None, None)
        return [*command, "--cafile", self.ca, *(["--cert", pem, "--key", key] * bool(pem)), *args]

    def run(self, *args):
        return subprocess.run(self.client(*args), capture_output=True, text=True, timeout=60)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("nats"))) as site:
        yield Cluster(site, ["node1", "node2", "node1%2Fx"])


def listen(cluster, port, login, *topics, qos="0"):
    filters = [part for topic in topics for part in ("-t", topic)]
    command = cluster.client(port, login, "mosquitto_sub", "-v", "-q", qos, *filters)
    return Subscriber(cluster.site.start("mosquitto_sub", command))


def test_each_login_writes_and_reads_only_its_own(cluster):
    first, second, third = cluster.nodes

    def publish(login, topic, payload, *flags):
        cluster.run(first, login, "mosquitto_pub", "-t", PREFIX + topic, "-m", payload, *flags)

    def heard(subscriber):
        return {topic.removeprefix(PREFIX) for topic, _ in subscriber.raw()}

    publish("drmon-daemon", "jobs/alice/1/state", '"retained"', "-r", "-q", "1")
    wide = ["#", "drmon/#", f"{PREFIX}#", f"{PREFIX}+/+/+/+", f"{PREFIX}jobs/#", "$MQTT/#"]
    wide += [f"{PREFIX}hosts/+/+", f"{PREFIX}receipts/#", f"{PREFIX}daemon/status"]
    seen = {
        login: listen(cluster, second, login, *wide)
        for login in ("node2", "drmon-scheduler", "drmon-observer")
    }
    refused = listen(cluster, second, "node2", *wide, qos="1")
    seen["observer at QoS 1"] = listen(cluster, first, "drmon-observer", *wide, qos="1")
    daemon = listen(cluster, third, "drmon-daemon", f"{PREFIX}#")

    def all_hear(word):
        publish("drmon-daemon", "daemon/status", json.dumps(word))
        return all(word in each.messages() for each in (*seen.values(), daemon))

    wait_for(lambda: all_hear("first"))
    forbidden = {
        "node2": ["hosts/node1/records", "schedulers/node2/records", "daemon/status"],
        "node1%2Fx": ["hosts/node1/x"],
        "drmon-scheduler": ["hosts/node1/records", "receipts/schedulers/head"],
        "drmon-observer": ["hosts/drmon-observer/status"],
    }
    for login, topics in forbidden.items():
        for topic in [*topics, "jobs/bob/2/state"]:
            publish(login, topic, '"forged"', "-r", "-q", "1")
    will = ["--will-topic", f"{PREFIX}hosts/node1/status", "--will-payload", '"forged"']
    command = ["mosquitto_sub", "-v", "-t", f"{PREFIX}daemon/status", *will, "--will-retain"]
    dying = Subscriber(cluster.site.start("will", cluster.client(first, "node2", *command)))
    wait_for(lambda: all_hear("second") and dying.messages())
    dying.process.kill()
    wait_for(lambda: 'Subject "drmon.v1.default.hosts.node1.status"' in cluster.nodes[first].output)
    publish("node1", "hosts/node1/status", '"allowed"', "-r", "-q", "1")
    publish("drmon-daemon", "jobs/alice/3/state", '"live"', "-q", "1")
    publish("drmon-daemon", "receipts/hosts/node1", '"live"', "-q", "1")
    wait_for(lambda: all_hear("last"))

    late = listen(cluster, first, "drmon-daemon", f"{PREFIX}#")
    wait_for(lambda: heard(late) == {"jobs/alice/1/state", "hosts/node1/status"})
    assert "allowed" in daemon.messages() and "forged" not in daemon.messages() + late.messages()
    assert heard(seen["node2"]) == heard(seen["drmon-scheduler"]) == {"daemon/status"}
    jobs = {"jobs/alice/1/state", "jobs/alice/3/state"}
    assert heard(seen["drmon-observer"]) == {"daemon/status", *jobs}
    assert "requests were denied" in refused.process.output and heard(refused) <= {"daemon/status"}
    wait_for(lambda: heard(seen["observer at QoS 1"]) == {"daemon/status", *jobs})

    publish("drmon-scheduler", "schedulers/head/status", '"allowed"', "-q", "1")
    wait_for(lambda: "schedulers/head/status" in heard(daemon))


def test_only_the_scheduler_agents_login_imports_or_reads_the_receipts(cluster, site):
    port, other = list(cluster.nodes)[-1], "drmon/v1/imports/"
    site.broker_url = f"mqtts://127.0.0.1:{port}"
    site.start_daemon("--cluster", "imports", *cluster.flags("drmon-daemon"))
    topics = f"{other}receipts/schedulers/node2/history", f"{other}daemon/status"
    seen = {login: listen(cluster, port, login, *topics) for login in ("node2", "drmon-observer")}
    for login, subscriber in seen.items():
        wait_for(lambda each=subscriber: each.messages("daemon/status"))
        for sender in ("schedulers/node2", "hosts/node2"):
            message = "-t", f"{other}{sender}/history", "-m", one_job_batch("refused"), "-q", "1"
            cluster.run(port, login, "mosquitto_pub", *message)
    write_trace(trace := site.folder / "trace.swf", 1100, 1_700_000_000)
    flags = "--broker", site.broker_url, "--state-dir", site.folder, "--cluster", "imports"
    login = "--name", "node2", *cluster.flags("drmon-scheduler")
    result = drmon("import", "swf", trace, *flags, *login)
    assert result.returncode == 0, result.stderr
    assert {job["jobId"] for job in site.get_all("history")} == {str(n + 1) for n in range(1100)}
    assert not [each for each in seen.values() if each.messages("/history")]


def test_only_a_listed_certificate_gets_in(cluster):
    port = next(iter(cluster.nodes))

    def gets_in(login, *flags):
        topic = f"{PREFIX}hosts/{login}/usage"
        command = ["mosquitto_pub", "-q", "1", "-t", topic, "-n", *flags]
        return cluster.run(port, login, *command).returncode == 0

    assert gets_in("node1")
    assert not (gets_in(None) or gets_in(None, "-u", "CN=node1"))
    assert not (gets_in("node3") or gets_in("NODE1") or gets_in("drmon-nats"))
    for login in ({}, {"user": "CN=drmon-daemon"}):
        with socket.create_connection(("127.0.0.1", cluster.own_ports[0]), 40) as own:
            own.sendall(f"CONNECT {json.dumps(login)}\r\nPING\r\n".encode())
            lines = own.makefile("rb")
            assert lines.readline().startswith(b"INFO") and b"Authorization" in lines.readline()

    cluster.list_hosts(["node1", "node2", "node1%2Fx", "node3"])
    cluster.nodes[port].signal(signal.SIGHUP)
    wait_for(lambda: gets_in("node3"))


def test_a_compute_nodes_certificate_opens_no_route(cluster):
    cluster.login("node1")
    stranger = cluster.start_node(4, free_port(), free_port(), identity="node1")
    for node in cluster.nodes.values():
        wait_for(lambda n=node: "authentication error" in n.output)
        assert "nats4" not in node.output
    stranger.kill()


def test_the_services_go_on_when_their_node_is_killed(site):
    name = "n" if is_2_9() else "n.example.org"
    cluster = Cluster(site, [name])
    nodes = cluster.nodes
    site.broker_url = f"mqtts://127.0.0.1:{list(nodes)[-1]}"
    daemon = site.start_daemon(*cluster.flags("drmon-daemon"))
    host = ("agent", "host", "--name", name, "--interval", 0.3)
    agent = site.start_service("n", *host, *cluster.flags(name))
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
        # On NATS 2.10, another node may have stopped getting updates of the retained topics.
        own = ports(daemon)[-1]
        port = next(port for port in nodes if port != own) if is_2_9() else own
        subscribe = ("mosquitto_sub", "-t", f"{PREFIX}jobs/#", "-C", "5", "-W", "5")
        events = map(
            json.loads, cluster.run(port, "drmon-observer", *subscribe).stdout.splitlines()
        )
        return {event["job"]["jobId"]: event["job"]["jobState"] for event in events}

    stored = {job["jobId"]: "DONE" for job in site.get("jobs")["items"]}
    wait_for(lambda: retained() == stored, timeout=90)
    assert len(stored) == 5 and "ERROR" not in daemon.output + agent.output
    assert not [node for node in nodes.values() if "Violation" in node.output]

"""`drmon setup server`, `node` and `join`, with real Mosquitto, Prometheus, Slurm and services."""

import json
import re
import resource
import sys
from contextlib import closing

from tests.harness.client.machine import SCRIPTS, Machine
from tests.harness.labs.slurm import slurm_lab
from tests.harness.site import Site
from tests.harness.waiting import need, unavailable, wait_for

PUBLISH = "mosquitto_pub -h monitor -p 8883 --cafile /etc/drmon/ca.pem -V 5 -q 1 -n"


def agents(server):
    listed = json.loads(server.run("drmon machines --json"))
    return {machine["name"] for machine in listed if machine["hasAgent"]}


def may_report(machine, stem, sender):
    topic = f"drmon/v1/other/{sender}/status"
    done = machine.attempt(f"{PUBLISH} --cert '{stem}.pem' --key '{stem}.key' -t '{topic}'")
    return done.returncode == 0 and not done.stderr


def test_three_commands_make_a_cluster_and_a_second_run_disturbs_nothing(site, server):
    need("prometheus", "prometheus")
    said = server.run("drmon setup server")
    assert "started mosquitto\nstarted drmon-daemon\n" in said and "next: drmon setup node" in said
    server.run("drmon setup node 'node[1-2]' monitor; drmon setup node --role login login1")
    node, login = Machine(site, "node1.example.org", server), Machine(site, "login7", server)
    node.receive(server, "node1.tar")
    login.receive(server, "login1.tar")
    assert "started drmon-host-agent" in node.run("cat node1.tar | drmon setup join -")
    server.run("drmon setup join monitor.tar")
    login.run("drmon setup join login1.tar")
    prometheus = "prometheus --config.file=/run/prometheus.yml --storage.tsdb.path=/run/tsdb"
    server.run(
        "install -d -o prometheus /run/tsdb; umask 022\n"
        "sed 's/: 15s/: 1s/; s|\\[drmon-|[/etc/prometheus/drmon/drmon-|' "
        "/etc/prometheus/drmon/prometheus.yml >/run/prometheus.yml\n"
        f"runuser -u prometheus -- {prometheus} &>/run/prometheus.log &"
    )
    wait_for(lambda: agents(server) == {"node1", "monitor"})
    assert "FAIL" not in server.run("drmon doctor daemon")
    # No munge runs here, so the daemon gets this user's uid from the kernel.
    assert "node1" in server.run("drmon machines", "nobody")
    # The login host shares the server's network, so the kernel names its users too.
    checked = login.run("drmon doctor", "nobody")
    assert checked.startswith("client\n") and "knows you as nobody" in checked

    before = server.files(), server.pids(), node.files(), node.pids()
    assert server.run("drmon setup server").startswith("nothing needed changing\n")
    server.run("drmon setup node node1,node2 monitor")
    for machine, bundle in ((server, "monitor.tar"), (node, "node1.tar")):
        assert machine.run(f"drmon setup join {bundle}").startswith("nothing needed changing\n")
    assert (server.files(), server.pids(), node.files(), node.pids()) == before

    assert server.secrets_of("nobody") == node.secrets_of("nobody") == set()
    assert login.secrets_of("root") == set()
    assert node.secrets_of("drmon") == {"/etc/drmon/host.key"}
    assert server.secrets_of("prometheus") == {"/etc/prometheus/drmon/token"}
    assert server.secrets_of("drmon") == {
        f"/etc/drmon/{name}" for name in ("daemon.key", "http.key", "host.key", "metrics.token")
    }
    assert server.secrets_of("mosquitto") == {
        f"/etc/mosquitto/drmon/{name}" for name in ("broker.key", "users.passwords")
    }
    query = "promtool query instant http://127.0.0.1:9090 'up{job=\"drmon\"}'"
    wait_for(lambda: "=> 1 @" in server.run(query), "a scrape")


def test_a_name_gains_no_rights_and_a_removed_node_is_refused(server):
    server.run("drmon setup server; drmon setup node node1 node2 node1/x + '#' node%31")
    issued = "/etc/drmon/ca/compute"
    for login in ("node1%2Fx", "%2B", "%23", "node%2531"):
        assert may_report(server, f"{issued}/{login}", f"hosts/{login}")
        assert not may_report(server, f"{issued}/{login}", "hosts/node1")
    # The server's own certificate cannot be used to log in.
    assert not may_report(server, "/etc/drmon/http", "hosts/drmon-server")
    server.run(
        "mosquitto_passwd -b /etc/mosquitto/drmon/users.passwords alice word\n"
        "mkdir old; tar -C old -xf node1.tar"
    )
    assert may_report(server, "old/node", "hosts/node1")

    assert "restarted mosquitto" in server.run("drmon setup remove node1")
    assert not may_report(server, "old/node", "hosts/node1")
    assert may_report(server, f"{issued}/node2", "hosts/node2")
    assert server.run("drmon setup server").startswith("nothing needed changing\n")
    server.run("drmon setup node node1; mkdir new; tar -C new -xf node1.tar")
    assert may_report(server, "new/node", "hosts/node1")
    assert not may_report(server, "old/node", "hosts/node1")
    subscribe = "mosquitto_sub -h monitor -p 8884 --cafile /etc/drmon/ca.pem -u alice -P word"
    assert server.run(f"{subscribe} -t 'drmon/v1/+/daemon/status' -C 1 -W 40")


def test_mosquitto_holds_2000_nodes_and_would_not_without_the_drop_in(server):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 4096:
        unavailable("2,000 connections need a hard limit of 4,096 descriptors")
    # As on Debian, the package has started it with systemd's default limit.
    server.run("systemctl start mosquitto; drmon setup server; drmon setup node 'n[0001-2000]'")
    log_in_all = f"{sys.executable} {SCRIPTS}/log_in_all_nodes.py"
    assert int(server.run(log_in_all)) == 2000
    server.run(
        "rm /etc/systemd/system/mosquitto.service.d/drmon.conf\n"
        "systemctl daemon-reload; systemctl restart mosquitto"
    )
    assert 1000 < int(server.run(log_in_all)) < 1024


def test_slurm_with_private_data_and_no_database(tmp_path):
    with slurm_lab("PrivateData=jobs", "none") as lab, closing(Site(tmp_path, lab)) as site:
        job = lab.sbatch("--hold", "--wrap", "true")
        server, node = Machine(site, "master"), Machine(site, "node1")
        # Only the admin's shell knows where slurm.conf is.
        shell = f"export SLURM_CONF={lab.folder}/etc/slurm.conf\n"
        said = server.run(f"{shell}drmon setup server")
        assert "started drmon-scheduler-agent" in said and "node --from-scheduler" in said
        server.run("drmon setup node --from-scheduler")
        for bundle in ("node1.tar", "node2.tar"):
            node.receive(server, bundle)
        refusal = node.refusal(f"{shell}drmon setup join node2.tar")
        assert "for node2, but the batch system calls this machine node1" in refusal
        node.run(f"{shell}drmon setup join node1.tar")
        wait_for(lambda: agents(server) == {"node1"})
        wait_for(lambda: json.loads(server.run(f"drmon job {job} --json"))["jobOwner"] == "lab")
        assert "PrivateData hides" not in server.logs()
        for machine in (server, node):
            assert len(json.loads(machine.run("drmon jobs --json", "lab"))) == 1
            assert json.loads(machine.run("drmon jobs --json", "nobody")) == []
        assert server.run("drmon setup server").startswith("nothing needed changing\n")

        # The lab's SlurmUser is root, so only the drop-in keeps the agent from the other secrets.
        drop_in = server.run("cat /etc/systemd/system/drmon-scheduler-agent.service.d/*")
        hidden = tuple(re.findall(r"[= ]-(/\S+)", drop_in))
        left = {path for path in server.secrets_of("root") if not path.startswith(hidden)}
        assert left == {"/etc/drmon/scheduler.key"}

"""What users and Prometheus can do after the install page, on Slurm with PrivateData=jobs."""

import json
import re

import pytest

from tests.harness.labs.vm import CURL, URL
from tests.harness.vm.jobs import drain, submit
from tests.harness.waiting import wait_for

USERS = ("alice", "bob")
# The kernel cannot name the user behind a connection from another network namespace.
LOGIN_HOST = """
ip netns add login
ip link add server type veth peer name login netns login
ip address add 192.0.2.1/24 dev server
ip link set server up
ip -n login address add 192.0.2.2/24 dev login
ip -n login link set login up
mkdir -p /etc/netns/login
echo 192.0.2.1 monitor.example.org >/etc/netns/login/hosts
"""
PUBLISH = "mosquitto_pub -h monitor.example.org -V 5 -q 1 -n -t drmon/v1/other/hosts/node1/status"
TLS = "--cafile /etc/drmon/ca.pem"
AS_NODE = f"-p 8883 {TLS} --cert /etc/drmon/host.pem --key /etc/drmon/host.key"


@pytest.fixture(scope="module")
def jobs(cluster):
    """The id of a running job of each user."""
    ids = {user: submit(cluster, f"{user}-private", [], "sleep 900", user) for user in USERS}

    def running():
        return all(cluster.get(f"jobs/{id}")["jobState"] == "RUNNING" for id in ids.values())

    wait_for(running, "both jobs to run", 120)
    yield ids
    cluster.run(f"scancel {' '.join(ids.values())}")
    drain(cluster)


def test_the_pages_check_passes(cluster):
    said = cluster.follow("6. ")
    assert re.search(r"(?m)^node1 +ok ", said) and not re.search(r"(?m)^  (warn|FAIL|skip)", said)
    assert re.search(r"ok +descriptors +mosquitto \(pid \d+\) may open 65,536 files", said)
    assert len(re.findall(r"ok +program", said)) == len(re.findall(r"ok +certificate", said)) == 3


@pytest.mark.parametrize(("user", "other"), [USERS, USERS[::-1]])
def test_a_user_sees_their_own_job_and_not_anothers(cluster, jobs, user, other):
    assert cluster.run("squeue -h -o %i", user).split() == [jobs[user]]
    listed = cluster.run("drmon jobs", user)
    assert f"{user}-private" in listed and other not in listed
    assert {job["jobOwner"] for job in cluster.get("jobs", user)["items"]} == {user}
    assert "404" in cluster.run(f"! {CURL} {URL}/api/v1/jobs/{jobs[other]} 2>&1", user)
    for path in ("metrics", "api/v1/machines", "api/v1/events", "api/v1/report"):
        assert other not in cluster.run(f"{CURL} {URL}/{path} || true", user)


def test_on_another_host_munge_names_the_user_and_nobody_else_gets_in(cluster, jobs):
    there = "ip netns exec login runuser -u bob --"
    listed = json.loads(cluster.run(f"{LOGIN_HOST}\ncd /; {there} drmon jobs --json"))
    assert [job["jobId"] for job in listed] == [jobs["bob"]]
    assert "401" in cluster.run(f"! {there} {CURL} {URL}/api/v1/jobs 2>&1")
    scrape = f'{there} {CURL} -H "Authorization: Bearer $(</etc/prometheus/drmon/token)" {URL}'
    wait_for(lambda: all(f'owner="{user}"' in cluster.run(f"{scrape}/metrics") for user in USERS))


def test_a_user_gets_a_link_for_a_browser(cluster):
    said = cluster.run("drmon web 2>&1", "alice")
    assert f"{URL}/#login=" in said and "as alice" in said


@pytest.mark.parametrize("way", ["-p 1883", f"-p 8883 {TLS}", f"-p 8884 {TLS}", AS_NODE])
def test_a_user_cannot_publish_a_report(cluster, way):
    assert cluster.run(f"{PUBLISH} {AS_NODE} 2>&1") == "", "root on the node can"
    assert "rror" in cluster.run(f"! {PUBLISH} {way} 2>&1", "alice")


def test_a_user_can_read_no_key_and_their_own_agent_does_not_start(cluster):
    secrets = r"find /etc/{drmon,mosquitto,prometheus} \( -name '*.key' -o -name '*token' \)"
    assert len(cluster.run(f"{secrets} -readable").split()) > 5
    assert cluster.run(f"{secrets} -readable || true", "alice") == ""
    assert "Permission denied" in cluster.run("! timeout 60 drmon agent host 2>&1", "alice")


def test_doctor_notices_a_service_that_runs_another_program(cluster):
    other = "mkdir /tmp/other; cd /tmp/other; cp -a /usr/lib/drmon/{bin,pyvenv.cfg} ."
    said = cluster.run(f"{other}; ln -s /usr/lib/drmon/lib .; bin/python -m drmon doctor daemon")
    assert "runs the drmon in /usr/lib/drmon, and this one is in /tmp/other" in said
    # As when dpkg replaces the files, this moves their change time and no other.
    renewed = "chmod 644 /usr/lib/drmon/lib/*/site-packages/drmon/doctor/*.py"
    assert "has run since before" in cluster.run(f"{renewed}; drmon doctor daemon")

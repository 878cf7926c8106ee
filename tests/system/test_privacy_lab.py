"""`drmon up` with its defaults on a real Slurm, as an ordinary user meets it."""

import contextlib
import json
import re
import sys

import pytest

from drmon_schemas.codec import encode
from drmon_schemas.delivery import Batch
from drmon_schemas.task_ids import task_ranges
from tests.harness.labs.lost_mount import lost_mount
from tests.harness.labs.slurm import slurm_lab
from tests.harness.processes import DRMON, free_port
from tests.harness.reports import ended
from tests.harness.site import Site, Subscriber
from tests.harness.users import as_user
from tests.harness.waiting import need, wait_for

#: A script that prints each answer it gets, from before the daemon listens until it is stopped.
WATCHER = """
import sys, time, urllib.request
while True:
    for path in ("api/v1/jobs", "api/v1/events?after=0", "metrics"):
        try:
            print(urllib.request.urlopen(f"{sys.argv[1]}/{path}").read(), flush=True)
        except OSError:
            time.sleep(0.02)
"""


class Cluster(Site):
    def start_up(self):
        flags = ["--listen", f"0.0.0.0:{self.http_port}", "--state-dir", self.folder / "up"]
        self.up = self.start("up", [*DRMON, "up", *flags, "--interval", 0.5])
        wait_for(lambda: "is up" in self.up.output)
        self.remote_url = f"http://{self.address}:{self.http_port}"

    def as_lab(self, host, *command, **options):
        return self.lab.run(host, *as_user("lab"), *command, **options)

    def listed(self, host):
        url = self.url if host == "master" else self.remote_url
        jobs = json.loads(self.as_lab(host, *DRMON, "jobs", "--json", "--url", url))
        return sorted(job["jobId"] for job in jobs)

    def set_private(self, file, value):
        path = self.lab.folder / "etc" / file
        lines = [line for line in path.read_text().splitlines() if "PrivateData" not in line]
        path.write_text("\n".join([*lines, f"PrivateData={value}" if value else ""]) + "\n")
        self.lab.run("master", "scontrol" if file == "slurm.conf" else "sacctmgr", "reconfigure")

    def queued(self):
        return sorted(self.lab.run("lab@master", "squeue", "-h", "-o", "%i").split())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    need("mosquitto_sub", "mosquitto-clients")
    with (
        slurm_lab(conf="PrivateData=jobs", database=True) as lab,
        contextlib.closing(Cluster(tmp_path_factory.mktemp("privacy"), lab)) as site,
    ):
        site.roots = lab.sbatch("-J", "hush", "--wrap", "sleep 900", where="master")
        site.own = lab.sbatch("-J", "mine", "--wrap", "sleep 900")
        site.start_up()
        for job_id in (site.roots, site.own):
            site.job(job_id, jobState="RUNNING")
        yield site
        assert not [p.log_path for p in site.processes if "Traceback" in p.output]


def test_a_user_sees_what_squeue_shows_them_here_and_from_another_host(cluster):
    assert cluster.listed("master") == cluster.listed("node1") == cluster.queued() == [cluster.own]
    report = cluster.as_lab("master", *DRMON, "report", "--url", cluster.url)
    assert "Jobs that you may see" in report and "root" not in report
    script = (
        "import drmon; print(*(job.job_id for job in drmon.MonitoringSession().get_all_jobs()))"
    )
    python = ["env", f"DRMON_URL={cluster.remote_url}", sys.executable, "-c", script]
    assert cluster.as_lab("node1", *python).split() == [cluster.own]
    assert sorted(cluster.lab.run("node1", *python).split()) == [cluster.roots, cluster.own]


def test_from_another_host_only_a_fresh_credential_for_drmon_will_do(cluster):
    script = """if True:
        import subprocess, sys, urllib.request as u
        from drmon_bus.net import munge
        def status(credential):
            headers = {"Authorization": f"Munge {credential}"} if credential else {}
            try:
                return u.urlopen(u.Request(sys.argv[1], None, headers)).status
            except u.HTTPError as error:
                return error.code
        fresh = munge.credential()
        slurms = subprocess.check_output(["munge", "-s", "an RPC's hash"], text=True).strip()
        print(*map(status, [None, "MUNGE:made-up:", slurms, fresh, fresh]))
    """
    asked = cluster.lab.run("node1", sys.executable, "-c", script, f"{cluster.remote_url}/metrics")
    assert asked.split() == ["401", "401", "401", "200", "401"]


def test_a_link_from_another_host_is_that_users(cluster):
    link = cluster.as_lab("node1", *DRMON, "web", "--url", cluster.remote_url).strip()
    page, _, code = link.partition("#login=")
    script = """if True:
        import json, sys, urllib.request as u
        def ask(path, secret, method):
            headers = {"Authorization": f"Bearer {secret}"}
            return json.load(u.urlopen(u.Request(sys.argv[1] + path, None, headers, method=method)))
        session = ask("login/session", sys.argv[2], "POST")["secret"]
        print(*(job["jobId"] for job in ask("api/v1/jobs", session, "GET")["items"]))
    """
    assert cluster.lab.run("node2", sys.executable, "-c", script, page, code).split() == [
        cluster.own
    ]


def test_the_readmes_subscriber_gets_only_their_own(cluster):
    command = ["mosquitto_sub", "-v", "-t", "drmon/v1/default/jobs/+/+/state"]
    readme = Subscriber(cluster.start("readme", command, where="lab@master"))
    everything = cluster.start("all", ["mosquitto_sub", "-v", "-t", "#"], where="lab@master")
    wait_for(lambda: readme.raw() and "mine" in everything.output)
    for where, name in (("master", "hush-too"), ("lab@master", "mine-too")):
        job_id = cluster.lab.sbatch("-J", name, "--wrap", "true", where=where)
        cluster.job(job_id, jobState="DONE")
    wait_for(lambda: "mine-too" in readme.process.output and "mine-too" in everything.output)
    assert "hush" not in readme.process.output + everything.output


def test_a_user_can_neither_end_nor_charge_roots_job(cluster):
    batch = Batch(stream="x", first=1, time=1, records=[ended(cluster.roots, cpu=36e6)])
    topic = "drmon/v1/default/schedulers/made-up/records"
    cluster.as_lab("master", "mosquitto_pub", "-q", 1, "-t", topic, "-m", encode(batch).decode())
    wait_for(lambda: f"on {topic}" in cluster.up.output)
    job = cluster.job(cluster.roots)
    assert job["jobState"] == "RUNNING" and (job["cpuTime"] or 0) < 100


def test_a_simulation_works_beside_a_real_scheduler_and_strangers_can_be_refused(cluster):
    mqtt, http = free_port(), free_port()
    flags = ["--cluster", "simulated", "--state-dir", cluster.folder / "simulated"]
    flags += ["--listen", f"0.0.0.0:{http}", "--mqtt-listen", f"0.0.0.0:{mqtt}"]
    up = cluster.start("up", [*DRMON, "up", *flags, "--allow-anonymous", "false"])
    wait_for(lambda: "is up" in up.output)
    small = ["--hosts", 2, "--tasks", 8, "--waiting", 2, "--duration", 1, "--json"]
    totals = cluster.lab.run("master", *DRMON, "simulate", "--broker", f"127.0.0.1:{mqtt}", *small)
    assert json.loads(totals)
    status = json.loads(cluster.fetch("/api/v1/status", http)[1])
    assert [agent["system"] for agent in status["schedulers"]] == ["simulated"]
    subscribe = ["mosquitto_sub", "-h", cluster.address, "-p", mqtt, "-t", "#"]
    stranger = cluster.start("stranger", subscribe, where="node1")
    wait_for(lambda: "not authorised" in stranger.output)
    assert up.stop() == 0


def test_a_node_that_has_lost_a_mount_is_flagged_and_users_learn_only_totals(cluster):
    lab, reads = (
        cluster.lab,
        ["--mem=50", "-o", "/dev/null", "--wrap", lost_mount(cluster.lab, "node2")],
    )

    def suspicion():
        return cluster.get("machines/node2")["suspicion"]

    def fail(*users):
        job_ids = [lab.sbatch("-w", "node2", *reads, where=f"{user}@master") for user in users]
        return [cluster.job(job_id, jobState="FAILED")["jobId"] for job_id in job_ids]

    def as_owner(*command):
        return cluster.as_lab("master", *DRMON, *command, "--url", cluster.url)

    *own, other = fail("lab", "lab", "lab", "bob")
    assert suspicion() is None
    bobs = [other, *fail("bob")]
    assert set(wait_for(suspicion)["jobIds"]) == {*own, *bobs}
    assert cluster.get("machines/node1")["suspicion"] is None

    (seen,) = json.loads(as_owner("machines", "node2", "--json"))
    assert set(seen["suspicion"]["jobIds"]) == set(own)
    shown = as_owner("machines")
    assert shown.startswith("NODE ") and "node2: 5 jobs of 2 users failed here within" in shown
    topic = ["mosquitto_sub", "-C", 1, "-W", 30, "-t", "drmon/v1/default/machines/node2"]
    wait_for(lambda: json.loads(lab.run("bob@master", *topic))["suspicion"]["jobIds"] == bobs)
    first = json.loads(as_owner("why", own[0], "--json"))["findings"][0]
    assert (first["kind"], sorted(first["jobIds"])) == ("BAD_HOST", sorted(own))
    _, option, _ = first["advice"].split("`")
    cluster.job(lab.sbatch(option, *reads), jobState="DONE")

    lab.run("master", "scontrol", "update", "NodeName=node2", "State=DRAIN", "Reason=mount")
    wait_for(lambda: cluster.get("machines/node2")["drained"])
    assert suspicion()
    lab.run("master", "scontrol", "update", "NodeName=node2", "State=RESUME")
    wait_for(lambda: suspicion() is None)

    # The node is still broken, and now takes its share of an array.
    reads[-1] += " && sleep 2"
    array = lab.sbatch("--array=1-10", *reads)
    assert "tasks of one array failed here" in wait_for(suspicion, timeout=60)["summary"]
    cluster.job(array, jobState="FAILED")

    def lost_by_the_books():
        books = lab.run("master", "sacct", "-XnP", "-j", array, "-o", "JobID,NodeList")
        rows = re.findall(r"(?m)^\d+_(\d+)\|(node\d)$", books)
        return len(rows) == 10 and sorted(int(task) for task, node in rows if node == "node2")

    lost = wait_for(lost_by_the_books)
    findings = cluster.get(f"jobs/{array}/findings")["findings"]
    assert findings[0]["advice"].endswith("and keep off node2 with `--exclude=node2`.")
    (blame,) = (finding for finding in findings if finding["kind"] == "BAD_HOST")
    assert [number for part in task_ranges(blame["arrayTaskIds"]) for number in part] == lost


def test_a_nodes_allocated_memory_is_slurms(cluster):
    job_id = cluster.lab.sbatch("-N2", "-n3", "--mem-per-cpu=70", "--wrap", "sleep 900")
    cluster.job(job_id, jobState="RUNNING")
    rows = cluster.lab.run("master", "sinfo", "-Nh", "-O", "NodeList,AllocMem").splitlines()
    expected = {name: int(mib) * 2**20 for name, mib in map(str.split, rows)}
    assert all(expected.values())
    wait_for(
        lambda: {n: cluster.get(f"machines/{n}")["memoryAllocated"] for n in expected} == expected
    )
    cluster.lab.run("master", "scancel", job_id)
    wait_for(lambda: cluster.queued() == [cluster.own])


@pytest.mark.parametrize(("file", "value"), [("slurm.conf", "jobs"), ("slurmdbd.conf", "usage")])
def test_the_daemon_follows_slurms_privacy_settings_from_its_first_answer(cluster, file, value):
    both = [cluster.roots, cluster.own]
    cluster.set_private("slurm.conf", "")
    wait_for(lambda: cluster.queued() == both)
    wait_for(lambda: set(both) <= set(cluster.listed("master")))
    assert cluster.up.stop() == 0
    cluster.set_private(file, value)
    watcher = cluster.start(
        "watcher", [*as_user("lab"), sys.executable, "-c", WATCHER, cluster.url]
    )
    cluster.start_up()
    wait_for(
        lambda: (
            watcher.output.count("mine") > 20
            and cluster.get("status")["schedulers"][0]["currentAsOf"]
        )
    )
    watcher.kill()
    assert "hush" not in watcher.output
    assert cluster.roots not in cluster.listed("master")

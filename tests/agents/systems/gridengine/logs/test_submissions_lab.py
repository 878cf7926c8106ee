"""Submitted against current requests, from a real cell to a subscriber. The tests share one cell
and one daemon, and each starts the agent when its case calls for it.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.site import Site
from tests.harness.waiting import need, wait_for

ROOT = Path(__file__).parents[5]
MIB = 2**20
# The list that the docs give, so that each qalter here shows that it works.
ALLOWED = re.search(
    r"^jsv_allowed_mod +(\S+)$", (ROOT / "docs/batch-systems/gridengine.md").read_text(), re.M
)[1]
EVERYTHING = (
    *("-N", "a<b&c", "-wd", "/tmp", "-i", "/dev/null", "-e", "node1:/dev/null", "-A", "lab"),
    *("-P", "p1", "-p", "-5", "-js", "2", "-pe", "mp*", "2", "-hold_jid", "99999,nobody"),
    *("-a", "202001021200.30", "-dl", "203112011200", "-M", "a@b.example,c", "-m", "be", "-r", "y"),
    *("-q", "short.q,all.q@node1", "-masterq", "all.q", "-R", "y", "-notify", "-ac", "k=v"),
    *("-l", "h_rt=0:10:0,mf=1M,h=node1,h_vmem=500M", "-soft", "-l", "s_cpu=90", "-q", "all.q"),
)
# A site's JSV that is built on Grid Engine's own library.
POLICY = """#!/bin/bash
jsv_on_start() { :; }
jsv_on_verify() {
    case $(jsv_get_param N) in
        banned) jsv_reject "not here"; return ;;
        short) jsv_set_param l_hard h_rt=0:2:0,mf=1M,h=node1; jsv_set_param q_hard all.q@node1 ;;
        *) jsv_sub_add_param l_hard h_rt 120; jsv_set_param A policy ;;
    esac
    jsv_correct done
}
. /usr/share/gridengine/util/resources/jsv/jsv_include.sh
jsv_main
"""


class Cell:
    def __init__(self, lab, site):
        self.lab, self.site, self.agent = lab, site, None
        self.common = lab.folder / "root/default/common"
        self.jsv = Path(shutil.copy(ROOT / "deploy/gridengine/drmon-jsv", self.common))
        site.start_broker()
        self.wire = site.subscribe("drmon/v1/default/jobs/#")
        site.start_daemon()
        self.load("-Aprj", "p1", "name p1\noticket 0\nfshare 0\nacl NONE\nxacl NONE\n")
        lab.run("master", "qconf", "-au", "alice", "deadlineusers")
        # The agent runs there, on a mere submit host.
        lab.run("master", "qconf", "-dh", "node2")

    def load(self, flag, name, text):
        path = self.lab.folder / "tmp" / name
        path.write_text(text)
        self.lab.run("master", "qconf", flag, path)

    def use_jsv(self, url):
        text = self.lab.run("master", "env", "SGE_SINGLE_LINE=1", "qconf", "-sconf")
        text = re.sub(r"(?m)^jsv_url.*", f"jsv_url {url}", text)
        text = re.sub(r"(?m)^jsv_allowed_mod.*", f"jsv_allowed_mod {ALLOWED}", text)
        self.load("-Mconf", "global", text)

    def start_agent(self, *flags):
        command = ("agent", "scheduler", "--interval", "0.3", *flags)
        self.agent = self.site.start_service("agent", *command, where="node2")

    def stop_agent(self):
        if self.agent:
            assert self.agent.stop() == 0
        self.agent = None

    def alice(self, *command):
        return self.lab.run("alice@master", *command)

    def job(self, job_id, **expected):
        """The job in its latest event, once that has a template and these values."""

        def matching():
            jobs = [event["job"] for event in self.events(job_id)]
            assert jobs and jobs[-1]["current"], jobs
            assert {key: jobs[-1][key] for key in expected} == expected, jobs[-1]
            return jobs[-1]

        return wait_for(matching, f"job {job_id} to have {expected}")

    def altered(self, job_id, field):
        wait_for(lambda: field in changes(self.job(job_id)), f"a change of {field}")
        return self.job(job_id)

    def events(self, job_id):
        return [event for event in self.wire.messages(f"/{job_id}/state") if event]

    def accounted(self, *numbers):
        def lines():
            rows = (self.common / "accounting").read_text().splitlines()
            return {row.split(":")[5] for row in rows if row[0] != "#"}.issuperset(numbers)

        wait_for(lines, "accounting lines")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    need("perl", "perl-base")
    with gridengine_lab("hpc.example", nodes=2) as lab:
        site = Site(tmp_path_factory.mktemp("site"), lab)
        try:
            yield Cell(lab, site)
        finally:
            site.close()


@pytest.fixture
def cell(shared):
    yield shared
    shared.stop_agent()
    Path(f"{shared.jsv}.site").unlink(missing_ok=True)
    shared.lab.run("master", "qdel", "-f", "-u", "*", check=False)


def changes(job):
    found = {change["field"]: (change["old"], change["new"]) for change in job["alterations"]}
    assert len(found) == len(job["alterations"]), job["alterations"]
    return found


def test_a_qalter_before_and_after_the_start(cell):
    cell.use_jsv("none")
    early = cell.lab.qsub("-h", "-l", "h_rt=600", "true")
    cell.alice("qalter", "-l", "h_rt=900", early)
    stop = cell.lab.folder / "tmp/stop"
    script = f"until test -e {stop}; do sleep 0.1; done"
    requests = ("-l", "h_rt=600", "-soft", "-l", "h_rt=60")
    number = cell.lab.qsub("-h", "-N", "job", "-ac", "run=7", *requests, script)
    bound = cell.lab.qsub("-q", "short.q", "sleep", "300")
    cell.start_agent()
    cell.job(early, original="UNKNOWN", submitted=None, alterations=[])
    first = cell.job(number, jobState="QUEUED_HELD", original="KNOWN")
    assert first["submitted"] == first["current"]

    # The same request on the other XML path. The context shows when the agent has read it.
    cell.alice("qalter", "-l", "h_rt=0:10:0", number)
    cell.alice("qalter", "-ac", "step=2", number)
    context = {"run": "7", "step": "2"}
    cell.job(number, context=context, alterations=[], current=first["current"])

    cell.alice("qalter", "-l", "h_rt=300", number)
    lowered = {"wallclockLimit": (600, 300), "hard.h_rt": ("600", "300")}
    assert changes(cell.altered(number, "hard.h_rt")) == lowered
    assert cell.events(number)[-1]["event"] == "ATTRIBUTE_CHANGE"

    cell.alice("qrls", number)
    running = cell.job(number, jobState="RUNNING", jobSubState=None)
    assert changes(running) == lowered
    cell.job(bound, jobState="RUNNING", jobSubState=None)
    cell.lab.run("master", "qconf", "-mattr", "queue", "h_rt", "5000", "short.q")
    cell.alice("qalter", "-l", "h_rt=7200", number)
    wait_for(lambda: cell.job(number)["current"]["wallclockLimit"] == 7200, "the second qalter")
    event = cell.events(number)[-1]
    assert (event["event"], event["job"]["jobState"]) == ("ATTRIBUTE_CHANGE", "RUNNING")
    for job_id, limit in ((number, 300), (bound, 600)):
        job = cell.site.job(job_id)
        assert job["enforced"]["wallclockLimit"] == limit
        assert job["wallclockTime"] + job["wallclockRemaining"] == pytest.approx(limit, abs=3)

    stop.touch()
    cell.job(number, jobState="DONE")
    job = cell.site.job(number, submitted=first["submitted"], original="KNOWN", context=context)
    assert (job["current"]["hard"], job["current"]["soft"]) == ({"h_rt": "7200"}, {"h_rt": "60"})
    history = [a for a in job["alterations"] if a["field"] == "wallclockLimit"]
    assert [(a["old"], a["new"]) for a in history] == [(600, 300), (300, 7200)]
    assert job["submissionTime"] <= history[0]["when"] < history[1]["when"]


def test_a_qalter_that_makes_no_new_version_does_not_pass_for_the_submission(cell):
    cell.use_jsv("none")
    options = {
        "priority": ("-p", "-7"),
        "accountingId": ("-A", "other"),
        "workingDirectory": ("-wd", "/"),
        "outputPath": ("-o", "/tmp/out"),
        "email": ("-M", "bob"),
        "emailOnTerminated": ("-m", "e"),
    }
    own = ("-h", "-cwd", "-M", "eve", "-l", "h_rt=60", "true")
    untouched, numbers = cell.lab.qsub(*own), {field: cell.lab.qsub(*own) for field in options}
    for field, number in numbers.items():
        cell.alice("qalter", *options[field], number)
    cell.start_agent()
    cell.job(untouched, original="KNOWN", alterations=[])
    for field, number in numbers.items():
        job = cell.job(number, original="PARTLY_KNOWN", alterations=[])
        assert job["submitted"][field] is None and job["current"][field]
        assert (job["submitted"]["wallclockLimit"], job["submitted"]["jobName"]) == (60, "true")


def test_the_whole_template_is_rebuilt_for_a_job_altered_before_the_first_poll(cell):
    cell.use_jsv(cell.jsv)
    secrets = ("-v", "OMP_NUM_THREADS=2,TOKEN=hunter2", "sleep", "0")
    twin, held, altered = (cell.lab.qsub("-h", *EVERYTHING, *secrets) for _ in range(3))
    quiet = cell.lab.qsub("-h", "-p", "-1", "true", "hunter2")
    cell.alice("qhold", held)
    cell.alice("qalter", "-l", "h_rt=900,h_vmem=1G", "-N", "new", "-a", "202002021200", altered)
    cell.alice("qalter", "-q", "all.q", "-soft", "-l", "s_cpu=0:1:30", altered)
    # Grid Engine does not count these as a new version of the job.
    cell.alice("qalter", "-p", "-7", "-A", "other", "-o", "/tmp/out", "-wd", "/", quiet)
    cell.start_agent("--show-arguments", "sleep", "--show-environment", "OMP_*")

    template = cell.job(twin, original="KNOWN", alterations=[])["submitted"]
    start, deadline = (
        float(cell.lab.run("master", "env", "-i", "date", "+%s", "-d", text))
        for text in ("2020-01-02 12:00:30", "2031-12-01 12:00")
    )
    expected = {
        "remoteCommand": "sleep",
        "args": ["0"],
        "jobEnvironment": {"OMP_NUM_THREADS": "2"},
        "workingDirectory": "/tmp",
        "outputPath": "/dev/null",
        "errorPath": "/dev/null",
        "accountingId": "lab",
        "project": "p1",
        "priority": -5,
        "minSlots": 2,
        "maxSlots": 2,
        "dependencies": ["99999", "nobody"],
        "startTime": start,
        "deadlineTime": deadline,
        "email": ["a@b.example", "c"],
        "emailOnStarted": True,
        "rerunnable": True,
        "wallclockLimit": 600,
        "virtualMemoryLimit": 1000 * MIB,
        "soft": {"s_cpu": "90"},
    }
    assert {key: template[key] for key in expected} == expected

    recorded = template | {"args": None, "jobEnvironment": None}
    cell.job(held, original="KNOWN", submitted=recorded, alterations=[])
    job = cell.job(altered, original="KNOWN", submitted=recorded)
    assert changes(job) == {
        "wallclockLimit": (600, 900),
        "virtualMemoryLimit": (1000 * MIB, 2048 * MIB),
        "jobName": ("a<b&c", "new"),
        "queueName": ("short.q,all.q@node1.hpc.example", "all.q"),
        "startTime": (start, start + 31 * 86400 - 30),
        "hard.h_rt": ("600", "900"),
        "hard.h_vmem": ("500M", "1G"),
        "hard.hostname": ("node1.hpc.example", None),
        "hard.mem_free": ("1M", None),
    }
    assert changes(cell.job(quiet, original="KNOWN")) == {
        "priority": (-1, -7),
        "accountingId": ("sge", "other"),
        "outputPath": ("/dev/null", "/tmp/out"),
        "workingDirectory": (None, "/"),
    }
    published = json.dumps(cell.wire.raw())
    assert "hunter2" not in published + (cell.common / "drmon-originals").read_text()


def test_no_way_of_submitting_looks_like_an_alteration(cell):
    cell.use_jsv(cell.jsv)
    defaults = cell.common / "sge_request"
    defaults.write_text("-l h_rt=1:00:00,s_rt=infinity -A site\n")
    ways = {
        "KNOWN": [
            ("-pe", "mpi", "2-4", "-l", "h_cpu=10"),
            ("-pe", "mpi", "2-"),
            ("-t", "1-9:2", "-tc", "2", "-l", "h=node1|node2,a=lx*"),
            ("-wd", "/tmp/\udce9 \"'<&>", "-o", "node1:/a,node2:/b", "-m", "n"),
        ],
        "PARTLY_KNOWN": [
            ("-pe", "mpi", "8,2-4", "-l", "h_vmem=1G"),
            ("-r", "n"),
            ("-wd", "/tmp/a\nBEGIN"),
        ],
    }
    command = ("psql", "BEGIN\nBEGIN\nSTART\nQUIT\n")
    numbers = {cell.lab.qsub("-h", *way, *command): key for key in ways for way in ways[key]}
    defaults.unlink()
    # A hold raises the version, so that the whole template has to be rebuilt.
    cell.alice("qhold", *numbers)
    cell.start_agent()
    for number, original in numbers.items():
        job = cell.job(number, original=original, alterations=[])
        for key, value in job["submitted"].items():
            assert value == job["current"][key] or (value is None and original != "KNOWN"), key


def test_a_job_that_no_poll_saw_has_its_original(cell):
    cell.use_jsv(cell.jsv)
    # The agent saves its position in the accounting file.
    cell.start_agent()
    cell.job(cell.lab.qsub("-h", "true"))
    cell.stop_agent()
    plain = cell.lab.qsub(*EVERYTHING, "true")
    array = cell.lab.qsub("-t", "2", "-l", "h=node1*|node2*,s_rt=infinity,mf=1.5M", "true")
    altered = cell.lab.qsub("-h", "-l", "h_rt=600,h_cpu=50", "true")
    cell.alice("qalter", "-l", "h_rt=900", "-h", "U", altered)
    cell.accounted(plain, array, altered)
    cell.start_agent()
    job = cell.job(altered, jobState="DONE")
    assert job["submitted"]["outputPath"] == "/dev/null"
    assert changes(job) == {
        "wallclockLimit": (600, 900),
        "hard.h_rt": ("600", "900"),
        "hard.h_cpu": ("50", None),
    }
    assert cell.job(plain, jobState="DONE", alterations=[])["submitted"]["priority"] == -5
    assert cell.job(f"{array}.2", jobState="DONE", alterations=[])["submitted"]["hard"]


def test_a_sites_own_jsv_decides_and_its_changes_are_the_original(cell):
    cell.use_jsv(cell.jsv)
    policy = Path(f"{cell.jsv}.site")
    policy.write_text(POLICY)
    policy.chmod(0o755)
    refusal = cell.lab.run("alice@master", "sh", "-c", "qsub -b y -N banned true 2>&1", check=False)
    assert "not here" in refusal
    short = cell.lab.qsub("-h", "-N", "short", "true")
    number = cell.lab.qsub("-h", "-l", "h_rt=600,mf=1M", "true")
    cell.alice("qhold", short)
    cell.alice("qalter", "-l", "h_rt=900,mf=1M", number)
    cell.start_agent()
    job = cell.job(short, original="PARTLY_KNOWN", alterations=[])
    assert job["submitted"]["queueName"] == "all.q@node1.hpc.example"
    job = cell.job(number, original="KNOWN")
    assert changes(job) == {"wallclockLimit": (120, 900), "hard.h_rt": ("120", "900")}
    assert job["submitted"]["accountingId"] == "policy"


def test_a_job_is_accepted_when_the_file_cannot_be_written(cell):
    cell.use_jsv(cell.jsv)
    file = cell.common / "drmon-originals"
    file.touch()
    file.chmod(0o444)
    number = cell.lab.qsub("-h", "-l", "h_rt=600", "true")
    file.unlink()
    cell.alice("qalter", "-l", "h_rt=900", number)
    cell.start_agent()
    cell.job(number, original="UNKNOWN", submitted=None)
    log = (cell.lab.folder / "spool/qmaster/messages").read_text()
    assert f"drmon-jsv does not record jobs: cannot open {file}: Permission denied" in log

"""Ordinary users beside a host agent that has only its unit's account and capabilities."""

import contextlib
import json
import os
import re
import shlex
import sqlite3
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest

from tests.harness.host.gridengine_work import (
    WORK,
    release,
    script,
    self_measured,
)
from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.labs.slurm import slurm_lab
from tests.harness.processes import DRMON
from tests.harness.site import Site
from tests.harness.system.units import directives
from tests.harness.users import as_user
from tests.harness.waiting import wait_for

AGENT_UID = 42423
NAMED = directives("drmon-host-agent.service")["AmbientCapabilities"].lower().split()
CAPS = ",".join(["-all", *(name.replace("cap_", "+") for name in NAMED)])
AS_THE_UNIT = ["setpriv", f"--reuid={AGENT_UID}", f"--regid={AGENT_UID}", "--clear-groups"]
AS_THE_UNIT += [f"--{kind}={CAPS}" for kind in ("inh-caps", "ambient-caps", "bounding-set")]
AS_THE_UNIT += ["--no-new-privs"]
HIDEPID = ["unshare", "-m", "sh", "-c", 'mount -t proc -o hidepid=2 proc /proc && exec "$@"', "-"]
AWKWARD = "=cmd|' /C x'!A0 \"q\" \\ \n\x1b[2J\x9b #/+/ '); DROP TABLE jobs; -- %s {0} [red]<b>"


def tasks_on(lab, host):
    return json.loads(lab.run(host, *AS_THE_UNIT, *DRMON, "agent", "host", "--once"))["tasks"]


class TestGridEngine:
    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls):
        with gridengine_lab(nodes=1) as cell:
            yield cell

    @pytest.fixture
    def site(self, lab, tmp_path):
        with contextlib.closing(Site(tmp_path, lab)) as site:
            site.start_broker()
            site.daemon = site.start_daemon()
            site.state = lab.folder / tmp_path.name
            site.state.mkdir(0o755)
            os.chown(site.state, AGENT_UID, AGENT_UID)
            yield site
            assert not [p.log_path for p in site.processes if "Traceback" in p.output]

    def start_agent(self, site, *around):
        flags = ["--broker", site.broker_url, "--state-dir", site.state, "--interval", 0.2]
        command = [*around, *AS_THE_UNIT, *DRMON, "agent", "host", *flags]
        agent = site.start("host", command, where="node1", umask=0o077)
        wait_for(lambda: site.get("machines/node1")["hasAgent"], "the host agent")
        return agent

    @pytest.mark.parametrize("around", [[], HIDEPID], ids=["plain", "hidepid"])
    def test_the_units_capabilities_give_every_figure(self, lab, site, around):
        agent = self.start_agent(site, *around)
        (process,) = psutil.Process(agent.popen.pid).children()
        status = Path(f"/proc/{process.pid}/status").read_text()
        assert int(re.search(r"CapEff:\s+(\w+)", status)[1], 16).bit_count() == len(NAMED)
        assert set(process.uids()) == {AGENT_UID}
        assert ("hidepid" in Path(f"/proc/{process.pid}/mounts").read_text()) == bool(around)

        home, name = lab.folder / "home/alice", site.state.name
        writing = WORK.replace("(work", "head -c 5000000 /dev/zero >$1.out\n(work")
        job_id = lab.qsub(script(lab, "work", writing), home / name)
        spent = self_measured(home, name) + self_measured(home, f"{name}-daemon")

        def measured():
            job = site.job(job_id, jobOwner="alice")
            assert job["cpuTime"] == pytest.approx(spent, rel=0.05, abs=0.1)
            assert job["writtenBytes"] == pytest.approx(5_000_000, rel=0.05)
            return job

        job = wait_for(measured)
        assert job["memory"] > 0 and job["processes"] >= 2
        assert "CAP_" not in agent.output and "hidepid" not in agent.output
        release(home, f"{name}-daemon")
        release(home, name)

    def test_a_job_that_names_anothers_is_charged_to_itself(self, lab, site):
        self.start_agent(site)
        hers = lab.qsub("sleep", 300)
        site.job(hers, jobOwner="alice")
        work, home = script(lab, "work", WORK), lab.folder / "home/bob"
        posing = ["env", f"JOB_ID={hers}", "USER=alice", "LOGNAME=alice", work, home / "posing"]
        his = lab.qsub(*posing, where="bob@master")
        spent = self_measured(home, "posing") + self_measured(home, "posing-daemon")
        wait_for(lambda: site.job(his, jobOwner="bob")["cpuTime"] > 0.9 * spent)
        assert site.job(hers)["cpuTime"] < 0.1 < spent
        lab.run("master", "qdel", hers, his)

    def test_a_users_process_cannot_pass_for_the_execd(self, lab, site):
        # On a host with no live execd, the agent looks for one among the processes.
        spool = lab.folder / "home/bob/spool"
        commands = f"""
            mkdir -p {spool}/active_jobs/77.1 && cd {spool} && cp /bin/sleep sge_execd
            cp /bin/sleep sge_shepherd; ./sge_shepherd 300 & echo $! >active_jobs/77.1/pid
            echo job_owner=alice >active_jobs/77.1/config && echo 20000 >active_jobs/77.1/addgrpid
            echo $$ >execd.pid && exec ./sge_execd 300
        """
        site.start("bob", ["sh", "-ec", commands], where="bob@master")
        wait_for(lambda: lab.run("master", "pgrep", "-xu", "bob", "sge_execd", check=False))
        assert tasks_on(lab, "master") == []

    def test_a_local_job_is_its_callers_and_the_state_is_closed(self, lab, site):
        self.start_agent(site)
        run = [*DRMON, "run", "--state-dir", site.state, "--name"]
        lab.run("node1", *as_user("alice"), *run, "hers", "true")
        lab.run("node1", *as_user("bob"), "env", "USER=alice", "LOGNAME=alice", *run, "his", "true")
        wait_for(lambda: len(site.get("jobs?queue=local")["items"]) == 2)
        jobs = site.get("jobs?queue=local")["items"]
        assert {job["jobName"]: job["jobOwner"] for job in jobs} == {"hers": "alice", "his": "bob"}
        usable = ["(", "-readable", "-o", "-writable", ")", "-printf", "%P\\n"]
        found = lab.run("bob@node1", "find", site.state, "-mindepth", 1, *usable, check=False)
        assert found.split() == ["host.sock"]

    def test_an_awkward_name_and_path_stay_text(self, lab, site):
        wire = site.subscribe("drmon/#")
        self.start_agent(site)
        folder = lab.folder / "home/alice" / AWKWARD
        folder.mkdir(parents=True)
        run = [*DRMON, "run", "--state-dir", site.state, f"--name={AWKWARD}", "--", "echo", AWKWARD]
        lab.run("node1", *as_user("alice"), "env", "-C", folder, *run)
        (job,) = wait_for(lambda: site.get("jobs?state=DONE")["items"])
        job_id = job["jobId"]

        topic = f"drmon/v1/default/jobs/alice/{job_id}/state"
        assert wait_for(lambda: wire.messages(topic))[0]["job"]["jobName"] == AWKWARD
        assert all(re.fullmatch(r"[\w/.@-]+", topic) for topic, _ in wire.raw())

        site.start_prometheus()
        assert wait_for(lambda: site.promql("drmon_job_info", "name", "owner")).keys() >= {
            (AWKWARD, "alice")
        }

        site.daemon.stop()
        with contextlib.closing(sqlite3.connect(site.folder / "daemon/store.sqlite")) as store:
            assert (job_id,) in store.execute("SELECT job_id FROM jobs").fetchall()
        site.start_daemon()
        assert site.get(f"jobs?owner={quote(AWKWARD)}")["items"] == []

        def cli(*args):
            return lab.run("master", *DRMON, *args, "--url", site.url)

        asked = json.loads(cli("job", job_id, "--json"))["current"]
        assert (asked["jobName"], asked["args"]) == (AWKWARD, [AWKWARD])
        assert asked["workingDirectory"] == str(folder)
        watch = site.start("watch", [*DRMON, "watch", "--after", 0, "--url", site.url])
        wait_for(lambda: "DONE" in watch.output)
        shown = [cli("job", job_id, "--long"), cli("jobs", "--all"), watch.output]
        assert all("=cmd|" in text for text in shown) and "[red]<b>" in shown[0]
        logs = [p.output for p in site.processes if re.search("daemon|host", p.log_path.name)]
        for text in shown + logs:
            assert text.replace("\n", "").isprintable() and not re.search(r"^\S*\[2J", text, re.M)


def test_a_slurm_job_cannot_pose_as_another_by_title_or_environment():
    # Without cgroups, the processes are all that the agent has to go by.
    with slurm_lab(cgroup="none") as lab:
        home = lab.folder / "home"
        idle = lab.sbatch("-w", "node1", "--mem=10", "--wrap", "sleep 300")
        (home / "work").write_text(WORK)
        title = shlex.quote(f"slurmstepd: [{idle}.0]")
        (home / "posing").write_text(
            f"#!/bin/bash\ncd {home}; cp /bin/bash slurmstepd\n"
            f"export SLURM_JOB_ID={idle} SLURM_JOBID={idle} SLURM_STEP_ID=0 SLURM_PROCID=7\n"
            f"(exec -a {title} ./slurmstepd <<<'bash work busy; :')\n"
        )
        posing = lab.sbatch("-w", "node1", "--mem=10", home / "posing")
        spent = self_measured(home, "busy")
        assert f"[{idle}.0]" in lab.run("node1", "ps", "-u", "lab", "-o", "args")
        used = {(t["jobId"], t["taskId"]): t["cpuTime"] for t in tasks_on(lab, "node1")}
        assert used.keys() == {(idle, "batch.0"), (posing, "batch.0")}
        assert used[idle, "batch.0"] < 0.1 < 0.9 * spent < used[posing, "batch.0"]

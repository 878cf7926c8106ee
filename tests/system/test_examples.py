"""The programs in examples/, on a real cell."""

import contextlib
import email
import email.policy
import sys
from pathlib import Path

from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.site import Site
from tests.harness.waiting import wait_for

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_examples_run_on_a_real_cell(tmp_path):
    with gridengine_lab(nodes=1) as lab, contextlib.closing(Site(tmp_path, lab)) as site:
        site.start_broker()
        site.start_daemon()
        site.start_service("scheduler", "agent", "scheduler", "--interval", "0.5")
        wait_for(lambda: site.get("machines")["items"])
        mailer = [EXAMPLES / "end_of_job_mail.py", site.address, site.mqtt_port, tmp_path]
        site.start("mailer", [sys.executable, *mailer])

        qsub = ["setpriv", "--reuid", "alice", "--regid", "alice", "--clear-groups", "qsub"]
        qsub += ["-terse", "-h", "-b", "y", "-o", "/dev/null", "-j", "y", "-l", "h_rt=600"]
        command = [sys.executable, EXAMPLES / "submit_and_wait.py", *qsub, "-ac", "run=7", "true"]
        tool = site.start("tool", command, env={"DRMON_URL": site.url})
        site.job(1, jobState="QUEUED_HELD", original="KNOWN")
        lab.run("alice@master", "qalter", "-l", "h_rt=300", "1")
        wait_for(lambda: site.job(1)["alterations"])
        assert tool.popen.poll() is None
        lab.run("alice@master", "qrls", "1")
        assert tool.popen.wait(40) == 0 and tool.output.startswith("1 DONE None CPU seconds: 0.")

        (path,) = wait_for(lambda: list(tmp_path.glob("*.eml")))
    mail = email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
    assert (mail["To"], mail["Subject"]) == ("alice", "Job 1 DONE")
    for line in (
        "Submitted:   h_rt=600",
        "Last asked:  h_rt=300",
        "wallclockLimit: submitted 600 s, last 300 s",
        "Context:     run=7",
        "cpuTime: 0 s",
    ):
        assert line in mail.get_content().splitlines()

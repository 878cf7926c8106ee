"""`drmon doctor` against real services, sound and broken."""

import contextlib
import itertools
import re
import signal
import time

from drmon_daemon.ingest.intake import TICK
from tests.harness.daemon.scraping import scrape
from tests.harness.gridengine.idle_cell import cell_with_no_qmaster
from tests.harness.labs.gridengine import gridengine_lab
from tests.harness.processes import DRMON, drmon
from tests.harness.reports import running
from tests.harness.secured import Secured
from tests.harness.senders import Host, Scheduler
from tests.harness.site import Site
from tests.harness.system.clocks import Clock
from tests.harness.system.doctor import doctor, findings
from tests.harness.waiting import need, wait_for


def test_no_broker_then_no_daemon_then_all_well(site):
    assert "Connection refused start the broker" in doctor(site, status=1)["broker"]
    site.start_broker()
    assert doctor(site, status=0)["daemon"].startswith("warn none is up")
    daemon = site.start_daemon()
    found = doctor(site, status=0)
    assert [found[check][:2] for check in ("settings", "broker", "ACL", "daemon", "clock")] == [
        "ok"
    ] * 5
    assert "same --cluster" in doctor(site, "host", "--cluster", "other", status=0)["daemon"]
    assert site.get("machines")["items"] == [] and "WARNING" not in daemon.output


def test_bad_settings_state_and_commands(site):
    site.start_broker()
    (site.folder / "drmon.toml").write_text("intervall = 3")
    found = doctor(site, "host", "--config", site.folder / "drmon.toml", status=1)
    assert "did you mean interval?" in found["settings"]
    done = drmon(
        "doctor", "daemon", "--broker", site.broker_url, "--state-dir", site.folder / "drmon.toml/x"
    )
    assert findings(done.stdout)["state"].startswith("FAIL")
    assert "SGE_ROOT" in doctor(site, "scheduler", status=1)["commands"]
    found = doctor(site, "scheduler", status=1, env=cell_with_no_qmaster(site.folder))
    assert found["commands"].startswith("FAIL") and "qmaster" in found["commands"]


def test_the_daemons_tokens_and_certificate_and_whether_it_is_up(site):
    def check(status, **settings):
        env = {f"DRMON_{name.upper()}": str(value) for name, value in settings.items()}
        return doctor(site, "daemon", status=status, env=env)

    token = site.folder / "token"
    site.start_broker()
    found = check(1, http_token_file=token)
    assert found["HTTP"].startswith(f"FAIL --http-token-file: cannot read {token}")
    assert found["daemon"].startswith("warn none is up")
    site.start_daemon()
    token.write_text("x" * 16)
    token.chmod(0o644)
    found = check(0, http_token_file=token, listen="0.0.0.0:9931")
    assert (
        found["HTTP"]
        == "warn logins cross the network unencrypted run drmon daemon with --http-cert-file"
    )
    assert found["secrets"].endswith(f"chmod o-r {token}") and found["daemon"].startswith("ok")


def test_a_clock_that_is_off(site):
    site.start_broker()
    site.start_daemon()
    command = [need("faketime", "faketime"), "-f", "-1h", *DRMON, "doctor", "host"]
    late = site.start(
        "doctor", [*command, "--broker", site.broker_url], env={"DONT_FAKE_MONOTONIC": "1"}
    )
    late.popen.wait(40)
    assert re.match(r"warn it is 3(599|600) s behind", findings(late.output)["clock"])


def test_a_job_that_its_hosts_agent_cannot_measure(site):
    site.start_broker()
    clock, listen = Clock(site.folder / "clock"), f"127.0.0.1:{site.http_port}"
    site.start_service("daemon", "daemon", "--listen", listen, env=clock.environment)
    wait_for(lambda: site.fetch("/readyz")[0] == 200)
    Scheduler(site).send(running())
    site.job("1", jobState="RUNNING")
    host, steps = Host(site), itertools.count(0, 50)

    def noticed():
        clock.set(next(steps))
        host.sample(interval=100)
        time.sleep(TICK)
        return scrape(site).get('drmon_machine_unmeasured_jobs{machine="node1"}') == 1

    wait_for(noticed)
    found = doctor(site, "host", "--name", "node1", status=0)["measuring"]
    assert found.startswith("warn the agent on node1 cannot measure 1 running job")


def test_logins_and_acls(site):
    secured = Secured(site)
    site.start_daemon(*secured.flags("drmon-daemon"))
    node1 = secured.flags("node1")
    assert doctor(site, "host", "--name", "node1", *node1, status=0)["daemon"].startswith("ok")
    assert doctor(site, "daemon", *secured.flags("drmon-daemon"), status=0)["ACL"].startswith("ok")
    assert "hosts/node2/" in doctor(site, "host", "--name", "node2", *node1, status=1)["ACL"]
    assert "--ca-file" in doctor(site, "host", *node1[2:], status=1)["broker"]

    node1[-1].chmod(0o644)
    lines = ["pattern read drmon/v1/+/receipts", "topic readwrite drmon/v1/+/reservations"]
    secured.set_acl(dict.fromkeys([*lines, "topic write drmon/v1/+/hosts/+/status"], "#"))
    secured.broker.signal(signal.SIGHUP)
    wait_for(lambda: "Reloading config" in secured.broker.output)
    found = doctor(site, "host", "--name", "node1", *node1, status=1)
    assert "did not answer" in found["daemon"] and "chmod o-r" in found["secrets"]
    found = doctor(site, "daemon", *secured.flags("drmon-daemon"), status=1)
    assert "under drmon/v1/default/reservations/-/, drmon/v1/default/hosts/ compare" in found["ACL"]


def test_on_a_cell_without_privileges(tmp_path):
    # The doctor keeps the one capability that it needs to reach the tests' Python.
    caps = ["--inh-caps", "+dac_read_search", "--ambient-caps", "+dac_read_search"]
    as_bob = ["setpriv", "--reuid", "bob", "--regid", "bob", "--clear-groups", *caps]
    with gridengine_lab(nodes=1) as lab, contextlib.closing(Site(tmp_path, lab)) as site:
        site.start_broker()
        lab.run("master", "qconf", "-dh", "node1")
        flags = ["--broker", site.broker_url, "--state-dir", lab.folder / "home/bob"]
        found = findings(lab.run("node1", *as_bob, *DRMON, "doctor", *flags))
    assert "listed 0 jobs and 1 machines" in found["commands"]
    assert found["tasks"].startswith("ok 0 running on node1")
    assert (
        found["privileges"].startswith("warn") and "give it CAP_SYS_PTRACE;" in found["privileges"]
    )
    assert "admin host" in found["slots"] and "as any host" in found["ACL"]
    assert "no TLS" in found["broker"]

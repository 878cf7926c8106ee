"""The shipped TLS configuration and ACLs on real Mosquitto."""

import signal
import subprocess

import psutil
import pytest

from tests.harness.past import one_job_batch, write_trace
from tests.harness.processes import drmon
from tests.harness.reports import blocked_task, running, waiting
from tests.harness.secured import Authority, Secured
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import need, wait_for

PREFIX = "drmon/v1/default/"
SECRET = "s3cret #1 ü"


def start_host(site, name, *flags):
    return site.start_service(name, "agent", "host", "--name", name, "--interval", 0.2, *flags)


def run_a_job(site, host):
    assert drmon("run", "--state-dir", site.folder / host, "--", "true").returncode == 0
    newest = wait_for(lambda: site.get("jobs?limit=1")["items"])[0]
    return site.job(newest["jobId"], jobState="DONE")


def test_each_login_writes_and_reads_only_its_own(site):
    secured = Secured(site)
    daemon = site.start_daemon(*secured.flags("drmon-daemon"))
    logins = ("drmon-daemon", "node2", "alice", "drmon-observer")
    seen = {login: secured.subscribe(login) for login in logins}
    agent = start_host(site, "node1.example", *secured.flags("node1.example"))
    wait_for(lambda: site.get("machines/node1.example")["hasAgent"])
    run_a_job(site, "node1.example")

    site.publish = lambda topic, payload: secured.publish("drmon-scheduler", topic, payload)
    Scheduler(site).send(running("1", job_owner="bob"), running("2", job_owner="alice"))
    site.publish = lambda topic, payload: secured.publish("node1", topic, payload)
    Host(site, "node1").sample(blocked_task("1", "bob"), blocked_task("2", "alice"))
    forbidden = {
        "node2": ["hosts/node1.example/usage", "schedulers/node2/records", "daemon/status"],
        "drmon-scheduler": ["hosts/node1.example/records", "receipts/schedulers/head"],
        "alice": ["hosts/alice/records", "machines/node2", "reservations/1"],
        "drmon-observer": ["receipts/hosts/node2"],
    }
    for login, topics in forbidden.items():
        for topic in [*topics, f"jobs/{login}/1/state"]:
            secured.publish(login, PREFIX + topic, b'"forged"')
    secured.publish("node2", f"{PREFIX}hosts/node2/last", b'"allowed"')
    wait_for(lambda: "allowed" in seen["drmon-daemon"].messages())
    assert "forged" not in seen["drmon-daemon"].messages()

    def topics(login):
        return {topic.removeprefix(PREFIX) for topic, _ in seen[login].raw()}

    own = {"jobs/alice/2/state", "jobs/alice/2/findings"}
    wait_for(lambda: {"jobs/bob/1/state", "jobs/bob/1/findings", *own} <= topics("drmon-observer"))
    wait_for(lambda: topics("alice") == {"daemon/status", *own})
    wait_for(lambda: topics("node2") == {"daemon/status", "hosts/node2/last"})
    assert not [topic for topic in topics("drmon-observer") if topic.startswith("hosts/")]
    assert "ERROR" not in daemon.output + agent.output


def test_only_the_scheduler_agents_login_imports_or_reads_the_receipts(site):
    secured = Secured(site)
    site.start_daemon(*secured.flags("drmon-daemon"))
    others = {login: secured.subscribe(login) for login in ("node2", "alice", "drmon-observer")}
    for login in others:
        for sender in ("schedulers/head", f"hosts/{login}"):
            secured.publish(login, f"{PREFIX}{sender}/history", one_job_batch("refused"))
    write_trace(trace := site.folder / "trace.swf", 3, 1_700_000_000)
    flags = "--broker", site.broker_url, "--state-dir", site.folder, "--name", "node2"
    result = drmon("import", "swf", trace, *flags, *secured.flags("drmon-scheduler"))
    assert result.returncode == 0, result.stderr
    assert sorted(job["jobId"] for job in site.get_all("history")) == ["1", "2", "3"]
    secured.publish("drmon-daemon", f"{PREFIX}daemon/status", b'"last"')
    for subscriber in others.values():
        wait_for(lambda each=subscriber: "last" in each.messages())
        assert not [topic for topic, _ in subscriber.raw() if "/receipts/" in topic]


def test_passwords_come_from_files_and_show_nowhere(site):
    secured = Secured(site, {"drmon-daemon": SECRET, "node1": SECRET})
    password = site.folder / "password"
    flags = ["--ca-file", secured.ca.pem, "--password-file"]
    (site.folder / "saved on Windows").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    daemon = site.start_daemon(*flags, site.folder / "saved on Windows")
    password.write_text("wrong-word\n")
    agent = start_host(site, "node1", *flags, password)
    wait_for(lambda: "it refused the login node1; check" in agent.output)
    password.write_text(f"{SECRET}\n")
    wait_for(lambda: site.get("machines/node1")["hasAgent"])
    run_a_job(site, "node1")
    for service in (daemon, agent):
        process = psutil.Process(service.popen.pid)
        shown = f"{service.output} {process.cmdline()} {process.environ()}"
        assert "s3cret" not in shown and "wrong-word" not in shown


def test_a_connection_that_fails_names_its_cause(site):
    secured, other = Secured(site), Authority(site.folder, "other")
    pem, key = other.issue("c")
    port = site.mqtt_port
    cases = {
        "its certificate is not trusted (": ["--ca-file", other.pem],
        "Hostname mismatch": ["--ca-file", secured.ca.pem, "--broker", f"mqtts://localhost:{port}"],
        "check --cert-file": ["--ca-file", secured.ca.pem, "--cert-file", pem, "--key-file", key],
    }
    agents = {
        text: start_host(site, f"n{i}", *flags) for i, (text, flags) in enumerate(cases.items())
    }
    site.broker_url = f"mqtt://127.0.0.1:{port}"
    agents["check if it needs mqtts://"] = start_host(site, "plain")
    for text, agent in agents.items():
        wait_for(lambda t=text, a=agent: t in a.output, text)
        assert "connected to" not in agent.output and "Traceback" not in agent.output


def test_a_publish_that_the_acl_drops_is_reported_and_nothing_is_lost(site):
    secured = Secured(site)
    secured.set_acl(
        {"readwrite drmon/v1/+/jobs": "read drmon/v1/+/jobs", "hosts/%u/+": "hosts/%u/status"}
    )
    secured.broker.signal(signal.SIGHUP)
    wait_for(lambda: "Reloading config" in secured.broker.output)
    daemon = site.start_daemon(*secured.flags("drmon-daemon"))
    observer = secured.subscribe("drmon-observer")
    agent = start_host(site, "n", *secured.flags("n"))
    wait_for(lambda: f"the broker drops what is published on {PREFIX}hosts/n/usage" in agent.output)
    assert drmon("run", "--state-dir", site.folder / "n", "--", "true").returncode == 0

    site.publish = lambda topic, payload: secured.publish("drmon-scheduler", topic, payload)
    scheduler, numbers = Scheduler(site), iter(range(1, 10**6))

    def after_another_job(status):
        scheduler.send(waiting(str(next(numbers))))
        return site.fetch("/readyz") == status

    wait_for(lambda: after_another_job((503, "the broker drops these topics: jobs\n")))
    assert 'drmon_broker_denied{topics="jobs"} 1.0' in site.fetch("/metrics")[1]
    assert "the broker drops" in daemon.output and not observer.messages("/state")

    secured.set_acl({})
    secured.broker.signal(signal.SIGHUP)
    wait_for(lambda: after_another_job((200, "ok\n")))
    wait_for(lambda: observer.messages("/alice/1/state"), "the first job's topic to be restored")
    wait_for(lambda: site.get("jobs?state=DONE")["items"], "the local job's records")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--broker mqtt://n:s3cret@localhost", "see --username and --password-file"),
        ("--password-file absent", "cannot read absent: No such file"),
        ("--password-file empty", "must hold one line"),
        ("--password-file two", "must hold one line"),
        ("--ca-file ca.pem", "has no TLS; write mqtts://"),
        ("--broker mqtts://localhost --ca-file two", "holds no certificate"),
        ("--broker mqtts://localhost --key-file n.key", "needs --cert-file"),
        ("--broker mqtts://localhost --cert-file n.pem --key-file ca.key", "its own key"),
        ("--broker mqtts://localhost --cert-file n.pem --key-file locked", "no passphrase"),
    ],
)
def test_settings_that_cannot_work_get_one_line(tmp_path, flags, cause):
    _, key = Authority(tmp_path).issue("n")
    lock = ["pkey", "-in", key, "-aes128", "-passout", "pass:word", "-out", tmp_path / "locked"]
    subprocess.run([need("openssl", "openssl"), *lock], check=True)
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "two").write_text("s3cret\ns3cret\n")
    done = drmon("agent", "host", "--state-dir", "state", *flags.split(), cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr and "s3cret" not in done.stderr

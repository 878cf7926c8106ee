"""The broker of `drmon up`, with Mosquitto's clients run by ordinary users of this machine."""

import contextlib
import json
import re
import subprocess

import pytest

from drmon.standalone.clients import Clients
from drmon_bus.errors import FatalError
from drmon_schemas.codec import encode
from drmon_schemas.delivery import Batch
from drmon_schemas.enums import Private
from drmon_schemas.reports import ReservationChanged, ReservationGone
from drmon_schemas.resources import ReservationInfo
from drmon_schemas.topics import Topics
from tests.harness.past import write_trace
from tests.harness.processes import DRMON, clean_environment, drmon
from tests.harness.reports import blocked_task, ended, running
from tests.harness.senders import Host, Scheduler
from tests.harness.site import Site, Subscriber
from tests.harness.users import as_user, need_root
from tests.harness.waiting import need, wait_for

PREFIX, TOKEN = "drmon/v1/default", "0123456789abcdef"


class Up(Site):
    def __init__(self, folder, *flags):
        need_root()
        super().__init__(folder)
        logins = folder / "logins"
        logins.touch(0o600)
        logins.write_text("node7:sesame\n")
        flags += ("--listen", f":{self.http_port}", "--mqtt-listen", f":{self.mqtt_port}")
        flags += ("--state-dir", folder / "up", "--mqtt-logins-file", logins)
        self.up = self.start("up", [*DRMON, "up", *flags])
        wait_for(lambda: "is up" in self.up.output and self.fetch("/readyz")[0] == 200)

    def command(self, user, program, *flags):
        address = ["-h", "127.0.0.1", "-p", str(self.mqtt_port)]
        return [*as_user(user), need(program, "mosquitto-clients"), *address, *flags]

    def publish_as(self, user, topic, payload, *flags):
        command = self.command(user, "mosquitto_pub", "-t", topic, "-s", *flags)
        return subprocess.run(command, input=payload, capture_output=True, timeout=20)

    def subscribe_as(self, user, *flags):
        command = self.command(user, "mosquitto_sub", "-v", "-q", "1", "-t", "#", *flags)
        subscriber = Subscriber(self.start("mosquitto_sub", command))
        wait_for(lambda: subscriber.messages("daemon/status"), "subscribing")
        return subscriber

    def run_as(self, user, *command):
        run = [*as_user(user), *DRMON, "run", "--state-dir", self.folder / "up", "--", *command]
        subprocess.run(run, env=clean_environment(), check=True, timeout=60)

    def denied(self):
        return int(re.search(r'reason="denied"} (\d+)', self.fetch("/metrics")[1])[1])


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    with contextlib.closing(Up(tmp_path_factory.mktemp("up"))) as site:
        site.scheduler = Scheduler(site)
        site.scheduler.send(running("1", job_owner="root"))
        site.job("1")
        yield site
        assert "Traceback" not in site.up.output


@pytest.mark.parametrize("qos", "012")
@pytest.mark.parametrize("topic", ["schedulers/head/records", "jobs/root/1/state"])
def test_a_user_can_report_nothing(up, topic, qos):
    forged = Batch(stream="first", first=up.scheduler.sent + 1, time=1, records=[ended(cpu=36e6)])
    before, wire = up.denied(), up.subscribe("#")
    up.publish_as("nobody", f"{PREFIX}/{topic}", encode(forged), "-q", qos, "-r", "-u", "root")
    wait_for(lambda: up.denied() == before + 1)
    assert f"refused a message from uid 65534 on {PREFIX}/{topic}" in up.up.output
    assert "36000000" not in up.subscribe("#").process.output + wire.process.output
    assert up.job("1")["jobState"] == "RUNNING"


def test_a_user_cannot_leave_a_will(up):
    will = ["--will-topic", f"{PREFIX}/daemon/status", "--will-payload", '{"online":false}']
    assert b"not authorised" in up.publish_as("nobody", "a", b"a", *will).stderr


def test_a_user_cannot_take_over_anothers_connection(up):
    roots = up.subscribe_as("root", "-i", "same", "-c")
    users = up.subscribe_as("nobody", "-i", "same", "-c")
    up.scheduler.send(running("2"))
    wait_for(lambda: roots.messages("/2/state") and users.messages("/2/state"))
    assert roots.messages("head/records") and not users.messages("head/records")
    assert len(roots.messages("daemon/status")) == 1


def test_a_users_own_agent_is_turned_away(up, tmp_path):
    tmp_path.chmod(0o777)
    flags = ["--broker", up.broker_url, "--state-dir", tmp_path]
    agent = up.start("agent", [*as_user("nobody"), *DRMON, "agent", "host", *flags])
    wait_for(lambda: "waiting for the broker" in agent.output)
    agent.kill()
    assert "connected" not in agent.output and "outbox" not in up.up.output


def test_a_host_that_logs_in_reports_as_itself_alone(up, tmp_path):
    tmp_path.chmod(0o777)
    (tmp_path / "password").write_text("sesame\n")
    flags = ["--broker", up.broker_url, "--state-dir", tmp_path, "--name", "node7"]
    flags += ["--password-file", tmp_path / "password"]
    agent = up.start("agent", [*as_user("nobody"), *DRMON, "agent", "host", *flags])
    wait_for(lambda: up.get("machines/node7")["hasAgent"])
    login, before = ["-u", "node7", "-P", "sesame"], up.denied()
    for other in ("hosts/node77", "schedulers/node7"):
        up.publish_as("nobody", f"{PREFIX}/{other}/status", b"{}", "-q", "1", *login)
    wait_for(lambda: up.denied() == before + 2)
    wrong = up.publish_as("nobody", f"{PREFIX}/hosts/node7/status", b"{}", *login[:3], "wrong")
    assert b"not authorised" in wrong.stderr
    seen = up.subscribe_as("nobody", *login)
    wait_for(lambda: seen.messages("node7/usage") or seen.messages("node7/machine"))
    assert all("/node7" in topic or "/daemon/" in topic for topic, _ in seen.raw())
    assert agent.stop() == 0 and "ERROR" not in agent.output


def test_only_who_may_be_the_scheduler_agent_imports_or_reads_the_receipts(up, tmp_path):
    tmp_path.chmod(0o777)
    (tmp_path / "password").write_text("sesame\n")
    write_trace(trace := tmp_path / "trace.swf", 1100, 1_600_000_000)
    flags = ["--broker", up.broker_url, "--state-dir", tmp_path, "--name", "node7"]
    as_host = ["--username", "node7", "--password-file", tmp_path / "password"]
    seen = [up.subscribe_as("nobody"), up.subscribe_as("nobody", "-u", "node7", "-P", "sesame")]
    command = [*as_user("nobody"), *DRMON, "import", "swf", trace, *flags]
    for refused in [up.start("import", command), up.start("import", [*command, *as_host])]:
        assert refused.popen.wait(60) == 1
        assert "only from the scheduler agent's login" in refused.output
    assert "1,100 added" in drmon("import", "swf", trace, *flags).stdout
    assert not [each for each in seen if each.messages("/history")]


def test_only_its_owner_gets_a_local_jobs_arguments(up):
    live = {user: up.subscribe_as(user) for user in ("nobody", "daemon")}
    up.run_as("daemon", "true", "hunter2")
    for user, subscriber in live.items():
        for seen in (subscriber, up.subscribe_as(user)):
            wait_for(lambda seen=seen: '"jobState":"DONE"' in seen.process.output)
            assert ("hunter2" in seen.process.output) == (user == "daemon")


def test_subscribers_are_owner_only_where_the_scheduler_is(site):
    with contextlib.closing(Up(site.folder)) as up:
        scheduler = Scheduler(up)
        scheduler.private = [Private.JOBS]
        live = up.subscribe_as("nobody")
        scheduler.send(
            *(
                ReservationChanged(ReservationInfo(reservation_id=f"{owner}s", owner=owner))
                for owner in ("bob", "nobody")
            ),
            running("bob1", job_owner="bob"),
            running("2", job_owner="nobody"),
        )
        wait_for(lambda: live.messages("/2/state") and live.messages("reservations/nobodys"))
        Host(up).sample(blocked_task("bob1", "bob"), blocked_task("2", "nobody"))
        everything = up.subscribe("#")
        wait_for(lambda: everything.messages("/bob1/findings") and live.messages("/2/findings"))
        late = up.subscribe_as("nobody")
        scheduler.send(ReservationGone("bobs"), ReservationGone("nobodys"))
        for seen in (live, late):
            wait_for(lambda seen=seen: None in seen.messages("reservations/nobodys"))
            assert seen.messages("/2/state") and "bob" not in seen.process.output
        assert "bob1" in json.dumps(up.subscribe("#").raw())


def test_a_subscriber_gets_what_was_withheld_once_the_scheduler_has_been_polled(site):
    with contextlib.closing(Up(site.folder)) as up:
        scheduler = Scheduler(up)
        scheduler.status(poll_ok=False, interval=3600)
        scheduler.batch(1, running("bob1", job_owner="bob"), running("2", job_owner="nobody"))
        up.job("2")
        early = up.subscribe_as("nobody")
        wait_for(lambda: early.messages("/2/state"))
        assert "bob" not in early.process.output
        scheduler.send()
        wait_for(lambda: early.messages("/bob1/state"))


def test_a_token_closes_the_broker_as_it_does_the_api(site):
    (site.folder / "token").write_text(TOKEN)
    with contextlib.closing(Up(site.folder, "--http-token-file", site.folder / "token")) as up:
        user, holder = up.subscribe_as("nobody"), up.subscribe_as("nobody", "-u", "x", "-P", TOKEN)
        up.run_as("daemon", "true", "hunter2")
        up.run_as("nobody", "true", "mine")
        wait_for(lambda: "mine" in user.process.output and "hunter2" in holder.process.output)
        assert "/jobs/daemon/" not in user.process.output
        assert "hunter2" not in user.process.output


@pytest.mark.parametrize(
    ("text", "mode", "cause"),
    [
        ("node1 sesame", 0o600, "line 1 of"),
        ("# hosts\n\nnode1:sesame\nnode1:sesame", 0o600, "line 4 of"),
        ("node1:sesame", 0o644, "open to every user"),
    ],
)
def test_a_bad_logins_file_is_refused_without_being_quoted(tmp_path, text, mode, cause):
    path = tmp_path / "logins"
    path.write_text(text)
    path.chmod(mode)
    with pytest.raises(FatalError, match=cause) as refusal:
        Clients(Topics("default"), str(path), None)
    assert "sesame" not in str(refusal.value)

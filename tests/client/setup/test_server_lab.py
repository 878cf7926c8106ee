"""`drmon setup server` run again, interrupted, and beside what an admin has made."""

import contextlib
import re
import ssl
import sys
import tomllib
from datetime import timedelta

import pytest

from drmon.setup import certificates
from drmon.setup.certificates import Identity
from tests.harness.client.machine import PROGRAM, SCRIPTS
from tests.harness.shipped import DEPLOY
from tests.harness.waiting import need, wait_for

CONF = "/etc/mosquitto/conf.d/drmon-tls.conf"
#: As the manual of release 0.1.0 has it.
BY_HAND = rf"""
umask 022
new() {{ openssl req -x509 -nodes -days 3650 -newkey ec -pkeyopt ec_paramgen_curve:P-256 "$@"; }}
issue() {{
    new -subj "/CN=$1" -out "$1.pem" -keyout "$1.key" -CA ca.pem -CAkey ca.key \
        -addext "subjectAltName=DNS:$1" -addext basicConstraints=CA:FALSE
}}
new -subj /CN=drmon-ca -out ca.pem -keyout ca.key -addext keyUsage=keyCertSign
for name in monitor.example.org drmon-daemon node1; do issue $name; done
systemd-sysusers {DEPLOY.parent}/systemd/drmon.sysusers
install -D -m 644 ca.pem /etc/drmon/ca.pem
install -d -m 750 -g mosquitto /etc/mosquitto/drmon
install -m 644 ca.pem {DEPLOY}/mosquitto/*.acl /etc/mosquitto/drmon/
install -m 644 monitor.example.org.pem /etc/mosquitto/drmon/broker.pem
install -m 640 -g mosquitto monitor.example.org.key /etc/mosquitto/drmon/broker.key
install -m 640 -g mosquitto /dev/null /etc/mosquitto/drmon/users.passwords
sed '/^#/d; /^acl_file/i allow_anonymous false' {DEPLOY}/mosquitto/drmon-tls.conf >{CONF}
install -m 644 drmon-daemon.pem /etc/drmon/daemon.pem
install -m 640 -g drmon drmon-daemon.key /etc/drmon/daemon.key
install -m 644 monitor.example.org.pem /etc/drmon/http.pem
install -m 640 -g drmon monitor.example.org.key /etc/drmon/http.key
install -m 640 -g drmon /dev/null /etc/drmon/http.token
openssl rand -hex 32 >/etc/drmon/http.token
sed 's|//monitor:|//monitor.example.org:|; /^cluster\|^allow_anonymous/d
    s|^metrics_token.*|http_token_file = "/etc/drmon/http.token"|
    $a http_token_file = "/etc/drmon/client.token"' \
    {DEPLOY.parent}/systemd/drmon-tls.toml >/etc/drmon/drmon.toml
"""


def changed(before, after):
    return {path for path in before if after.get(path) != before[path]} - {"/etc/drmon/setup.json"}


def shake_hands(machine, server, login, name):
    """Whether a TLS handshake succeeds, with Python 3.13's strict defaults on both sides."""
    ends = []
    for stem, purpose in ((login, ssl.Purpose.SERVER_AUTH), (server, ssl.Purpose.CLIENT_AUTH)):
        context = ssl.create_default_context(purpose, cafile=machine.path("/etc/drmon/ca.pem"))
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_cert_chain(machine.path(f"{stem}.pem"), machine.path(f"{stem}.key"))
        ends.append(context)
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    pair = ends[0].wrap_bio(down, up, server_hostname=name), ends[1].wrap_bio(up, down, True)
    for end in pair * 2:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return all(end.getpeercert() for end in pair)


def test_an_image_gets_the_shipped_files_and_is_only_enabled(image):
    # The real systemctl can enable a unit with no systemd running.
    image.path("/usr/local/sbin/systemctl").unlink()
    said = image.run("drmon setup server --name Monitor.Example.org. --name '10.0.0.1, ::1'")
    assert "systemd is not running here" in said and "started" not in said and not image.pids()
    assert "enabled mosquitto\nenabled drmon-daemon\n" in said
    files = {path: content.decode() for path, content in image.files().items()}
    assert files[CONF] == (DEPLOY / "mosquitto/drmon-tls.conf").read_text()
    assert f"ExecStart={PROGRAM} daemon" in files["/etc/systemd/system/drmon-daemon.service"]
    written = tomllib.loads(files["/etc/drmon/drmon.toml"])
    assert written["broker"] == "mqtts://monitor.example.org:8883"
    assert written["daemon"]["allow_anonymous"] is False
    assert "http_token_file" not in files["/etc/drmon/drmon.toml"]

    before = image.files()
    assert "still sent to monitor.example.org" in image.run("drmon setup server --name head")
    both = {"/etc/drmon/http.pem", "/etc/mosquitto/drmon/broker.pem"}
    assert changed(before, image.files()) == both
    for name in ("monitor.example.org", "monitor", "head", "10.0.0.1", "::1", "localhost"):
        assert shake_hands(image, "/etc/drmon/http", "/etc/drmon/daemon", name)
    image.run("drmon setup node head")
    with pytest.raises(ssl.SSLCertVerificationError, match="purpose"):
        shake_hands(image, "/etc/drmon/ca/compute/head", "/etc/drmon/daemon", "head")


def test_what_is_near_expiry_is_renewed_with_the_same_keys(image, monkeypatch):
    image.run("drmon setup server; drmon setup node node1")
    monkeypatch.setattr(certificates, "LIFETIME", timedelta(days=20))
    monkeypatch.setattr(certificates, "CA_LIFETIME", timedelta(days=20))

    def key(stem):
        return certificates.load_key(image.path(f"/etc/drmon/{stem}.key").read_bytes(), stem)

    ca = certificates.self_sign(key("ca/ca"))
    old = {"ca": ca}
    for stem, login in (("daemon", "drmon-daemon"), ("ca/compute/node1", "node1")):
        old[stem] = certificates.sign(Identity(login), key(stem), ca, key("ca/ca"))
    for stem, certificate in old.items():
        image.path(f"/etc/drmon/{stem}.pem").write_bytes(certificates.pem(certificate))
    before = image.files()
    assert "the CA is renewed" in image.run("drmon setup server; drmon setup node node1")
    after = image.files()
    assert not [path for path in changed(before, after) if path.endswith((".key", "http.pem"))]
    for stem in old:
        renewed = certificates.load_certificates(after[f"/etc/drmon/{stem}.pem"], stem)[0]
        assert not certificates.needs_renewal(renewed)
    assert after["/etc/mosquitto/drmon/ca.pem"] == after["/etc/drmon/ca.pem"]
    assert shake_hands(image, "/etc/drmon/http", "/etc/drmon/ca/compute/node1", "monitor")


def test_a_run_that_is_killed_at_any_step_is_finished_by_the_next(server):
    server.run("systemctl start mosquitto; touch /run/fail-restart")
    interrupted = f"{sys.executable} {SCRIPTS}/run_interrupted.py"
    failed = server.attempt(f"{interrupted} setup server")
    assert int(failed.stdout.split()[-1]) > 30
    assert "systemctl restart mosquitto failed" in failed.stderr
    said = server.run("rm /run/fail-restart; drmon setup server")
    assert said.startswith("restarted mosquitto\nstarted drmon-daemon\n")
    server.run(f"{interrupted} setup node monitor; {interrupted} setup join monitor.tar")
    wait_for(lambda: server.run("drmon machines").split("\n")[1].split()[:2] == ["monitor", "ok"])
    assert not [path for path in server.files() if path.endswith(".new")]


def test_edited_files_are_kept_and_their_differences_named(image):
    image.run(
        "drmon setup server\n"
        "sed -i 's/^allow_anonymous = false/history_days = 30/' /etc/drmon/drmon.toml\n"
        f"sed -i 's/^max_queued_messages.*/max_queued_messages 9/' {CONF}\n"
        "sed -i '/%u.+.state/d' /etc/mosquitto/drmon/users.acl\n"
        "echo '# Ours' >>/etc/mosquitto/drmon/services.acl\n"
        "mosquitto_passwd -b /etc/mosquitto/drmon/users.passwords alice word\n"
        "printf 'listener 1883\\nallow_anonymous true' >/etc/mosquitto/conf.d/drmon.conf\n"
        "chmod 644 /etc/drmon/http.key"
    )
    before = image.files()
    said = image.run("drmon setup server")
    assert image.files() == before and not image.secrets_of("nobody")
    for line in (
        "kept your /etc/drmon/drmon.toml, which\n    lacks: [daemon] allow_anonymous = false\nn",
        "    lacks: max_queued_messages 500000\n    adds:  max_queued_messages 9\n",
        "users.acl, which\n    lacks: pattern read drmon/v1/+/jobs/%u/+/state\n",
        "drmon.conf has `listener 1883`, where drmon's ACLs do not hold",
    ):
        assert line in said
    assert "services.acl" not in said


def test_a_cluster_made_by_hand_is_kept_and_can_grow(server):
    need("openssl", "openssl")
    server.run(BY_HAND)
    before = server.files()
    said = server.run("drmon setup server")
    assert not changed(before, server.files()) and "/etc/drmon/ca/ca.key" not in server.files()
    assert [line.strip() for line in said.splitlines() if line.startswith(" ")] == [
        *["adds:  allow_anonymous false"] * 2,
        "lacks: [daemon] allow_anonymous = false",
        'lacks: [daemon] metrics_token_file = "/etc/drmon/metrics.token"',
        "adds:  [daemon] http_token_file, so users of this machine need a token or munge",
        "adds:  [client] http_token_file, which shows every job to all who can read it",
    ]
    assert "wrote /etc/systemd/system/mosquitto.service.d/drmon.conf" in said
    assert "copy it to /etc/drmon/ca/ca.key" in server.refusal("drmon setup node node2")

    # Delete the settings to get the shipped ones. The scheduler agent is on another machine.
    said = server.run("rm /etc/drmon/drmon.toml; SLURM_CONF=/etc/hosts drmon setup server")
    assert "restarted drmon-daemon" in said and "left drmon-scheduler-agent off" in said
    assert "FAIL" not in server.run("drmon doctor daemon")

    server.run("cp ca.key /etc/drmon/ca/; drmon setup node node2 node3")
    login = "/etc/drmon/ca/compute/node2"
    assert shake_hands(server, "/etc/drmon/http", login, "monitor.example.org")
    server.run("tar -xf node3.tar")
    assert "still work: add the crlfile line" in server.attempt("drmon setup remove node3").stderr
    server.run(f"sed -i '/^listener 8883/a crlfile /etc/mosquitto/drmon/revoked.pem' {CONF}")
    server.run("drmon setup remove node3")
    publish = "mosquitto_pub -h monitor.example.org -p 8883 --cafile ca.pem -q 1 -n -t x"
    for stem, gets_in in (("node1", True), (login, True), ("node", False)):
        done = server.attempt(f"{publish} --cert {stem}.pem --key {stem}.key")
        assert (done.returncode == 0) == gets_in


def test_another_distributions_mosquitto_and_a_later_prometheus(image):
    image.run(
        "echo '#listener 1883' >/etc/mosquitto/mosquitto.conf; rm -r /etc/mosquitto/conf.d\n"
        "sed -i '/^prometheus:/d' /etc/passwd"
    )
    assert "there is no user prometheus" in image.run("drmon setup server")
    image.run("echo prometheus:x:4242:65534::/:/bin/false >>/etc/passwd; drmon setup server")
    assert image.secrets_of("prometheus") == {"/etc/prometheus/drmon/token"}
    main = image.path("/etc/mosquitto/mosquitto.conf").read_text()
    assert main == "#listener 1883\n\ninclude_dir /etc/mosquitto/conf.d\n"


def test_slurm_user_gets_the_scheduler_agents_key_and_no_other(image):
    """With no controller to ask, as in an image, slurm.conf says what is private."""
    image.run(
        "mkdir /opt/batch; ln -s /bin/false /opt/batch/squeue; PATH+=:/opt/batch\n"
        "if [ -e /usr/bin/squeue ]; then mount --bind /dev/null /usr/bin/squeue; fi\n"
        "echo batch:x:4242:65534::/:/bin/false >>/etc/passwd\n"
        "ln -s /bin/false /usr/local/sbin/scontrol\n"
        "printf 'SlurmUser=batch\\nPrivateData=usage,Jobs\\n' >/etc/slurm.conf\n"
        "SLURM_CONF=/etc/slurm.conf drmon setup server"
    )
    drop_in = image.path("/etc/systemd/system/drmon-scheduler-agent.service.d/slurm-user.conf")
    assert "\nUser=batch\n" in drop_in.read_text()
    assert image.secrets_of("batch") == {"/etc/drmon/scheduler.key"}
    environment = image.path("/etc/drmon/environment").read_text()
    assert re.fullmatch("SLURM_CONF=/etc/slurm.conf\nPATH=/.*:/opt/batch\n", environment)


def test_what_cannot_work_is_refused_before_any_change(image):
    other = "/etc/mosquitto/conf.d/a.conf"
    cases = [
        ("true", "--name https://head:9931", "leave out scheme and port"),
        (f"echo 'listener 8883' >{other}", "", f"{other} already listens on port 8883"),
        (f"echo 'password_file x' >{other}", "", f"{other} sets password_file for all ports"),
        (f"rm {other}; echo 'brokr = 1' >/etc/drmon/drmon.toml", "", "did you mean broker?"),
        ("mv /etc/drmon/{drmon.toml,ca.pem}", "", "the key of the CA in /etc/drmon/ca.pem is not"),
        ("rm /etc/mosquitto/mosquitto.conf", "", "install the package mosquitto"),
    ]
    for change, flags, cause in cases:
        image.run(change)
        assert cause in image.refusal(f"drmon setup server {flags}")
    assert "must run as root" in image.refusal("drmon setup server", user="nobody")

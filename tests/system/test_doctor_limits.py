"""`drmon doctor` on a broker's limit of open files, and on certificates that expire."""

import contextlib
import socket
import subprocess
from datetime import UTC, datetime, timedelta

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.harness.processes import DRMON, clean_environment, drmon
from tests.harness.senders import Host
from tests.harness.system.doctor import doctor, findings
from tests.harness.waiting import need, unavailable, wait_for

LIMIT = 40


def start_mosquitto(site, *lines, limit=1024):
    config = site.folder / "mosquitto.conf"
    listener = f"listener {site.mqtt_port} 127.0.0.1"
    # Started by root, Mosquitto would become a user who cannot enter the test's folder.
    config.write_text("\n".join(["user root", listener, "allow_anonymous true", *lines, ""]))
    limited = [need("prlimit", "util-linux"), f"--nofile={limit}:"]
    broker = site.start("mosquitto", [*limited, need("mosquitto", "mosquitto"), "-c", config])
    wait_for(lambda: " running" in broker.output, "mosquitto")
    return broker


def test_the_brokers_limit_against_the_hosts_in_the_store(site):
    def with_hosts(count, status):
        for number in range(len(site.get("machines")["items"]), count):
            Host(site, f"node{number}").machine()
        wait_for(lambda: len(site.get("machines")["items"]) == count)
        return doctor(site, "daemon", status=status)["descriptors"]

    broker = start_mosquitto(site, limit=LIMIT)
    assert "no store" in doctor(site, "daemon", status=0)["descriptors"]
    daemon = site.start_daemon()
    found = with_hosts(2, 0)
    assert found.startswith(f"ok mosquitto (pid {broker.popen.pid}) may open {LIMIT} files")
    assert "with 2 hosts" in found
    assert with_hosts(20, 0).startswith("warn")
    found = with_hosts(25, 1)
    assert found.startswith("FAIL") and "LimitNOFILE=65536 with `systemctl edit mosquitto`" in found

    daemon.stop()
    files = sorted((site.folder / "daemon").iterdir())
    assert "with 25 hosts" in doctor(site, "daemon", status=1)["descriptors"]
    assert sorted((site.folder / "daemon").iterdir()) == files
    subprocess.run(["prlimit", f"--pid={broker.popen.pid}", "--nofile=1000:"], check=True)
    assert doctor(site, "daemon", status=0)["descriptors"].startswith("ok")


def test_a_broker_that_is_full_is_named_as_the_cause(site):
    broker = psutil.Process(start_mosquitto(site, limit=LIMIT).popen.pid)
    with contextlib.ExitStack() as connections:
        for _ in range(LIMIT):
            connections.enter_context(socket.create_connection(("127.0.0.1", site.mqtt_port)))
        wait_for(lambda: broker.num_fds() >= LIMIT - 1, "the broker to fill")
        found = doctor(site, "daemon", status=1)
    assert found["broker"].startswith("FAIL") and found["descriptors"].startswith("FAIL")


def test_a_broker_on_another_machine_is_not_judged(site):
    # In an empty network, so that nothing is sent.
    alone = [need("unshare", "util-linux"), "--map-root-user", "--net"]
    if subprocess.run([*alone, need("ip", "iproute2"), "link", "set", "lo", "up"]).returncode:
        unavailable("an empty network needs user namespaces")
    flags = ["--broker", "192.0.2.1", "--state-dir", site.folder]
    command = [*alone, "sh", "-c", 'PATH=$PATH:/sbin ip link set lo up && exec "$@"', "-"]
    command += [*DRMON, "doctor", "daemon"]
    done = subprocess.run([*command, *flags], env=clean_environment(), capture_output=True)
    assert "is not on this machine" in findings(done.stdout.decode())["descriptors"]


class Issuer:
    """A CA whose key and name are fixed, so each of its certificates verifies all it issued."""

    def __init__(self, folder, name="ca"):
        self._folder, self._name = folder, name
        self._key = ec.generate_private_key(ec.SECP256R1())

    def write(self, name, days, start=-2):
        """A file with the certificate and, but for the CA's, its key. Days count from now."""
        is_ca = name == self._name
        key, now = (
            self._key if is_ca else ec.generate_private_key(ec.SECP256R1()),
            datetime.now(UTC),
        )
        usage = x509.KeyUsage(True, False, False, False, False, is_ca, False, False, False)
        public, issuer = key.public_key(), self._key.public_key()
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
            .issuer_name(x509.Name.from_rfc4514_string(f"CN={self._name}"))
            .public_key(public)
            .serial_number(x509.random_serial_number())
            .not_valid_before(now + timedelta(start))
            .not_valid_after(now + timedelta(days))
            .add_extension(x509.BasicConstraints(is_ca, None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer), False)
            .sign(self._key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        secret = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        path = self._folder / f"{name}.pem"
        path.write_bytes(certificate.public_bytes(pem) + (b"" if is_ca else secret))
        return path


def certificate_lines(site, ca, status, days):
    """What doctor says of a daemon and its broker, whose certificates are good but for `days`."""
    files = {name: ca.write(name, *days.get(name, [400])) for name in ("own", "https", "broker")}
    trusted = site.folder / "ca.pem"
    tls = [f"cafile {trusted}", f"certfile {files['broker']}", f"keyfile {files['broker']}"]
    start_mosquitto(site, *tls, "require_certificate true")
    # Renew the file, so that only the running broker has the old certificate.
    ca.write("broker", 400)
    flags = ["--ca-file", trusted, "--cert-file", files["own"], "--state-dir", site.folder]
    flags += ["--broker", f"mqtts://localhost:{site.mqtt_port}"]
    done = drmon("doctor", "daemon", *flags, env={"DRMON_HTTP_CERT_FILE": str(files["https"])})
    assert (done.returncode, done.stderr) == (status, ""), done.stdout
    findings(done.stdout)
    lines = (line.split() for line in done.stdout.replace(f"{site.folder}/", "").splitlines())
    return [" ".join([words[0], *words[2:]]) for words in lines if words[1:2] == ["certificate"]]


@pytest.mark.parametrize(
    ("days", "status", "words"),
    [
        ({"own": [31]}, 0, "ok the first to expire is own.pem, on 2"),
        ({"own": [29]}, 0, "warn own.pem expires within 29 days"),
        ({"https": [0.01]}, 0, "warn https.pem expires within 1 day,"),
        ({"ca": [10]}, 0, "warn the CA in ca.pem expires within 10 days"),
        ({"broker": [3]}, 0, "warn that of localhost:{port} expires within 3 days"),
        ({"own": [-1]}, 1, "FAIL own.pem expired on 2"),
        ({"https": [-1]}, 1, "FAIL https.pem expired on 2"),
        ({"ca": [-1]}, 1, "FAIL the CA in ca.pem expired on 2"),
        ({"broker": [-1]}, 1, "FAIL that of localhost:{port} expired on 2"),
        ({"own": [400, 1]}, 1, "FAIL own.pem is not valid until 2"),
    ],
)
def test_a_certificate_near_or_past_its_dates(site, days, status, words):
    ca = Issuer(site.folder)
    ca.write("ca", *days.get("ca", [400]))
    (line,) = certificate_lines(site, ca, status, days)
    assert line.startswith(words.format(port=site.mqtt_port))


def test_of_several_cas_only_the_latest_of_the_one_in_use_counts(site):
    ca = Issuer(site.folder)
    unrelated = Issuer(site.folder, "other").write("other", -1).read_text()
    renewed, old = (ca.write("ca", days).read_text() for days in (100, 5))
    (site.folder / "ca.pem").write_text(unrelated + renewed + old)
    (line,) = certificate_lines(site, ca, 0, {})
    assert line.startswith("ok the first to expire is the CA in ca.pem")

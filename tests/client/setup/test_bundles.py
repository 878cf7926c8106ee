"""Names, bundles, and what `drmon setup join` refuses."""

import json
import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from drmon.setup import bundle, certificates, names
from drmon.setup.bundle import Bundle, Manifest, Role
from drmon.setup.certificates import Identity
from drmon.setup.settings import Cluster
from drmon_bus.errors import FatalError
from tests.harness.client.machine import Machine
from tests.harness.waiting import need, wait_for


@pytest.mark.parametrize(
    "typed",
    [
        ["n[08-10]", "gpu"],
        ["n[08,09-10],gpu,"],
        ["n08, n09, n10 gpu n08"],
        ["\ufeffn08\r\nn09\r\n", "n10\r", " gpu"],
        ["n[08,", "09-10]", "gpu"],
    ],
)
def test_host_lists_as_people_type_them(typed):
    assert names.expand(typed) == ["n08", "n09", "n10", "gpu"]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("n[1-", "not a host list"),
        ("n[9-1]", "not a host list"),
        ("n[1-99999999999]", "of up to 20,000 names"),
        ("n[1-20001]", "more than 20,000"),
        ("drmon-daemon", "login of a service"),
        ("DRMON-Scheduler", "login of a service"),
        ("drmon-nats", "login of a service"),
        ("n" * 65, "65 characters"),
        ("n" * 62 + "/", "65 characters"),
        ("../n", "cannot be a machine's name"),
        ("n\udcff", "cannot be a machine's name"),
    ],
)
def test_names_that_cannot_be_logins(typed, cause):
    with pytest.raises(FatalError, match=cause):
        list(map(names.login_of, names.expand([typed])))


def made_up_bundle():
    ca_key, key = certificates.new_key(), certificates.new_key()
    ca = certificates.self_sign(ca_key)
    own = certificates.sign(Identity("n" * names.MAX_LOGIN), key, ca, ca_key)
    manifest = Manifest(bundle.FORMAT, Role.COMPUTE, "n", Cluster("c", ("mqtts://s",), "https://s"))
    return Bundle(manifest, certificates.pem(ca), certificates.pem(own), certificates.key_pem(key))


def test_a_damaged_bundle_is_refused_or_reads_the_same():
    whole = made_up_bundle()
    packed, chance, outcomes = bundle.pack(whole), random.Random(0), set()
    for _ in range(1500):
        at = chance.randrange(7000)
        mutant = packed[:at] + chance.choice([b"", chance.randbytes(1) + packed[at + 1 :]])
        try:
            outcomes.add(bundle.unpack(mutant, "it"))
        except FatalError as error:
            outcomes.add(str(error)[:13])
    assert outcomes == {whole, "it is damaged"}


def test_a_whole_bundle_that_cannot_work_is_refused(monkeypatch):
    whole = made_up_bundle()
    bundle.check_certificates(whole, "it")
    with pytest.raises(FatalError, match="do not belong together"):
        bundle.check_certificates(replace(whole, ca=made_up_bundle().ca), "it")
    with pytest.raises(FatalError, match="another release"):
        bundle.unpack(bundle.pack(replace(whole, manifest=replace(whole.manifest, format=2))), "it")
    monkeypatch.setattr(certificates, "LIFETIME", timedelta(hours=-1))
    with pytest.raises(FatalError, match="has expired"):
        bundle.check_certificates(made_up_bundle(), "it")


def test_bundles_are_private_and_join_takes_only_its_own(site, image):
    assert "after drmon setup server" in image.refusal("drmon setup node node1")
    image.run("drmon setup server; umask 0; drmon setup node node1 node10; echo mine >n.tar")
    assert image.path("/run/admin/node1.tar").stat().st_mode & 0o777 == 0o600
    assert "n.tar exists and is not a bundle" in image.refusal("drmon setup node m n")
    assert "login of a service" in image.refusal("drmon setup node m drmon-daemon")
    assert "found no batch system" in image.refusal("drmon setup node --from-scheduler")
    image.run("drmon setup node --role scheduler node1 --output a/b; mv a/b/node1.tar submit.tar")

    node = Machine(site, "node1").without_systemd()
    for name in ("node1.tar", "node10.tar", "submit.tar"):
        node.receive(image, name)
    node.path("/run/admin/other.tar").write_bytes(bundle.pack(made_up_bundle()))
    for command, cause in (
        ("drmon setup join node10.tar", "for node10, but this machine is node1"),
        ("head -c 3000 node1.tar | drmon setup join -", "standard input is damaged"),
        ("drmon setup join /dev/zero", "is damaged"),
        ("drmon setup join submit.tar", "found no batch system"),
    ):
        assert cause in node.refusal(command)
    assert "enabled drmon-host-agent" in node.run("drmon setup join --name node10 node10.tar")
    assert 'name = "node10"' in node.path("/etc/drmon/drmon.toml").read_text()
    node.run("drmon setup join node1.tar")
    assert "name =" not in node.path("/etc/drmon/drmon.toml").read_text()

    node.run("echo >>/etc/drmon/ca.pem; echo >>/etc/drmon/host.key")
    before = node.files()
    assert "kept your /etc/drmon/host.pem and" in node.run("drmon setup join node1.tar")
    assert node.files() == before
    assert "another CA" in node.refusal("drmon setup join --name n other.tar")
    image.receive(node, "other.tar")
    assert "server of another cluster" in image.refusal("drmon setup join --name n other.tar")


def test_a_nats_node_gets_its_certificate_and_each_new_node(site, image):
    need("nats-server", "nats-server")
    image.run(
        "drmon setup server; drmon setup node a.example\n"
        """sed -i 's|^broker.*|broker = "mqtts://nats1, mqtts://nats2"|' /etc/drmon/drmon.toml\n"""
        "drmon setup node --role nats 'nats[1-3]'"
    )
    node = Machine(site, "nats2")
    node.receive(image, "nats2.tar")
    assert "started nats-server" in node.run("drmon setup join nats2.tar")
    wait_for(lambda: "Listening for MQTT clients on tls://0.0.0.0:8883" in node.logs())
    assert node.secrets_of("nats") == {"/etc/nats/drmon/nats.key"}
    assert not node.secrets_of("nobody")

    assert "--role nats nats1 nats2 nats3 again" in image.run("drmon setup node b")
    manifest = json.loads(image.run("tar -xOf b.tar bundle.json"))
    assert manifest["cluster"]["brokers"] == ["mqtts://nats1", "mqtts://nats2"]
    image.run("drmon setup remove a.example; drmon setup node --role nats nats2")
    node.receive(image, "nats2.tar")
    said = node.run("drmon setup join nats2.tar")
    assert said.startswith("updated /etc/nats/drmon/logins.conf\nreloaded nats-server\n")
    wait_for(lambda: "Reloaded server configuration" in node.logs())
    logins = node.path("/etc/nats/drmon/logins.conf").read_text()
    assert '"CN=b"' in logins and "example" not in logins


def test_in_a_chroot_any_name_is_taken_and_nothing_starts(server):
    server.path("/run/admin/n.tar").write_bytes(bundle.pack(made_up_bundle()))
    said = server.run(
        "root=/var/log/image\n"
        "for top in /*/; do mkdir -p $root$top; mount --rbind $top $root$top; done\n"
        "chroot $root drmon setup join - <n.tar"
    )
    assert "enabled drmon-host-agent\n" in said and "systemd is not running" in said
    assert 'name = "n"' in server.path("/etc/drmon/drmon.toml").read_text() and not server.pids()

"""Mosquitto as the shipped TLS configuration and ACLs set it up, and a CA for its logins."""

import socket
import subprocess

from tests.harness.processes import free_port
from tests.harness.shipped import adapted
from tests.harness.site import Subscriber
from tests.harness.waiting import need, wait_for


class Authority:
    def __init__(self, folder, name="ca"):
        self.folder, self.pem, self._key = folder, folder / f"{name}.pem", folder / f"{name}.key"
        self._make(name, name, "-addext", "keyUsage=keyCertSign")

    def issue(self, login, file=None):
        """The paths of a certificate for that login, or for a server on loopback, and its key."""
        names = ("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE")
        return self._make(file or login, login, "-CA", self.pem, "-CAkey", self._key, *names)

    def _make(self, file, name, *more):
        pem, key = self.folder / f"{file}.pem", self.folder / f"{file}.key"
        command = [need("openssl", "openssl"), "req", "-x509", "-nodes", "-subj", f"/CN={name}"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        subprocess.run(
            [*command, "-out", pem, "-keyout", key, *more], capture_output=True, check=True
        )
        return pem, key


class Secured:
    """With `passwords`, the services log in with those and not with certificates."""

    def __init__(self, site, passwords=None):
        self.site, self.folder, self.users_port = site, site.folder, free_port()
        self.ca = Authority(self.folder)
        self.ca.issue("broker")
        self.set_acl({})
        adapted("mosquitto/users.acl", self.folder, {})
        users = {name: f"{name}'s" for name in ("alice", "bob", "drmon-observer")}
        for kind, logins in (("users", users), ("services", passwords or {"nobody": "x"})):
            file = self.folder / f"{kind}.passwords"
            file.write_text("".join(f"{name}:{word}\n" for name, word in logins.items()))
            subprocess.run([need("mosquitto_passwd", "mosquitto"), "-U", file], check=True)
        changes = {
            "/etc/mosquitto/drmon": str(self.folder),
            "listener 8883": f"listener {site.mqtt_port} 127.0.0.1",
            "listener 8884": f"listener {self.users_port} 127.0.0.1",
            # Started by root, Mosquitto would become a user who cannot enter the test's folder.
            "\nper_listener": "\nuser root\nper_listener",
        }
        if passwords:
            changes["require_certificate true\nuse_identity_as_username true\n#"] = ""
        config = adapted("mosquitto/drmon-tls.conf", self.folder, changes)
        self.broker = site.start("mosquitto", [need("mosquitto", "mosquitto"), "-c", config])
        wait_for(lambda: not socket.create_connection(("127.0.0.1", self.users_port)).close())
        site.broker_url = f"mqtts://127.0.0.1:{site.mqtt_port}"

    def set_acl(self, changes):
        adapted("mosquitto/services.acl", self.folder, changes)

    def flags(self, login):
        """The flags with which a drmon service logs in."""
        pem, key = self.ca.issue(login)
        return ["--ca-file", self.ca.pem, "--cert-file", pem, "--key-file", key]

    def client(self, program, login):
        """mosquitto_pub or mosquitto_sub, as a user or as a service."""
        command = [need(program, "mosquitto-clients"), "-h", "127.0.0.1", "--cafile", self.ca.pem]
        if login in ("alice", "bob", "drmon-observer"):
            return [*command, "-p", str(self.users_port), "-u", login, "-P", f"{login}'s"]
        pem, key = self.ca.issue(login, f"{login}-by-hand")
        return [*command, "-p", str(self.site.mqtt_port), "--cert", pem, "--key", key]

    def publish(self, login, topic, payload=b"{}"):
        command = [*self.client("mosquitto_pub", login), "-q", "1", "-t", topic, "-s"]
        subprocess.run(command, input=payload, check=True, timeout=20)

    def subscribe(self, login):
        """Subscribe to all that the login may read.

        A daemon must be up: its status ends the wait.
        """
        command = [*self.client("mosquitto_sub", login), "-v", "-q", "1", "-t", "drmon/#"]
        subscriber = Subscriber(self.site.start("mosquitto_sub", command))
        wait_for(lambda: subscriber.messages("daemon/status"), "subscribing")
        return subscriber

"""How a service reaches the broker and logs in."""

import logging
import ssl
from typing import NamedTuple

from drmon_bus.config.addresses import Broker, parse_brokers
from drmon_bus.config.secrets import load_identity, read_secret, trusting
from drmon_bus.config.settings import ServiceSettings
from drmon_bus.errors import FatalError

log = logging.getLogger(__name__)

#: The logins in the shipped ACL. A host agent logs in with its machine's name.
DAEMON_LOGIN, SCHEDULER_LOGIN = "drmon-daemon", "drmon-scheduler"


class Access(NamedTuple):
    """Brokers and credentials. Files are read at each connection, so renewals need no restart."""

    brokers: tuple[Broker, ...]
    username: str | None = None
    password_file: str = ""
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""

    @classmethod
    def of(cls, settings: ServiceSettings, login: str) -> "Access":
        """Check the settings, or raise FatalError. `login` is the user name if none is set."""
        access = cls(
            parse_brokers(settings.broker),
            settings.username or (login if settings.password_file else None),
            settings.password_file,
            settings.ca_file,
            settings.cert_file,
            settings.key_file,
        )
        plain = [broker for broker in access.brokers if not broker.tls]
        if plain and (access.ca_file or access.cert_file):
            raise FatalError(f"certificates are set, but {plain[0]} has no TLS; write mqtts://")
        if access.key_file and not access.cert_file:
            raise FatalError("--key-file needs --cert-file")
        if access.password() and any(not broker.address.is_loopback for broker in plain):
            log.warning("the password crosses the network unencrypted; use mqtts://")
        if len(plain) < len(access.brokers):
            access.context()
        return access

    def password(self) -> str | None:
        return read_secret(self.password_file, "--password-file") if self.password_file else None

    def context(self) -> ssl.SSLContext:
        context = trusting(self.ca_file, "--ca-file")
        if self.cert_file:
            load_identity(context, self.cert_file, self.key_file, "--cert-file")
        return context

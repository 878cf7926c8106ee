"""Parses broker and listen addresses, and opens listening sockets."""

import ipaddress
import os
import socket
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from drmon_bus.errors import FatalError


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def reachable(self) -> "Address":
        """The address for a local client to connect to: loopback in place of a wildcard."""
        return Address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host), self.port)


class Broker(NamedTuple):
    address: Address
    tls: bool

    def __str__(self) -> str:
        return str(self.address)


def parse_brokers(texts: Sequence[str]) -> tuple[Broker, ...]:
    return tuple(map(parse_broker, texts or [""]))


def parse_broker(text: str) -> Broker:
    """Parse `mqtt://HOST[:PORT]`, or `mqtts://` for TLS. With no scheme, `mqtt://` is meant."""
    # The error does not repeat the text, which could hold a password.
    expected = ValueError("expected mqtt://HOST:PORT or mqtts://HOST:PORT")
    try:
        url = urlsplit(text if "://" in text else f"mqtt://{text}")
        port = url.port
        (url.hostname or "").encode("idna")
    except ValueError:
        raise expected from None
    if "@" in url.netloc:
        raise ValueError("a login does not go in the address; see --username and --password-file")
    extras = url.path.strip("/") or url.query
    if url.scheme not in ("mqtt", "mqtts") or not url.hostname or extras or port == 0:
        raise expected
    tls = url.scheme == "mqtts"
    return Broker(Address(url.hostname, port or (8883 if tls else 1883)), tls)


def parse_listen(text: str) -> Address:
    """Parse `HOST:PORT`. The default host is loopback, and port 0 takes any free port."""
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535 or "/" in host:
        raise ValueError(f"expected HOST:PORT, not {text!r}")
    return Address(host.strip("[]") or "127.0.0.1", int(port))


def listen(address: Address, flag: str) -> socket.socket:
    """Open a listening socket; `flag` is the option that would choose another address."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        # A failed name lookup has a negative errno, which os.strerror does not know.
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise FatalError(
            f"cannot listen on {address}: {cause}; choose another address with {flag}"
        ) from None

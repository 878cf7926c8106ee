"""Decides who is asking over HTTP, and holds the server's TLS identity."""

import hmac
import logging
import os
import ssl
import stat

from aiohttp import web

from drmon_bus.addresses import Address
from drmon_bus.errors import FatalError
from drmon_bus.secrets import load_identity, read_secret
from drmon_bus.settings import DaemonSettings

log = logging.getLogger(__name__)

SHORTEST_TOKEN = 16


class ApiError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class Gate:
    """The proxy has a token of its own, so a request that it fails to label opens nothing."""

    def __init__(self, settings: DaemonSettings) -> None:
        if settings.admins and not settings.proxy_token_file:
            raise FatalError("--admins needs --proxy-token-file, which turns owner-only mode on")
        self._token = _token(settings.http_token_file, "--http-token-file")
        self._proxy_token = _token(settings.proxy_token_file, "--proxy-token-file")
        if self._token and self._token == self._proxy_token:
            raise FatalError("--proxy-token-file and --http-token-file must hold different tokens")
        self._header, self._admins = settings.owner_header, frozenset(settings.admins)
        self.guarded = bool(self._token or self._proxy_token)
        self.tls = _tls(settings.http_cert_file, settings.http_key_file)

    def exposure(self, address: Address) -> str | None:
        """The risk of listening there, and after a semicolon its cure."""
        if address.is_loopback:
            return None
        if not self.guarded:
            return f"whoever can reach {address} sees every user's jobs; set --http-token-file"
        return None if self.tls else "tokens cross the network unencrypted; set --http-cert-file"

    def warn_if_exposed(self, address: Address) -> None:
        if risk := self.exposure(address):
            log.warning("%s", risk)

    def owner(self, request: web.Request) -> str | None:
        """The only user whose jobs it may see, or None for everybody's. Raises ApiError."""
        if not self.guarded:
            return None
        given = request.headers.getall("Authorization", [])
        scheme, _, text = given[0].partition(" ") if len(given) == 1 else ("", "", "")
        if scheme.lower() != "bearer":
            raise ApiError(401, "a bearer token is needed")
        token = text.strip().encode(errors="replace")
        if _matches(token, self._proxy_token):
            return self._named(request)
        if not _matches(token, self._token):
            raise ApiError(401, "the token is wrong")
        # A proxy that was given the wrong one of the two tokens must not make admins of all.
        return self._named(request) if self._header in request.headers else None

    def _named(self, request: web.Request) -> str | None:
        names = request.headers.getall(self._header, [])
        name = names[0].strip() if len(names) == 1 else ""
        # A proxy may join repeated headers with commas.
        if not name or "," in name or not name.isprintable():
            raise ApiError(403, f"the login proxy must name one user in {self._header}")
        return None if name in self._admins else name


def _matches(given: bytes, token: bytes | None) -> bool:
    return token is not None and hmac.compare_digest(given, token)


def _token(path: str, flag: str) -> bytes | None:
    if not path:
        return None
    token = read_secret(path, flag)
    if len(token) < SHORTEST_TOKEN or not token.isascii():
        raise FatalError(
            f"{flag}: {path} must hold at least {SHORTEST_TOKEN} ASCII characters; "
            "make a token with `openssl rand -hex 32`"
        )
    _warn_if_public(path, flag)
    return token.encode()


def _tls(cert_file: str, key_file: str) -> ssl.SSLContext | None:
    if not cert_file:
        if key_file:
            raise FatalError("--http-key-file needs --http-cert-file")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    load_identity(context, cert_file, key_file, "--http-cert-file")
    _warn_if_public(key_file or cert_file, "--http-key-file" if key_file else "--http-cert-file")
    return context


def _warn_if_public(path: str, flag: str) -> None:
    if os.stat(os.path.expanduser(path)).st_mode & stat.S_IROTH:
        log.warning("%s: %s is readable by every user; run chmod o= on it", flag, path)

"""Decides who is calling, and holds the HTTP server's TLS identity."""

import asyncio
import contextlib
import grp
import hmac
import ipaddress
import logging
import os
import pwd
import socket
import ssl
import stat
from typing import NamedTuple

from aiohttp import web

from drmon_bus.config.addresses import Address
from drmon_bus.config.secrets import load_identity, read_secret
from drmon_bus.config.settings import DaemonSettings
from drmon_bus.errors import FatalError
from drmon_bus.net import munge
from drmon_bus.net.peers import is_trusted, peer_uid
from drmon_daemon.http.tickets import Tickets

log = logging.getLogger(__name__)

SHORTEST_TOKEN = 16
#: Seconds for which a link of `drmon web` works, and the session that it opens.
LINK_LIFE, SESSION_LIFE = 300.0, 12 * 3600.0
#: With one of these, the kernel's user is a proxy's, and not the caller's.
_PROXY_HEADERS = ("Forwarded", "Via", "X-Forwarded-For", "X-Real-IP")


class ApiError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class Viewer(NamedTuple):
    #: Null for the holder of a token, and for a caller whom nothing names.
    name: str | None = None
    admin: bool = False
    #: Owner-only, whatever the scheduler shows.
    confined: bool = False
    #: A reservation can admit a user by one of these. A proxy tells none.
    groups: frozenset[str] = frozenset()

    @property
    def anonymous(self) -> bool:
        return self.name is None and not self.admin


ADMIN = Viewer(admin=True)


class Auth:
    """The proxy has a token of its own, so a request that it fails to label opens nothing."""

    def __init__(self, settings: DaemonSettings) -> None:
        self._token, self._proxy_token, self._metrics_token = tokens = (
            _token(settings.http_token_file, "--http-token-file"),
            _token(settings.proxy_token_file, "--proxy-token-file"),
            _token(settings.metrics_token_file, "--metrics-token-file"),
        )
        if any(token and tokens.count(token) > 1 for token in tokens):
            raise FatalError("the HTTP, proxy and metrics token files must hold different tokens")
        self._header, self._admins = settings.owner_header, frozenset(settings.admins)
        #: Every request needs a credential. The kernel's word would let in a proxy's callers.
        self.guarded = bool(self._token or self._proxy_token)
        self.allows_anonymous = settings.allow_anonymous and not self.guarded
        self.tls = _tls(settings.http_cert_file, settings.http_key_file)
        self.links, self.sessions = Tickets[Viewer](LINK_LIFE), Tickets[Viewer](SESSION_LIFE)

    def exposure(self, address: Address) -> str | None:
        """The risk of listening there, and after a semicolon its cure."""
        if address.is_loopback:
            return None
        if self.allows_anonymous:
            return (
                f"whoever can reach {address} sees what the scheduler shows its users; "
                "set --allow-anonymous false"
            )
        if self.tls:
            return None
        return "logins cross the network unencrypted; run drmon daemon with --http-cert-file"

    def warn_if_exposed(self, address: Address) -> None:
        if risk := self.exposure(address):
            log.warning("%s", risk)

    async def viewer(self, request: web.Request) -> Viewer:
        """Raises ApiError."""
        scheme, credential = authorization(request)
        refusal = "a bearer token is needed" if self.guarded else "nothing names the caller"
        if scheme == "bearer":
            if viewer := self._by_token(request, credential):
                return viewer
            refusal = "the token is wrong, or has expired"
        local = None if self.guarded else self._local_uid(request)
        if scheme == "munge":
            try:
                uid = await asyncio.to_thread(munge.uid_in, credential)
            except munge.MungeError as error:
                refusal = f"the daemon cannot take the munge credential: {error}"
            else:
                # On another host, the daemon's uid may be some other account's.
                return await self.user(uid, local=uid == local)
        if local is not None:
            return await self.user(local, local=True)
        if self.allows_anonymous:
            return Viewer()
        raise ApiError(401, refusal)

    async def user(self, uid: int, *, local: bool) -> Viewer:
        # The directory may be a slow one.
        name, groups = await asyncio.to_thread(_account, uid)
        admin = uid == 0 or (local and is_trusted(uid)) or name in self._admins
        return Viewer(name, admin, confined=self.guarded, groups=groups)

    def holder(self, token: bytes) -> Viewer | None:
        """Of the HTTP token."""
        return ADMIN if _matches(token, self._token) else None

    def _by_token(self, request: web.Request, token: bytes) -> Viewer | None:
        if _matches(token, self._proxy_token):
            return self._proxied(request)
        if viewer := self.holder(token):
            # A proxy that was given the wrong one of the two tokens must not make admins of all.
            return self._proxied(request) if self._header in request.headers else viewer
        if _matches(token, self._metrics_token):
            if request.path != "/metrics":
                raise ApiError(403, "that token opens only /metrics")
            return ADMIN
        return self.sessions.holder(token)

    def _proxied(self, request: web.Request) -> Viewer:
        names = request.headers.getall(self._header, [])
        name = names[0].strip() if len(names) == 1 else ""
        # A proxy may join repeated headers with commas.
        if not name or "," in name or not name.isprintable():
            raise ApiError(403, f"the login proxy must name one user in {self._header}")
        return Viewer(name, name in self._admins, confined=True)

    def _local_uid(self, request: web.Request) -> int | None:
        if any(header in request.headers for header in (*_PROXY_HEADERS, self._header)):
            return None
        # Any site can point a name of its own at loopback, and read through a visitor's browser.
        if not (self.tls or _is_own_name(request.headers.get("Host", "localhost"))):
            return None
        own, peer = request.get_extra_info("sockname"), request.get_extra_info("peername")
        return peer_uid(own, peer) if own and peer else None


def authorization(request: web.Request) -> tuple[str, bytes]:
    """The scheme, in lower case, and the credential."""
    given = request.headers.getall("Authorization", [])
    scheme, _, text = given[0].partition(" ") if len(given) == 1 else ("", "", "")
    return scheme.lower(), text.strip().encode(errors="replace")


def _account(uid: int) -> tuple[str, frozenset[str]]:
    try:
        user = pwd.getpwuid(uid)
    except KeyError:
        return str(uid), frozenset()
    groups = set()
    for gid in os.getgrouplist(user.pw_name, user.pw_gid):
        with contextlib.suppress(KeyError):
            groups.add(grp.getgrgid(gid).gr_name)
    return user.pw_name, frozenset(groups)


def _is_own_name(host_header: str) -> bool:
    host = host_header.lower()
    host = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        ipaddress.ip_address(host)
    except ValueError:
        own = socket.gethostname().lower()
        return host in ("localhost", own, own.partition(".")[0])
    return True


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

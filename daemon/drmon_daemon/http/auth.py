"""Decides who is calling, and holds the HTTP server's TLS identity."""

import asyncio
import contextlib
import grp
import hashlib
import hmac
import ipaddress
import logging
import os
import pwd
import secrets
import socket
import ssl
import stat
import time
from typing import NamedTuple

from aiohttp import web

from drmon_bus.config.addresses import Address
from drmon_bus.config.secrets import load_identity, read_secret
from drmon_bus.config.settings import DaemonSettings
from drmon_bus.errors import FatalError
from drmon_bus.net import munge
from drmon_bus.net.peers import is_trusted, peer_uid

log = logging.getLogger(__name__)

SHORTEST_TOKEN = 16
#: Seconds for which a link of `drmon web` works, and the session that it opens.
LINK_LIFE, SESSION_LIFE = 300.0, 12 * 3600.0
#: A viewer's further links or sessions replace their own oldest, and never another viewer's.
MAX_TOKENS = 20
#: With one of these headers, the socket's owner is a proxy and not the caller.
_PROXY_HEADERS = ("Forwarded", "Via", "X-Forwarded-For", "X-Real-IP")


class ApiError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class Viewer(NamedTuple):
    #: Null for a caller with a shared token, and for an anonymous one.
    name: str | None = None
    admin: bool = False
    #: Sees only their own jobs, whatever the scheduler shows.
    confined: bool = False
    #: Unix groups, by which a reservation can admit a user. Empty behind a login proxy.
    groups: frozenset[str] = frozenset()


ADMIN = Viewer(admin=True)


class TokenStore:
    """Random tokens that each stand for a viewer for `life` seconds. A restart forgets them."""

    def __init__(self, life: float) -> None:
        self.life = life
        #: Keyed by digest, so that the time of a look-up leaks nothing. The oldest is first.
        self._issued: dict[bytes, tuple[Viewer, float]] = {}

    def issue(self, viewer: Viewer) -> str:
        now, token = time.monotonic(), secrets.token_urlsafe(24)
        self._issued = {key: entry for key, entry in self._issued.items() if entry[1] > now}
        self._issued[hashlib.sha256(token.encode()).digest()] = viewer, now + self.life
        own = [key for key, entry in self._issued.items() if entry[0] == viewer]
        for key in own[:-MAX_TOKENS]:
            del self._issued[key]
        return token

    def viewer(self, token: bytes) -> Viewer | None:
        viewer, expires = self._issued.get(hashlib.sha256(token).digest(), (None, 0.0))
        return viewer if expires > time.monotonic() else None

    def redeem(self, token: bytes) -> Viewer | None:
        viewer, expires = self._issued.pop(hashlib.sha256(token).digest(), (None, 0.0))
        return viewer if expires > time.monotonic() else None


class Auth:
    """A login proxy has its own token, so a request on which it names no user is refused."""

    def __init__(self, settings: DaemonSettings) -> None:
        self._token, self._proxy_token, self._metrics_token = tokens = (
            _token(settings.http_token_file, "--http-token-file"),
            _token(settings.proxy_token_file, "--proxy-token-file"),
            _token(settings.metrics_token_file, "--metrics-token-file"),
        )
        if any(token and tokens.count(token) > 1 for token in tokens):
            raise FatalError("the HTTP, proxy and metrics token files must hold different tokens")
        self._header, self._admins = settings.owner_header, frozenset(settings.admins)
        #: Every request needs a credential: a socket's owner may be a proxy, with many users.
        self.guarded = bool(self._token or self._proxy_token)
        self.allows_anonymous = settings.allow_anonymous and not self.guarded
        self.tls = _tls(settings.http_cert_file, settings.http_key_file)
        self.links, self.sessions = TokenStore(LINK_LIFE), TokenStore(SESSION_LIFE)

    def exposure(self, address: Address) -> str | None:
        """The risk of listening at this address, as "risk; remedy", if there is one."""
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
        # A look-up in LDAP or the like can be slow.
        name, groups = await asyncio.to_thread(_account, uid)
        admin = uid == 0 or (local and is_trusted(uid)) or name in self._admins
        return Viewer(name, admin, confined=self.guarded, groups=groups)

    def holder(self, token: bytes) -> Viewer | None:
        """The admin, if this is the shared HTTP token."""
        return ADMIN if _matches(token, self._token) else None

    def _by_token(self, request: web.Request, token: bytes) -> Viewer | None:
        if _matches(token, self._proxy_token):
            return self._proxied(request)
        if viewer := self.holder(token):
            # A proxy that was given this token by mistake must not make every user an admin.
            return self._proxied(request) if self._header in request.headers else viewer
        if _matches(token, self._metrics_token):
            if request.path != "/metrics":
                raise ApiError(403, "that token opens only /metrics")
            return ADMIN
        return self.sessions.viewer(token)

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
        # DNS rebinding: a site can point its name at loopback, and read through a user's browser.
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

"""Requests to the daemon's HTTP API, made with `http.client`: it loads far faster than aiohttp."""

import contextlib
import copy
import http.client
import ssl
from collections.abc import Iterator
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

from drmon_bus.config.addresses import Address
from drmon_bus.config.secrets import read_secret, trusting
from drmon_bus.config.settings import ClientSettings
from drmon_bus.errors import FatalError
from drmon_schemas.api import DaemonStatus, Page, Problem, Ticket
from drmon_schemas.codec import InvalidMessageError, decode

T = TypeVar("T")

TIMEOUT = 30.0
PAGE_SIZE = 1000
#: OpenSSL's reasons, which vary by version, for a server that answers in plain HTTP.
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")

#: A query parameter's value. A parameter that is None is not sent.
Parameter = str | float | None


class UnavailableError(FatalError):
    """The daemon gave no answer, and may give one later."""


class RefusedError(FatalError):
    """The daemon refused the request, with an HTTP status below 500."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class Api:
    """One daemon's address and credentials. Every failure raises a one-line `FatalError`."""

    def __init__(self, url: str, token_file: str = "", ca_file: str = "") -> None:
        # The message does not quote the URL, which could hold a password.
        invalid = FatalError("the daemon's URL must look like http://HOST:PORT; see --url")
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            self._host, self._port = parts.hostname or "", parts.port
            self._host.encode("idna")
            parts.path.encode("ascii")
        except ValueError:
            raise invalid from None
        extras = parts.query or parts.fragment or "@" in parts.netloc
        printable = url.isprintable() and " " not in url
        if parts.scheme not in ("http", "https") or not self._host or extras or not printable:
            raise invalid
        if ca_file and parts.scheme == "http":
            raise FatalError("--http-ca-file is set, but the URL has no TLS; write https://")
        self._tls = trusting(ca_file, "--http-ca-file") if parts.scheme == "https" else None
        self._token_file = token_file
        self._headers = {"Accept": b"application/json"}
        if token_file:
            token = read_secret(token_file, "--http-token-file")
            self._headers["Authorization"] = f"Bearer {token}".encode()
        # No munge credential is sent to loopback: any local user could be listening on the port,
        # and the daemon gets the caller's uid from the kernel there.
        self._uses_munge = not token_file and not Address(self._host, 0).is_loopback
        self._timeout = TIMEOUT
        self._path = parts.path.rstrip("/")
        self.url = f"{parts.scheme}://{parts.netloc}{self._path}"

    @classmethod
    def from_settings(cls, settings: ClientSettings) -> "Api":
        return cls(settings.url, settings.http_token_file, settings.http_ca_file)

    def with_timeout(self, seconds: float) -> "Api":
        """A copy whose requests time out after `seconds`."""
        api = copy.copy(self)
        api._timeout = seconds
        return api

    def get(self, path: str, kind: type[T], *, wait: int = 0, **query: Parameter) -> T:
        """Fetch /api/v1/`path`. `wait` is how many seconds the daemon may hold a long poll."""
        given = {k: v for k, v in {**query, "wait": wait or None}.items() if v is not None}
        target = f"{self._path}/api/v1/{path}?{urlencode(given, errors='replace')}"
        status, body = self._request(target.removesuffix("?"), self._timeout + wait)
        return self._decode_response(kind, status, body)

    def login_code(self) -> Ticket | None:
        """A one-time code that logs a browser in, or None if the daemon cannot name the caller."""
        status, body = self._request(f"{self._path}/login/link", self._timeout, "POST")
        if status == HTTPStatus.UNAUTHORIZED:
            self.get("status", DaemonStatus)
            return None
        return self._decode_response(Ticket, status, body)

    def _decode_response(self, kind: type[T], status: int, body: bytes) -> T:
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise RefusedError(status, self._denial_message(status, body))
        try:
            if status == HTTPStatus.OK:
                return decode(body, kind)
            text = decode(body, Problem).error
        except InvalidMessageError as error:
            if status < HTTPStatus.INTERNAL_SERVER_ERROR:
                cause = str(error) if status == HTTPStatus.OK else f"HTTP {status}"
                raise self._not_a_daemon(cause) from None
            text = "no reason given"
        text = text if text.isprintable() else repr(text)
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise UnavailableError(f"{self.url} failed with HTTP {status}: {text}")
        raise RefusedError(status, text)

    def items(self, path: str, kind: type[Page[T]], **query: Parameter) -> Iterator[T]:
        """Every item of a list, fetching each page as it is reached."""
        return (item for page in self.pages(path, kind, **query) for item in page.items)

    def pages(self, path: str, kind: type[Page[T]], **query: Parameter) -> Iterator[Page[T]]:
        cursor = None
        while True:
            page = self.get(path, kind, wait=0, cursor=cursor, **query)
            yield page
            if (cursor := page.next) is None:
                return

    def is_cut_off_from_broker(self) -> bool:
        """Whether the daemon reports that it has no broker, and so gets no agent's reports."""
        with contextlib.suppress(FatalError):
            status, _ = self._request(f"{self._path}/readyz", self._timeout)
            return status == HTTPStatus.SERVICE_UNAVAILABLE
        return False

    def _denial_message(self, status: int, body: bytes) -> str:
        if status == HTTPStatus.UNAUTHORIZED and self._token_file:
            return f"{self.url} does not accept the token in {self._token_file}"
        try:
            text = decode(body, Problem).error
        except InvalidMessageError:
            # An authenticating proxy answers with its own HTML page.
            text = f"HTTP {status}"
        text = text if text.isprintable() else repr(text)
        if status != HTTPStatus.UNAUTHORIZED:
            return f"{self.url} denies access: {text}"
        if not self._uses_munge:
            return f"{self.url} needs a token; name its file with --http-token-file"
        text = self._munge_header()[1] or text
        return f"{self.url} needs a login by munge, or a token in --http-token-file ({text})"

    def _munge_header(self) -> tuple[dict[str, bytes], str | None]:
        """The header with this user's munge credential, and the error if none could be made."""
        if not self._uses_munge:
            return {}, None
        from drmon_bus.net import munge

        try:
            return {"Authorization": f"Munge {munge.credential()}".encode()}, None
        except munge.MungeError as error:
            return {}, f"this host cannot make a munge credential: {error}"

    def _connect(self, timeout: float) -> http.client.HTTPConnection:
        # Without an explicit port, http.client takes the end of an IPv6 address for the port.
        port = (443 if self._tls else 80) if self._port is None else self._port
        if self._tls:
            return http.client.HTTPSConnection(self._host, port, timeout=timeout, context=self._tls)
        return http.client.HTTPConnection(self._host, port, timeout=timeout)

    def _request(self, target: str, timeout: float, method: str = "GET") -> tuple[int, bytes]:
        try:
            with contextlib.closing(self._connect(timeout)) as connection:
                connection.request(method, target, headers=self._headers | self._munge_header()[0])
                response = connection.getresponse()
                return response.status, response.read()
        except ssl.SSLCertVerificationError as error:
            raise FatalError(
                f"cannot trust the certificate of {self.url}: {error.verify_message.rstrip('.')}; "
                "check the host in --url, and name its CA with --http-ca-file"
            ) from None
        except OSError as error:
            if isinstance(error, ssl.SSLError) and error.reason in _NOT_TLS:
                raise self._not_a_daemon("it does not speak TLS") from None
            hint = "see that drmon-daemon runs there and listens beyond loopback, or check --url"
            if Address(self._host, 0).is_loopback:
                hint = "start one with `drmon up`, or give its address with --url"
            if isinstance(error, ConnectionResetError) and not self._tls:
                hint = "if it has TLS, write https:// in --url"
            raise UnavailableError(
                f"no answer from a drmon daemon at {self.url}: {error.strerror or error}; {hint}"
            ) from None
        except http.client.IncompleteRead:
            raise UnavailableError(f"{self.url} broke off its answer") from None
        except http.client.HTTPException:
            raise self._not_a_daemon("it does not speak HTTP") from None

    def _not_a_daemon(self, cause: str) -> FatalError:
        return FatalError(f"{self.url} does not answer like a drmon daemon ({cause}); see --url")

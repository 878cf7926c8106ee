"""Authentication and access rights for the clients of the broker in `drmon up`."""

import asyncio
import hmac
import os
from collections.abc import Awaitable, Callable
from pathlib import Path

from drmon_bus.errors import FatalError
from drmon_bus.mqtt.access import SCHEDULER_LOGIN
from drmon_bus.net.peers import is_trusted
from drmon_daemon.http.auth import ApiError, Viewer
from drmon_daemon.http.visibility import VisibilityFilter
from drmon_daemon.service import Rules
from drmon_schemas.codec import InvalidMessageError, decode, encode
from drmon_schemas.findings import FindingsEvent
from drmon_schemas.resources import MachineInfo, ReservationInfo
from drmon_schemas.topics import Kind, Topics, level


class Client:
    """A client with every right: root, or the user of `drmon up`. Subclasses have fewer."""

    def __init__(self, name: str) -> None:
        #: Unique across the kinds of client, because the broker prefixes client ids with it.
        self.name = name

    def may_publish(self, topic: str) -> bool:
        return True

    async def shown(self, topic: str, payload: bytes) -> bytes | None:
        """The payload filtered for this client, or None if the client may not see it."""
        return payload

    async def needs_replay(self) -> None:
        """Return once the client is allowed to see retained topics that were withheld earlier."""
        await asyncio.Future()


class _Agent(Client):
    """An agent, with the rights that deploy/mosquitto/services.acl gives its login."""

    def __init__(self, login: str, topics: Topics) -> None:
        super().__init__(f"the login {login}")
        self._topics = topics
        self._own = Kind.SCHEDULER if login == SCHEDULER_LOGIN else f"{Kind.HOST}/{login}"

    def may_publish(self, topic: str) -> bool:
        return topic.startswith(f"{self._topics.prefix}{self._own}/")

    async def shown(self, topic: str, payload: bytes) -> bytes | None:
        receipt = f"{topic}/".startswith(f"{self._topics.prefix}receipts/{self._own}/")
        allowed = receipt or topic == self._topics.daemon_status or self.may_publish(topic)
        return payload if allowed else None


class _Subscriber(Client):
    """A client that may publish nothing, and may read what the HTTP API would show it."""

    def __init__(self, name: str, viewer: Viewer, rules: Rules, topics: Topics) -> None:
        super().__init__(name)
        self._viewer, self._visibility, self._topics = viewer, rules.visibility, topics
        self._in_order = asyncio.Lock()
        #: The topics that this client was shown. An empty payload names no owner, so it is sent
        #: only for these.
        self._shown: set[str] = set()
        self._withheld = asyncio.Event()

    def may_publish(self, topic: str) -> bool:
        return False

    async def shown(self, topic: str, payload: bytes) -> bytes | None:
        if self._viewer.admin or topic == self._topics.daemon_status:
            return payload
        async with self._in_order:
            await self._visibility.settled(self._viewer)
        if self._visibility.is_pending(self._viewer):
            self._withheld.set()
        if not payload:
            known = topic in self._shown
            self._shown.discard(topic)
            return payload if known else None
        try:
            shown = self._filtered(self._visibility.visible(self._viewer), topic, payload)
        except (ApiError, InvalidMessageError):
            return None
        if shown:
            self._shown.add(topic)
        return shown

    async def needs_replay(self) -> None:
        await self._withheld.wait()
        while self._visibility.is_pending(self._viewer):  # noqa: ASYNC110 (the fold has no events)
            await asyncio.sleep(0.5)

    def _filtered(self, visible: VisibilityFilter, topic: str, payload: bytes) -> bytes | None:
        prefix = self._topics.prefix
        if topic.startswith(f"{prefix}jobs/") and topic.endswith("/findings"):
            owner = decode(payload, FindingsEvent).job_owner
            return payload if visible.owner in (None, owner) else None
        if topic.startswith(f"{prefix}jobs/"):
            return visible.event(payload)
        if topic.startswith(f"{prefix}machines/"):
            visible.check_machines()
            return encode(visible.machine(decode(payload, MachineInfo)))
        if topic.startswith(f"{prefix}reservations/"):
            reservation = visible.reservation(decode(payload, ReservationInfo))
            return encode(reservation) if reservation else None
        return None


class Clients:
    """Admits clients. `rules` returns the daemon's access rules, once the daemon has started."""

    def __init__(
        self, topics: Topics, logins_file: str, rules: Callable[[], Awaitable[Rules]]
    ) -> None:
        self._topics, self._rules = topics, rules
        self._logins = _read_logins(logins_file) if logins_file else {}

    async def admit(self, uid: int | None, host: str, login: str, password: str) -> Client | None:
        """Authenticate a client, or log its refusal. `uid` is a local peer's, from the kernel."""
        if is_trusted(uid):
            return Client(f"uid {uid}")
        rules, name = await self._rules(), host if uid is None else f"uid {uid}"
        if login in self._logins and hmac.compare_digest(password.encode(), self._logins[login]):
            return _Agent(login, self._topics)
        viewer = rules.auth.holder(password.encode())
        if viewer:
            name = f"the token's holder at {name}"
        elif login in self._logins:
            rules.note_denied(f"the broker refused {name}: the password of {login} is wrong")
            return None
        elif uid is not None:
            viewer = await rules.auth.user(uid, local=True)
        elif rules.auth.allows_anonymous:
            viewer = Viewer()
        else:
            rules.note_denied(f"the broker refused {name}: it has no login")
            return None
        return _Subscriber(name, viewer, rules, self._topics)

    async def note_denied(self, client: Client, topic: str) -> None:
        rules = await self._rules()
        rules.note_denied(f"the broker refused a message from {client.name} on {topic}")


def _read_logins(name: str) -> dict[str, bytes]:
    """Passwords by login, escaped as agents escape theirs. Errors never quote the file."""
    path, logins, flag = Path(os.path.expanduser(name)), {}, "--mqtt-logins-file"
    try:
        if path.stat().st_mode & 0o007:
            raise FatalError(f"{flag}: {name} is open to every user; run chmod o= on it")
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise FatalError(f"{flag}: cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FatalError(f"{flag}: {name} is not UTF-8 text; save it as UTF-8") from None
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            login, _, password = map(str.strip, line.partition(":"))
            if not (login and password) or level(login) in logins:
                raise FatalError(
                    f"{flag}: line {number} of {name} must be NAME:PASSWORD, with a name of its own"
                )
            logins[level(login)] = password.encode()
    return logins

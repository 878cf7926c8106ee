"""Checks the broker, the login's rights there, the way to the daemon and back, and the clock."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator

from drmon.display.units import counted, first_few
from drmon.doctor.findings import Finding, Grade
from drmon_bus.config.addresses import Broker
from drmon_bus.mqtt.access import DAEMON_LOGIN, SCHEDULER_LOGIN, Access
from drmon_bus.mqtt.link import Link, Message
from drmon_daemon.state.senders.liveness import CLOCK_TOLERANCE
from drmon_schemas.codec import InvalidMessageError, decode, encode
from drmon_schemas.delivery import Ping, Receipt, Status
from drmon_schemas.topics import Channel, Kind, Sender, Topics

PATIENCE = 3.0
_GLANCE = 0.02
_NAMED_HOSTS = 5
_DAEMONS_TREES = ("daemon", "receipts", "jobs", "machines/-", "reservations/-")
#: Valid on a host's status topic, where it does nothing if no host has that name.
_PROBE = encode(Status(online=False))
_ACL = "compare the broker's ACL with deploy/mosquitto/services.acl"


async def check_brokers(
    access: Access, topics: Topics, sender: Sender | None
) -> AsyncIterator[Finding]:
    """`sender` is None for the daemon."""
    for broker in access.brokers:
        visit = _Visit(access._replace(brokers=(broker,)), topics, sender)
        async with visit.link.open():
            await _until(lambda: visit.link.connected.is_set() or visit.link.complaints, 60)  # noqa: B023
            if complaint := visit.link.complaints.get(broker):
                cure = "start the broker, or give its address with --broker"
                yield Finding.of(Grade.FAIL, "broker", f"{broker}: {complaint}", cure)
                continue
            yield _connected(broker)
            for finding in await visit.probe(exposed=not broker.address.is_loopback):
                yield finding


def _connected(broker: Broker) -> Finding:
    if broker.tls or broker.address.is_loopback:
        return Finding(Grade.OK, "broker", f"connected to {broker}{' with TLS' * broker.tls}")
    return Finding(Grade.WARN, "broker", f"{broker} has no TLS", "see docs/admin/broker.md")


async def _until(condition: Callable[[], object], seconds: float = PATIENCE) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_GLANCE)


class _Visit:
    """Its probes are not retained, and no service or subscriber acts on them."""

    def __init__(self, access: Access, topics: Topics, sender: Sender | None) -> None:
        self._topics, self._sender = topics, sender
        self._nonce = f"doctor-{secrets.token_hex(6)}"
        self._heard: dict[str, bytes] = {}
        self._answer: tuple[float, float] | None = None
        self._unmeasured: dict[str, int] | None = None
        trees = [str(sender)] if sender else _DAEMONS_TREES
        self._own = [f"{topics.prefix}{tree}/{self._nonce}" for tree in trees]
        if not sender:
            # The daemon reads what hosts write, and clears this topic when it retires one.
            self._own.append(topics.of(Sender(Kind.HOST, self._nonce), Channel.STATUS))
        self._foreign = f"{topics.prefix}{Sender(Kind.HOST, self._nonce)}/{self._nonce}"
        filters = [*self._own, self._foreign, topics.daemon_status]
        filters += [topics.receipts(sender)] if sender else []
        self.link = Link(access, subscriptions=filters, on_message=self._hear)

    async def probe(self, *, exposed: bool) -> list[Finding]:
        # The foreign one goes first, so that it has had its chance once the others are back.
        await self.link.publish(*(Message(topic, _PROBE) for topic in (self._foreign, *self._own)))
        await _until(lambda: self._heard.keys() >= set(self._own))
        if lost := [
            topic.partition(self._nonce)[0] for topic in self._own if topic not in self._heard
        ]:
            text = f"the broker drops what this login publishes under {', '.join(lost)}"
            cure = f"{_ACL}; {self._right_login()}"
            return [Finding(Grade.FAIL, "ACL", text, cure)]
        findings = [Finding(Grade.OK, "ACL", "this login can write and read its own topics")]
        if self._foreign in self._heard and exposed:
            findings.append(Finding(Grade.WARN, "ACL", "it can also write as any host", _ACL))
        return findings + await (self._ping(self._sender) if self._sender else self._look())

    def _right_login(self) -> str:
        if self._sender and self._sender.kind is Kind.HOST:
            return "a host's login must be its machine's name"
        return f"the login there is {SCHEDULER_LOGIN if self._sender else DAEMON_LOGIN}"

    async def _look(self) -> list[Finding]:
        """The daemon's login may not ping. A daemon that has just started takes a moment."""
        await _until(self._daemon_is_up, 1)
        if self._daemon_is_up():
            return [Finding(Grade.OK, "daemon", "it says that it is up")]
        cure = "start it; if it exits, its log says why (journalctl -u drmon-daemon)"
        return [Finding(Grade.WARN, "daemon", f"none is up under {self._topics.prefix}", cure)]

    async def _ping(self, sender: Sender) -> list[Finding]:
        sent = time.time()
        topic = self._topics.of(sender, Channel.PING)
        await self.link.publish(Message(topic, encode(Ping(self._nonce))))
        await _until(lambda: self._answer, PATIENCE if self._daemon_is_up() else 1)
        if self._answer:
            answered = Finding(Grade.OK, "daemon", "it answered")
            return [answered, *_clock(sent, *self._answer), *_measuring(self._unmeasured)]
        if self._daemon_is_up():
            text = "it says that it is up, but did not answer"
            return [Finding(Grade.FAIL, "daemon", text, f"{_ACL}, and look in the daemon's log")]
        cure = "start `drmon daemon`, with this broker and the same --cluster"
        return [
            Finding(Grade.WARN, "daemon", f"none is up under {self._topics.prefix}", cure),
            Finding(Grade.SKIP, "clock", "there is no daemon to compare it with"),
        ]

    def _daemon_is_up(self) -> bool:
        with contextlib.suppress(InvalidMessageError):
            return decode(self._heard.get(self._topics.daemon_status, b""), Status).online
        return False

    def _hear(self, message: Message) -> None:
        self._heard[message.topic] = message.payload
        with contextlib.suppress(InvalidMessageError):
            receipt = decode(message.payload, Receipt)
            if receipt.stream == self._nonce and receipt.time:
                self._answer = receipt.time, time.time()
                self._unmeasured = receipt.unmeasured_jobs


def _measuring(unmeasured: dict[str, int] | None) -> Iterator[Finding]:
    if unmeasured:
        text = (
            f"the agent on {first_few(sorted(unmeasured), _NAMED_HOSTS)} cannot measure "
            f"{counted(sum(unmeasured.values()), 'running job')}, "
            "so the scheduler's figures stand in, if it has any"
        )
        cure = "read that agent's log; after an upgrade of the batch system, upgrade drmon"
        yield Finding(Grade.WARN, "measuring", text, cure)
    elif unmeasured is not None:
        yield Finding(Grade.OK, "measuring", "the daemon knows of no job that an agent misses")


def _clock(sent: float, theirs: float, answered: float) -> Iterator[Finding]:
    """The daemon read its clock at some moment between the two readings here."""
    ahead, behind = sent - theirs, theirs - answered
    if max(ahead, behind) <= CLOCK_TOLERANCE / 2:
        yield Finding(Grade.OK, "clock", "it agrees with the daemon's")
    else:
        text = (
            f"it is {max(ahead, behind):.0f} s {'ahead of' if ahead > 0 else 'behind'} the daemon's"
        )
        yield Finding(Grade.WARN, "clock", text, "run chrony or systemd-timesyncd on both machines")

"""Checks the broker, the login's rights on it, a round trip to the daemon, and the clock."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator

from drmon.doctor.findings import Finding, Grade
from drmon_bus.config.addresses import Broker
from drmon_bus.mqtt.access import DAEMON_LOGIN, SCHEDULER_LOGIN, Access
from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import Link
from drmon_daemon.state.senders.liveness import CLOCK_TOLERANCE
from drmon_schemas.codec import InvalidMessageError, decode, encode
from drmon_schemas.delivery import Ping, Receipt, Status
from drmon_schemas.topics import Channel, Kind, Sender, Topics
from drmon_schemas.units import counted, first_few

REPLY_TIMEOUT = 3.0
_POLL_INTERVAL = 0.02
_NAMED_HOSTS = 5
_DAEMON_SUBTREES = ("daemon", "receipts", "jobs", "machines/-", "reservations/-")
#: The probes' payload. It is a valid host status, and has no effect if no host has that name.
_PAYLOAD = encode(Status(online=False))
_CHECK_ACL = "compare the broker's ACL with deploy/mosquitto/services.acl"


async def check_brokers(
    access: Access, topics: Topics, sender: Sender | None
) -> AsyncIterator[Finding]:
    """Check each broker with the login of `sender`, which is None for the daemon's login."""
    for broker in access.brokers:
        probe = _BrokerProbe(access._replace(brokers=(broker,)), topics, sender)
        async with probe.link.open():
            await _until(lambda: probe.link.connected.is_set() or probe.link.failures, 60)  # noqa: B023
            if complaint := probe.link.failures.get(broker):
                fix = "start the broker, or give its address with --broker"
                yield Finding.of(Grade.FAIL, "broker", f"{broker}: {complaint}", fix)
                continue
            yield _connected(broker)
            for finding in await probe.run(exposed=not broker.address.is_loopback):
                yield finding


def _connected(broker: Broker) -> Finding:
    if broker.tls or broker.address.is_loopback:
        return Finding(Grade.OK, "broker", f"connected to {broker}{' with TLS' * broker.tls}")
    return Finding(Grade.WARN, "broker", f"{broker} has no TLS", "see docs/admin/broker.md")


async def _until(condition: Callable[[], object], seconds: float = REPLY_TIMEOUT) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_INTERVAL)


class _BrokerProbe:
    """Publishes test messages, and sees which come back. None is retained or acted on."""

    def __init__(self, access: Access, topics: Topics, sender: Sender | None) -> None:
        self._topics, self._sender = topics, sender
        self._nonce = f"doctor-{secrets.token_hex(6)}"
        self._received: dict[str, bytes] = {}
        #: The daemon's receipt for the ping, and when it came.
        self._answer: tuple[Receipt, float] | None = None
        trees = [str(sender)] if sender else _DAEMON_SUBTREES
        self._own_topics = [f"{topics.prefix}{tree}/{self._nonce}" for tree in trees]
        if not sender:
            # The daemon must read hosts' topics, and clear a retired host's status.
            self._own_topics.append(topics.of(Sender(Kind.HOST, self._nonce), Channel.STATUS))
        self._foreign_topic = f"{topics.prefix}{Sender(Kind.HOST, self._nonce)}/{self._nonce}"
        filters = [*self._own_topics, self._foreign_topic, topics.daemon_status]
        filters += [topics.receipts(sender)] if sender else []
        self.link = Link(access, subscriptions=filters, on_message=self._on_message)

    async def run(self, *, exposed: bool) -> list[Finding]:
        # The foreign topic goes first, so if the broker allows it, it is back before the others.
        topics = self._foreign_topic, *self._own_topics
        await self.link.publish(*(Message(topic, _PAYLOAD) for topic in topics))
        await _until(lambda: self._received.keys() >= set(self._own_topics))
        missing = [topic for topic in self._own_topics if topic not in self._received]
        if lost := [topic.partition(self._nonce)[0] for topic in missing]:
            text = f"the broker drops what this login publishes under {', '.join(lost)}"
            fix = f"{_CHECK_ACL}; {self._login_hint()}"
            return [Finding(Grade.FAIL, "ACL", text, fix)]
        findings = [Finding(Grade.OK, "ACL", "this login can write and read its own topics")]
        if self._foreign_topic in self._received and exposed:
            findings.append(Finding(Grade.WARN, "ACL", "it can also write as any host", _CHECK_ACL))
        daemon = self._ping(self._sender) if self._sender else self._check_daemon_status()
        return findings + await daemon

    def _login_hint(self) -> str:
        if self._sender and self._sender.kind is Kind.HOST:
            return "a host's login must be its machine's name"
        return f"the login there is {SCHEDULER_LOGIN if self._sender else DAEMON_LOGIN}"

    async def _check_daemon_status(self) -> list[Finding]:
        """Read the status, as the daemon's login may not ping. A new daemon needs a moment."""
        await _until(self._daemon_is_up, 1)
        if self._daemon_is_up():
            return [Finding(Grade.OK, "daemon", "it says that it is up")]
        fix = "start it; if it exits, its log says why (journalctl -u drmon-daemon)"
        return [Finding(Grade.WARN, "daemon", f"none is up under {self._topics.prefix}", fix)]

    async def _ping(self, sender: Sender) -> list[Finding]:
        sent = time.time()
        topic = self._topics.of(sender, Channel.PING)
        await self.link.publish(Message(topic, encode(Ping(self._nonce))))
        await _until(lambda: self._answer, REPLY_TIMEOUT if self._daemon_is_up() else 1)
        if self._answer:
            return list(_check_answer(sent, *self._answer))
        if self._daemon_is_up():
            fix = f"{_CHECK_ACL}, and look in the daemon's log"
            return [Finding(Grade.FAIL, "daemon", "it says that it is up, but did not answer", fix)]
        fix = "start `drmon daemon`, with this broker and the same --cluster"
        return [
            Finding(Grade.WARN, "daemon", f"none is up under {self._topics.prefix}", fix),
            Finding(Grade.SKIP, "clock", "there is no daemon to compare it with"),
        ]

    def _daemon_is_up(self) -> bool:
        with contextlib.suppress(InvalidMessageError):
            return decode(self._received.get(self._topics.daemon_status, b""), Status).online
        return False

    def _on_message(self, message: Message) -> None:
        self._received[message.topic] = message.payload
        with contextlib.suppress(InvalidMessageError):
            receipt = decode(message.payload, Receipt)
            if receipt.stream == self._nonce and receipt.time:
                self._answer = receipt, time.time()


def _check_answer(sent: float, receipt: Receipt, answered: float) -> Iterator[Finding]:
    yield Finding(Grade.OK, "daemon", "it answered")
    # The daemon read its clock at some time between `sent` and `answered`.
    ahead, behind = sent - (receipt.time or 0), (receipt.time or 0) - answered
    if (offset := max(ahead, behind)) <= CLOCK_TOLERANCE / 2:
        yield Finding(Grade.OK, "clock", "it agrees with the daemon's")
    else:
        text = f"it is {offset:.0f} s {'ahead of' if ahead > 0 else 'behind'} the daemon's"
        yield Finding(Grade.WARN, "clock", text, "run chrony or systemd-timesyncd on both machines")
    if unmeasured := receipt.unmeasured_jobs:
        text = (
            f"the agent on {first_few(sorted(unmeasured), _NAMED_HOSTS)} cannot measure "
            f"{counted(sum(unmeasured.values()), 'running job')}, "
            "so the scheduler's figures stand in, if it has any"
        )
        fix = "read that agent's log; after an upgrade of the batch system, upgrade drmon"
        yield Finding(Grade.WARN, "measuring", text, fix)
    elif unmeasured is not None:
        yield Finding(Grade.OK, "measuring", "the daemon knows of no job that an agent misses")

"""Checks the broker, the login's rights on it, a round trip to the daemon, and the clock."""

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
            await _until(lambda: probe.link.connected.is_set() or probe.link.complaints, 60)  # noqa: B023
            if complaint := probe.link.complaints.get(broker):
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
        self._reply_times: tuple[float, float] | None = None
        self._unmeasured: dict[str, int] | None = None
        trees = [str(sender)] if sender else _DAEMON_SUBTREES
        self._own_topics = [f"{topics.prefix}{tree}/{self._nonce}" for tree in trees]
        if not sender:
            # The daemon must read hosts' topics, and write a host's status to clear it on
            # retirement.
            self._own_topics.append(topics.of(Sender(Kind.HOST, self._nonce), Channel.STATUS))
        self._foreign_topic = f"{topics.prefix}{Sender(Kind.HOST, self._nonce)}/{self._nonce}"
        filters = [*self._own_topics, self._foreign_topic, topics.daemon_status]
        filters += [topics.receipts(sender)] if sender else []
        self.link = Link(access, subscriptions=filters, on_message=self._on_message)

    async def run(self, *, exposed: bool) -> list[Finding]:
        # The foreign topic goes first, so if the broker allows it, it is back before the others.
        await self.link.publish(
            *(Message(topic, _PAYLOAD) for topic in (self._foreign_topic, *self._own_topics))
        )
        await _until(lambda: self._received.keys() >= set(self._own_topics))
        if lost := [
            topic.partition(self._nonce)[0]
            for topic in self._own_topics
            if topic not in self._received
        ]:
            text = f"the broker drops what this login publishes under {', '.join(lost)}"
            fix = f"{_CHECK_ACL}; {self._login_hint()}"
            return [Finding(Grade.FAIL, "ACL", text, fix)]
        findings = [Finding(Grade.OK, "ACL", "this login can write and read its own topics")]
        if self._foreign_topic in self._received and exposed:
            findings.append(Finding(Grade.WARN, "ACL", "it can also write as any host", _CHECK_ACL))
        return findings + await (
            self._ping(self._sender) if self._sender else self._check_daemon_status()
        )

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
        await _until(lambda: self._reply_times, REPLY_TIMEOUT if self._daemon_is_up() else 1)
        if self._reply_times:
            answered = Finding(Grade.OK, "daemon", "it answered")
            return [
                answered,
                *_check_clock(sent, *self._reply_times),
                *_check_measuring(self._unmeasured),
            ]
        if self._daemon_is_up():
            text = "it says that it is up, but did not answer"
            return [
                Finding(Grade.FAIL, "daemon", text, f"{_CHECK_ACL}, and look in the daemon's log")
            ]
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
                self._reply_times = receipt.time, time.time()
                self._unmeasured = receipt.unmeasured_jobs


def _check_measuring(unmeasured: dict[str, int] | None) -> Iterator[Finding]:
    if unmeasured:
        text = (
            f"the agent on {first_few(sorted(unmeasured), _NAMED_HOSTS)} cannot measure "
            f"{counted(sum(unmeasured.values()), 'running job')}, "
            "so the scheduler's figures stand in, if it has any"
        )
        fix = "read that agent's log; after an upgrade of the batch system, upgrade drmon"
        yield Finding(Grade.WARN, "measuring", text, fix)
    elif unmeasured is not None:
        yield Finding(Grade.OK, "measuring", "the daemon knows of no job that an agent misses")


def _check_clock(sent: float, daemon_time: float, answered: float) -> Iterator[Finding]:
    """Compare the clocks. The daemon read its own at some time between `sent` and `answered`."""
    ahead, behind = sent - daemon_time, daemon_time - answered
    if max(ahead, behind) <= CLOCK_TOLERANCE / 2:
        yield Finding(Grade.OK, "clock", "it agrees with the daemon's")
    else:
        text = (
            f"it is {max(ahead, behind):.0f} s {'ahead of' if ahead > 0 else 'behind'} the daemon's"
        )
        yield Finding(Grade.WARN, "clock", text, "run chrony or systemd-timesyncd on both machines")

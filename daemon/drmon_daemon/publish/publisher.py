"""Publishes committed receipts and events in order, and keeps the retained topics current."""

import asyncio
import time
from collections import deque
from itertools import islice
from urllib.parse import unquote

from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import Link
from drmon_bus.service.lifecycle import Lifecycle, wait_any
from drmon_daemon.state.cluster import Changes
from drmon_daemon.state.views.resources import machine_infos, reservation_info
from drmon_daemon.storage.committer import Committer
from drmon_daemon.storage.rollback import RollbackCheck
from drmon_schemas import __version__
from drmon_schemas.codec import encode
from drmon_schemas.delivery import Mark, Receipt, Status
from drmon_schemas.history import HistoryReceipt
from drmon_schemas.topics import Sender

#: Messages in flight at once. Waiting for each window paces a restore to the broker's speed.
WINDOW, RESTORE_WINDOW = 100, 200
CLEARING_INTERVAL = 1.0
#: Caps on queued receipts: for one sender, and on the number of senders. An agent that misses a
#: receipt sends its batch again.
MAX_RECEIPTS, MAX_RECEIPT_SENDERS = 16, 50_000


def daemon_status(committer: Committer, online: bool) -> Message:
    status = Status(online=online, version=__version__, store_id=committer.cluster.store_id)
    return Message(committer.topics.daemon_status, encode(status), retain=True)


class Publisher:
    def __init__(self, committer: Committer, rollback: RollbackCheck) -> None:
        self._committer, self._rollback = committer, rollback
        #: Whether the daemon's status must be published, and the last mark that was.
        self._status_due = False
        self._marked: Mark | None = None
        self._wake = asyncio.Event()
        #: Sent ahead of everything else, and not repeated if the broker is lost.
        self._urgent: list[Message] = []
        self._receipts: dict[Sender, deque[Receipt | HistoryReceipt]] = {}
        #: The last job topic that has been restored on this connection; null when all are.
        self._restored: str | None = None
        self._next_clearing = 0.0
        self._finishing = False
        committer.watchers.append(self._committed)

    def republish(self) -> None:
        """Publish every retained topic again, since the broker may have lost them."""
        cluster = self._committer.cluster
        self._urgent, self._status_due, self._marked = [], True, None
        self._restored = ""
        cluster.outdated_machines.update(cluster.hosts)
        cluster.outdated_reservations.update(cluster.reservations)
        self._wake.set()

    def send_receipt(self, sender: Sender, receipt: Receipt | HistoryReceipt) -> None:
        if sender in self._receipts or len(self._receipts) < MAX_RECEIPT_SENDERS:
            self._receipts.setdefault(sender, deque(maxlen=MAX_RECEIPTS)).append(receipt)
            self._wake.set()

    def _committed(self, changes: Changes) -> None:
        for info in changes.ended_reservations:
            # A reservation's last state goes out before its topic is cleared.
            topic = self._committer.topics.reservation(info.reservation_id)
            self._urgent.append(Message(topic, encode(info)))
        for owner, topic_id, event, _ in changes.findings:
            if event:
                topic = self._committer.topics.job_findings(owner, topic_id)
                self._urgent.append(Message(topic, encode(event), retain=True))
        self._wake.set()

    async def run(self, link: Link, life: Lifecycle, alone: asyncio.Event) -> None:
        """Nothing goes out until this is known to be the cluster's only daemon."""
        while True:
            life.heartbeat("publishing")
            self._wake.clear()
            last_round = self._finishing
            if not (link.connected.is_set() and alone.is_set() and await self._publish_some(link)):
                if last_round:
                    return
                held = [] if self._rollback.passed.is_set() else [self._rollback.passed]
                await wait_any(self._wake, *held, timeout=CLEARING_INTERVAL)

    def finish(self) -> None:
        """Make `run` return once it has nothing left that it can publish."""
        self._finishing = True
        self._wake.set()

    async def _publish_some(self, link: Link) -> bool:
        """One window of each kind of work; true if there may be more. Live events go first."""
        if self._status_due and not self._rollback.alarm:
            # Agents answer the status with the greetings that the rollback check waits for.
            self._status_due = False
            return await link.publish(daemon_status(self._committer, online=True))
        if not self._rollback.passed.is_set():
            return False
        urgent, self._urgent, topics = self._urgent, [], self._committer.topics
        for sender in list(islice(self._receipts, WINDOW)):
            for receipt in self._receipts.pop(sender):
                topic_of = (
                    topics.receipts if isinstance(receipt, Receipt) else topics.history_receipts
                )
                urgent.append(Message(topic_of(sender), encode(receipt), qos=0))
        committer = self._committer
        behind = committer.published < committer.committed
        rows = await committer.unpublished(WINDOW) if behind else []
        events = (Message(row.topic, row.body, bool(row.retain)) for row in rows)
        messages = [*self._mark(), *urgent, *events, *self._resources()]
        if messages and not await link.publish(*messages):
            return False
        if rows:
            # `Committer.restore` may have advanced `published` meanwhile.
            committer.published = max(committer.published, rows[-1].sequence)
        cluster = committer.cluster
        busy = bool(messages or cluster.outdated_machines or cluster.outdated_reservations)
        # On a busy cluster there is always another event, so only a backlog holds the restore up.
        if len(rows) < WINDOW:
            busy |= await self._restore(link)
        return await self._clear_expired_topics(link) or busy

    def _mark(self) -> list[Message]:
        """The mark must be published before the events that it counts."""
        if (mark := self._rollback.mark()) == self._marked:
            return []
        self._marked = mark
        return [Message(self._committer.topics.daemon_mark, encode(mark), retain=True)]

    def _resources(self) -> list[Message]:
        cluster, topics = self._committer.cluster, self._committer.topics
        names, keys = (
            _pop_window(cluster.outdated_machines),
            _pop_window(cluster.outdated_reservations),
        )
        machines = machine_infos(cluster, names) if names else []
        bodies: dict[str, object] = {topics.machine(info.name): info for info in machines}
        for key in keys:
            if reservation := cluster.reservations.get(key):
                bodies[topics.reservation(key)] = reservation_info(cluster, reservation)
        return [Message(topic, encode(body), True) for topic, body in bodies.items()]

    async def _restore(self, link: Link) -> bool:
        committer, after = self._committer, self._restored
        if after is None:
            return False
        rows = await committer.live.read(lambda reader: reader.topics(after, RESTORE_WINDOW))
        # A reconnection during the publishing below starts the restore afresh.
        if self._restored == after:
            self._restored = rows[-1].topic if rows else None
        now = time.time()
        messages = [
            Message(row.topic, row.body, retain=True, qos=0)
            for row in rows
            if row.body and row.sequence <= committer.published and (row.expires or now) >= now
        ]
        # An acknowledgement costs as much as a message, and the last one's covers the window.
        return await link.publish(*messages[:-1], *(m._replace(qos=1) for m in messages[-1:]))

    async def _clear_expired_topics(self, link: Link) -> bool:
        committer, now, clock = self._committer, time.time(), time.monotonic()
        published = committer.published
        if clock < self._next_clearing:
            return False
        rows = await committer.live.read(lambda r: r.expired_topics(now, published, WINDOW))
        if rows and await self._last_states_are_unsent():
            return True
        if len(rows) < WINDOW:
            self._next_clearing = clock + CLEARING_INTERVAL
        if not rows or not await link.publish(*(Message(r.topic, b"", True) for r in rows)):
            return False
        # Events repeated after a crash would otherwise bring back a topic that no row clears.
        await committer.commit(save_published=True)
        await committer.write(lambda store: store.forget_topics(rows))
        self._republish_if_back({row.topic for row in rows if row.body is None})
        return True

    async def _last_states_are_unsent(self) -> bool:
        """Whether an ended reservation's last state must still go out before its topic is cleared.

        A reader can see a commit's rows before `_committed` has run, so wait for that commit.
        """
        await self._committer.commit()
        return bool(self._urgent)

    def _republish_if_back(self, cleared: set[str]) -> None:
        """A machine or reservation can return before its topic has been cleared."""
        cluster, topics = self._committer.cluster, self._committer.topics
        for topic in cleared:
            name = unquote(topic.rpartition("/")[2])
            if name in cluster.hosts and topic == topics.machine(name):
                cluster.outdated_machines.add(name)
            elif name in cluster.reservations and topic == topics.reservation(name):
                cluster.outdated_reservations.add(name)


def _pop_window(names: set[str]) -> list[str]:
    return [names.pop() for _ in range(min(WINDOW, len(names)))]

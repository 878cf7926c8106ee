"""Notices a store that a snapshot or a plain copy has rolled back, and treats that as a restore.

Such a store would give its event numbers and jobUids again. Three things reveal it: the mark that
the broker retains, the marks in agents' greetings, and a batch that starts past the store's cursor.
"""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Callable

from drmon_bus.mqtt.connection import Message
from drmon_daemon.state.bounds import MAX_INSTANT
from drmon_daemon.state.cluster import UID_PREFIX
from drmon_daemon.state.recovery import expect_gaps
from drmon_daemon.state.senders.cursors import current_stream, unexplained_gap
from drmon_daemon.state.senders.liveness import MARGIN, RECONNECTION_TIME
from drmon_daemon.storage.committer import Committer
from drmon_schemas.codec import InvalidMessageError, decode
from drmon_schemas.delivery import Batch, Mark, Ping, Status
from drmon_schemas.topics import Channel, Kind, Sender

log = logging.getLogger(__name__)

#: Seconds that a starting daemon waits for greetings: from the last few hosts, and at most.
LAST_HOSTS_WAIT, LONGEST_WAIT = 2.0, RECONNECTION_TIME + MARGIN
#: Any host can lie, so evidence from hosts forces at most one restore in this time.
HOST_RESTORE_INTERVAL = 30 * 86400.0


class RollbackCheck:
    """`alone` is set while this is known to be the cluster's only daemon."""

    def __init__(
        self, committer: Committer, alone: asyncio.Event, on_restore: Callable[[], None]
    ) -> None:
        #: Until this is set, nothing may be folded, and only the daemon's status published.
        self.passed = asyncio.Event()
        self._committer, self._cluster = committer, committer.cluster
        self._alone, self._on_restore = alone, on_restore
        self._session, self._session_began_at = secrets.token_hex(4), committer.cluster.sequence
        #: The agent that revealed a rollback (null for the broker), and its mark if it had one.
        self.alarm: tuple[Sender | None, Mark | None] | None = None
        #: The agents that may still raise an alarm on this connection, and the subset of them
        #: whose first batch is still to come.
        self._trusted: set[Sender] = set()
        self._first_batches: set[Sender] = set()
        self._awaited = self._running_agents()
        self._expected, self._waiting_since = len(self._awaited), 0.0

    def _running_agents(self) -> set[Sender]:
        """The agents that send greetings and were running when the store was last written."""
        cluster, agents = self._cluster, set()
        for sender, sender_state in cluster.senders.items():
            stream = sender_state.cursors.get(current_stream(sender_state) or "")
            if sender.kind is Kind.HOST:
                known = (host := cluster.hosts.get(sender.name)) and host.silent_since is None
            else:
                known = sender.name in cluster.schedulers
            if known and stream and stream.started is not None and sender_state.heard is not None:
                agents.add(sender)
        return agents

    def mark(self) -> Mark:
        return Mark(
            store_id=self._cluster.store_id,
            sequence=self._committer.committed,
            restored=self._committer.restored,
            session=self._session,
        )

    def connected(self) -> None:
        """Check on each connection: a daemon in a restored VM snapshot only reconnects."""
        cluster = self._cluster
        self._session, self._session_began_at = secrets.token_hex(4), cluster.sequence
        self._trusted = {
            sender
            for sender, sender_state in cluster.senders.items()
            if sender_state.cursors
            and (sender.kind is Kind.HOST or sender.name in cluster.schedulers)
        }
        self._first_batches = self._trusted.copy()

    def stalled(self) -> None:
        """Another daemon may have stepped in, and taken records."""
        self._first_batches.clear()

    def receive_mark(self, message: Message) -> None:
        with contextlib.suppress(InvalidMessageError):
            mark = decode(message.payload, Mark)
            if message.retain and self._is_ahead(mark, self._cluster.sequence):
                self._raise_alarm(None, mark)
            elif not self._is_same_store(mark) and (message.retain or self._first_batches):
                self._first_batches.clear()
                expect_gaps(self._cluster)

    def preview(self, message: Message) -> None:
        """Look for evidence in a message on its arrival, while the fold is paused."""
        with contextlib.suppress(ValueError):
            sender, channel = self._committer.topics.parse(message.topic)
            if channel is Channel.PING and not message.retain:
                self.note_greeting(sender, decode(message.payload, Ping))
            elif channel is Channel.RECORDS:
                self.note_batch(sender, decode(message.payload, Batch))
            elif channel is Channel.STATUS and not decode(message.payload, Status).online:
                self._awaited.discard(sender)

    def note_greeting(self, sender: Sender, ping: Ping) -> None:
        if ping.started is None or not self._is_known(sender, ping.stream):
            return
        self._awaited.discard(sender)
        if (mark := ping.mark) is None or mark.session == self._session:
            return
        if self._is_ahead(mark, self._session_began_at):
            self._raise_alarm(sender, mark)
        elif mark.store_id != self._cluster.store_id:
            self._first_batches.discard(sender)

    def note_batch(self, sender: Sender, batch: Batch) -> None:
        if sender in self._first_batches and self._is_known(sender, batch.stream):
            self._first_batches.remove(sender)
            if unexplained_gap(self._cluster.senders[sender].cursors[batch.stream], batch):
                self._raise_alarm(sender, None)

    def _is_known(self, sender: Sender, stream_id: str) -> bool:
        sender_state = self._cluster.senders.get(sender)
        return sender_state is not None and stream_id in sender_state.cursors

    def _is_same_store(self, mark: Mark) -> bool:
        """Whether the mark is this store's, from before or after a restore."""
        return mark.store_id[:UID_PREFIX] == self._cluster.store_id[:UID_PREFIX]

    def _is_ahead(self, mark: Mark, sequence: int) -> bool:
        if mark.store_id == self._cluster.store_id:
            return mark.sequence > sequence
        return self._is_same_store(mark) and mark.restored > self._committer.restored

    def _raise_alarm(self, agent: Sender | None, mark: Mark | None) -> None:
        if agent is not None:
            if agent not in self._trusted:
                return
            self._trusted.remove(agent)
            since = time.time() - self._committer.restored_by_hosts
            if agent.kind is Kind.HOST and since < HOST_RESTORE_INTERVAL:
                self._cluster.changes.notices.append(
                    f"{agent} has had receipts that this store knows nothing of, but a host's "
                    "word has caused a restore lately; if the store was rolled back again, "
                    "make a backup of it and restore that"
                )
                return
        # Evidence from the broker or a scheduler agent wins, since hosts' evidence is rationed.
        if self.alarm is None or agent is None or agent.kind is Kind.SCHEDULER:
            self.alarm = agent, mark
        self.passed.clear()

    async def settle(self) -> bool:
        """Restore the store if it was rolled back. False while that is still undecided."""
        if self.passed.is_set() or not self._alone.is_set():
            return self.passed.is_set()
        if self.alarm:
            await self._restore(*self.alarm)
        elif self._awaits_greetings():
            return False
        self._awaited.clear()
        self.passed.set()
        return True

    def _awaits_greetings(self) -> bool:
        """Hosts are awaited too, since the broker and scheduler agent may share the snapshot."""
        self._waiting_since = self._waiting_since or time.monotonic()
        waited, awaited = time.monotonic() - self._waiting_since, self._awaited
        few_left = 2 * len(awaited) < self._expected and all(s.kind is Kind.HOST for s in awaited)
        return bool(awaited) and waited < (LAST_HOSTS_WAIT if few_left else LONGEST_WAIT)

    async def _restore(self, agent: Sender | None, mark: Mark | None) -> None:
        by_host = agent is not None and agent.kind is Kind.HOST
        # A host's mark may not date the restore, and too late a date would make marks invalid.
        seen = min(mark.restored, MAX_INSTANT / 2) if mark and not by_host else 0.0
        await self._committer.restore(seen, by_host=by_host)
        self.alarm = None
        self._trusted.clear()
        log.warning(
            "the store has been rolled back, as %s shows, so it is treated as a restored backup; "
            "its new storeId is %s",
            f"a receipt of {agent}" if agent else "the broker's retained mark",
            self._cluster.store_id,
        )
        self._on_restore()

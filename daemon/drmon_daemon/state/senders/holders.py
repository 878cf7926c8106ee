"""Decides which agent holds a name, and when another may take the name over.

A host's name is held by one outbox. A scheduler agent holds the whole cluster, against other
outboxes and other names, unless its listings say that it reports only a part.
"""

import math
from enum import Enum, auto

from msgspec.structs import replace

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.model import Cursor, SenderState
from drmon_daemon.state.senders.cursors import current_stream
from drmon_daemon.state.senders.liveness import RECONNECTION_TIME, silence_limit
from drmon_schemas.topics import Kind, Sender

REMEMBERED_STREAMS = 4
#: The interval assumed for an agent that has not yet said how often it reports.
USUAL_INTERVAL = 10.0
#: A silent agent holds its name for at most this long, whatever interval it claims.
LONGEST_HOLD = 900.0
#: An agent that lost its name while it was away, as for a reboot, gets it back within this time.
RECLAIM_TIME = 3600.0


class Evidence(Enum):
    """What a message proves about its sender."""

    RUNNING = auto()
    RECORDS = auto()
    GOOD_POLL = auto()


class Holders:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        #: The daemon could receive no messages until this time.
        self._unheard_until = -math.inf
        #: The senders that have said goodbye since then, and when each was last heard before that.
        self._goodbyes: dict[Sender, float] = {}
        #: When each live holder last kept another agent waiting.
        self._contested: dict[Sender, float] = {}

    def excuse_silence(self, now: float) -> None:
        """Disregard silence and goodbyes so far: a broker that stops sends every last will."""
        self._unheard_until = now
        self._goodbyes.clear()

    def goodbye(self, sender_state: SenderState) -> None:
        if sender_state.heard is not None or sender_state.sender not in self._goodbyes:
            self._goodbyes[sender_state.sender] = sender_state.heard or -math.inf
        sender_state.heard = None
        self._cluster.changes.senders.add(sender_state.sender)

    def is_live(self, sender: Sender, now: float) -> bool:
        """Whether the sender's next message is not yet overdue. After a goodbye it may restart."""
        if (sender_state := self._cluster.senders.get(sender)) is None:
            return False
        heard = sender_state.heard
        if heard is None and sender in self._goodbyes:
            heard = self._goodbyes[sender]
        elif heard is None or heard < self._unheard_until:
            heard = self._unheard_until + RECONNECTION_TIME
        limit = min(silence_limit(self._interval(sender)), LONGEST_HOLD)
        return -LONGEST_HOLD < now - heard < limit

    def _interval(self, sender: Sender) -> float:
        if sender.kind is Kind.HOST:
            host = self._cluster.hosts.get(sender.name)
            return (host and host.interval) or USUAL_INTERVAL
        scheduler = self._cluster.schedulers.get(sender.name)
        return (scheduler and scheduler.interval + (scheduler.poll_duration or 0)) or USUAL_INTERVAL

    def _holds(self, sender: Sender, now: float) -> bool:
        """A goodbye frees the name at once, unless another agent was already waiting for it."""
        sender_state = self._cluster.senders.get(sender)
        left = sender_state is not None and sender_state.heard is None and sender in self._goodbyes
        awaited = now - self._contested.get(sender, -math.inf) < LONGEST_HOLD
        return (awaited or not left) and self.is_live(sender, now)

    def _rivals(self, sender: Sender, stream_id: str | None) -> list[Sender]:
        """The senders that this outbox would replace."""
        schedulers = self._cluster.schedulers
        if sender.kind is Kind.SCHEDULER and sender.name not in schedulers:
            return [Sender(sender.kind, s.name) for s in schedulers.values() if not s.shared]
        sender_state = self._cluster.senders.get(sender)
        holder = current_stream(sender_state) if sender_state else None
        return [] if holder in (None, stream_id) else [sender]

    def is_unopposed(self, sender: Sender, stream_id: str | None) -> bool:
        return not self._rivals(sender, stream_id)

    def obstacle(
        self, sender: Sender, stream_id: str, evidence: Evidence, now: float
    ) -> Sender | None:
        """The holder that this outbox must wait for, if any."""
        own = self._stream(sender, stream_id)
        for rival in self._rivals(sender, stream_id):
            holds = self._holds(rival, now)
            if not self._gives_way(rival, holds, own, evidence, now):
                if holds:
                    self._contested[rival] = now
                return rival
        return None

    def _gives_way(
        self, rival: Sender, holds: bool, to: Cursor | None, evidence: Evidence, now: float
    ) -> bool:
        theirs = self._stream(rival)
        recent = to and to.replaced and now - to.replaced < RECLAIM_TIME
        # Records can be sent late, so only another kind of message shows that a holder is back.
        back = recent and evidence is not Evidence.RECORDS
        free = not holds or bool(back and to and theirs and to.since < theirs.since)
        if rival.kind is Kind.HOST:
            return free
        if self._cluster.schedulers[rival.name].last_success is not None:
            return free and evidence is Evidence.GOOD_POLL
        # A scheduler agent with no good poll gives way to one that has polled or has records.
        mute = not (theirs and theirs.through)
        return free or evidence is Evidence.GOOD_POLL or (mute and evidence is Evidence.RECORDS)

    def _stream(self, sender: Sender, stream_id: str | None = None) -> Cursor | None:
        if (sender_state := self._cluster.senders.get(sender)) is None:
            return None
        return sender_state.cursors.get(stream_id or current_stream(sender_state) or "")

    def hand_over(self, sender: Sender, stream_id: str, now: float) -> Cursor:
        """Make this outbox the holder. The caller has checked that there is no `obstacle`."""
        cluster, cursor = self._cluster, self._stream(sender, stream_id)
        for rival in self._rivals(sender, stream_id):
            # A state directory may have moved to another host.
            if cursor is None and (moved := self._stream(rival, stream_id)):
                cursor = replace(moved)
            if theirs := self._stream(rival):
                theirs.replaced = now
                cluster.changes.senders.add(rival)
                notice = f"{sender} with outbox {stream_id} takes over"
                cluster.changes.notices.append(notice + f" from {rival}" * (rival != sender))
            self._contested.pop(rival, None)
            if rival != sender:
                # Keep what is known of the scheduler. The new agent's listing takes over the rest.
                known = replace(cluster.remove_scheduler(rival.name), name=sender.name, stale=True)
                cluster.schedulers.setdefault(sender.name, known)
                cluster.changes.schedulers.add(sender.name)
        sender_state = cluster.sender_state(sender)
        sender_state.cursors.pop(stream_id, None)
        cursor = sender_state.cursors[stream_id] = cursor or Cursor(since=now)
        if len(sender_state.cursors) > REMEMBERED_STREAMS:
            del sender_state.cursors[next(iter(sender_state.cursors))]
        sender_state.heard, cursor.replaced = now, None
        cluster.changes.senders.add(sender)
        return cursor

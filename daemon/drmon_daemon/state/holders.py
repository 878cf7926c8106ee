"""Which agent holds a name, and how another takes it over.

A host's name is held by one outbox. A scheduler agent holds the whole cluster, against other
outboxes and other names, unless its listings say that it speaks for only a part.
"""

import math
from enum import Enum, auto

from msgspec.structs import replace

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.liveness import RECONNECTION_TIME, patience
from drmon_daemon.state.mailboxes import present
from drmon_daemon.state.model import Feed, Mailbox, Stream
from drmon_schemas.topics import Kind, Sender

REMEMBERED_STREAMS = 4
#: For an agent that has not yet said how often it reports.
USUAL_INTERVAL = 10.0
#: No interval that an agent claims holds its name for longer.
LONGEST_HOLD = 900.0
#: An agent that lost its name while it was away, as for a reboot, gets it back within this time.
RECLAIM_TIME = 3600.0


class Sign(Enum):
    """What a message shows of its sender."""

    RUNNING = auto()
    RECORDS = auto()
    GOOD_POLL = auto()


class Holders:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        #: Until then the daemon could hear nobody.
        self._deaf_until = -math.inf
        #: Those that have said goodbye since, and when each was last heard before it.
        self._goodbyes: dict[Sender, float] = {}
        #: When each live holder last kept another agent waiting.
        self._contested: dict[Sender, float] = {}

    def doubt(self, now: float) -> None:
        """Until now, silence has told nothing. Nor has a goodbye: a broker that stops sends all."""
        self._deaf_until = now
        self._goodbyes.clear()

    def goodbye(self, mailbox: Mailbox) -> None:
        if mailbox.heard is not None or mailbox.sender not in self._goodbyes:
            self._goodbyes[mailbox.sender] = mailbox.heard or -math.inf
        mailbox.heard = None
        self._cluster.changes.mailboxes.add(mailbox.sender)

    def is_live(self, sender: Sender, now: float) -> bool:
        """It has not missed its intervals, and so may only be restarting even after a goodbye."""
        if (mailbox := self._cluster.mailboxes.get(sender)) is None:
            return False
        heard = mailbox.heard
        if heard is None and sender in self._goodbyes:
            heard = self._goodbyes[sender]
        elif heard is None or heard < self._deaf_until:
            heard = self._deaf_until + RECONNECTION_TIME
        return -LONGEST_HOLD < now - heard < min(patience(self._interval(sender)), LONGEST_HOLD)

    def _interval(self, sender: Sender) -> float:
        if sender.kind is Kind.HOST:
            host = self._cluster.hosts.get(sender.name)
            return (host and host.interval) or USUAL_INTERVAL
        feed = self._cluster.feeds.get(sender.name)
        return (feed and feed.interval + (feed.poll_duration or 0)) or USUAL_INTERVAL

    def _holds(self, sender: Sender, now: float) -> bool:
        """A goodbye frees the name at once, unless that would let in one who was waiting for it."""
        mailbox = self._cluster.mailboxes.get(sender)
        left = mailbox is not None and mailbox.heard is None and sender in self._goodbyes
        awaited = now - self._contested.get(sender, -math.inf) < LONGEST_HOLD
        return (awaited or not left) and self.is_live(sender, now)

    def _rivals(self, sender: Sender, stream_id: str | None) -> list[Sender]:
        """Those that this outbox would replace."""
        cluster = self._cluster
        if sender.kind is Kind.SCHEDULER and sender.name not in cluster.feeds:
            return [Sender(sender.kind, f.name) for f in cluster.feeds.values() if not f.shared]
        mailbox = cluster.mailboxes.get(sender)
        return [sender] if mailbox and present(mailbox) not in (None, stream_id) else []

    def is_unopposed(self, sender: Sender, stream_id: str | None) -> bool:
        return not self._rivals(sender, stream_id)

    def obstacle(self, sender: Sender, stream_id: str, sign: Sign, now: float) -> Sender | None:
        """The holder that this outbox must wait for, if any."""
        own = self._stream(sender, stream_id)
        for rival in self._rivals(sender, stream_id):
            holds = self._holds(rival, now)
            if not self._gives_way(rival, holds, own, sign, now):
                if holds:
                    self._contested[rival] = now
                return rival
        return None

    def _gives_way(
        self, rival: Sender, holds: bool, to: Stream | None, sign: Sign, now: float
    ) -> bool:
        theirs = self._stream(rival)
        # Only a message that is never sent late shows that the earlier holder is back.
        back = to and to.replaced and now - to.replaced < RECLAIM_TIME and sign is not Sign.RECORDS
        free = not holds or bool(back and to and theirs and to.since < theirs.since)
        if rival.kind is Kind.HOST:
            return free
        if self._cluster.feeds[rival.name].last_success is not None:
            return free and sign is Sign.GOOD_POLL
        # One that has never seen the scheduler gives way to one that has more to show.
        mute = not (theirs and theirs.through)
        return free or sign is Sign.GOOD_POLL or (mute and sign is Sign.RECORDS)

    def _stream(self, sender: Sender, stream_id: str | None = None) -> Stream | None:
        mailbox = self._cluster.mailboxes.get(sender)
        return mailbox.streams.get(stream_id or present(mailbox) or "") if mailbox else None

    def hand_over(self, sender: Sender, stream_id: str, now: float) -> Stream:
        """Make this outbox the holder. Call it only if there is no obstacle."""
        cluster, stream = self._cluster, self._stream(sender, stream_id)
        for rival in self._rivals(sender, stream_id):
            # A state directory may have moved to another host.
            if stream is None and (moved := self._stream(rival, stream_id)):
                stream = replace(moved)
            if theirs := self._stream(rival):
                theirs.replaced = now
                cluster.changes.mailboxes.add(rival)
                notice = f"{sender} with outbox {stream_id} takes over"
                cluster.changes.notices.append(notice + f" from {rival}" * (rival != sender))
            self._contested.pop(rival, None)
            if rival != sender:
                self._pass_feed(rival.name, sender.name)
        mailbox = cluster.mailbox(sender)
        mailbox.streams.pop(stream_id, None)
        stream = mailbox.streams[stream_id] = stream or Stream(since=now)
        if len(mailbox.streams) > REMEMBERED_STREAMS:
            del mailbox.streams[next(iter(mailbox.streams))]
        mailbox.heard, stream.replaced = now, None
        cluster.changes.mailboxes.add(sender)
        return stream

    def _pass_feed(self, old: str, new: str) -> None:
        """What is known of the scheduler stays. The heir's listing takes over all the rest."""
        feeds = self._cluster.feeds
        feed: Feed = replace(self._cluster.remove_feed(old), name=new, stale=True)
        feeds.setdefault(new, feed)
        self._cluster.changes.feeds.add(new)

"""Queues messages for the fold. Senders take turns, and each sender's order is kept.

A short queue is served in order of arrival. In a long one, senders whose next message is not a
sample join a priority lane that gets every other turn, so a record passes thousands of samples.
"""

import bisect
from collections import deque
from dataclasses import dataclass, field

from drmon_bus.mqtt.connection import Message
from drmon_schemas.topics import Channel

#: Past these, messages are dropped: agents resend records, and samples are cumulative.
MAX_BYTES = 256 * 2**20
MAX_SENDER_BYTES = 32 * 2**20
MAX_SENDER_MESSAGES = 1000
#: Roughly the bytes that a queued message takes in memory, on top of its text.
OVERHEAD = 1024
#: The priority lane opens at this many waiting senders, a few hundredths of a second's work.
MANY_SENDERS = 200
#: A sender with more messages than this goes to the back of the lane after each one.
FEW_MESSAGES = 8
_USAGE = f"/{Channel.USAGE}"


@dataclass(slots=True)
class _Backlog:
    sender: str
    messages: deque[tuple[Message, float]] = field(default_factory=deque)
    size: int = 0


def _size(message: Message) -> int:
    return len(message.payload) + len(message.topic) + OVERHEAD


class FairQueue:
    def __init__(self) -> None:
        self._backlogs: dict[str, _Backlog] = {}
        #: The normal lane and the priority lane.
        self._lanes: tuple[deque[_Backlog], deque[_Backlog]] = deque(), deque()
        self._next_lane = False
        self._size = 0

    def __bool__(self) -> bool:
        return bool(self._backlogs)

    def add(self, message: Message, arrival: float) -> bool:
        """Return false if the message is dropped for lack of room."""
        sender, size = message.topic.rpartition("/")[0], _size(message)
        backlog = self._backlogs.get(sender)
        if backlog is None:
            if self._size + size > MAX_BYTES:
                return False
            backlog = self._backlogs[sender] = _Backlog(sender)
            self._join_lane(backlog, message)
        elif (
            # The last quarter is kept for senders that have nothing waiting.
            self._size + size > MAX_BYTES * 3 // 4
            or backlog.size + size > MAX_SENDER_BYTES
            or len(backlog.messages) >= MAX_SENDER_MESSAGES
        ):
            return False
        backlog.messages.append((message, arrival))
        backlog.size += size
        self._size += size
        return True

    def _join_lane(self, backlog: _Backlog, first: Message) -> None:
        priority = len(self._lanes[0]) >= MANY_SENDERS and not first.topic.endswith(_USAGE)
        self._lanes[priority].append(backlog)

    def take(self) -> tuple[Message, float]:
        """The next message, and when it arrived."""
        lane = self._next_lane if self._lanes[self._next_lane] else not self._next_lane
        backlog, self._next_lane = self._lanes[lane].popleft(), not lane
        message, arrival = backlog.messages.popleft()
        size = _size(message)
        backlog.size -= size
        self._size -= size
        if 0 < len(backlog.messages) <= FEW_MESSAGES and len(self._lanes[0]) < MANY_SENDERS:
            bisect.insort(self._lanes[0], backlog, key=lambda each: each.messages[0][1])
        elif backlog.messages:
            self._join_lane(backlog, backlog.messages[0][0])
        else:
            del self._backlogs[backlog.sender]
        return message, arrival

    def read_until(self, now: float) -> float:
        """Every message that arrived before the returned time has been taken."""
        return min((backlog.messages[0][1] for backlog in self._backlogs.values()), default=now)

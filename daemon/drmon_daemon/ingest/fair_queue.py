"""Messages that wait for the fold. Senders take turns, and each one's order is kept.

While few wait, they go in the order of their arrival. When many wait, those with anything but a
sample next form a second row, which gets every other turn. So a record does not wait for
thousands of samples.
"""

import bisect
from collections import deque
from dataclasses import dataclass, field

from drmon_bus.mqtt.link import Message
from drmon_schemas.topics import Channel

#: Past these, messages are dropped: agents resend records, and samples are cumulative.
MAX_BYTES = 256 * 2**20
MAX_SENDER_BYTES = 32 * 2**20
MAX_SENDER_MESSAGES = 1000
#: About what a waiting message and its line take in memory, beside its text.
OVERHEAD = 1024
#: So many senders are served in a few hundredths of a second.
CROWD = 200
#: A sender with more messages than this waits for all the others between any two.
FEW = 8
_USAGE = f"/{Channel.USAGE}"


@dataclass(slots=True)
class _Line:
    sender: str
    messages: deque[tuple[Message, float]] = field(default_factory=deque)
    size: int = 0


def is_sample(message: Message) -> bool:
    return message.topic.endswith(_USAGE)


def _size(message: Message) -> int:
    return len(message.payload) + len(message.topic) + OVERHEAD


class FairQueue:
    def __init__(self) -> None:
        self._lines: dict[str, _Line] = {}
        self._turns: tuple[deque[_Line], deque[_Line]] = deque(), deque()
        self._second_next = False
        self._size = 0

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(self, message: Message, arrival: float) -> bool:
        """False if there is no room for it."""
        sender, size = message.topic.rpartition("/")[0], _size(message)
        line = self._lines.get(sender)
        if line is None:
            if self._size + size > MAX_BYTES:
                return False
            line = self._lines[sender] = _Line(sender)
            self._line_up(line, message)
        elif (
            # The last quarter is kept for senders that have nothing waiting.
            self._size + size > MAX_BYTES * 3 // 4
            or line.size + size > MAX_SENDER_BYTES
            or len(line.messages) >= MAX_SENDER_MESSAGES
        ):
            return False
        line.messages.append((message, arrival))
        line.size += size
        self._size += size
        return True

    def _line_up(self, line: _Line, first: Message) -> None:
        self._turns[len(self._turns[0]) >= CROWD and not is_sample(first)].append(line)

    def take(self) -> tuple[Message, float]:
        """The next message, and when it arrived."""
        side = self._second_next if self._turns[self._second_next] else not self._second_next
        line, self._second_next = self._turns[side].popleft(), not side
        message, arrival = line.messages.popleft()
        size = _size(message)
        line.size -= size
        self._size -= size
        if 0 < len(line.messages) <= FEW and len(self._turns[0]) < CROWD:
            bisect.insort(self._turns[0], line, key=lambda each: each.messages[0][1])
        elif line.messages:
            self._line_up(line, line.messages[0][0])
        else:
            del self._lines[line.sender]
        return message, arrival

    def read_until(self, now: float) -> float:
        """The time before which every message has been taken."""
        return min((line.messages[0][1] for line in self._lines.values()), default=now)

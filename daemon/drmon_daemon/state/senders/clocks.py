"""Hosts' clock offsets, from the times on their messages.

A message's age on arrival is its sender's offset plus the time that it waited on the way. So a
lower age is believed at once, and a higher one only if waiting cannot explain it.
"""

from dataclasses import dataclass

from drmon_daemon.state.model import Host
from drmon_daemon.state.senders.liveness import CLOCK_TOLERANCE

#: Keepalives end a connection long before the network or the broker has held a message this long.
LONGEST_WAIT = 900.0
#: Messages that stay late by the same amount for this long show a clock that has fallen behind.
CONFIRMING_TIME = 300.0
#: The longest that the daemon may take to read what piled up while it was stalled.
CATCHING_UP_TIME = 60.0


@dataclass(slots=True)
class _Clock:
    #: The time on the host's last sample.
    sampled: float = 0.0
    #: While its messages are late: when the first of them came, and by how much.
    late: tuple[float, float] | None = None


class Clocks:
    def __init__(self) -> None:
        #: The hosts whose agents have been heard, and have not said goodbye since.
        self._known: dict[str, _Clock] = {}
        #: How long the daemon last stood still, and when it will have read what came meanwhile.
        self._stall = self._caught_up = 0.0

    def daemon_stalled(self, seconds: float, now: float) -> None:
        """What is read next may have waited for all of that time."""
        self._stall = seconds + (self._stall if now < self._caught_up else 0.0)
        self._caught_up = now + min(self._stall, CATCHING_UP_TIME)

    def daemon_clock_stepped(self) -> None:
        self._known.clear()
        self._caught_up = 0.0

    def forget(self, name: str) -> None:
        """The host may come back with any clock."""
        self._known.pop(name, None)

    def note(self, host: Host, their_time: float, now: float, *, sample: bool) -> float:
        """Update the host's offset, and return when it sent the message, by the daemon's clock."""
        age, clock = now - their_time, self._known.get(host.name)
        if self._waited(clock, age - host.clock_offset, their_time, now):
            sent = their_time + host.clock_offset
        else:
            sent, clock = now, self._known.setdefault(host.name, clock or _Clock())
            clock.late = None
            if abs(age - host.clock_offset) > CLOCK_TOLERANCE:
                host.clock_offset = age if abs(age) > CLOCK_TOLERANCE else 0.0
                clock.sampled = their_time
        if clock and sample:
            clock.sampled = their_time
        return sent

    def _waited(self, clock: _Clock | None, lateness: float, their_time: float, now: float) -> bool:
        if lateness <= CLOCK_TOLERANCE:
            return False
        # Nothing overtakes a sample by so much, so the host's clock has been set back.
        if clock and their_time < clock.sampled - CLOCK_TOLERANCE:
            return False
        if now < self._caught_up and lateness <= self._stall + LONGEST_WAIT:
            return True
        # An agent's first message follows its connection, which shows that the way was clear.
        if clock is None or lateness > LONGEST_WAIT:
            return False
        if clock.late is None or abs(lateness - clock.late[1]) > CLOCK_TOLERANCE:
            clock.late = now, lateness
        return now - clock.late[0] < CONFIRMING_TIME

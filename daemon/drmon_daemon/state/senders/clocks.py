"""Estimates each host's clock offset from the times on its messages.

A message's age on arrival is the sender's offset plus the delay on the way. So a lower age is
believed at once, and a higher one only if delay cannot explain it.
"""

from dataclasses import dataclass

from drmon_daemon.state.model import Host
from drmon_daemon.state.senders.liveness import CLOCK_TOLERANCE

#: Keepalives end a connection long before the network or the broker has held a message this long.
LONGEST_WAIT = 900.0
#: If messages stay late by the same amount for this long, the host's clock is behind.
CONFIRMING_TIME = 300.0
#: The longest that the daemon may take to read what piled up while it was stalled.
CATCHING_UP_TIME = 60.0


@dataclass(slots=True)
class _Clock:
    #: The time on the host's last sample.
    sampled: float = 0.0
    #: While messages are late: when the first late one came, and how late it was.
    late: tuple[float, float] | None = None


class Clocks:
    def __init__(self) -> None:
        #: The hosts whose agents have been heard from, and have not said goodbye since.
        self._known: dict[str, _Clock] = {}
        #: The length of the daemon's last stall, and when it will have read the backlog from it.
        self._stall = self._caught_up = 0.0

    def daemon_stalled(self, seconds: float, now: float) -> None:
        """Allow for the next messages having been delayed by the whole stall."""
        self._stall = seconds + (self._stall if now < self._caught_up else 0.0)
        self._caught_up = now + min(self._stall, CATCHING_UP_TIME)

    def daemon_clock_stepped(self) -> None:
        self._known.clear()
        self._caught_up = 0.0

    def forget(self, name: str) -> None:
        """Forget a host's clock, since the host may come back with a different one."""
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
        # No message is delayed so far behind a later sample, so the host's clock was set back.
        if clock and their_time < clock.sampled - CLOCK_TOLERANCE:
            return False
        if now < self._caught_up and lateness <= self._stall + LONGEST_WAIT:
            return True
        # An agent's first message comes just after it connects, so it cannot have been delayed.
        if clock is None or lateness > LONGEST_WAIT:
            return False
        if clock.late is None or abs(lateness - clock.late[1]) > CLOCK_TOLERANCE:
            clock.late = now, lateness
        return now - clock.late[0] < CONFIRMING_TIME

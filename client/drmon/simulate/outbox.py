"""A simulated agent's numbered records, resent until a receipt covers them.

The limits on a batch and the resend delays are the real agents'. The records are kept in memory,
because one process simulates thousands of agents and a real outbox is a SQLite file.
"""

import secrets
from collections import deque

import msgspec

from drmon_agents.delivery.outbox import BATCH_BYTES, BATCH_RECORDS
from drmon_agents.delivery.uplink import FIRST_RESEND, LAST_RESEND
from drmon_schemas.delivery import Batch
from drmon_schemas.reports import Report

#: Gives the same JSON as `codec.encode`, for a third of the CPU time.
fast_encode = msgspec.json.Encoder().encode


class Outbox:
    def __init__(self) -> None:
        # Not from the seeded generator: the daemon must see a second run as a new outbox.
        self.stream = secrets.token_hex(8)
        self.records: deque[Report] = deque()
        self.confirmed = 0
        #: The number of the last record that was sent.
        self._sent = 0
        self._resend_at = 0.0
        self._backoff = FIRST_RESEND

    @property
    def awaiting(self) -> bool:
        return self._sent > self.confirmed

    def due(self, clock: float) -> bool:
        return bool(self.records) and (not self.awaiting or clock >= self._resend_at)

    def batch(self, now: float, clock: float) -> bytes:
        bodies: list[msgspec.Raw] = []
        size = 0
        for record in self.records:
            size += len(body := fast_encode(record))
            if len(bodies) == BATCH_RECORDS or (bodies and size > BATCH_BYTES):
                break
            bodies.append(msgspec.Raw(body))
        self._resend_at = clock + self._backoff
        self._backoff = min(self._backoff * 2, LAST_RESEND)
        self._sent = self.confirmed + len(bodies)
        batch = Batch(stream=self.stream, first=self.confirmed + 1, time=now, records=bodies)
        return fast_encode(batch)

    def confirm(self, through: int) -> None:
        while self.confirmed < min(through, self._sent):
            self.records.popleft()
            self.confirmed += 1
            self._backoff = FIRST_RESEND

    def reset_backoff(self) -> None:
        """Resend at once: the broker or the daemon is back, and may have missed the last batch."""
        self._resend_at, self._backoff = 0.0, FIRST_RESEND

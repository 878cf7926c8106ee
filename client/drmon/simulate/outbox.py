"""A simulated agent's numbered records, in memory, resent until a receipt covers them."""

import secrets
from collections import deque

import msgspec

from drmon_agents.delivery.outbox import BATCH_BYTES, BATCH_RECORDS
from drmon_agents.delivery.uplink import FIRST_RESEND, LAST_RESEND
from drmon_schemas.delivery import Batch
from drmon_schemas.reports import Report

#: The same JSON as the codec's, for a third of the CPU.
dump = msgspec.json.Encoder().encode


class Outbox:
    def __init__(self) -> None:
        # Not seeded: to the daemon, a second run must be a new outbox.
        self.stream = secrets.token_hex(8)
        self.records: deque[Report] = deque()
        self.confirmed = 0
        #: The last number in the batch that awaits its receipt.
        self._sent = 0
        self._resend_at = 0.0
        self._patience = FIRST_RESEND

    @property
    def awaiting(self) -> bool:
        return self._sent > self.confirmed

    def due(self, clock: float) -> bool:
        return bool(self.records) and (not self.awaiting or clock >= self._resend_at)

    def batch(self, now: float, clock: float) -> bytes:
        bodies: list[msgspec.Raw] = []
        size = 0
        for record in self.records:
            size += len(body := dump(record))
            if len(bodies) == BATCH_RECORDS or (bodies and size > BATCH_BYTES):
                break
            bodies.append(msgspec.Raw(body))
        self._resend_at = clock + self._patience
        self._patience = min(self._patience * 2, LAST_RESEND)
        self._sent = self.confirmed + len(bodies)
        return dump(Batch(stream=self.stream, first=self.confirmed + 1, time=now, records=bodies))

    def confirm(self, through: int) -> None:
        while self.confirmed < min(through, self._sent):
            self.records.popleft()
            self.confirmed += 1
            self._patience = FIRST_RESEND

    def hurry(self) -> None:
        """The broker or the daemon is back, and may have missed the last batch."""
        self._resend_at, self._patience = 0.0, FIRST_RESEND

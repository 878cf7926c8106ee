"""Random secrets that each stand for someone for a while. They do not outlive the process."""

import hashlib
import secrets
import time
from collections.abc import Hashable
from typing import Generic, TypeVar

Holder = TypeVar("Holder", bound=Hashable)

#: A holder's further tickets replace their own oldest, and never another's.
MAX_TICKETS = 20


class Tickets(Generic[Holder]):
    def __init__(self, life: float) -> None:
        self.life = life
        #: By digest, so that the time of a look-up tells nothing. The oldest is first.
        self._given: dict[bytes, tuple[Holder, float]] = {}

    def issue(self, holder: Holder) -> str:
        now, ticket = time.monotonic(), secrets.token_urlsafe(24)
        self._given = {key: entry for key, entry in self._given.items() if entry[1] > now}
        self._given[_digest(ticket.encode())] = holder, now + self.life
        own = [key for key, entry in self._given.items() if entry[0] == holder]
        for key in own[:-MAX_TICKETS]:
            del self._given[key]
        return ticket

    def holder(self, ticket: bytes) -> Holder | None:
        holder, expires = self._given.get(_digest(ticket), (None, 0.0))
        return holder if expires > time.monotonic() else None

    def redeem(self, ticket: bytes) -> Holder | None:
        """The same, and the ticket is used up."""
        holder = self.holder(ticket)
        self._given.pop(_digest(ticket), None)
        return holder


def _digest(ticket: bytes) -> bytes:
    return hashlib.sha256(ticket).digest()

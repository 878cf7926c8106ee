"""Elects one daemon for a cluster. A second one's receipts would take records from the first."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Callable

from drmon_bus.errors import FatalError
from drmon_bus.mqtt.access import Access
from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import Link
from drmon_bus.service.lifecycle import wait_any
from drmon_schemas.codec import InvalidMessageError, decode, encode
from drmon_schemas.delivery import Claim, Status
from drmon_schemas.topics import Topics

log = logging.getLogger(__name__)

#: How long a claim must stand unanswered: usually, and if the status topic shows a daemon online.
#: That daemon may be busy, or its host may have crashed before the broker could notice.
SHORT_WAIT, LONG_WAIT = 0.1, 3.0


def _rank(claim: Claim) -> tuple[bool, float, str]:
    """The lowest wins. Both daemons compare the same values, so wrong clocks cannot stop both."""
    return not claim.active, claim.started, claim.instance


class LeaderElection:
    """A daemon claims the cluster on each connection, and answers any claim that it outranks.

    `on_alone` runs each time that the claim stands, and `on_rival` when another daemon turns out
    to have been publishing too.
    """

    def __init__(
        self, topics: Topics, place: str, on_alone: Callable[[], None], on_rival: Callable[[], None]
    ) -> None:
        #: Set while this is the only daemon. Until then, only claims may be published.
        self.alone = asyncio.Event()
        self._topics, self._on_alone, self._on_rival = topics, on_alone, on_rival
        printable = place.encode(errors="replace").decode()[:1000]
        self._own = Claim(instance=secrets.token_hex(8), started=time.time(), place=printable)
        self._winner: Claim | None = None
        self._someone_online = False
        self._just_probed = False
        self._connected, self._echoed = asyncio.Event(), asyncio.Event()
        self._challenged = asyncio.Event()

    def connected(self) -> None:
        self.alone.clear()
        self._connected.set()

    def receive(self, message: Message) -> None:
        with contextlib.suppress(InvalidMessageError):
            if message.topic == self._topics.daemon_status:
                self._someone_online = decode(message.payload, Status).online
            elif not message.retain:
                self._note_claim(decode(message.payload, Claim))

    def _note_claim(self, claim: Claim) -> None:
        if claim.instance == self._own.instance:
            self._echoed.set()
            return
        if _rank(claim) < _rank(self._own):
            self._winner = claim
            self.alone.clear()
        elif claim.active:
            log.warning("a second daemon has been at work, and must give way: %s", claim.place)
            self._on_rival()
        self._challenged.set()

    async def probe(self, access: Access, on_mark: Callable[[Message], None]) -> None:
        """Return once no other daemon has answered. The probe's own link has no last will."""
        topics = self._topics
        link = Link(
            access,
            subscriptions=[topics.daemon_status, topics.daemon_mark, topics.daemon_claim],
            on_message=lambda m: (on_mark if m.topic == topics.daemon_mark else self.receive)(m),
            on_connect=self.connected,
            announce=False,
        )
        async with link.open(), asyncio.TaskGroup() as group:
            answering = group.create_task(self._answer(link))
            while not await self._claim_stands(link):
                pass
            answering.cancel()
        self._own.active = self._just_probed = True
        self._someone_online = False
        self._connected.clear()

    async def hold(self, link: Link) -> None:
        """Keep the claim after `probe`, on the daemon's link. Ends only by losing to a rival."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._answer(link))
            while True:
                if await self._claim_stands(link):
                    self.alone.set()
                    self._on_alone()

    async def _claim_stands(self, link: Link) -> bool:
        """Claim on the next connection. False if the connection dropped or the claim lost."""
        await self._connected.wait()
        self._connected.clear()
        self._echoed.clear()
        trusted, self._just_probed = self._just_probed, False
        if not await link.publish(self._message()):
            return False
        if not trusted:
            # The retained status comes before the echo.
            await wait_any(self._echoed, self._connected, timeout=LONG_WAIT)
            await wait_any(self._connected, timeout=SHORT_WAIT)
            if self._someone_online:
                await wait_any(self._connected, timeout=LONG_WAIT)
        return link.connected.is_set() and not (self._connected.is_set() or self._winner)

    async def _answer(self, link: Link) -> None:
        while True:
            await self._challenged.wait()
            self._challenged.clear()
            if self._winner:
                link.clear_will()
                if self._own.active:
                    # This tells the winner to repair the topics that this daemon has written.
                    await link.publish(self._message())
                raise FatalError(
                    f"another daemon serves this cluster ({self._winner.place}); "
                    "stop it, or choose another --cluster"
                )
            await link.publish(self._message())

    def _message(self) -> Message:
        return Message(self._topics.daemon_claim, encode(self._own))

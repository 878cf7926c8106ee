"""Finds the retained topics that another store left on the broker, and has them cleared."""

import asyncio
import logging

from drmon_bus.mqtt.access import Access
from drmon_bus.mqtt.link import Link, Message
from drmon_daemon.storage.committer import Committer
from drmon_daemon.storage.store import Commit

log = logging.getLogger(__name__)

#: MQTT does not mark the last retained message, so this much silence stands for it.
QUIET = 1.0
#: A broker may replay only some of what it retains, so the search goes on until it finds nothing.
#: One that drops the clearing too must not keep it going for ever.
MAX_SEARCHES = 100
STEP = 1000


class RetainedCleanup:
    """Reading every retained topic is costly, so it happens only after another store has run."""

    def __init__(self, committer: Committer, access: Access) -> None:
        self._committer, self._access = committer, access
        self._suspected = asyncio.Event()

    def suspect(self) -> None:
        self._suspected.set()

    async def run(self) -> None:
        committer = self._committer
        if not (await committer.live.read(lambda reader: reader.facts())).get("swept"):
            self.suspect()
        while True:
            await self._suspected.wait()
            self._suspected.clear()
            await committer.write(lambda store: store.commit(Commit(facts={"swept": 0})))
            for _ in range(MAX_SEARCHES):
                if not await self._condemn(await self._retained()):
                    await committer.write(lambda store: store.commit(Commit(facts={"swept": 1})))
                    break
                await self._cleared()

    async def _cleared(self) -> None:
        """Wait for the publisher to get through the condemned topics."""
        while True:
            await asyncio.sleep(QUIET)
            if not await self._committer.live.read(lambda reader: reader.expired_topics(0, 0, 1)):
                return

    async def _retained(self) -> list[str]:
        found: set[str] = set()
        topics = self._committer.topics

        def note(message: Message) -> None:
            if message.retain and message.payload:
                found.add(message.topic)

        filters = [topics.all_job_states, topics.all_machines, topics.all_reservations]
        link = Link(self._access, subscriptions=filters, on_message=note, quiet=True)
        async with link.open():
            count = -1
            while count != len(found) or not link.connected.is_set():
                await link.connected.wait()
                count = len(found)
                await asyncio.sleep(QUIET)
        return list(found)

    async def _condemn(self, retained: list[str]) -> int:
        """The store knows which job topics are its own."""
        cluster, topics = self._committer.cluster, self._committer.topics
        own = {*map(topics.machine, cluster.hosts), *map(topics.reservation, cluster.reservations)}
        others, count = [topic for topic in retained if topic not in own], 0
        while others:
            count += await self._condemn_some(others[-STEP:])
            del others[-STEP:]
        if count:
            log.info("clearing %d retained topics that another store left", count)
        return count

    async def _condemn_some(self, topics: list[str]) -> int:
        return await self._committer.write(lambda store: store.condemn_topics(topics))

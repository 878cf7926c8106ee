"""Finds the retained topics that another store left on the broker, and has them cleared."""

import asyncio
import logging
from functools import partial

from drmon_bus.mqtt.access import Access
from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import Link
from drmon_daemon.storage.committer import Committer
from drmon_daemon.storage.store import Store

log = logging.getLogger(__name__)

#: MQTT does not mark the last retained message, so this many seconds of silence end a search.
QUIET = 1.0
#: A broker may replay only some of what it retains, so the search goes on until it finds nothing.
#: The cap is for a broker that also drops the messages that clear them.
MAX_SEARCHES = 100
STEP = 1000


class RetainedCleanup:
    """Reading every retained topic is costly, so it is done only after another store has run."""

    def __init__(self, committer: Committer, access: Access) -> None:
        self._committer, self._access = committer, access
        self.wanted = asyncio.Event()

    async def run(self) -> None:
        committer = self._committer
        if not (await committer.live.read(lambda reader: reader.facts())).get("swept"):
            self.wanted.set()
        while True:
            await self.wanted.wait()
            self.wanted.clear()
            await committer.save_fact("swept", 0)
            for _ in range(MAX_SEARCHES):
                if not await self._expire(await self._retained()):
                    await committer.save_fact("swept", 1)
                    break
                await self._wait_until_cleared()

    async def _wait_until_cleared(self) -> None:
        """Wait for the publisher to clear the expired topics."""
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

        filters = [topics.all_job_states, topics.all_job_findings]
        filters += [topics.all_machines, topics.all_reservations]
        link = Link(self._access, subscriptions=filters, on_message=note, quiet=True)
        async with link.open():
            count = -1
            while count != len(found) or not link.connected.is_set():
                await link.connected.wait()
                count = len(found)
                await asyncio.sleep(QUIET)
        return list(found)

    async def _expire(self, retained: list[str]) -> int:
        """Expire the foreign topics, and count them. The store has a row for each own job topic."""
        cluster, topics = self._committer.cluster, self._committer.topics
        own = {*map(topics.machine, cluster.hosts), *map(topics.reservation, cluster.reservations)}
        others, count = [topic for topic in retained if topic not in own], 0
        for start in range(0, len(others), STEP):
            some = others[start : start + STEP]
            count += await self._committer.write(partial(Store.expire_unknown_topics, topics=some))
        if count:
            log.info("clearing %d retained topics that another store left", count)
        return count

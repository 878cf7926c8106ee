"""Times a record until its event arrives, and the same message through the broker alone."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator

from benchmarks.results import BenchmarkError
from benchmarks.rig import TOPICS, Rig
from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import Link
from drmon_schemas.codec import decode, encode
from drmon_schemas.delivery import Batch
from drmon_schemas.enums import JobState
from drmon_schemas.jobs import JobEvent
from drmon_schemas.reports import JobChanged, JobReport
from drmon_schemas.topics import Channel, Kind, Sender

PROBE_QUEUE = "probe"
#: Seconds between records. The probe does not wait for answers, so a stall counts against every
#: record that falls into it.
PERIOD = 0.1
LOST_AFTER = 120.0

_SENDER, _JOB, _OWNER = Sender(Kind.HOST, "probe"), "local-1@probe", "probe"
_ECHO = f"{TOPICS.prefix}probe"


class Probe:
    """A host agent with one waiting local job, whose sub-state is the record's number."""

    def __init__(self, rig: Rig) -> None:
        #: Seconds from each record to its event.
        self.to_event: list[float] = []
        self.round_trips: list[float] = []
        self._sent: dict[int, float] = {}
        self._echoing: dict[int, float] = {}
        self._answered, self._halted = asyncio.Event(), asyncio.Event()
        self._agent = Link(rig.access)
        topics = [_ECHO, TOPICS.job_state(_OWNER, _JOB)]
        self._subscriber = Link(rig.access, subscriptions=topics, on_message=self._receive)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["Probe"]:
        """On leaving, every record has had its event."""
        async with self._agent.open(), self._subscriber.open():
            await self._agent.connected.wait()
            await self._subscriber.connected.wait()
            sending = asyncio.create_task(self._send())
            try:
                yield self
            finally:
                self.halt()
                await sending
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._answered.wait(), LOST_AFTER)
        if self._sent:
            raise BenchmarkError(f"{len(self._sent)} of the probe's records had no event")

    def halt(self) -> None:
        """Send no more records. Those that are on their way are still timed."""
        self._halted.set()

    async def _send(self) -> None:
        stream, number = secrets.token_hex(8), 0
        while not (number and self._halted.is_set()):
            number += 1
            job = JobReport(
                job_id=_JOB,
                job_owner=_OWNER,
                queue_name=PROBE_QUEUE,
                job_state=JobState.QUEUED,
                job_sub_state=str(number),
            )
            batch = Batch(stream=stream, first=number, time=time.time(), records=[JobChanged(job)])
            payload = encode(batch)
            self._answered.clear()
            for topic, times in (
                (TOPICS.of(_SENDER, Channel.RECORDS), self._sent),
                (_ECHO, self._echoing),
            ):
                times[number] = time.monotonic()
                await self._agent.publish(Message(topic, payload))
                await asyncio.sleep(PERIOD / 2)

    def _receive(self, message: Message) -> None:
        now = time.monotonic()
        if message.topic == _ECHO:
            self.round_trips.append(now - self._echoing.pop(decode(message.payload, Batch).first))
        elif not message.retain:
            number = int(decode(message.payload, JobEvent).job.job_sub_state or 0)
            if number in self._sent:
                self.to_event.append(now - self._sent.pop(number))
            if not self._sent:
                self._answered.set()

"""Past jobs: made-up traces and books, and a daemon that answers as a test tells it to."""

import asyncio
import contextlib
import random

import msgspec

from drmon_bus.mqtt.connection import Message
from drmon_bus.mqtt.link import Link
from drmon_schemas.codec import encode
from drmon_schemas.enums import JobState, Role, Scope
from drmon_schemas.history import HistoryBatch, HistoryReceipt, PastJob
from drmon_schemas.reports import Accounting, AttemptEnd, JobReport
from drmon_schemas.topics import Channel, Kind, Topics
from tests.harness.mqtt import connected

TOPICS = Topics("default")


def write_trace(path, count, start, seed=1):
    """Write a trace of varied jobs, ten a second. Returns each user's jobs and slot time."""
    pick, totals = random.Random(seed), {}
    lines = [f"; UnixStartTime: {start}"]
    for number in range(1, count + 1):
        wait, run, slots = pick.randrange(60), pick.randrange(1, 600), pick.choice([1, 1, 4, 32])
        user, status = pick.randrange(1, 9), pick.choice([0, 1, 1, 1, 5])
        lines.append(
            f"{number} {number // 10} {wait} {run} {slots} {run / 2} 900 {slots} 600 1024 {status} "
            f"{user} {user % 3 + 1} {pick.randrange(1, 40)} 1 -1 -1 -1"
        )
        jobs, seconds = totals.get(str(user), (0, 0))
        totals[str(user)] = jobs + 1, seconds + run * slots
    path.write_text("\n".join(lines) + "\n")
    return totals


def past_job(job_id, finish=1_700_000_000, ranks=0, **facts):
    """A job that ran for 10 s. Each rank has a record of its own, with 1 s of CPU time."""
    common = {"job_id": str(job_id), "start_time": finish - 10, "finish_time": finish}
    parts = [
        Accounting(
            scope=Scope.TASK,
            task_id=f"{rank}.node{rank % 50}",
            role=Role.SLAVE,
            machine_name=f"node{rank % 50}",
            cpu_time=1,
            **common,
        )
        for rank in range(ranks)
    ]
    usual = {"job_owner": "alice", "slots": 1, "submission_time": finish - 20}
    job = JobReport(job_id=str(job_id), job_state=JobState.RUNNING, **usual | facts)
    end = Accounting(
        scope=Scope.TASK_OR_ATTEMPT,
        task_id="master",
        role=Role.MASTER,
        machine_name="node0",
        cpu_time=1,
        end=AttemptEnd(final=True, exit_status=0),
        job=job,
        **common,
    )
    return PastJob(str(job_id), [*parts, end])


def one_job_batch(job_id):
    """The payload of a batch, for a test to publish under some login."""
    job = msgspec.Raw(encode(past_job(job_id)))
    return msgspec.json.encode(HistoryBatch(request="by-hand", jobs=[job]))


class ScriptedDaemon:
    """Confirms each batch for which `answer` gives a receipt's fields, and not None."""

    def __init__(self, site):
        self.store_id, self.wanted = "first", []
        self.answer = lambda batch: {"added": len(batch.jobs)}
        #: Each batch that came, and the size of its message.
        self.batches, self.sizes = [], []
        self._inbox = asyncio.Queue()
        topic = TOPICS.all_of(Kind.SCHEDULER, Channel.HISTORY)
        self._link = Link(site.access, subscriptions=[topic], on_message=self._inbox.put_nowait)

    @property
    def jobs(self):
        raw = (job for batch in self.batches for job in batch.jobs)
        return [msgspec.json.decode(job, type=PastJob) for job in raw]

    @property
    def claims(self):
        return [batch.covered for batch in self.batches if batch.covered]

    @contextlib.asynccontextmanager
    async def running(self):
        async with connected(self._link):
            task = asyncio.create_task(self._serve())
            try:
                yield self
            finally:
                task.cancel()

    async def _serve(self):
        while True:
            message = await self._inbox.get()
            batch = msgspec.json.decode(message.payload, type=HistoryBatch)
            self.batches.append(batch)
            self.sizes.append(len(message.payload))
            if (fields := self.answer(batch)) is not None:
                receipt = HistoryReceipt(
                    request=batch.request, store_id=self.store_id, wanted=self.wanted, **fields
                )
                topic = TOPICS.history_receipts(TOPICS.parse(message.topic)[0])
                await self._link.publish(Message(topic, encode(receipt)))

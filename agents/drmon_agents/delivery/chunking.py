"""Keeps messages within the daemon's size limits.

Those are below the brokers' limits, at which a broker would drop the connection.
"""

import logging
from collections.abc import Iterator

from msgspec.structs import replace

from drmon_schemas.codec import encode, encode_sample
from drmon_schemas.delivery import MAX_MESSAGE_BYTES, MAX_SAMPLE_ITEMS, Batch, Sample
from drmon_schemas.jobs import TaskUsage

log = logging.getLogger(__name__)


def sample_payloads(sample: Sample, numbers: Iterator[int]) -> list[bytes]:
    """Splits a large sample, which is safe because a task that a sample omits has not ended."""
    if max(len(sample.tasks), len(sample.parts)) <= MAX_SAMPLE_ITEMS:
        idle = sample.idle_job_ids[:MAX_SAMPLE_ITEMS]
        payload = encode_sample(replace(sample, sequence=next(numbers), idle_job_ids=idle))
        if len(payload) <= MAX_MESSAGE_BYTES:
            return [payload]
    if len(sample.tasks) <= 1:
        log.error("part of a sample has over %d bytes, and is skipped", MAX_MESSAGE_BYTES)
        return sample_payloads(replace(sample, parts=[]), numbers) if sample.parts else []
    # A job's peak on a host is the sum over one sample, so its tasks stay together if they can.
    tasks = sorted(sample.tasks, key=lambda task: task.job_id)
    middle = len(tasks) // 2
    between_jobs = (n for n in range(1, len(tasks)) if tasks[n - 1].job_id != tasks[n].job_id)
    cut = min(between_jobs, key=lambda n: abs(n - middle), default=middle)
    halves = _with_only(sample, tasks[:cut]), _with_only(sample, tasks[cut:])
    return [payload for half in halves for payload in sample_payloads(half, numbers)]


def _with_only(sample: Sample, tasks: list[TaskUsage]) -> Sample:
    ids = {(task.job_id, task.task_id) for task in tasks}
    parts = [part for part in sample.parts if (part.job_id, part.part_of) in ids]
    return replace(sample, tasks=tasks, parts=parts)


def batch_payload(batch: Batch) -> bytes:
    """An oversized record is alone in its batch. It is sent as null, which counts as lost."""
    payload = encode(batch)
    if len(payload) <= MAX_MESSAGE_BYTES:
        return payload
    log.error("record %d has over %d bytes, and is skipped", batch.first, MAX_MESSAGE_BYTES)
    return encode(replace(batch, records=[None] * len(batch.records)))

"""Decides which of a sender's samples and records are new.

An outbox that was copied or rolled back gives out the same numbers again, so a number alone does
not prove a repeat. The cursor therefore keeps checksums of the last records.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.model import Cursor, SenderState, short_name
from drmon_daemon.state.senders.liveness import MARGIN
from drmon_schemas import reports
from drmon_schemas.delivery import Batch, Sample
from drmon_schemas.reports import Report
from drmon_schemas.topics import Kind, Sender

#: How many records' checksums are kept. Hosts are many, and seldom have more records waiting.
CHECKSUMS = {Kind.HOST: 64, Kind.SCHEDULER: 1000}
_WIDTH = 4
_encode = msgspec.json.Encoder().encode


class Admission(NamedTuple):
    #: How many records at the start of the batch have already been applied.
    repeats: int
    #: How many records before the batch will never arrive.
    lost: int
    #: The batch has new records under numbers that were already used.
    diverged: bool


def current_stream(sender_state: SenderState) -> str | None:
    return next(reversed(sender_state.cursors), None)


def admit_sample(cursor: Cursor, sample: Sample) -> bool:
    """Whether a sample is new. A lower number with a much later time shows a rolled-back outbox."""
    later = sample.time > cursor.sampled + sample.interval + MARGIN
    if sample.sequence <= cursor.sample and not later:
        return False
    cursor.sample, cursor.sampled = sample.sequence, sample.time
    return True


def unexplained_gap(cursor: Cursor, batch: Batch) -> int:
    """How many records before the batch the store lacks, though the outbox never dropped them."""
    if not cursor.through or cursor.gap_expected:
        return 0
    gap = batch.first - 1 - max(cursor.through, cursor.highest)
    return max(0, gap - _new_drops(cursor, batch))


def admit(cursor: Cursor, batch: Batch, records: Sequence[Report | None], kind: Kind) -> Admission:
    """Advance the cursor past `records`, which are all of the batch's or its first few."""
    last, lost = batch.first + len(records) - 1, _lost(cursor, batch)
    old = max(0, min(last, cursor.through) - batch.first + 1)
    repeats = _repeats(cursor, batch, records[:old])
    if diverged := repeats < old:
        cursor.highest = max(cursor.highest, cursor.through)
    if diverged or last > cursor.through:
        # Keep the checksums of the records before the first new one.
        undone = cursor.through - (batch.first + repeats - 1)
        kept = cursor.checksums[: max(0, len(cursor.checksums) - undone * _WIDTH)]
        new = b"".join(map(_checksum, batch.records[repeats : len(records)][-CHECKSUMS[kind] :]))
        cursor.checksums = ((kept if undone >= 0 else b"") + new)[-CHECKSUMS[kind] * _WIDTH :]
        cursor.through, cursor.sent, cursor.dropped = last, batch.time, batch.dropped
        cursor.gap_expected = False
    return Admission(repeats, lost, diverged)


def _lost(cursor: Cursor, batch: Batch) -> int:
    gap = max(0, batch.first - 1 - cursor.through)
    if not cursor.through:
        # The earlier records may have gone to a store that no longer exists.
        return min(gap, batch.dropped)
    # Two copies of an outbox move the cursor back and forth.
    never_had = batch.first - 1 - max(cursor.through, cursor.highest)
    return max(never_had, min(gap, _new_drops(cursor, batch)))


def _new_drops(cursor: Cursor, batch: Batch) -> int:
    return max(0, batch.dropped - cursor.dropped)


def _repeats(cursor: Cursor, batch: Batch, old: Sequence[Report | None]) -> int:
    """How many of the records with numbers behind the cursor were really applied before."""
    known_from = cursor.through - len(cursor.checksums) // _WIDTH + 1
    start = max(0, known_from - batch.first)
    if start >= len(old):
        # The checksums do not reach back this far. A delayed duplicate keeps its original time, so
        # a later time shows new records.
        return 0 if cursor.checksums and batch.time > cursor.sent else len(old)
    for index in range(start, len(old)):
        place = (batch.first + index - known_from) * _WIDTH
        stored = cursor.checksums[place : place + _WIDTH]
        # Older stores have checksums of the decoded record, which may spell a number differently.
        if stored != _checksum(batch.records[index]) and stored != _checksum(old[index]):
            return index if index > start else 0
    return len(old)


def _checksum(record: object) -> bytes:
    """The CRC of a record as sent. That of a decoded one changes when its type gains a field."""
    try:
        return zlib.crc32(_encode(record)).to_bytes(_WIDTH)
    except RecursionError:
        return bytes(_WIDTH)


def drop_duplicates(
    cluster: Cluster,
    sender: Sender,
    cursor: Cursor,
    batch: Batch,
    records: Sequence[Report | None],
    now: float,
) -> Sequence[Report | None]:
    """Drop the records that another agent has already sent, though their numbers are new.

    `records` are the ones that the cursor has just passed.
    """
    if sender.kind is Kind.HOST:
        numbered = enumerate(records, cursor.through - len(records) + 1)
        return [r for n, r in numbered if not _is_inherited(cluster, sender, batch.stream, n, r)]
    count = min(cursor.backlog_left, len(records))
    cursor.backlog_left -= count
    until = cursor.predecessor_until + batch.time - now
    return [*(r for r in records[:count] if not _is_outdated(cluster, r, until)), *records[count:]]


def _is_inherited(
    cluster: Cluster, sender: Sender, stream_id: str, number: int, record: Report | None
) -> bool:
    """Whether a record came with a copy of another host's outbox, as in a node image."""
    if not isinstance(record, reports.TaskEnded | reports.PartEnded):
        return False
    if record.task.machine_name == sender.name:
        return False
    sender_state = cluster.senders.get(Sender(Kind.HOST, record.task.machine_name))
    if sender_state is None or (original := sender_state.cursors.get(stream_id)) is None:
        return False
    renamed = short_name(record.task.machine_name) == short_name(sender.name)
    return number <= original.through or not renamed


def _is_outdated(cluster: Cluster, record: Report | None, until: float) -> bool:
    """Whether a record that a scheduler agent queued while on standby is out of date.

    Job ends always count, since a repeated end is merged. But old polls would take jobs back
    through states that they have left, and old listings would end newer jobs.
    """
    match record:
        case reports.ListingStarted() | reports.ListingEnded():
            return True
        case reports.JobChanged(job=job, time=time):
            return time is not None and time <= until and cluster.newest(job.job_id) is not None
        case reports.ReservationChanged(time=time) | reports.PollsMissed(since=time):
            return time is not None and time <= until
    return False

"""Numbering: which of a sender's samples and records are new.

An outbox that has been copied or rolled back gives its numbers twice, so a number alone does not
show a repeat. The checksums of the last records do.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from drmon_daemon.state.liveness import MARGIN
from drmon_daemon.state.model import Mailbox, Stream
from drmon_schemas.delivery import Batch, Sample
from drmon_schemas.reports import Report
from drmon_schemas.topics import Kind

#: How many records' checksums are kept. Hosts are many, and seldom have more records waiting.
CHECKSUMS = {Kind.HOST: 64, Kind.SCHEDULER: 1000}
_WIDTH = 4
_encode = msgspec.json.Encoder().encode


class Admission(NamedTuple):
    #: How many of the batch's first records have been applied before.
    repeats: int
    #: How many records before it will never come.
    lost: int
    #: It has new records under numbers that others have had.
    diverged: bool


def present(mailbox: Mailbox) -> str | None:
    return next(reversed(mailbox.streams), None)


def admit_sample(stream: Stream, sample: Sample) -> bool:
    """A lower number with a much later time is from an outbox that has gone back."""
    later = sample.time > stream.sampled + sample.interval + MARGIN
    if sample.sequence <= stream.sample and not later:
        return False
    stream.sample, stream.sampled = sample.sequence, sample.time
    return True


def unexplained_gap(stream: Stream, batch: Batch) -> int:
    """The records before the batch that the store lacks, though the outbox has not dropped them."""
    if not stream.through or stream.gap_expected:
        return 0
    gap = batch.first - 1 - max(stream.through, stream.highest)
    return max(0, gap - _new_drops(stream, batch))


def admit(stream: Stream, batch: Batch, records: Sequence[Report | None], kind: Kind) -> Admission:
    """Move past `records`, which are the batch's or its first few."""
    last, lost = batch.first + len(records) - 1, _lost(stream, batch)
    old = max(0, min(last, stream.through) - batch.first + 1)
    repeats = _repeats(stream, batch, records[:old])
    if diverged := repeats < old:
        stream.highest = max(stream.highest, stream.through)
    if diverged or last > stream.through:
        # Those that lead up to the first new record stay.
        undone = stream.through - (batch.first + repeats - 1)
        kept = stream.checksums[: max(0, len(stream.checksums) - undone * _WIDTH)]
        new = b"".join(map(_checksum, records[repeats:][-CHECKSUMS[kind] :]))
        stream.checksums = ((kept if undone >= 0 else b"") + new)[-CHECKSUMS[kind] * _WIDTH :]
        stream.through, stream.sent, stream.dropped = last, batch.time, batch.dropped
        stream.gap_expected = False
    return Admission(repeats, lost, diverged)


def _lost(stream: Stream, batch: Batch) -> int:
    gap = max(0, batch.first - 1 - stream.through)
    if not stream.through:
        # The earlier numbers may have gone to a store that is no more.
        return min(gap, batch.dropped)
    # Two copies of an outbox move the cursor to and fro.
    never_had = batch.first - 1 - max(stream.through, stream.highest)
    return max(never_had, min(gap, _new_drops(stream, batch)))


def _new_drops(stream: Stream, batch: Batch) -> int:
    return max(0, batch.dropped - stream.dropped)


def _repeats(stream: Stream, batch: Batch, old: Sequence[Report | None]) -> int:
    """How many of these records, whose numbers the cursor has passed, it has really had."""
    known_from = stream.through - len(stream.checksums) // _WIDTH + 1
    start = max(0, known_from - batch.first)
    if start >= len(old):
        # Too old to compare. A late copy of a message has the time at which that was sent.
        return 0 if stream.checksums and batch.time > stream.sent else len(old)
    for index in range(start, len(old)):
        place = (batch.first + index - known_from) * _WIDTH
        if _checksum(old[index]) != stream.checksums[place : place + _WIDTH]:
            return index if index > start else 0
    return len(old)


def _checksum(record: Report | None) -> bytes:
    return zlib.crc32(_encode(record)).to_bytes(_WIDTH)

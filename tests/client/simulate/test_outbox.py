"""The simulated agents' outbox."""

import contextlib

import pytest

from drmon.simulate.outbox import Outbox
from drmon_agents.delivery.outbox import Outbox as AgentOutbox
from drmon_agents.delivery.uplink import FIRST_RESEND
from drmon_schemas import reports
from drmon_schemas.codec import decode
from drmon_schemas.delivery import Batch

NOW = 1_800_000_000.0


def test_a_batch_is_resent_until_a_receipt_covers_it():
    outbox = Outbox()
    outbox.records.extend(reports.JobGone(job_id=name) for name in "ab")
    first = outbox.batch(NOW, 0)
    assert not outbox.due(FIRST_RESEND / 2) and outbox.due(FIRST_RESEND)
    assert outbox.batch(NOW, FIRST_RESEND) == first
    outbox.records.append(reports.JobGone(job_id="c"))
    # The receipt covers more than was sent.
    outbox.confirm(3)
    assert outbox.due(FIRST_RESEND)
    batch = decode(outbox.batch(NOW, FIRST_RESEND), Batch)
    assert (batch.first, [record["jobId"] for record in batch.records]) == (3, ["c"])


@pytest.mark.parametrize(("count", "size"), [(1200, 10), (30, 20_000), (2, 300_000)])
def test_batches_are_cut_where_a_real_agents_outbox_cuts_them(tmp_path, count, size):
    records = [reports.JobGone(job_id=f"{number:0{size}}") for number in range(count)]
    simulated = Outbox()
    simulated.records.extend(records)
    with contextlib.closing(AgentOutbox(tmp_path / "outbox", 2**30)) as real:
        real.add(records)
        while expected := real.batch(NOW):
            batch = decode(simulated.batch(NOW, 0), Batch)
            assert (batch.first, batch.records) == (expected.first, expected.records)
            for outbox in (real, simulated):
                outbox.confirm(batch.first + len(batch.records) - 1)
    assert simulated.confirmed == count

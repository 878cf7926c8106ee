import contextlib

import pytest

from drmon_agents.delivery.outbox import BATCH_BYTES, BATCH_RECORDS, Outbox
from drmon_schemas.delivery import Mark
from tests.harness.reports import T0, waiting

MIB = 2**20


@pytest.fixture
def opened(tmp_path):
    return lambda size=2**24: contextlib.closing(Outbox(tmp_path / "outbox.sqlite", size))


def jobs(first, count, **fields):
    return [waiting(str(number), **fields) for number in range(first, first + count)]


def contents(outbox):
    batch = outbox.batch(T0)
    return {n: r["job"]["jobId"] for n, r in enumerate(batch.records, batch.first)} if batch else {}


def test_records_saved_state_and_numbers_outlive_the_agent(opened):
    with opened() as outbox:
        stream = outbox.stream
        outbox.add(jobs(1, 3), {"place": b"7", "other": b"x"})
        assert outbox.confirm(1) == 1
        outbox.add([], {"other": None})
    with opened() as outbox:
        assert (outbox.stream, outbox.starts, outbox.saved_state()) == (stream, 2, {"place": b"7"})
        assert (outbox.backlog, contents(outbox)) == (2, {2: "2", 3: "3"})
        assert (outbox.confirm(3), outbox.confirm(3), contents(outbox)) == (2, 0, {})
    with opened() as outbox:
        outbox.add(jobs(4, 1))
        assert contents(outbox) == {4: "4"}


def test_a_wiped_outbox_is_a_new_stream(opened, tmp_path):
    with opened() as outbox:
        stream = outbox.stream
    (tmp_path / "outbox.sqlite").unlink()
    with opened() as outbox:
        assert outbox.stream != stream


def test_a_batch_is_bounded_but_never_empty(opened):
    with opened() as outbox:
        outbox.add(jobs(1, 1, job_name="x" * 2 * BATCH_BYTES))
        outbox.add(jobs(2, 10, job_name="x" * (BATCH_BYTES // 4)))
        assert list(contents(outbox)) == [1]
        outbox.confirm(1)
        assert list(contents(outbox)) == [2, 3, 4]
        outbox.confirm(11)
        outbox.add(jobs(12, BATCH_RECORDS + 1, current=None))
        assert len(contents(outbox)) == BATCH_RECORDS


def test_a_full_outbox_drops_the_oldest_records_and_logs_that_once(opened, caplog):
    with opened(MIB) as outbox:
        for number in range(1, 5000, 100):
            outbox.add(jobs(number, 100))
    with opened(MIB) as outbox:
        dropped = outbox.batch(T0).dropped
        assert dropped > 0 and dropped + outbox.backlog == 5000
        assert next(iter(contents(outbox).items())) == (dropped + 1, str(dropped + 1))
    assert caplog.text.count("the outbox is full") == 1


# Records of just over half a page waste the most.
@pytest.mark.parametrize("padding", [0, 1900, 9000])
def test_the_size_limit_applies_to_the_file(opened, tmp_path, padding):
    with opened(MIB) as outbox:
        while not (outbox.backlog and outbox.batch(T0).dropped > 200):
            outbox.add(jobs(1, 20 if padding < 9000 else 4, job_name="x" * padding))
    assert (tmp_path / "outbox.sqlite").stat().st_size == pytest.approx(MIB, rel=0.1)


def test_large_saved_state_leaves_room_for_records(opened):
    with opened(MIB) as outbox:
        outbox.add(jobs(1, 10), {"large": bytes(2 * MIB)})
        assert outbox.backlog == 10


def test_a_fork_numbers_the_waiting_records_from_one(tmp_path):
    with contextlib.closing(Outbox(tmp_path / "outbox.sqlite", 2**24)) as outbox:
        outbox.add([waiting(name) for name in "1234"], {"place": b"here"})
        outbox.confirm(1, mark := Mark(store_id="s", sequence=7, session="x"))
        old = outbox.stream
        outbox.fork()
        outbox.add([waiting("5")])
    with contextlib.closing(Outbox(tmp_path / "outbox.sqlite", 2**24)) as outbox:
        batch = outbox.batch(0)
        assert batch.stream != old and batch.first == 1
        assert [record["job"]["jobId"] for record in batch.records] == list("2345")
        assert outbox.confirm(4) == 4
        assert (outbox.saved_mark(), outbox.saved_state()) == (mark, {"place": b"here"})


@pytest.mark.parametrize(
    ("host", "boot", "kept"),
    [("node1", "2", True), ("NODE1.hpc", "2", True), ("renamed", "1", True), ("node2", "2", False)],
)
def test_an_outbox_from_another_hosts_image_starts_afresh(tmp_path, host, boot, kept):
    with contextlib.closing(Outbox(tmp_path / "outbox.sqlite", 2**24)) as outbox:
        outbox.claim("node1", "1")
        outbox.add([waiting()], {"task/1": b"{}"})
        old = outbox.stream
        outbox.claim(host, boot)
        assert [outbox.stream == old, bool(outbox.batch(0)), bool(outbox.saved_state())] == [
            kept
        ] * 3

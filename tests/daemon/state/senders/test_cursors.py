import zlib

import msgspec

from drmon_schemas.delivery import Batch, Sample, Status
from drmon_schemas.enums import JobState
from drmon_schemas.jobs import TaskUsage
from drmon_schemas.reports import ListingEnded, ListingStarted, TaskEnded
from tests.harness.daemon.bench import SCHEDULER, Bench, host
from tests.harness.reports import running, task, task_ended, waiting


def deliver(bench, first, *records, stream="s", dropped=0):
    batch = Batch(
        stream=stream, first=first, time=bench.now, dropped=dropped, records=list(records)
    )
    return bench.fold.batch(SCHEDULER, batch, records, bench.now)


def test_repeated_records_are_applied_once(bench):
    queued, held = waiting(), waiting(state=JobState.QUEUED_HELD)
    assert deliver(bench, 3, queued, held).through == 4
    assert deliver(bench, 3, queued).through == 4
    assert deliver(bench, 3, queued, held, running()).through == 5
    assert len(bench.events()) == 3


def test_an_invalid_record_is_counted_and_blocks_nothing(bench):
    assert deliver(bench, 3, None, waiting()).through == 4
    assert bench.job() and bench.cluster.losses == {"invalid": 1}


def test_a_gap_is_counted_and_asks_for_a_listing(bench):
    receipt = deliver(bench, 10, waiting())
    assert (receipt.through, receipt.want_listing, bench.cluster.losses["gap"]) == (10, True, 7)
    assert not deliver(bench, 11, ListingStarted()).want_listing
    assert not deliver(bench, 12, ListingEnded()).want_listing


def test_a_new_store_asks_for_a_listing_and_counts_only_real_loss():
    bench = Bench(scheduler=False)
    assert bench.polled().want_listing
    assert deliver(bench, 500, waiting(), dropped=2).want_listing
    assert bench.cluster.losses["gap"] == 2


def test_an_older_sample_is_ignored(bench):
    bench.send(running())
    for sequence, memory in ((5, 50), (4, 40)):
        tasks = [task(memory=memory)]
        sample = Sample(stream="s", sequence=sequence, time=bench.now, interval=10, tasks=tasks)
        bench.fold.sample(host("node1"), sample, bench.now)
    assert bench.job().memory == 50


def test_a_retained_status_is_no_sign_of_life():
    bench = Bench(scheduler=False)
    status = Status(online=True, stream="s", poll_ok=True, interval=10)
    assert bench.fold.status(SCHEDULER, status, bench.now, retained=True) is None
    assert bench.cluster.schedulers["master"].stale


def test_new_records_under_old_numbers_count_and_the_old_ones_do_not_again(bench):
    queued = waiting()
    deliver(bench, 3, queued, running(), waiting("2"), waiting("3"))
    receipt = deliver(bench, 3, queued, waiting("4"))
    assert (receipt.through, receipt.want_listing) == (4, True)
    assert bench.job("4") and bench.events() == ["NEW_STATE QUEUED", "NEW_STATE RUNNING"]
    # The other copy goes on, and nothing is missing.
    assert deliver(bench, 7, waiting("5")).through == 7 and not bench.cluster.losses


def test_an_outbox_that_went_back_past_the_checksums_is_told_from_a_late_message(bench):
    def send(first, *names, time):
        records = [task_ended(task_id=f"{name}.node1", cpu=1) for name in names]
        batch = Batch(stream="s", first=first, time=time, records=records)
        return bench.fold.batch(host("node1"), batch, records, bench.now).through

    bench.send(running())
    assert send(1, *range(500), time=bench.now) == 500
    bench.wait(5)
    assert send(1, *range(500), time=bench.now) == 500
    assert send(1, 0, time=bench.now - 5) == 500
    assert not bench.cluster.changes.notices
    assert send(1, "new", time=bench.now) == 1
    assert bench.job().cpu_time == 501


def test_only_the_answer_to_a_batch_covers_records(bench):
    assert bench.polled().through == 0


def test_samples_of_an_outbox_that_went_back_count(bench):
    bench.send(running())
    for sequence, memory in ((5 << 32, 50), (4 << 32, 40)):
        bench.wait(20)
        tasks = [task(memory=memory)]
        sample = Sample(stream="s", sequence=sequence, time=bench.now, interval=10, tasks=tasks)
        bench.fold.sample(host("node1"), sample, bench.now)
    assert bench.job().memory == 40


def test_a_record_that_came_with_a_node_image_counts_only_for_its_own_host(bench):
    bench.send(running(on={"node1": 1, "node2": 1}))
    inherited = task_ended(task_id="1.node1", cpu=5)
    bench.send(inherited, sender=host("node1"))
    bench.send(inherited, task_ended(task_id="1.node2", on="node2", cpu=1), sender=host("node2"))
    assert bench.job().cpu_time == 6


def deliver_json(bench, raw, decoded):
    """A host's first batch, as it was sent and as this version of the daemon reads it."""
    batch = Batch(stream="s", first=1, time=bench.now, records=[raw])
    bench.fold.batch(host("node1"), batch, [decoded], bench.now)
    return bench.cluster.take_changes()


def test_a_record_resent_after_its_type_gained_a_field_is_a_repeat(bench):
    class LaterUsage(TaskUsage, kw_only=True):
        energy: float | None = None

    raw = msgspec.to_builtins(record := task_ended(cpu=5.0))
    assert deliver_json(bench, raw, record).jobs
    upgraded = TaskEnded(LaterUsage(**msgspec.structs.asdict(record.task)))
    assert not deliver_json(bench, raw, upgraded)


def test_a_checksum_that_an_older_daemon_stored_still_shows_a_repeat(bench):
    record = task_ended(cpu=5.0)
    raw = msgspec.to_builtins(record)
    raw["task"] = {key: value for key, value in raw["task"].items() if value is not None}
    deliver_json(bench, raw, record)
    cursor = bench.cluster.senders[host("node1")].cursors["s"]
    cursor.checksums = zlib.crc32(msgspec.json.encode(record)).to_bytes(4)
    assert not deliver_json(bench, raw, record)
    other = task_ended(cpu=6.0)
    assert "rolled back" in deliver_json(bench, msgspec.to_builtins(other), other).notices[0]


def test_a_record_nested_too_deeply_to_encode_is_still_passed(bench):
    raw = []
    for _ in range(5000):
        raw = [raw]
    deliver_json(bench, raw, None)
    assert bench.cluster.senders[host("node1")].cursors["s"].through == 1

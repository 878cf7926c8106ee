import pytest

from drmon_bus.mqtt.connection import Message
from drmon_daemon.ingest import fair_queue
from drmon_daemon.ingest.fair_queue import FEW_MESSAGES, MANY_SENDERS, FairQueue


def test_in_a_long_queue_records_pass_other_senders_samples_but_not_their_own():
    queue = FairQueue()
    topics = [
        *(f"{n}/usage" for n in range(2 * MANY_SENDERS)),
        "1/records",
        "z/records",
        "z/records",
    ]
    for arrival, topic in enumerate(topics):
        queue.add(Message(topic, b""), arrival)
    assert queue.read_until(999) == 0
    taken = [queue.take()[0].topic for _ in topics]
    assert taken[:6] == ["0/usage", "z/records", "1/usage", "z/records", "2/usage", "1/records"]
    assert sorted(taken) == sorted(topics) and not queue


@pytest.mark.parametrize(("count", "place"), [(3, 3), (FEW_MESSAGES + 2, 1)])
def test_a_few_go_in_the_order_of_arrival_but_a_flood_takes_turns(count, place):
    queue, topics = FairQueue(), ["a/records"] * count + ["b/usage", "a/records"]
    for arrival, topic in enumerate(topics):
        queue.add(Message(topic, b""), arrival)
    assert [queue.take()[0].topic for _ in topics].index("b/usage") == place


def test_senders_take_turns_each_in_its_own_order(monkeypatch):
    monkeypatch.setattr(fair_queue, "FEW_MESSAGES", 0)
    queue = FairQueue()
    topics = ["a/usage", "a/records", "a/status", "b/usage", "c/usage", "b/status"]
    for arrival, topic in enumerate(topics):
        assert queue.add(Message(topic, b""), arrival)
    assert [queue.take()[1] for _ in range(2)] == [0, 3] and queue.read_until(9) == 1
    assert [queue.take()[1] for _ in range(4)] == [4, 1, 5, 2] and not queue


def test_waiting_bytes_are_bounded_and_room_is_kept_for_a_quiet_sender():
    queue, payload = FairQueue(), bytes(2**20)

    def taken(sender):
        return sum(queue.add(Message(f"{sender}/usage", payload), 0) for _ in range(50))

    counts = [taken(sender) for sender in range(200)]
    assert counts[0] == 31 and counts[20] == 1 and counts[-1] == 0 and sum(counts) == 255
    while queue:
        queue.take()
    assert taken(0) == 31

import pytest

from drmon_bus.mqtt.link import Message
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

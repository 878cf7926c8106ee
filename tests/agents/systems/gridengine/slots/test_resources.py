from drmon_agents.systems.gridengine.parse.qstat import parse_instances
from drmon_agents.systems.gridengine.slots.resources import cluster_queues
from tests.harness.gridengine.recordings import recorded


def queue(slots, used=0, state=""):
    values = {"slots": slots, "slots_used": used, "state_string": state}
    body = "".join(f"<queuevalue qname='q' name='{k}'>{v}</queuevalue>" for k, v in values.items())
    return f"<queue name='q'>{body}</queue>"


def test_a_suspended_queue_instance_offers_no_slots():
    queues = cluster_queues(parse_instances(recorded("slots/subordinated.qstat.xml")).values())
    assert {name: queue.slots for name, queue in queues.items()} == {"all.q": 0, "short.q": 2}
    assert {name: queue.slots_used for name, queue in queues.items()} == {"all.q": 8, "short.q": 1}


def test_a_parallel_jobs_slots_are_used_in_each_of_its_queues():
    queues = cluster_queues(parse_instances(recorded("first-task/qstat-f.xml")).values())
    assert {name: queue.slots_used for name, queue in queues.items()} == {"all.q": 16, "short.q": 2}

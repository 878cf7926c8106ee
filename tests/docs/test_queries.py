"""The manual's PromQL examples, on a real Prometheus."""

import re

from drmon_schemas.reports import MachineChanged, ReservationChanged
from drmon_schemas.resources import Limits, MachineInfo, ReservationInfo
from tests.harness.manual import read_page
from tests.harness.reports import T0, running, shares, task, waiting
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import wait_for

#: For each query in the page's order, the labels of its result and the values by those labels.
ANSWERS = [
    (["owner"], {("alice",): 0}),
    (["job_id", "owner"], {("1", "alice"): 0.95}),
    (["queue"], {("all.q",): 5}),
    (["reservation_id"], {("7",): 3}),
    (["machine"], {("node2",): 0}),
]


def test_each_query_gives_the_answer_that_the_page_promises(site):
    site.start_broker()
    site.start_daemon()
    reserved = shares(node1=4, node2=2)
    reservation = ReservationInfo(
        reservation_id="7", owner="alice", reserved_start_time=T0, reserved_machines=reserved
    )
    limits = Limits(memory_limit=1000)
    Scheduler(site).send(
        MachineChanged(MachineInfo(name="node1")),
        MachineChanged(MachineInfo(name="node2")),
        ReservationChanged(reservation),
        running("1", on={"node1": 2, "node2": 1}, reservation_id="7", enforced=limits),
        waiting("2", job_owner="bob", queue_name="all.q", array_remainder=True, task_count=5),
    )
    Host(site).sample(task("1", cpu=10, memory=950))
    site.job("1", cpuTime=10)
    site.start_prometheus()
    # A rate needs two scrapes.
    wait_for(lambda: site.promql("count_over_time(drmon_events_total[5m]) > 1"))

    queries = re.findall(r"```promql\n(.*?)```", read_page("reference/metrics"), re.DOTALL)
    for query, (labels, answer) in zip(queries, ANSWERS, strict=True):
        assert site.promql(query, *labels) == answer, query

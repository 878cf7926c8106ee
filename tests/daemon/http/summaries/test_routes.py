"""The routes that sum up a cluster for the web page, on a real daemon."""

import gzip
import json

import pytest

from drmon_daemon.http.summaries.hosts import host_map, neighbours
from drmon_daemon.http.visibility import VisibilityFilter
from drmon_schemas.reports import MachineChanged
from drmon_schemas.resources import MachineInfo
from tests.harness.arrays import remainder, task_end, task_runs
from tests.harness.daemon.bench import Bench
from tests.harness.reports import ended, running, waiting
from tests.harness.senders import Scheduler
from tests.harness.web.page import response_to
from tests.harness.web.scene import CROWD, GIB, ODD_ID, serving_scene


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with serving_scene(tmp_path_factory.mktemp("scene")) as site:
        yield site


def ids(page):
    return [job["jobId"] for job in page["items"]]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("owner=alice", [ODD_ID, "12", "9", "7", "5", "5"]),
        ("owner=alice&sort=jobId", ["5", "5", "7", "9", "12", ODD_ID]),
        ("state=running&sort=jobName", ["9", "7", "8"]),
        ("state=running&sort=jobOwner&descending=true", ["8", "9", "7"]),
        ("state=running&sort=wallclockTime", ["9", "8", "7"]),
        ("state=running&sort=submissionTime&descending=true", ["7", "9", "8"]),
        ("state=running&sort=memory", ["9", "8", "7"]),
        ("owner=alice&sort=jobState&limit=2", ["5", "12"]),
        ("owner=alice&sort=queueName", ["9", "7", "5", ODD_ID, "12", "5"]),
        # An unknown value is last in both directions.
        ("sort=cpuTime&limit=5", ["5", "8", "9", "7", "159"]),
        ("sort=cpuTime&descending=true&offset=2&limit=4", ["8", "5", "159", "158"]),
        ("owner=alice&sort=slots&offset=3", ["9", "7", ODD_ID]),
        ("search=NEIGH", ["8"]),
        ("search=BOB+neigh", ["8"]),
        ("search=alice+neigh", []),
        ("ownerPrefix=BO", ["8"]),
        ("ownerPrefix=ob", []),
        ("owner=BOB", []),
        ("queue=all.q&state=FAILED", ["5"]),
        ("machine=node2", ["8", "7"]),
        ("machine=nowhere", []),
        ("reservationId=course", ["7"]),
        ("arrayJobId=12", ["12"]),
        ("offset=1000000", []),
    ],
)
def test_the_job_table(scene, query, expected):
    assert ids(scene.get(f"jobtable?{query}")) == expected


def test_pages_of_the_table_join_up_across_its_blocks(site):
    site.start_broker()
    site.start_daemon()
    Scheduler(site).send(*(waiting(str(n), slots=n if n < 1100 else None) for n in range(1300)))
    site.job("1299")
    pages = [site.get(f"jobtable?sort=slots&limit=199&offset={n}") for n in range(0, 1300, 199)]
    assert {page["total"] for page in pages} == {1300}
    found = [int(job_id) for page in pages for job_id in ids(page)]
    assert found == [*range(1100), *range(1299, 1099, -1)]


def test_both_lists_fold_arrays(site):
    site.start_broker()
    site.start_daemon()
    Scheduler(site).send(
        remainder("4-9", of="1-9"),
        task_end(1, 1, "8"),
        task_runs(2, "9", on={"node2": 1}),
        task_runs(3, "10"),
        task_end(1, 0, "20", array="20", of="1"),
        waiting("30"),
    )
    site.job("20", jobState="DONE")
    for query, expected in {
        "": ["30", "20", "7"],
        "state=FAILED": ["7"],
        "state=DONE": ["20"],
        "machine=node2": ["7"],
        "search=7_3": ["7"],
        "state=FAILED&search=7_3": [],
    }.items():
        jobs, table = (site.get(f"{path}?fold=true&{query}") for path in ("jobs", "jobtable"))
        assert ids(jobs) == ids(table) == expected, query
        assert table["total"] == site.get(f"jobcount?fold=true&{query}")["total"] == len(expected)
        assert all(job["array"] for job in table["items"] if job["jobId"] != "30")
    assert ids(site.get("jobtable?fold=true&sort=jobState")) == ["20", "30", "7"]
    assert ids(site.get("jobtable?search=7_3")) == ["10"]
    assert site.get("jobcount") == {"total": 6, "floors": []}


def test_totals_count_an_arrays_waiting_tasks(scene):
    totals = scene.get("jobtotals")
    assert totals["jobs"] == {"RUNNING": 3, "QUEUED": 1 + 7 + CROWD, "QUEUED_HELD": 1 + 2}
    held = [(owner["owner"], owner["slotsUsed"]) for owner in totals["owners"]]
    assert held == [("alice", 11), ("bob", 2), ("erin", 0)]


def test_the_map_agrees_with_the_machines_and_leaves_unknowns_null(scene):
    tiles, machines = scene.get("hostmap")["hosts"], scene.get("machines")["items"]
    both = ["name", "slots", "slotsUsed", "load", "physMemory", "available", "stale"]
    assert [[t[key] for key in both] for t in tiles] == [[m[key] for key in both] for m in machines]
    assert {t["name"]: (t["cpus"], t["jobMemory"], t["silent"], t["reserved"]) for t in tiles} == {
        "node1": (8, 3 * GIB, False, True),
        "node2": (8, 5 * GIB, False, True),
        "node3": (8, None, True, False),
        "node10": (None, None, False, False),
    }
    _, zipped = response_to(f"{scene.url}/api/v1/hostmap", **{"Accept-Encoding": "gzip"})
    assert json.loads(gzip.decompress(zipped))["hosts"] == tiles


def test_the_map_and_the_neighbours_follow_a_job_that_is_wider_than_a_step():
    def finished(work):
        while True:
            try:
                next(work)
            except StopIteration as end:
                return end.value

    def used():
        tiles = json.loads(finished(host_map(cluster, bench.now)).plain)["hosts"]
        return {tile["name"]: tile["slotsUsed"] for tile in tiles}

    bench, slots = Bench(), {f"n{n}": n + 1 for n in range(201)}
    cluster = bench.cluster
    bench.send(*(MachineChanged(MachineInfo(name=name)) for name in slots), running(on=slots))
    assert used() == slots
    found = finished(
        neighbours(cluster, VisibilityFilter(cluster, None), cluster.newest("1"), bench.now)
    )
    assert {shared.host.name: shared.host.slots_used for shared in found.hosts} == slots
    bench.send(ended())
    assert used() == dict.fromkeys(slots, 0)


def test_neighbours(scene):
    found = {
        shared["host"]["name"]: (shared["otherSlots"], [job["jobId"] for job in shared["jobs"]])
        for shared in scene.get("jobs/7/neighbours")["hosts"]
    }
    assert found == {"node1": (0, []), "node2": (2, ["8"])}
    assert scene.get("jobs/12/neighbours")["hosts"] == []

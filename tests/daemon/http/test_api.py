"""The HTTP API of a real daemon."""

import contextlib
import http.client
import json
import select
import socket
import sqlite3
import time
from urllib.parse import quote

import pytest

from drmon_schemas.reports import MachineChanged, QueueChanged, ReservationChanged, ReservationGone
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo
from tests.harness.reports import ended, running, task, waiting
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import wait_for


@pytest.fixture(scope="module")
def cluster(shared):
    Scheduler(shared).send(
        *(MachineChanged(MachineInfo(name=f"node{n}")) for n in (3, 1, 2)),
        *(QueueChanged(QueueInfo(name=name)) for name in ("long.q", "all.q", "gpu.q")),
        *(ReservationChanged(ReservationInfo(reservation_id=key)) for key in "abcd"),
        *(ReservationGone(key) for key in "bcd"),
        running("1"),
        waiting("2", job_owner="bob", queue_name="long.q"),
        ended("3", 1),
        waiting("4", array_job_id="4", array_remainder=True, task_count=9),
        running("4.1", array_job_id="4", array_task_id=1),
        waiting("5", job_owner="null"),
    )
    Host(shared).sample(task("1", cpu=3))
    shared.job("1", cpuTime=3)
    return shared


@pytest.fixture
def lone(site):
    """A daemon whose jobs a test may change."""
    site.start_broker()
    site.daemon = site.start_daemon()
    return site


def ids(page):
    return [job["jobId"] for job in page["items"]]


def test_a_task_is_found_by_its_array_and_number(cluster):
    assert cluster.get("jobs/4_1")["jobId"] == "4.1"
    assert [cluster.fetch(f"/api/v1/jobs/{name}")[0] for name in ("4_2", "1_1")] == [404, 404]


def begin(site, target, method="GET"):
    """Send a request exactly as given, and return its connection."""
    connection = socket.create_connection(("127.0.0.1", site.http_port), timeout=30)
    connection.sendall(f"{method} {target} HTTP/1.1\r\nHost: drmon\r\n\r\n".encode("latin-1"))
    return connection


def finish(connection):
    with connection, http.client.HTTPResponse(connection) as response:
        response.begin()
        assert response.headers["Content-Type"] == "application/json"
        return response, json.loads(response.read())


@pytest.mark.parametrize(
    ("path", "key", "pages"),
    [
        ("jobs?limit=4", "jobId", [["5", "4.1", "4", "3"], ["2", "1"]]),
        ("jobs?limit=2&owner=alice", "jobId", [["4.1", "4"], ["3", "1"]]),
        ("machines?limit=2", "name", [["node1", "node2"], ["node3"]]),
        ("queues?limit=1", "name", [["all.q"], ["gpu.q"], ["long.q"]]),
        ("reservations?limit=1", "reservationId", [["a"]]),
        ("reservations?limit=2&ended=true", "reservationId", [["a", "d", "c"], ["b"]]),
        ("events?limit=2&after=2", "sequence", [[3, 4], [5, 6]]),
    ],
)
def test_paging(cluster, path, key, pages):
    got = [cluster.get(path)]
    while got[-1]["next"] and len(got) <= len(pages):
        got.append(cluster.get(f"{path}&cursor={got[-1]['next']}"))
    assert [[item[key] for item in page["items"]] for page in got] == pages
    assert got[-1]["sequence"] == 6 and len({page["storeId"] for page in got}) == 1


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("state=RUNNING", ["4.1", "1"]),
        ("state=running,Failed", ["4.1", "3", "1"]),
        ("state=RUNNING&state=FAILED", ["4.1", "3", "1"]),
        ("owner=bob", ["2"]),
        ("owner=null", ["5"]),
        ("owner=%27%20OR%201", []),
        ("queue=long.q", ["2"]),
        ("search=BO", ["2"]),
        ("search=4.", ["4.1"]),
        ("search=%25", []),
        ("arrayJobId=4", ["4.1", "4"]),
        ("endedWithin=0&queue=all.q", ["4.1", "1"]),
        ("endedWithin=3600&queue=all.q", ["4.1", "3", "1"]),
        ("owner=alice&state=QUEUED", ["4"]),
    ],
)
def test_filters(cluster, query, expected):
    assert ids(cluster.get(f"jobs?{query}")) == expected


def test_a_list_has_the_latest_usage_and_can_leave_out_tasks(cluster):
    whole, short = (cluster.get(f"jobs?tasks={flag}")["items"][-1] for flag in ("true", "false"))
    assert [task["cpuTime"] for task in whole["tasks"]] == [3]
    assert (short["cpuTime"], short["tasks"]) == (3, [])


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("jobs?limit=0", 400, "limit"),
        ("jobs?limit=1001", 400, "limit"),
        ("jobs?state=qw", 400, "QW"),
        ("jobs?ower=bob", 400, "ower"),
        ("jobs?owner=bob&owner=alice", 400, "owner"),
        ("jobs?cursor=x", 400, "cursor"),
        (f"jobs?cursor={2**64}", 400, "cursor"),
        ("jobs?endedWithin=nan", 400, "endedWithin"),
        ("jobs/1?owner=bob", 400, "owner"),
        ("machines?owner=bob", 400, "owner"),
        ("reservations?ended=perhaps", 400, "ended"),
        ("events?after=-1", 400, "after"),
        ("events?wait=61", 400, "wait"),
        ("jobtable?sort=colour", 400, "sort"),
        ("jobtable?limit=201", 400, "limit"),
        ("jobs/1?uid=other-1", 404, "the uid 'other-1'"),
        ("jobs/77/series", 404, "no job has the id '77'"),
        ("jobs/77", 404, "no job has the id '77'"),
        ("jobs/%ff", 404, "no job"),
        ("machines/node7", 404, "no machine is called 'node7'"),
        ("nothing", 404, "/api/v1/nothing"),
        ("events?after=7", 410, "no event 7"),
        ("events?after=1&storeId=other", 410, "another store"),
    ],
)
def test_a_mistake_is_explained_in_json(cluster, path, status, words):
    response, body = finish(begin(cluster, f"/api/v1/{path}"))
    assert response.status == status and words in body["error"]


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_the_api_is_read_only(cluster, method):
    response, body = finish(begin(cluster, "/api/v1/jobs/1", method))
    assert (response.status, response.headers["Allow"]) == (405, "GET, HEAD")
    assert body == {"error": "the API is read-only"}


@pytest.mark.parametrize(("method", "target"), [("\x16\x03", "/ /"), ("GET", "/api/v1/jobs/\xff")])
def test_a_request_that_is_not_http_leaves_no_traceback(cluster, method, target):
    with begin(cluster, target, method) as connection:
        assert b" 400 " in connection.recv(100)
    assert cluster.fetch("/healthz")[0] == 200 and "Traceback" not in cluster.daemon.output


def test_any_name_can_be_looked_up_and_an_id_gives_its_newest_job(lone):
    names = ["a/b", "{a}", "a%2Fb", "a b+c?#", "名", "a\nb"]
    Scheduler(lone).send(
        *(MachineChanged(MachineInfo(name=name)) for name in names),
        *map(waiting, names),
        ended("1"),
        waiting("1", submission_time=time.time() + 5),
    )
    lone.job("1", jobState="QUEUED")
    assert ids(lone.get("jobs?limit=2")) == ["1", "1"]
    assert [lone.get(f"jobs/{quote(name, '')}")["jobId"] for name in names] == names
    assert [lone.get(f"machines/{quote(name, '')}")["name"] for name in names] == names


def test_a_uid_names_an_older_job_of_an_id_even_once_it_has_left_memory(lone):
    Scheduler(lone).send(ended("1"), waiting("1", submission_time=time.time() + 5))
    lone.job("1", jobState="QUEUED")
    target = "jobs/1?uid=" + lone.get("jobs")["items"][1]["jobUid"]
    assert lone.get(target)["jobState"] == "DONE"
    lone.daemon.stop()
    with contextlib.closing(sqlite3.connect(lone.folder / "daemon/store.sqlite")) as store, store:
        store.execute("UPDATE jobs SET kept_from = kept_from - 3600")
    lone.start_daemon()
    assert lone.get("jobtable")["total"] == 1 and lone.get(target)["jobState"] == "DONE"


def test_a_long_poll_with_no_news_lasts_its_time(cluster):
    began = time.monotonic()
    page = cluster.get("events?after=6&wait=0.3")
    assert time.monotonic() - began >= 0.3 and (page["items"], page["sequence"]) == ([], 6)
    assert len(cluster.get("events?after=5&wait=60")["items"]) == 1


def test_a_long_poll_ends_with_an_event_or_with_the_daemon(lone):
    def held(after):
        connection = begin(lone, f"/api/v1/events?after={after}&wait=60")
        # Once a later request has its answer, this one has been read.
        lone.get("events")
        assert select.select([connection], [], [], 0)[0] == []
        return connection

    polls = [held(0), held(0)]
    Scheduler(lone).send(waiting("1"))
    assert [[e["sequence"] for e in finish(poll)[1]["items"]] for poll in polls] == [[1], [1]]
    poll = held(1)
    assert lone.daemon.stop() == 0
    assert finish(poll)[1]["items"] == []


def test_old_events_are_pruned(lone):
    Scheduler(lone).send(*map(waiting, "123"))
    lone.job("3")
    lone.daemon.stop()
    with contextlib.closing(sqlite3.connect(lone.folder / "daemon/store.sqlite")) as store, store:
        store.execute("UPDATE events SET time = time - 8 * 86400 WHERE sequence < 3")
    lone.start_daemon()
    wait_for(lambda: lone.fetch("/api/v1/events?after=1")[0] == 410)
    for path in ("events?after=2", "events"):
        assert [event["sequence"] for event in lone.get(path)["items"]] == [3]
    assert ids(lone.get("jobs")) == ["3", "2", "1"]

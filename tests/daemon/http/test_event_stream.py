"""Server-sent events, history by time, and the OpenAPI document, on a real daemon."""

import contextlib
import http.client
import json
import re

from jsonschema import Draft202012Validator

from drmon_schemas.reports import MachineChanged, QueueChanged, ReservationChanged
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo
from tests.harness.reports import T0, ended, running, waiting
from tests.harness.senders import Scheduler


@contextlib.contextmanager
def stream(site, query="", last=None):
    with contextlib.closing(
        http.client.HTTPConnection("127.0.0.1", site.http_port, timeout=40)
    ) as link:
        link.request("GET", f"/api/v1/events/stream{query}", headers={"Last-Event-ID": last or ""})
        yield link.getresponse()


def message(response):
    """The next one's id and, if it has data, its job's id and state."""
    fields = dict(line.decode().strip().split(": ", 1) for line in iter(response.readline, b"\n"))
    job = json.loads(fields["data"])["job"] if "data" in fields else None
    return fields["id"], job and f"{job['jobId']} {job['jobState']}"


def test_the_stream_starts_now_and_resumes_after_a_restart(site):
    site.start_broker()
    daemon, scheduler = site.start_daemon(), Scheduler(site)
    scheduler.send(waiting("1"))
    site.job("1")
    store = site.get("jobs")["storeId"]
    with stream(site, "?owner=alice") as response:
        assert response.getheader("Content-Type") == "text/event-stream"
        assert message(response) == (f"{store}:1", None)
        scheduler.send(waiting("2", job_owner="bob"), running("1"))
        assert message(response) == (f"{store}:3", "1 RUNNING")
        assert daemon.stop() == 0
    site.start_daemon()
    scheduler.send(ended("1"))
    site.job("1", jobState="DONE")
    with stream(site, "?after=0", last=f"{store}:3") as response:
        assert message(response) == (f"{store}:4", "1 DONE")
    with stream(site, "?after=1") as response:
        assert message(response) == (f"{store}:2", "2 QUEUED")
    for last, status in {"other:1": 410, f"{store}:99": 410, "3": 400}.items():
        with stream(site, last=last) as response:
            assert response.status == status and json.load(response)["error"]
    assert "Traceback" not in daemon.output + site.processes[-1].output


def test_history_and_the_document_that_describes_it(site):
    site.start_broker()
    site.start_daemon()
    Scheduler(site).send(
        MachineChanged(MachineInfo(name="1")),
        QueueChanged(QueueInfo(name="q")),
        ReservationChanged(ReservationInfo(reservation_id="r")),
        *(ended(str(n), finish=T0 + 100 * n) for n in (1, 2, 3)),
        running("4"),
    )
    site.job("4")
    for query, expected in {
        f"finishedAfter={T0 + 200}": "32",
        f"finishedBefore={T0 + 200}": "1",
        f"finishedAfter={T0 + 150}&finishedBefore={T0 + 250}": "2",
    }.items():
        assert "".join(job["jobId"] for job in site.get(f"jobs?{query}")["items"]) == expected

    document = site.get("openapi.json")
    assert {"/jobs", "/jobs/{name}", "/events/stream"} < document["paths"].keys()
    for name in re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document)):
        assert name in document["components"]["schemas"]
    for path, item in document["paths"].items():
        content = item["get"]["responses"]["200"]["content"].get("application/json")
        if content:
            validator = Draft202012Validator(
                content["schema"] | {"components": document["components"]}
            )
            body = site.get(path[1:].replace("{name}", "1"))
            assert body.get("items", [body]) and not validator.is_valid({})
            validator.validate(body)
    parameters = {p["name"]: p["schema"] for p in document["paths"]["/jobs"]["get"]["parameters"]}
    assert (
        parameters["finishedAfter"]["type"] == "number" and parameters["limit"]["maximum"] == 1000
    )

"""Plays a recording to the daemon's intake on a made-up clock, and collects its HTTP answers.

Run as a script in a release's checkout, it writes that release's answers.
See tests/release/README.md.
"""

import asyncio
import contextlib
import gzip
import json
import shutil
import socket
import sqlite3
import tempfile
from collections import deque
from pathlib import Path
from unittest import mock

import aiohttp

from drmon_bus.config.settings import DaemonSettings
from drmon_bus.mqtt.connection import Message
from drmon_daemon.findings.past import History
from drmon_daemon.http.auth import Auth
from drmon_daemon.http.routing import Backend
from drmon_daemon.http.server import serving
from drmon_daemon.http.visibility import Visibility
from drmon_daemon.metrics.scrape import Health
from drmon_daemon.storage.committer import open_committer
from tests.harness.daemon.publishing import intake_of

HERE = Path(__file__).parents[2] / "release"
SYSTEMS = ("slurm", "gridengine")
AGENTS = {"node1": "hosts/node1", "node2": "hosts/node2", "scheduler": "schedulers/master"}
#: replayed: a new store that is sent the messages. stored: the store as the release left it.
#: resumed: that store after it has received the records that wait in the outboxes.
SCENES = ("replayed", "stored", "resumed")
TICK = 0.5
ROUTES = [
    *(
        "jobs",
        "jobs/10",
        "machines",
        "machines/node1",
        "queues",
        "reservations?ended=true",
        "events",
    ),
    *("status", "hostmap", "jobtotals", "jobtable", "report?by=owner", "report?by=name"),
    "jobcount?fold=true",
    *("jobs/10/findings", "history", "report?by=account,machine&suggestions=false"),
]


def rows(path, query):
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute(query)]


def messages(system):
    """The recorded messages, each as (arrival, topic, payload)."""
    lines = (HERE / system / "messages.txt").read_text().splitlines()
    return [(float(at), *rest) for at, *rest in (line.split(" ", 2) for line in lines)]


def waiting(outbox):
    """The outbox's records by number."""
    found = rows(outbox, "SELECT * FROM records ORDER BY number")
    return {row["number"]: json.loads(row["body"]) for row in found}


def _waiting_batches(system, now):
    # Hosts first: their last figures come before the accounting records in a live cluster too.
    for name, sender in AGENTS.items():
        outbox = HERE / system / f"{name}-outbox.sqlite"
        if not (records := waiting(outbox)):
            continue
        batch = {
            "stream": rows(outbox, "SELECT stream FROM outbox")[0]["stream"],
            "first": min(records),
            "time": now,
            "records": list(records.values()),
        }
        yield now, f"drmon/v1/default/{sender}/records", json.dumps(batch)


class _Playback:
    """Stands in for the daemon's `Lifecycle`: a pause moves the clock to a tick or a message."""

    def __init__(self, start, script, end):
        self.now, self._script, self._end = start, deque(script), end
        self.receive = None

    def clock(self):
        return self.now

    async def pause(self, seconds, wake=None):
        if self._script and self._script[0][0] <= self.now + seconds:
            arrival, topic, payload = self._script.popleft()
            self.now = max(self.now, arrival)
            self.receive(Message(topic, payload.encode()))
        else:
            self.now = min(self.now + seconds, self._end)
        return bool(self._script) or self.now < self._end


def _playback(system, scene):
    heard = messages(system)
    first, last = int(heard[0][0]), int(heard[-1][0]) + 1
    if scene == "replayed":
        return _Playback(first, heard, last + 2 * TICK)
    back = last + 30
    return _Playback(back, _waiting_batches(system, back) if scene == "resumed" else (), back + 2)


async def _ask(port):
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:

        async def get(path):
            async with session.get(path) as response:
                assert response.status == 200, (path, await response.text())
                return await response.text()

        found = {route: json.loads(await get(f"/api/v1/{route}")) for route in ROUTES}
        for job in found["jobs"]["items"]:
            if job["jobName"] in ("wide", "requeued", "array") and not job["arrayRemainder"]:
                for part in ("", "/series", "/neighbours"):
                    route = f"jobs/{job['jobId']}{part}"
                    found[route] = json.loads(await get(f"/api/v1/{route}?uid={job['jobUid']}"))
        document = json.loads(await get("/api/v1/openapi.json"))
        found["parameters"] = {
            path: {parameter["name"]: parameter["in"] for parameter in item["get"]["parameters"]}
            for path, item in document["paths"].items()
        }
        return found, await get("/metrics")


async def play(system, scene):
    """The API's answers by route, and the scrape."""
    playback = _playback(system, scene)
    started = playback.now
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        if scene != "replayed":
            shutil.copy(HERE / system / "store.sqlite", folder)
        stack.enter_context(mock.patch("time.time", playback.clock))
        stack.enter_context(mock.patch("secrets.token_hex", lambda size: "5a" * size))
        settings = DaemonSettings(state_dir=folder)
        with mock.patch("time.monotonic", playback.clock):
            committer = stack.enter_context(open_committer(settings))
            intake = intake_of(committer, lambda sender, receipt: None)
            playback.receive = intake.receive
            await intake.run(playback)

        def health():
            return Health(started, True, 0, intake.received, intake.dropped)

        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        auth, visibility = Auth(settings), Visibility(committer.cluster, {})
        backend = Backend(
            settings, committer, auth, visibility, health, asyncio.Event(), History(committer)
        )
        async with serving(listener, backend):
            return await _ask(listener.getsockname()[1])


if __name__ == "__main__":
    for system in SYSTEMS:
        answers = {scene: asyncio.run(play(system, scene)) for scene in SCENES}
        packed = gzip.compress(json.dumps(answers).encode(), mtime=0)
        (HERE / system / "answers.json.gz").write_bytes(packed)

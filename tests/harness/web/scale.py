"""Times the page on 10,000 hosts and 100,000 jobs: `python -m tests.harness.web.scale`."""

import contextlib
import random
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from paho.mqtt.client import CallbackAPIVersion, Client

from drmon_schemas.reports import MachineChanged
from drmon_schemas.resources import MachineInfo
from tests.harness.reports import running, task, waiting
from tests.harness.senders import Host, Scheduler
from tests.harness.site import Site
from tests.harness.waiting import wait_for
from tests.harness.web.browser import chromium, watched_page

HOSTS, RUNNING, JOBS = 10_000, 50_000, 100_000
PAGES, WATCH = 100, 30
QUESTIONS = [
    "hostmap",
    "jobtotals",
    "jobtable",
    "jobtable?search=run-7777",
    "jobtable?sort=jobName",
    "jobtable?sort=slots&offset=99950",
    "jobtable?sort=cpuTime&descending=true",
    "jobtable?sort=wallclockTime",
    "jobs?search=nothing&limit=50",
]


class Fast(Site):
    """A site that publishes on one connection, not with a process for each message."""

    def connect(self):
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.connect(self.address, self.mqtt_port)
        self.client.loop_start()

    def publish(self, topic, payload, *flags):
        self.client.publish(topic, payload, 1).wait_for_publish(60)


def populate(site):
    dice, now, scheduler = random.Random(1), time.time(), Scheduler(site)
    names = [f"r{n // 1000}n{n % 1000:03}" for n in range(HOSTS)]
    scheduler.send(*(MachineChanged(MachineInfo(name=name, slots=20)) for name in names))
    tasks = {name: [] for name in names}
    for first in range(0, JOBS, 10_000):
        records = []
        for n in range(first, first + 10_000):
            facts = {"job_name": f"run-{dice.randrange(JOBS)}", "job_owner": f"u{n % 300}"}
            if n < RUNNING:
                name = names[n % HOSTS]
                records.append(running(str(n), now - 900, {name: dice.randint(1, 4)}, **facts))
                tasks[name].append(task(str(n), "master", name, now - 899, 800 * dice.random()))
            else:
                records.append(waiting(str(n), **facts))
        scheduler.send(*records)
        site.job(first + 9999, timeout=300)
    for index, name in enumerate(names):
        host = Host(site, name)
        host.sample(*tasks[name])
        if index % 701 == 0:
            host.status(online=False)
        if index % 500 == 499:
            site.job(index, timeout=300, partial=False)


def cpu_time(process):
    return sum(process.cpu_times()[:2])


def timed(site, daemon, path):
    """In seconds: the wait, the daemon's CPU time, and the slowest /healthz meanwhile."""
    done, waits = threading.Event(), [0.0]

    def probe():
        while not done.wait(0.01):
            sent = time.monotonic()
            site.fetch("/healthz")
            waits.append(time.monotonic() - sent)

    with ThreadPoolExecutor() as pool:
        pool.submit(probe)
        began, used = time.monotonic(), cpu_time(daemon)
        try:
            assert site.fetch(f"/api/v1/{path}")[0] == 200
        finally:
            done.set()
        return time.monotonic() - began, cpu_time(daemon) - used, max(waits)


def crowd(site, daemon):
    """The daemon's CPU share. Half the pages show the cluster, and half one user's jobs."""

    def watch(number, until):
        paths = ["hostmap", "jobtotals", "queues"] if number % 2 else [f"jobtable?owner=u{number}"]
        while time.monotonic() < until:
            for path in ("status", *paths):
                site.fetch(f"/api/v1/{path}")
            time.sleep(2)

    for length in (10, WATCH):
        began, used = time.monotonic(), cpu_time(daemon)
        with ThreadPoolExecutor(PAGES) as pool:
            list(pool.map(watch, range(PAGES), [began + length] * PAGES))
    return (cpu_time(daemon) - used) / (time.monotonic() - began)


def browse(site):
    with chromium() as browser, watched_page(browser) as page:
        for place, sign in {"": "canvas", "jobs": ".pager"}.items():
            began = time.monotonic()
            page.goto(f"{site.url}/#/{place}")
            page.locator(f"main[data-state=shown] {sign}").wait_for()
            print(f"#/{place} is on show after {time.monotonic() - began:.2f} s")
        page.goto(site.url)
        page.locator("main[data-state=shown] canvas").wait_for()
        redraw = """(canvas) => { const began = performance.now();
            canvas.dispatchEvent(new Event("repaint")); return performance.now() - began; }"""
        print(f"the map is redrawn in {page.locator('canvas').evaluate(redraw):.0f} ms")
        return page.screenshot(full_page=True)


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Fast(Path(folder))) as site:
        site.start_broker()
        daemon = psutil.Process(site.start_daemon().popen.pid)
        site.connect()
        populate(site)
        wait_for(lambda: daemon.cpu_percent(2) < 5, "the daemon to catch up", 300)
        for path in QUESTIONS:
            print(
                "{}: {:.2f} s, CPU {:.2f} s, held up {:.3f} s".format(
                    path, *timed(site, daemon, path)
                )
            )
        print(f"{PAGES} pages take {crowd(site, daemon):.0%} of a core")
        browse(site)


if __name__ == "__main__":
    main()

"""`drmon import` with a real broker and daemon."""

import asyncio
import contextlib
import os
import pty
import re
import shutil
import signal
import time

import pytest

from drmon_agents.delivery.history import HistorySender
from drmon_agents.scheduler.sanitising import sanitised
from drmon_bus.config.settings import SchedulerSettings
from drmon_schemas.reports import ListingEnded, ListingStarted
from tests.harness.past import past_job, write_trace
from tests.harness.processes import drmon
from tests.harness.reports import waiting
from tests.harness.senders import Scheduler
from tests.harness.waiting import wait_for

START = int(time.time()) - 5 * 86400
SINCE = f"since={START - 100}"


def run_import(site, *args, **options):
    flags = "--broker", site.broker_url, "--state-dir", site.folder / "import"
    return drmon("import", *args, *flags, **options)


def by_owner(site):
    rows = site.get(f"report?by=owner&{SINCE}")["items"]
    return {row["key"]: (row["jobs"], row["slotTime"]) for row in rows}


def is_in_a_gap(site, moment):
    return any(gap["start"] <= moment <= gap["end"] for gap in site.get(f"report?{SINCE}")["gaps"])


def test_twice_doubles_nothing_and_neither_events_nor_counters_show_it(site):
    site.start_broker()
    site.start_daemon()
    totals = write_trace(trace := site.folder / "trace.swf", 1200, START)
    heard = site.subscribe("drmon/v1/default/jobs/#", "drmon/v1/default/schedulers/+/status")

    def counters():
        lines = re.findall(r"^drmon_\w+_total\b.*", site.fetch("/metrics")[1], re.MULTILINE)
        return [line for line in lines if "messages_received" not in line]

    before = counters()
    first = run_import(site, "swf", trace, "--partial")
    assert (first.returncode, first.stderr) == (0, "")
    assert "1,200 added, 0 completed, 0 already known" in first.stdout
    assert "No time is counted" in first.stdout and is_in_a_gap(site, START + 60)
    second = run_import(site, "swf", trace)
    assert "0 added, 0 completed, 1,200 already known" in second.stdout
    assert "History is complete from" in second.stdout and not is_in_a_gap(site, START + 60)
    assert by_owner(site) == totals
    assert before and counters() == before
    Scheduler(site).send(waiting("live"))
    wait_for(lambda: heard.messages("/live/state"))
    assert [event["sequence"] for event in heard.messages("/state")] == [1]
    assert len(heard.messages("/status")) == 1


def test_each_kind_of_line_becomes_the_right_job(site):
    site.start_broker()
    site.start_daemon()
    (trace := site.folder / "trace.swf").write_text(f"""; UnixStartTime: {START}
        1 10  5 100  4 80 1000 3 600 2048  1 7 2 -1 1 -1 -1 -1
        2 20  0  30  1 -1   -1 1  60   -1  0 7 2 -1 1 -1 -1 -1
        3 30  9  -1 -1 -1   -1 8  60   -1  5 7 2 -1 1 -1 -1 -1
        4 40  1  20  2 -1   -1 2  60   -1  2 7 2 -1 1 -1 -1 -1
        4 -1  9  30  2 -1   -1 2  60   -1  3 7 2 -1 1 -1 -1 -1
        5 50 -1  10  2 -1   -1 2  60   -1 -1 7 2 -1 1 -1 -1 -1
        6 60  3  -1 -1 -1   -1 2  60   -1  1 7 2 -1 1 -1 -1 -1
        7 70  3   0  2 -1   -1 2  60   -1  5 7 2 -1 1 -1 -1 -1
    """)
    assert run_import(site, "swf", trace).returncode == 0
    jobs = {job["jobId"]: job for job in site.get_all("history")}
    assert {
        key: (
            job["jobState"],
            job["waitTime"],
            job["finishTime"] - START,
            *(each["slotTime"] for each in job["attempts"]),
        )
        for key, job in jobs.items()
    } == {
        "1": ("DONE", 5, 115, 400),
        "2": ("FAILED", 0, 50, 30),
        "3": ("FAILED", None, 39),
        "4": ("DONE", 1, 100, 40, 60),
        "5": ("UNDETERMINED", None, 60, 20),
        "6": ("UNDETERMINED", None, 63),
        "7": ("FAILED", 3, 73, 0),
    }
    job = site.get("jobs/1")
    assert [(each["slots"], each["gpus"]) for each in job["attempts"][0]["stretches"]] == [
        (4, None)
    ]
    assert (job["jobOwner"], job["submissionTime"], job["cpuTime"]) == ("7", START + 10, 320)
    assert (job["submitted"]["minSlots"], job["submitted"]["wallclockLimit"]) == (3, 600)
    assert (jobs["1"]["account"], site.get("jobs/2")["cpuTime"]) == ("2", None)

    async def send_a_job_of_several_messages():
        settings = SchedulerSettings(broker=(site.broker_url,))
        async with HistorySender(settings, "head", sanitised, 60).open() as sender:
            await sender.send([past_job("wide", START, ranks=7000)])
            await sender.flush()
        assert (sender.sent, sender.tally.added, sender.tally.invalid) == (2, 1, 0)

    asyncio.run(send_a_job_of_several_messages())
    assert site.get("jobs/wide")["cpuTime"] == 7001


def test_an_import_survives_the_death_of_each_process(site):
    broker, daemon = site.start_broker(), site.start_daemon()
    totals = write_trace(trace := site.folder / "trace.swf", 16_000, START)
    receipts = site.subscribe("drmon/v1/default/receipts/schedulers/+/history")

    def start_importer():
        return site.start_service("import", "import", "swf", trace)

    def hold_after(count):
        """Freeze the importer once the daemon has this many jobs."""
        deadline = time.monotonic() + 60
        while sum(each.get("added", 0) for each in receipts.messages()) < count:
            assert time.monotonic() < deadline, importer.output
            time.sleep(0.005)
        importer.signal(signal.SIGSTOP)

    importer = start_importer()
    hold_after(3500)
    importer.kill()
    importer = start_importer()
    hold_after(6000)
    importer.signal(signal.SIGINT)
    assert importer.stop(signal.SIGCONT) == 130
    assert "the same command goes on" in importer.output and "Traceback" not in importer.output
    importer = start_importer()
    hold_after(9000)
    daemon.kill()
    importer.signal(signal.SIGCONT)
    site.start_daemon()
    hold_after(11_500)
    broker.kill()
    assert is_in_a_gap(site, START + 60)
    importer.signal(signal.SIGCONT)
    site.start_broker()
    assert importer.popen.wait(90) == 0, importer.output
    assert "confirmed by an earlier run" in importer.output
    assert by_owner(site) == totals and not is_in_a_gap(site, START + 60)
    assert os.listdir(site.folder / "import") == []


def test_a_restored_backups_gap_leaves_the_report(site):
    site.start_broker()
    daemon, store, backup = site.start_daemon(), site.folder / "daemon", site.folder / "backup"
    Scheduler(site).send(ListingStarted(), waiting("live"), ListingEnded())
    site.job("live")
    assert drmon("backup", backup, "--state-dir", store).returncode == 0
    lost = time.time()
    daemon.stop()
    shutil.rmtree(store)
    store.mkdir()
    backup.rename(store / "store.sqlite")
    site.start_daemon()
    Scheduler(site, "second").send(ListingStarted(), ListingEnded())
    wait_for(lambda: is_in_a_gap(site, lost))
    (trace := site.folder / "trace.swf").write_text(
        f"; UnixStartTime: {START}\n1 0 0 {time.time() - START} 2 -1 -1 2 -1 -1 1 7{' -1' * 6}\n"
    )
    assert run_import(site, "swf", trace).returncode == 0
    assert not is_in_a_gap(site, lost) and by_owner(site)["7"][0] == 1


def test_a_terminal_gets_a_bar(site):
    site.start_broker()
    site.start_daemon()
    write_trace(trace := site.folder / "trace.swf", 100, START)
    ours, theirs = pty.openpty()
    options = {"stderr": theirs, "env": {"TERM": "xterm"}}
    importer = site.start_service("import", "import", "swf", trace, **options)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):
        while more := screen.read(4096):
            shown += more
    assert importer.popen.wait(30) == 0
    assert b"100%" in shown and b"100 jobs" in shown


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["swf"], "name the trace's FILE"),
        (["swf", "missing"], "cannot read missing: No such file"),
        (["swf", "notes"], "notes: it has no line of 18 numbers"),
        (["swf", "notes", "--time-zone", "Mars"], "--time-zone: expected a time zone"),
        (["slurm"], "found no slurm on this machine"),
    ],
)
def test_bad_input_is_refused_before_any_broker_is_needed(site, args, cause):
    (site.folder / "notes").write_text("no trace\n")
    result = run_import(site, *args, cwd=site.folder)
    assert result.returncode == 1 and cause in result.stderr


def test_without_a_broker_it_gives_up_and_says_why(site):
    write_trace(trace := site.folder / "trace.swf", 1, START)
    result = run_import(site, "swf", trace)
    assert (result.returncode, result.stdout) == (1, "")
    assert (
        f"cannot import: the broker cannot be reached (127.0.0.1:{site.mqtt_port}" in result.stderr
    )

"""Retention, backups, and a store that is deleted or damaged."""

import contextlib
import json
import resource
import shutil
import sqlite3
import time

import pytest

from drmon.cli.backup import find_store
from drmon_bus.config.settings import BackupSettings, DaemonSettings
from drmon_bus.errors import FatalError
from drmon_daemon.storage.committer import keep_house, open_committer
from drmon_daemon.storage.retention import DAY, STEP
from drmon_schemas.enums import Scope
from drmon_schemas.reports import (
    ListingEnded,
    ListingStarted,
    MachineChanged,
    ReservationChanged,
    ReservationGone,
)
from drmon_schemas.resources import MachineInfo, ReservationInfo
from tests.harness.daemon.scraping import TOTAL, scrape
from tests.harness.daemon.starting import refusal
from tests.harness.daemon.topics import PREFIX, retained
from tests.harness.processes import DRMON, drmon
from tests.harness.reports import ended, running, task, waiting
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import wait_for


def sql(path, statement, *values):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as store:
        return store.execute(statement, values).fetchall()


def reservation(key):
    return ReservationChanged(ReservationInfo(reservation_id=key))


def test_old_history_and_events_are_pruned_and_the_totals_stay(site):
    path, old = site.folder / "daemon/store.sqlite", 2 * STEP + 1
    site.start_broker()
    daemon, wire = site.start_daemon(), site.subscribe(f"{PREFIX}jobs/alice/live/state")
    Scheduler(site).send(
        *(ended(str(number), cpu=2) for number in range(old)),
        *(reservation("old"), ReservationGone("old"), reservation("new"), ReservationGone("new")),
        *(ended("kept", cpu=8), running("live")),
    )
    wait_for(wire.messages)
    daemon.stop()
    now = time.time()
    for table, end, last in (("jobs", "kept_from", old), ("past_reservations", "ended_at", 1)):
        age = f"UPDATE {table} SET {end} = ? - iif(number <= ?, 398, 396) * ? WHERE {end}"
        sql(path, age, now, last, DAY)
    sql(path, "UPDATE events SET time = ? - iif(sequence <= ?, 7.1, 6.9) * ?", now, old, DAY)

    site.start_daemon()
    wait_for(lambda: [job["jobId"] for job in site.get("jobs")["items"]] == ["live", "kept"])
    assert [r["reservationId"] for r in site.get("reservations?ended=true")["items"]] == ["new"]
    wait_for(lambda: site.fetch(f"/api/v1/events?after={old - 1}")[0] == 410)
    assert len(site.get(f"events?after={old}")["items"]) == 2
    assert scrape(site)[TOTAL] == 2 * old + 8


def test_a_restored_backup_gives_no_number_twice(site):
    state, copy = site.folder / "daemon", site.folder / "copy.sqlite"
    site.start_broker()
    daemon, scheduler = site.start_daemon(), Scheduler(site)
    scheduler.send(ListingStarted(), running("1"), ListingEnded(), ended("2", cpu=30))
    site.job("2")
    Host(site).sample(task("1"))
    site.job("1", partial=False)
    before = site.get("jobs")
    # The folder above the store, as for the systemd unit.
    assert drmon("backup", copy, "--state-dir", site.folder).returncode == 0
    assert copy.stat().st_mode & 0o777 == 0o600
    scheduler.send(waiting("3"))
    lost = site.job("3")
    wait_for(lambda: retained(site, "jobs/+/3/state"))

    daemon.kill()
    shutil.copy(copy, state / "store.sqlite")
    assert "store.sqlite-wal belongs to an earlier store.sqlite" in refusal(site)
    for path in state.glob("store.sqlite-*"):
        path.unlink()
    daemon, receipts = site.start_daemon(), site.subscribe(f"{PREFIX}receipts/#")
    after = site.get("jobs")
    assert [job["jobUid"] for job in after["items"]] == [job["jobUid"] for job in before["items"]]
    Host(site).sample(task("1"), sequence=2)
    assert after["storeId"] != before["storeId"] and site.job("1", stale=True)["partial"]
    wait_for(lambda: scrape(site).get(TOTAL) == 30)
    assert site.fetch(f"/api/v1/events?after=2&storeId={before['storeId']}")[0] == 410

    def store_ids():
        return {t.split("/")[2]: e and e["storeId"] for t, e in retained(site, "jobs/#").items()}

    wait_for(lambda: store_ids() == dict.fromkeys("12", after["storeId"]))
    scheduler.send(waiting("4"))
    assert wait_for(receipts.messages)[0]["wantListing"]
    assert site.job("4")["jobUid"] != lost["jobUid"]
    (event,) = site.get(f"events?after=2&storeId={after['storeId']}")["items"]
    assert (event["sequence"], event["job"]["jobId"]) == (3, "4")
    daemon.stop()
    site.start_daemon()
    assert site.get("jobs")["storeId"] == after["storeId"]


def test_a_backup_taken_during_commits_is_of_one_moment(shared, tmp_path):
    scheduler = Scheduler(shared)
    command = [*DRMON, "backup", tmp_path / "copy", "--state-dir", shared.folder / "daemon"]
    scheduler.send(waiting("first"))
    shared.job("first")
    backup = shared.start("backup", command)
    while backup.popen.poll() is None:
        scheduler.send(*(waiting(f"{scheduler.sent}.{n}") for n in range(50)))
    assert backup.popen.returncode == 0, backup.output
    facts = dict(sql(tmp_path / "copy", "SELECT * FROM facts"))
    counts = [sql(tmp_path / "copy", f"SELECT count(*) FROM {t}")[0][0] for t in ("jobs", "events")]
    assert counts == [facts["jobCount"], facts["sequence"]] and all(counts)
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]


def test_a_backup_that_fails_overwrites_nothing_and_leaves_nothing(shared, tmp_path):
    def failure(name, state=shared.folder / "daemon", **options):
        done = drmon("backup", tmp_path / name, "--state-dir", state, **options)
        assert done.returncode == 1 and done.stderr.count("\n") == 1, done.stderr
        assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old", "kept")]
        return done.stderr

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    (tmp_path / "old").write_text("kept")
    assert "exists already" in failure("old")
    assert "No such file or directory" in failure("absent/new")
    assert "there is no store" in failure("new", tmp_path)
    assert "cannot copy" in failure("new", preexec_fn=small_disk)


def test_a_backup_finds_the_units_store_and_guesses_between_no_two(tmp_path, monkeypatch):
    monkeypatch.setattr(BackupSettings, "state_path", tmp_path)
    unit = tmp_path / "system/daemon/store.sqlite"
    unit.parent.mkdir(parents=True)
    unit.touch()
    assert find_store(BackupSettings(), tmp_path / "system") == unit
    (tmp_path / "store.sqlite").touch()
    with pytest.raises(FatalError, match="choose one with --state-dir"):
        find_store(BackupSettings(), tmp_path / "system")


def test_a_deleted_store_is_rebuilt_for_a_live_local_job_and_its_topics_go(site):
    def local_job():
        (job,) = [job for job in site.get("jobs")["items"] if job["jobName"] == "lasting"] or [{}]
        assert job.get("cpuTime")
        return job

    site.start_broker()
    daemon = site.start_daemon()
    site.start_service("host", "agent", "host", "--name", "here", "--interval", "0.2")
    wait_for(lambda: site.get("machines/here")["hasAgent"])
    work = "i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done; exec sleep 100"
    run = [*DRMON, "run", "--name", "lasting", "--state-dir", site.folder / "host", "--"]
    wrapper = site.start("run", [*run, "sh", "-c", work])
    Scheduler(site).send(MachineChanged(MachineInfo(name="gone")), reservation("7"), ended("1"))
    before, store_id = wait_for(local_job), site.get("jobs")["storeId"]
    wait_for(lambda: len(retained(site, "jobs/#", "machines/#", "reservations/#")) == 5)

    shutil.rmtree(site.folder / "daemon")
    assert daemon.popen.wait(40) == 1
    assert "was deleted or replaced while in use" in daemon.output.splitlines()[-1]
    site.start_daemon()
    after = wait_for(local_job)
    same = ("jobId", "jobOwner", "jobState", "submissionTime", "current", "queueName")
    assert [after[key] for key in same] == [before[key] for key in same]
    assert after["cpuTime"] >= before["cpuTime"] and after["jobUid"] != before["jobUid"]
    assert site.fetch(f"/api/v1/events?after=1&storeId={store_id}")[0] == 410

    topic = f"jobs/{after['jobOwner']}/{after['jobId']}/state"
    filters = "jobs/#", "machines/#", "reservations/#"
    wait_for(lambda: set(retained(site, *filters)) == {topic, "machines/here"})
    assert retained(site, topic)[topic]["storeId"] == site.get("jobs")["storeId"] != store_id
    wrapper.stop()
    site.job(after["jobId"], jobState="FAILED")


def test_a_job_that_ran_under_a_lost_store_is_partial_until_a_record_covers_it(site):
    site.start_broker()
    site.start_daemon()
    scheduler, now = Scheduler(site), time.time()
    # Its first 40 records were receipted by a store that is gone.
    scheduler.sent = 40
    scheduler.send(running("before"), running("after", at=now + 60))
    site.job("after")
    Host(site).sample(task("before", cpu=3), task("after", start=now + 60, cpu=3))
    site.job("before", cpuTime=3, partial=True)
    site.job("after", cpuTime=3, partial=False)
    scheduler.send(ended("before", cpu=9, scope=Scope.ATTEMPT))
    site.job("before", cpuTime=9, partial=False)


def test_damage_to_a_page_that_loading_does_not_read_is_found(site):
    path = site.folder / "daemon/store.sqlite"
    site.start_daemon(ready=False).stop()
    ((page,),) = sql(path, "SELECT rootpage FROM sqlite_master WHERE name = 'past_reservations'")
    ((size,),) = sql(path, "PRAGMA page_size")
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    before = path.read_bytes()
    assert "is damaged" in refusal(site)
    done = drmon("backup", site.folder / "copy", "--state-dir", path.parent)
    assert "malformed" in done.stderr and not (site.folder / "copy").exists()
    assert path.read_bytes() == before


def test_damage_that_only_a_request_reads_is_a_500_and_one_line(site):
    path = site.folder / "daemon/store.sqlite"
    site.start_broker()
    daemon = site.start_daemon()
    sql(path, "INSERT INTO jobs VALUES (9, 'old', 1, 1, NULL, NULL, 9e9, 0, 1, 0)")
    sql(path, "INSERT INTO bundles VALUES (1, NULL, NULL, x'00')")
    sql(path, "DROP TABLE blocks")
    for asked in ("jobs/old", "jobs?finishedAfter=1"):
        status, body = site.fetch(f"/api/v1/{asked}")
        assert status == 500 and "cannot use its store" in json.loads(body)["error"]
    assert daemon.output.count("ERROR the store failed a request for /api/v1/jobs") == 2
    assert "Traceback" not in daemon.output and site.get("machines")["items"] == []


async def test_a_deleted_state_directory_is_named_as_the_cause(tmp_path):
    settings = DaemonSettings(state_dir=str(tmp_path / "state"))
    with open_committer(settings) as committer:
        shutil.rmtree(tmp_path / "state")
        with pytest.raises(FatalError, match="was deleted or replaced"):
            await keep_house(committer, settings)

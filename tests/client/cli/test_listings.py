"""CSV, machine files, history, jobs by machine and Slurm's ids, from a real daemon."""

import csv
import json

import pytest

from drmon import MonitoringSession
from drmon.api import occupancy
from drmon_schemas.reports import MachineChanged, ReservationChanged
from drmon_schemas.resources import MachineInfo, ReservationInfo
from tests.harness.client.commands import cells, lines, output, records
from tests.harness.processes import DRMON, drmon
from tests.harness.reports import T0, shares
from tests.harness.senders import Scheduler
from tests.harness.waiting import wait_for


def test_jobs_as_csv(mixed_site):
    jobs = {job["jobId"]: job for job in records(mixed_site, "jobs")}
    assert cells(jobs["'12.10"], "jobName exitStatus memory") == ["'=1+1", "3", ""]
    assert cells(jobs["'12.1"], "cpuTime finishTime stale") == ["1.5", "1700003600", "false"]
    assert cells(jobs["21"], "shownId allocatedMachines cpuTime") == ["'7_5", "node1:8", ""]
    assert output(mixed_site, "jobs", "-u", "nobody", "--csv").count("\n") == 1


def test_the_other_listings_as_csv(mixed_site):
    assert cells(
        records(mixed_site, "machines")[0], "slotsUsed load jobIds users reservations"
    ) == [*("15", "", "'1 2 21", "bob:8 alice:7", "'3:4/8")]
    assert cells(records(mixed_site, "reservations", "3")[0], "usedSlots reservedMachines") == [
        *("5", "node1:8 node2:1")
    ]
    (task,) = records(mixed_site, "job", "12.1")
    assert cells(task, "machineName cpuTime runQueueWait") == ["node1", "1.5", ""]
    watch = mixed_site.start(
        "watch", [*DRMON, "watch", "--csv", "--after", 0, "--url", mixed_site.url]
    )
    wait_for(lambda: '"last"' in watch.output)
    watch.kill()
    events = csv.DictReader(x for x in watch.output.splitlines() if x.startswith('"'))
    assert cells(next(events), "sequence event jobId") == ["1", "NEW_STATE", "1"]


def test_machine_files(mixed_site):
    assert output(mixed_site, "job", "--machinefile", "1") == "node2:1\nnode1:4\n"
    assert output(mixed_site, "reservations", "course", "--machinefile", "--mpi", "openmpi") == (
        "node1 slots=8\nnode2 slots=1\n"
    )


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["job", "10", "--machinefile"], "the QUEUED job 10+0 has no hosts"),
        (["reservations", "4", "--machinefile"], "how many slots reservation 4 has on node2"),
        (["reservations", "5"], "no reservation '5'; --all"),
        (["machines", "NODE1.example.org"], "did you mean 'node1'?"),
        (["jobs", "--since", "today", "--until", "2d"], "is not before --until"),
        (["jobs", "--csv", "--json"], "choose one of --json and --csv"),
    ],
)
def test_a_refusal_prints_no_result(mixed_site, args, complaint):
    done = drmon(*args, "--url", mixed_site.url)
    assert done.returncode and done.stdout == "" and complaint in done.stderr


def test_history_by_the_time_of_the_end(mixed_site):
    heading, row = lines(mixed_site, "jobs", "--since", "2023-11-15", "--recent", "0")
    assert "ENDED" in heading and row.startswith("12.10 ") and " 2023-11-16 22:13 " in row
    until = json.loads(output(mixed_site, "jobs", "--until", int(T0 + 2 * 86400), "--json"))
    assert [job["jobId"] for job in until] == ["12.1"]


def test_the_jobs_and_users_on_a_machine(mixed_site, monkeypatch):
    shown = lines(mixed_site, "machines", "node1")
    assert shown[1].endswith(" 1, 2, 7_5 bob:8, alice:7 3 alice 4/8")
    assert shown[3:] == [
        "MACHINE JOB NAME OWNER STATE SLOTS RESERVATION LEFT",
        "node1 1 work alice RUNNING 4 3 -",
        "node1 2 work alice RUNNING 3 - -",
        "node1 7_5 work bob RUNNING 8 - -",
    ]
    monkeypatch.setattr(occupancy, "MAX_SINGLE_LOOKUPS", 0)
    session = MonitoringSession(mixed_site.url)
    found = occupancy.find_jobs_on(session.api, session.get_all_machines())
    assert list(map(occupancy.slots_by_user, found.values())) == [["bob:8", "alice:7"], ["alice:1"]]


def test_slurms_ids_and_reasons_are_shown(mixed_site):
    rows = {line.split()[0]: line for line in lines(mixed_site, "jobs", "--tasks")}
    assert {"7_5", "10+0", "10+1", "10+2"} <= set(rows)
    assert rows["7"].endswith(" 9 tasks, Resources")
    page = lines(mixed_site, "job", "10+1", "--long")
    assert page[0].startswith("Job 10+1 ") and "Job id 11" in page
    assert lines(mixed_site, "job", "7.5")[0].startswith("Job 7_5 ")


def test_a_reservation_with_no_owner_is_held_by_those_whom_it_admits(site):
    acls = {
        "course": {"users_acl": ["-eve"], "groups_acl": ["lab"], "accounts_acl": ["physics"]},
        "crowd": {"users_acl": list("abcde")},
        "open": {"accounts_acl": ["-guests"]},
        "bare": {},
    }
    site.start_broker()
    site.start_daemon()
    scheduler = Scheduler(site)
    for number, (key, lists) in enumerate(acls.items()):
        name = f"node{number}"
        info = ReservationInfo(reservation_id=key, reserved_machines=shares(**{name: 4}), **lists)
        machine = MachineChanged(MachineInfo(name=name, slots=8))
        scheduler.send(machine, ReservationChanged(info))
    wait_for(lambda: len(site.get("reservations")["items"]) == len(acls))
    assert [line.rpartition(" - ")[2] for line in lines(site, "machines")[1:]] == [
        "course (for group lab, account physics, not eve) 0/4",
        "crowd (for a, b, c, 2 more) 0/4",
        "open (for anyone, not account guests) 0/4",
        "bare 0/4",
    ]

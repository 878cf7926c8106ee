import gzip
import json
import re
import textwrap

import msgspec
import pytest
from click.testing import CliRunner

from drmon.cli import decode as command
from drmon.cli import main
from drmon_schemas.jobs import JobInfo
from drmon_schemas.resources import MachineInfo, ReservationInfo
from tests.harness.gridengine.recordings import FOLDER, recorded

SAMPLES = [
    "mixed/qstat.xml",
    "mixed/qstat-j-all.xml",
    "mixed/qhost-q-j-F.xml",
    "names/qrstat.xml",
    "files/accounting",
    "files/qacct-j.txt",
]
RUNNING = {
    "1": "RUNNING",
    "2": "RUNNING",
    "3.1": "RUNNING",
    "3.4": "RUNNING",
    "6": "SUSPENDED",
    "7": "RUNNING",
    "8": "RUNNING",
}
WAITING = {"3": "QUEUED", "12": "QUEUED"} | dict.fromkeys(["4", "5", "11", "14"], "QUEUED_HELD")


pytestmark = pytest.mark.usefixtures("set_zone")


def run(content):
    return CliRunner().invoke(main, ["decode", "gridengine", "-"], input=content)


def decoded(content):
    result = run(content)
    assert result.exit_code == 0, result.stderr
    found = json.loads(result.stdout)
    assert list(found) == ["jobs", "machines", "reservations"]
    for key, kind in zip(found, (JobInfo, MachineInfo, ReservationInfo), strict=True):
        again = msgspec.json.encode(msgspec.convert(found[key], list[kind]))
        assert json.loads(again) == found[key]
    return found


def jobs_of(content):
    jobs = decoded(content)["jobs"]
    assert len({job["jobUid"] for job in jobs}) == len(jobs)
    return {job["jobId"]: job for job in jobs}


def jobs_in(name):
    return jobs_of((FOLDER / name).read_bytes())


def refusal(content):
    result = run(content)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    return result.stderr


def shares(job):
    return [(share["machineName"], share["slots"]) for share in job["allocatedMachines"]]


def pick(job, *keys):
    return tuple(job[key] for key in keys)


@pytest.mark.parametrize("options", ["", "-f", "-f-r-ext", "-gd", "-r-ext", "-r-ext-gt", "-t"])
def test_every_listing_of_one_moment_has_the_same_jobs(options):
    jobs = jobs_in(f"mixed/qstat{options}.xml")
    assert {key: job["jobState"] for key, job in jobs.items()} == RUNNING | WAITING
    assert pick(jobs["3"], "arrayRemainder", "taskCount", "arrayJobId") == (True, 5, "3")
    assert pick(jobs["3.4"], "arrayRemainder", "arrayTaskId", "slots") == (False, 4, 1)
    assert shares(jobs["7"]) == [("node2", 1)] and jobs["7"]["queueName"] == "short.q"
    for job in jobs.values():
        assert pick(job, "wallclockTime", "wallclockRemaining", "updateTime") == (None,) * 3


@pytest.mark.parametrize(
    ("name", "slots", "hosts"),
    [
        ("mixed/qstat.xml", 12, [("node1", None)]),
        ("mixed/qstat-f.xml", 12, [("node1", 4), ("node2", 8)]),
        ("mixed/qstat-r-ext-gt.xml", 12, [("node1", 4), ("node2", 8)]),
        ("mixed/qhost-q-j-F.xml", 12, [("node1", 4), ("node2", 8)]),
        ("first-task/qstat-f.xml", 18, [("node1", 9), ("node2", 9)]),
        # 13 rows for 12 slots, and 18 for 18: nothing in them says which it is.
        ("mixed/qstat-t.xml", None, [("node1", None), ("node2", 8)]),
        ("first-task/qstat-gt.xml", None, [("node1", None), ("node2", 9)]),
        ("mixed/qstat-j-all.xml", 12, []),
    ],
)
def test_a_parallel_jobs_slots_as_far_as_the_output_tells(name, slots, hosts):
    job = next(iter(jobs_in(name).values()))
    assert (job["slots"], shares(job)) == (slots, hosts)


def test_a_master_row_that_takes_a_slot():
    granted = '<granted_pe name="mpi">18</granted_pe></job_list>'
    job = jobs_of(recorded("first-task/qstat-gt.xml").replace("</job_list>", granted))["16"]
    assert (job["slots"], shares(job)) == (18, [("node1", 9), ("node2", 9)])


def test_the_master_host_comes_first_or_is_said_to_be_unknown():
    text = recorded("mixed/qstat-r-ext-gt.xml").replace("@node1", "@node9")
    start, end = text.index("<job_list"), text.index("</queue_info>")
    rows = "".join(f"<job_list{row}" for row in reversed(text[start:end].split("<job_list")[1:]))
    job = jobs_of(text[:start] + rows + text[end:])["1"]
    assert (
        shares(job) == [("node9", 4), ("node2", 8)] and "masterUnknown" not in job["drmsSpecific"]
    )
    job = jobs_in("first-task/qstat-f.xml")["16"]
    assert (job["drmsSpecific"]["masterUnknown"], job["queueName"]) == (True, None)


def test_a_host_name_that_may_be_cut_is_not_given_as_whole():
    text = recorded("mixed/qstat.xml").replace("all.q@node3", "all.q@node3.cluster.example.or")
    text = text.replace("short.q@node2", "short.q@a-node-of-a-long-rack0")
    jobs = jobs_of(text)
    assert (shares(jobs["2"]), shares(jobs["7"])) == ([("node3", 1)], [])
    assert "SGE_LONG_QNAMES" in run(text).stderr


def test_requests_come_only_with_r():
    assert jobs_in("mixed/qstat.xml")["2"]["current"] is None
    jobs = jobs_in("mixed/qstat-r-ext.xml")
    assert pick(jobs["2"]["current"], "wallclockLimit", "virtualMemoryLimit") == (600, 2**30)
    assert (jobs["12"]["slots"], *pick(jobs["12"]["current"], "minSlots", "maxSlots")) == (
        None,
        40,
        64,
    )
    assert (jobs["11"]["jobSubState"], jobs["8"]["cpuTime"]) == ("DEPENDENCY", 1)


def test_a_rescheduled_jobs_times_are_not_taken_for_its_first():
    waiting = jobs_in("mixed/qstat-just-rescheduled.xml")["7"]
    assert pick(waiting, "jobState", "submissionTime") == ("REQUEUED", None)
    running = jobs_in("mixed/qstat.xml")["7"]
    assert (running["dispatchTime"], running["drmsSpecific"]["lastDispatchTime"]) == (
        None,
        1798218051,
    )
    ended = jobs_in("files/accounting")["7"]
    assert pick(ended, "attempt", "submissionTime", "wallclockTime") == (2, None, None)


def test_ended_jobs_in_a_listing_have_no_known_outcome():
    jobs = jobs_in("mixed/qstat-sz-after.xml")
    assert len(jobs) == 14 and {job["jobState"] for job in jobs.values()} == {"UNDETERMINED"}
    assert pick(jobs["3"], "taskCount", "arrayRemainder") == (7, False)


def test_times_with_no_zone_are_local(set_zone):
    in_utc = jobs_in("mixed/qstat.xml")
    assert (in_utc["1"]["dispatchTime"], in_utc["4"]["submissionTime"]) == (1798218024, 1798218026)
    set_zone("JST-9")
    assert jobs_in("mixed/qstat-tz-tokyo.xml") == in_utc
    assert jobs_in("files/qacct-j-hrt.txt")["9"]["startTime"] == 1798218031 - 9 * 3600
    (first, *_) = decoded(recorded("ar/qrstat-ar-list.xml"))["reservations"]
    assert first["reservedStartTime"] == 1798218129 - 9 * 3600


def test_the_hour_that_comes_twice_is_not_guessed(set_zone):
    set_zone("CET-1CEST,M3.5.0,M10.5.0/3")
    text = recorded("mixed/qstat.xml").replace("2026-12-25T17", "2026-10-25T02")
    assert jobs_of(text)["1"]["dispatchTime"] is None
    text = recorded("files/qacct-j-hrt.txt").replace("Fri Dec 25 17", "Sun Oct 25 02")
    assert "TZ=UTC" in refusal(text)


def test_details_give_requests_and_usage_but_guess_no_state():
    jobs = jobs_in("mixed/qstat-j-all.xml")
    assert jobs.keys() == (RUNNING | WAITING).keys()
    # Job 6 is suspended and job 2 runs, but their details do not differ.
    assert {jobs[key]["jobState"] for key in ("2", "3", "4", "6")} == {"UNDETERMINED"}
    assert pick(jobs["5"], "jobState", "jobSubState") == ("QUEUED_HELD", "ERROR")
    assert "/nonexistent" in jobs["5"]["annotation"] and jobs["11"]["jobSubState"] == "DEPENDENCY"
    assert pick(jobs["2"], "submissionMachine", "dispatchTime") == ("node2", 1798218024)
    assert jobs["2"]["submitted"]["hard"]["h_rt"] == "600" and jobs["3"]["taskCount"] == 5
    slaves = [task["cpuTime"] for task in jobs["1"]["tasks"]]
    assert sorted(slaves) == [0.73, 0.76, 0.84, 0.91]
    assert jobs["1"]["cpuTime"] == pytest.approx(sum(slaves) + 0.07 + 0.032994)


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("errors/qstat-j-all-restarted.xml", ["25", "26", "27.1", "27.2"]),
        ("names/poisoned.qstat-j-all.xml", ["11", "12"]),
        ("names/env-latin1.qstat-j.xml", ["9"]),
    ],
)
def test_malformed_details_lose_no_job(name, ids):
    assert list(jobs_in(name)) == ids


def test_hosts_with_their_jobs():
    found = decoded(recorded("mixed/qhost-q-j-F.xml"))
    assert {job["jobId"]: job["jobState"] for job in found["jobs"]} == RUNNING
    node2 = found["machines"][1]
    assert pick(node2, "name", "slotsUsed", "jobIds", "load") == ("node2", 9, ["1", "7"], 3.637207)
    bare = decoded(recorded("names/markup.qhost.xml"))
    assert (bare["machines"][0]["slotsUsed"], bare["jobs"][0]["jobName"]) == (None, "a<b>&\"c'd")


def test_a_reservations_use_is_unknown():
    first = decoded(recorded("ar/qrstat-ar-list.xml"))["reservations"][0]
    assert pick(first, "reservationId", "reservedSlots", "usedSlots") == ("1", 12, None)


def test_accounting_lines_add_up_to_jobs():
    jobs = jobs_in("files/accounting")
    assert len(jobs) == 18
    assert pick(jobs["1"], "jobState", "slots", "wallclockTime") == ("DONE", 12, 52)
    assert jobs["1"]["cpuTime"] == pytest.approx(4.097287) and len(jobs["1"]["tasks"]) == 7
    assert pick(jobs["10"], "jobState", "exitStatus") == ("FAILED", 7)
    assert pick(jobs["9"], "jobSubState", "terminatingSignal") == ("WALLCLOCK_LIMIT", "SIGKILL")
    # A job in the error state may still be cleared, and run.
    assert pick(jobs["5"], "jobState", "jobSubState") == ("UNDETERMINED", "START_FAILED")
    assert (jobs["14"]["jobState"], jobs["14"]["attempts"][0]["exitStatus"]) == (
        "UNDETERMINED",
        100,
    )
    assert {pick(job, "stale", "updateTime") for job in jobs.values()} == {(False, None)}


def test_the_lines_of_slave_tasks_end_no_job():
    job = jobs_of("\n".join(recorded("files/accounting").splitlines()[:6]))["1"]
    assert pick(job, "jobState", "exitStatus", "partial") == ("UNDETERMINED", None, True)
    assert job["cpuTime"] == pytest.approx(0.032994)


def test_an_id_that_returns_is_another_job():
    line = next(text for text in recorded("files/accounting").splitlines() if ":exit7:" in text)
    jobs = decoded(f"{line}\n{line.replace(':17982', ':17992')}\n")["jobs"]
    assert [pick(job, "jobId", "cpuTime") for job in jobs] == [("10", 0.008)] * 2


@pytest.mark.parametrize(("name", "key"), [("qacct-j.txt", "1"), ("qacct-j-hrt.txt", "9")])
def test_qacct_agrees_with_the_accounting_file(name, key):
    job, truth = jobs_in(f"files/{name}")[key], jobs_in("files/accounting")[key]
    assert job["cpuTime"] == pytest.approx(truth["cpuTime"], abs=0.004)
    for field in job.keys() - {"jobUid", "cpuTime", "tasks", "attempts", "stateChanges"}:
        assert job[field] == truth[field], field


@pytest.mark.parametrize(
    "text",
    [
        recorded("errors/qstat-empty.xml"),
        recorded("errors/qstat-j-all-empty.xml"),
        recorded("errors/qrstat-empty.xml"),
        recorded("files/accounting").partition("all.q")[0],
    ],
    ids=["qstat", "qstat -j", "qrstat", "accounting"],
)
def test_a_truly_empty_output(text):
    assert decoded(text) == {"jobs": [], "machines": [], "reservations": []}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("errors/down.qstat-j.out", "unable to send message to qmaster"),
        ("errors/down.qstat.out.stderr", "unable to send message to qmaster"),
        ("errors/qstat-j-vanished.xml", "job 2 does not exist"),
        ("errors/qstat-j-vanished.txt.stderr", "do not exist: 2"),
        ("errors/qrstat-ar-unknown.xml", "reservation 99 does not exist"),
        ("mixed/qstat-j-serial.txt", "add -xml"),
        ("ar/qrstat-ar-12.txt", "add -xml"),
        ("files/reporting", "reporting file"),
    ],
)
def test_a_recording_that_is_no_answer(name, cause):
    assert cause in refusal(recorded(name))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (" \n", "empty"),
        ("job-ID  prior   name  user\n-------\n", "add -xml"),
        ("HOSTNAME   ARCH   NCPU\n-------\n", "add -xml"),
        ("ar-id   name   owner\n-------\n", "add -xml"),
        ("Total System Usage\n  WALLCLOCK   UTIME   STIME\n=====\n", "add -j"),
        ("error: job id 5 not found\n", "job id 5 not found"),
        ("<job_info><cluster_queue_summary/></job_info>", "-g c"),
        ("<Data><Job><Job_Id>1.pbs</Job_Id></Job></Data>", "PBS"),
        ("Job id    Name   User   Time Use S Queue\n", "PBS"),
        ("<html></html>", "<html>"),
        ('{\n "job_number": 1\n}', "JSON"),
        ("# a comment\n", "no known kind"),
        (gzip.compress(b"<job_info/>", mtime=0), "compressed"),
        ("<job_info/>".encode("utf-16"), "UTF-16"),
        ("<?xml version='1.0'?>\n<job_info/>\n" * 2, "more than one"),
    ],
)
def test_other_input_is_refused_with_its_cause(content, cause):
    assert cause in refusal(content)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("lost", [130, 200])
def test_truncated_output_is_refused(name, lost):
    assert "truncated" in refusal(recorded(name)[:-lost])


def test_a_listing_that_lacks_only_its_last_line_is_refused():
    assert "truncated" in refusal(recorded("mixed/qstat.xml").rpartition("</job_info>")[0])


@pytest.mark.parametrize("name", SAMPLES)
def test_files_as_people_save_them(name):
    text = recorded(name)
    clean = decoded(text)
    assert decoded("\ufeff" + text.replace("\n", "\r\n")) == clean
    assert decoded(f"bob@master:~$ cat saved\n{text}bob@master:~$ ") == clean
    assert decoded(f"[bob@master ~]$ cat saved 2>&1\n\n{text.rstrip()}") == clean


@pytest.mark.parametrize("name", SAMPLES)
def test_output_as_a_terminal_or_a_mail_shows_it(name):
    text = recorded(name)
    clean = decoded(text)
    assert decoded(textwrap.indent(text, "    ")) == clean
    for width in (60, 80):
        assert decoded(re.sub(rf"(?m)(.{{{width}}})(?=.)", "\\1\n", text)) == clean


def test_qacct_from_a_web_page_or_through_a_coloured_grep():
    text = recorded("files/qacct-j-hrt.txt")
    assert decoded(text.replace(" ", "\N{NO-BREAK SPACE}")) == decoded(text)
    assert decoded(text.replace("failed", "\x1b[01;31m\x1b[Kfailed\x1b[m\x1b[K")) == decoded(text)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("uge-74-fields.acct", ("4242", "DONE", 4, 3600, 14040)),
        ("sge60-43-fields.acct", ("77", "DONE", 1, 60, 51)),
        ("qstat-wrapped-header.xml", ("7", "QUEUED", 1, None, None)),
    ],
)
def test_other_releases_output(name, expected):
    (job,) = jobs_in(f"saved/{name}").values()
    assert pick(job, "jobId", "jobState", "slots", "wallclockTime", "cpuTime") == expected


def test_an_arrays_held_tasks_are_counted():
    jobs = jobs_in("mixed/qstat-ranges.xml")
    counts = [pick(jobs[key], "taskCount", "heldTaskCount") for key in ("13", "14")]
    assert counts == [(44, 44), (999, 101)]


def test_input_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(command, "SIZE_LIMIT", 2**20)
    assert "limit of 1 MiB" in refusal(recorded("mixed/qstat.xml") + " " * 2**20)


def test_a_file_by_its_name(tmp_path):
    def invoke(*args):
        return CliRunner().invoke(main, ["decode", *map(str, args)])

    name = "mixed/qstat.xml"
    assert json.loads(invoke("gridengine", FOLDER / name).stdout) == decoded(recorded(name))
    missing, unknown = invoke("gridengine", tmp_path / "none"), invoke("pbs", FOLDER / name)
    assert (missing.exit_code, unknown.exit_code) == (1, 1)
    assert "No such file" in missing.stderr and "unknown batch system" in unknown.stderr

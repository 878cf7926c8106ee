import json

import pytest

from drmon.decode import to_result
from drmon_agents.systems.decoded import DecodeError
from drmon_agents.systems.htcondor.decode import decode
from tests.harness.htcondor.recordings import RECORDINGS, ad, text
from tests.harness.processes import drmon

QUEUE = text("running.q.json")


def jobs(content):
    return {job.job_id: job for job in to_result(decode(content))["jobs"]}


def test_the_command():
    done = drmon("decode", "htcondor", RECORDINGS / "changed.q.json")
    found = {job["jobId"]: job["jobState"] for job in json.loads(done.stdout)["jobs"]}
    assert found == {
        **dict.fromkeys(("4.0@pool", "5.1@pool", "10.0@pool"), "RUNNING"),
        **dict.fromkeys(("6.0@pool", "11.0@pool"), "QUEUED_HELD"),
        "5.0@pool": "REQUEUED_HELD",
        "7.0@pool": "SUSPENDED",
        "9.0@pool": "QUEUED",
    }


def test_a_whole_ad_reads_the_same_in_both_forms():
    (job,) = to_result(decode(text("serial.q.json")))["jobs"]
    assert (job.slots, job.wallclock_time, job.start_time) == (2, 20, 1798218328)
    assert (job.current.memory_limit, job.enforced.wallclock_limit) == (128 * 2**20, 600)
    assert (job.cpu_time, job.partial, job.current.args) == (None, True, None)
    assert to_result(decode(text("serial.q-long.txt")))["jobs"] == [job]
    assert to_result(decode(text("serial.q-long.txt").replace("\n", "\r\n")))["jobs"] == [job]


def test_a_parallel_job_has_all_its_nodes():
    (job,) = to_result(decode(text("parallel.q.json")))["jobs"]
    assert (job.slots, job.current.memory_limit) == (2, 256 * 2**20)


def test_a_history():
    found = jobs(text("history.json"))
    ends = [found[f"{number}.0@pool"] for number in (1, 2, 3, 9)]
    assert [(j.job_state, j.job_sub_state, j.exit_status, j.finish_time) for j in ends] == [
        ("DONE", None, 0, 1798218323),
        ("FAILED", "NONZERO_EXIT", 3, 1798218323),
        ("FAILED", "SIGNALLED", None, 1798218323),
        ("FAILED", "CANCELLED", None, 1798218444),
    ]
    (failed,) = to_result(decode(text("exit3.history.json")))["jobs"]
    assert (failed.peak_memory, failed.drms_specific["residentSetSize"]) == (None, 4628 * 1024)
    twice = jobs(text("second-run.history.json"))["1.0@pool"]
    assert (twice.attempt, twice.cpu_time, twice.floors) == (2, 4, ("cpuTime",))
    unknown = to_result(decode(json.dumps([ad("history.json", 1, ExitCode=None)])))["jobs"][0]
    assert unknown.job_state == "UNDETERMINED"


def test_a_factory():
    found = decode(text("first-run.factory.json"))
    assert [(job.job_id, job.task_count) for job in to_result(found)["jobs"]] == [("5", 3)]
    assert "lacks the name of its schedd" in found.remarks[0]


def test_slots():
    (machine,) = decode(text("running.status.json")).machines
    assert (machine.name, machine.slots, machine.slots_used) == ("pool", 8, 8)
    assert len(machine.job_ids) == 6
    (alone,) = decode(text("pslot.status.json")).machines
    assert (alone.slots, alone.slots_used, alone.load) == (8, None, 2.39)


@pytest.mark.parametrize("between", ["", "\n", "\n-- Schedd: other : <10.78.0.2:9618>\n"])
def test_arrays_back_to_back(between):
    found = jobs(QUEUE.strip() + between + QUEUE.replace("pool#", "other#"))
    assert len(found) == 18 and {"4.0@pool", "4.0@other"} < found.keys()


def test_a_terminal_capture_with_a_failure_in_it():
    found = decode(f"[lab@pool ~]$ condor_q -g\n-- Failed to fetch ads from: x\n{QUEUE}[lab@pool]$")
    assert len(to_result(found)["jobs"]) == 9 and "may lack jobs" in found.remarks[0]


def test_a_name_that_is_not_unicode():
    (job,) = to_result(decode(json.dumps([ad("running.q.json", 4, JobBatchName="a\udce9")])))[
        "jobs"
    ]
    assert job.job_name == "a?"


def test_an_empty_queue_prints_nothing():
    found = decode("\n")
    assert to_result(found)["jobs"] == [] and "unless the command failed" in found.remarks[0]


def test_an_empty_history():
    assert to_result(decode("[\n]\n"))["jobs"] == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (text("schedd-down.txt"), "the command failed: Error: Can't find address"),
        ("Unable to locate remote schedd (name=x, pool=).\n[\n", "the command failed: Unable"),
        (text("factory.q.txt"), "it is a table of jobs"),
        (QUEUE[:2000], "truncated"),
        (QUEUE.replace("}\n]", "},\n]"), "damaged"),
        (QUEUE[2000:], "its beginning is missing"),
        (QUEUE.replace('"ProcId": 1,', '"ProcId": ,'), "damaged"),
        (text("serial.q-long.txt")[:900], "no number for ProcId or JobStatus"),
        ('[{"ClusterId": 1, "ProcId": 0}]', "no number for JobStatus"),
        ('[{"MyType": "Scheduler", "Name": "a", "Machine": "a"}]', "of type Scheduler"),
        ('{"jobs": []}', "neither a job's"),
        ('[{"ClusterId": 1}, 2]', "not a list of ClassAds"),
        ('<?xml version="1.0"?>\n<classads>', "it is XML"),
        ("000 (001.000.000) 2026-12-25 17:05:19 Job submitted\n", "event log"),
        ("executable = a\nqueue 3\n", "submit file"),
        ("hello\n", "no ClassAd"),
    ],
)
def test_anything_else_is_refused_with_its_cause(content, cause):
    with pytest.raises(DecodeError, match=cause):
        decode(content)

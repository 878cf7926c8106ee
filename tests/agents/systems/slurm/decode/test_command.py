"""`drmon decode slurm` on recordings of 22.05, and on records in the layout of later releases."""

import json

import msgspec
import pytest
from click.testing import CliRunner

from drmon.cli import main
from drmon_schemas.jobs import JobInfo
from tests.harness.slurm.stand_in import recorded

MIB = 2**20
FORMS = ["decode/job.txt", "decode/job-o.txt", "decode/job-d.txt", "decode/job-d-o.txt"]
LATER = """JobId=70 JobName=fit SLUID=s8FAJ2K0QW3M00
   UserId=ann(1500) GroupId=domain users(513) MCS_label=N/A
   Priority=7 Nice=0 Account=chem QOS=long
   JobState=RUNNING Reason=None Dependency=(null)
   Requeue=1 Restarts=0 BatchFlag=1 Reboot=0 ExitCode=0:0
   DerivedExitCode=0:0
   RunTime=00:10:00 TimeLimit=1-00:00:00 TimeMin=N/A
   SubmitTime=1790000000 EligibleTime=1790000000
   StartTime=1790000060 EndTime=1790086460 Deadline=N/A
   SuspendTime=None SecsPreSuspend=0 LastSchedEval=1790000060 Scheduler=Main
   Partition=gpu AllocNode:Sid=login1:4711
   NodeList=g[08-10]
   BatchHost=g09
   NumNodes=3 NumCPUs=8 NumTasks=6 CPUs/Task=1 ReqB:S:C:T=0:0:*:*
   ReqTRES=cpu=6,mem=6G,node=3,gres/gpu=3
   AllocTRES=cpu=8,mem=8G,node=3,gres/gpu=3
   JOB_GRES=gpu:a100:3
     Nodes=g[08-09] CPU_IDs=0-1 Mem=2048 GRES=gpu:a100:1(IDX:2)
     Nodes=g10 CPU_IDs=0-1,4-5 Mem=4096 GRES=gpu:a100:1(IDX:0)
   MinCPUsNode=1 MinMemoryCPU=1G MinTmpDiskNode=0
   Reservation=spring school
   OverSubscribe=OK Exclusive=NONE Contiguous=0 Licenses=(null) Network=(null)
   Command=/home/ann/fit.sh
   SubmitLine=sbatch fit.sh hunter2
   WorkDir=/home/ann
   StdErr=
   StdIn=/dev/null
   StdOut=/home/ann/fit one.out
   TresPerNode=gres/gpu:1

"""


pytestmark = pytest.mark.usefixtures("set_zone")


def run(text):
    return CliRunner().invoke(main, ["decode", "slurm", "-"], input=text.encode())


def decoded(text):
    result = run(text)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def jobs(text):
    found = decoded(text)["jobs"]
    msgspec.convert(found, list[JobInfo])
    return {job["jobId"]: job for job in found}


def refusal(text):
    result = run(text)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    return result.stderr


def pick(record, names):
    return tuple(record[name] for name in names.split())


def shares(machines):
    return [(share["machineName"], share["slots"]) for share in machines]


def later(*, one_line=False, **changes):
    text = LATER.replace("\n   ", " ").replace("\n\n", " \n") if one_line else LATER
    for key, (old, new) in changes.items():
        assert f"{key}={old}" in text
        text = text.replace(f"{key}={old}", f"{key}={new}", 1)
    return text


def test_states_and_exit_statuses():
    found = jobs(recorded("states/scontrol-job.txt"))
    found |= jobs(recorded("states/timeout.scontrol-job.txt"))
    expected = {
        "1": ("FAILED", "CANCELLED", None, "SIGTERM"),
        "3": ("FAILED", "WALLCLOCK_LIMIT", None, "SIGTERM"),
        "5": ("QUEUED_HELD", "USER_HOLD", None, None),
        "6": ("QUEUED_HELD", "ADMIN_HOLD", None, None),
        "7": ("QUEUED_HELD", "DEPENDENCY", None, None),
        "8": ("QUEUED", "START_TIME", None, None),
        "9": ("SUSPENDED", None, None, None),
        "10": ("REQUEUED", "START_TIME", None, None),
        "12": ("FAILED", "CANCELLED", None, None),
        "13": ("FAILED", "NONZERO_EXIT", 3, None),
        "14": ("DONE", None, 0, None),
        "15": ("FAILED", "SIGNALLED", None, "SIGKILL"),
        "16": ("FAILED", "MEMORY_LIMIT", None, None),
        "17": ("RUNNING", None, None, None),
    }
    names = "jobState jobSubState exitStatus terminatingSignal"
    assert {key: pick(found[key], names) for key in expected} == expected
    assert found["7"]["current"]["dependencies"] == ["afterok:5"]


def test_forecasts_and_overwritten_times_are_null():
    found = jobs(recorded("states/scontrol-job.txt"))
    times = "submissionTime startTime finishTime wallclockTime"
    assert pick(found["2"], times) == (1798218070, 1798218070, 1798218084, 14)
    assert pick(found["3"], times) == (1798218086, 1798218088, None, 13)
    assert pick(found["8"], times) == (1798218087, None, None, None)
    assert pick(found["9"], "wallclockTime wallclockRemaining") == (None, 592)
    assert pick(found["12"], times) == (1798218087, None, 1798218096, None)
    again = jobs(recorded("states/after.scontrol-job.txt"))["10"]
    assert pick(again, "jobState attempt partial") == ("RUNNING", 2, True)
    assert pick(again, "submissionTime dispatchTime wallclockTime") == (None, None, None)


def test_slot_time_leaves_out_a_suspension_and_is_unknown_after_a_resize():
    ended = {"JobState": ("RUNNING", "COMPLETED"), "EndTime": ("1790086460", "1790000760")}
    job = jobs(later(**ended, SuspendTime=("None", "1790000300")))["70"]
    assert pick(job, "wallclockTime suspendedTime slotTime") == (700, 100, 8 * 600)
    resized = later(**ended, Deadline=("N/A", "N/A ResizeTime=1790000300"))
    assert pick(jobs(resized)["70"], "jobState slotTime") == ("DONE", None)


def test_times_are_in_the_local_zone(set_zone):
    set_zone("JST-9")
    assert jobs(recorded("states/scontrol-job.txt"))["2"]["startTime"] == 1798218070 - 9 * 3600
    assert jobs(LATER)["70"]["startTime"] == 1790000060


def test_arrays_and_heterogeneous_jobs():
    found = jobs(recorded("states/scontrol-job.txt"))
    names = "arrayJobId arrayTaskId arrayRemainder taskCount"
    assert pick(found["4"], names) == ("4", None, True, 7)
    assert pick(found["21"], names) == ("4", 3, False, 1)
    assert pick(found["19"], "jobName slots") == ("het", 2)
    assert pick(found["19"]["drmsSpecific"], "hetJobId hetJobOffset") == ("18", 1)


def test_a_waiting_task_with_an_id_of_its_own_joins_the_remainder():
    def part(job_id, tasks, reason):
        return later(
            JobId=("70", f"{job_id} ArrayJobId=70 ArrayTaskId={tasks}"),
            JobState=("RUNNING Reason=None", f"PENDING Reason={reason}"),
        )

    (job,) = jobs(part(71, "2", "JobHeldUser") + part(70, "3-9:2", "Priority")).values()
    assert pick(job, "jobId jobState taskCount heldTaskCount") == ("70", "QUEUED", 5, 1)


def test_an_array_whose_list_slurm_cut_short_is_partial():
    text = recorded("decode/job.txt")
    assert pick(jobs(text)["3"], "taskCount heldTaskCount partial") == (21, 21, True)
    assert "SLURM_BITSTR_LEN=0" in run(text).stderr


@pytest.mark.parametrize("name", FORMS)
def test_every_form_tells_the_same(name):
    found = jobs(recorded(name))
    assert list(found) == [str(number) for number in range(1, 11)]
    first, second = (8, 4) if "-d" in name else (None, None)
    assert shares(found["1"]["allocatedMachines"]) == [("node1", first), ("node2", second)]
    assert shares(found["2"]["allocatedMachines"]) == [("node1", 1), ("node2", 1)]
    limits = [pick(found[key]["current"], "wallclockLimit memoryLimit") for key in "128"]
    assert limits == [(600, 2400 * MIB), (300, 600 * MIB), (300, None)]
    assert found["5"]["current"]["outputPath"] == "/dev/null"
    assert found["10"]["current"]["workingDirectory"] == "/srv/sl/lab/home"
    # Job 4's name holds a forged UserId line, which could as well be in its MCS label.
    assert pick(found["4"], "jobName jobOwner jobState") == (None, None, "QUEUED_HELD")
    assert "JobId=99" in found["4"]["current"]["drmsSpecific"]["comment"]
    assert "job 4 is ambiguous" in run(recorded(name)).stderr


@pytest.mark.parametrize("one_line", [False, True])
def test_a_later_release(one_line):
    text = later(one_line=one_line)
    job = jobs(text)["70"]
    assert pick(job, "jobName jobOwner slots reservationId") == ("fit", "ann", 8, "spring school")
    assert shares(job["allocatedMachines"]) == [("g09", 2), ("g08", 2), ("g10", 4)]
    assert [pick(gpu, "machineName device") for gpu in job["allocatedGpus"]] == [
        ("g09", "2"),
        ("g08", "2"),
        ("g10", "0"),
    ]
    assert pick(job["current"], "minSlots memoryLimit") == (6, 6144 * MIB)
    assert pick(job["enforced"], "wallclockLimit memoryLimit") == (86400, None)
    assert pick(job["current"], "remoteCommand outputPath accountingId") == (
        "/home/ann/fit.sh",
        "/home/ann/fit one.out",
        "chem",
    )
    assert job["current"]["hard"]["tres-per-node"] == "gres/gpu:1"
    assert "hunter2" not in run(text).output


def test_what_a_record_does_not_settle_is_null():
    threads = jobs(later(NumCPUs=("8", "4")))["70"]
    assert {slots for _, slots in shares(threads["allocatedMachines"])} == {None}
    assert jobs(later(JobState=("RUNNING", "COMPLETING")))["70"]["jobState"] == "UNDETERMINED"
    assert "hunter2" not in run(later(Command=("/home/ann/fit.sh", "fit.sh hunter2"))).output
    relative = later(SubmitTime=("1790000000", "12:30:00"))
    assert jobs(relative)["70"]["submissionTime"] is None
    assert "SLURM_TIME_FORMAT" in run(relative).stderr


def test_recorded_odd_names_are_kept_whole():
    found = jobs(recorded("names/scontrol-job.txt")).values()
    names = ["two words", "a|b", "x JobState=FAILED y=1", "line1\nline2", "größe-作业"]
    names += ['q"uo\\te', "bad\ufffd\ufffd", "tab\there"]
    assert [job["jobName"] for job in found] == names
    assert [job["current"]["drmsSpecific"]["comment"] for job in found] == names
    assert {job["jobState"] for job in found} == {"QUEUED_HELD"}


@pytest.mark.parametrize("one_line", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "x UserId=root(0) JobState=FAILED ExitCode=9:0",
        "x\n   JobState=FAILED Reason=None\n   NumCPUs=99 OverSubscribe=OK",
        "x\nJobId=99 JobName=y",
        "x ArrayJobId=5 ArrayTaskId=1-9 HetJobIdSet=1-2",
        "x\nNodeName=n9 Arch=x86_64\nNo jobs in the system",
    ],
)
def test_a_name_or_comment_forges_nothing(text, one_line):
    gap = " " if one_line else "\n   "
    hostile = later(
        one_line=one_line,
        JobId=("70", "71"),
        JobName=("fit", text),
        WorkDir=("/home/ann", f"/home/ann{gap}Comment={text} "),
    )
    found = jobs(later(one_line=one_line) + hostile + later(one_line=one_line, JobId=("70", "72")))
    assert list(found) == ["70", "71", "72"]
    names = "jobName jobOwner jobState slots arrayJobId"
    assert pick(found["71"], names) == (text, "ann", "RUNNING", 8, None)
    assert found["71"]["current"]["drmsSpecific"]["comment"] == text


def test_a_comment_cannot_supply_a_path():
    text = later(one_line=True, WorkDir=("/home/ann", "/home/ann Comment=x StdOut=/etc/y "))
    assert pick(jobs(text)["70"]["current"], "outputPath workingDirectory") == (None, None)
    assert "job 70 is ambiguous" in run(text).stderr


def test_a_file_with_two_readings_is_refused():
    forged = later(JobId=("70", "99"))
    assert "ambiguous" in refusal(later(JobName=("fit", f"x\n{forged}")))
    assert "ambiguous" in refusal(later(WorkDir=("/home/ann", f"/x\n   Comment=\n\n{forged}")))
    assert "ambiguous" in refusal(forged + later(JobName=("fit", "x\n\nJobId=98 JobName=y")))
    assert "job 70 comes twice" in refusal(LATER + LATER)


def test_nodes():
    first, second = decoded(recorded("decode/node.txt") + "[ann@head ~]$ ")["machines"]
    names = "name available sockets coresPerSocket slots slotsUsed load physMemory machineArch"
    assert pick(first, names) == ("node1", True, 2, 4, 8, 1, 0.75, 4000 * MIB, "X64")
    assert pick(second, "available slots reason") == (False, 8, "bad State=IDLE CPUTot=99")
    machines = decoded(recorded("parallel/scontrol-node.txt"))["machines"]
    assert [pick(each, "name slotsUsed") for each in machines] == [("node1", 8), ("node2", 8)]


def test_reservations():
    (cores,) = decoded(recorded("reservation/cores.multiline.txt"))["reservations"]
    assert shares(cores["reservedMachines"]) == [("node1", 4), ("node2", 8)]
    assert pick(cores, "reservedSlots usedSlots usersACL") == (12, None, ["lab"])
    both = decoded(recorded("reservation/nodes.scontrol-reservation.txt"))["reservations"]
    assert [pick(each, "reservationId reservedStartTime") for each in both] == [
        ("nodes2", 1798218469),
        ("next week", 1798823269),
    ]
    assert decoded(recorded("reservation/nodes.epoch.txt"))["reservations"] == both


def test_a_capture_of_a_terminal_reads_the_same():
    text = recorded("decode/job-d.txt")
    capture = f"\ufeff[ann@head ~]$ scontrol show job -d\n{text}[ann@head ~]$ "
    assert decoded(capture.replace("\n", "  \r\n")) == decoded(text)


@pytest.mark.parametrize("what", ["jobs", "reservations"])
def test_nothing_in_the_system(what):
    empty = {"jobs": [], "machines": [], "reservations": []}
    assert decoded(f"No {what} in the system\n") == empty


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("   JOBID PARTITION  NAME\n   7 batch  fit\n", "squeue's table"),
        ("PARTITION AVAIL  TIMELIMIT\n", "sinfo's table"),
        ("JobID|JobName|State\n", "sacct"),
        ('{"jobs": []}', "JSON"),
        ("slurm_load_jobs error: Invalid job id specified\n", "Invalid job id"),
        ("Node zz not found\n", "Node zz not found"),
        ("JobId=7 UserId=ann(1500) GroupId=ann(1500) Name=x JobState=FAILED\n", "jobcomp"),
        ("StepId=7.0 UserId=1500 StartTime=1790000000\n", "job steps"),
        ("NodeName=n1 CPUs=8 Boards=1\n", "configuration"),
        (LATER.partition("\n")[2] + LATER, "truncated"),
    ],
)
def test_other_texts_are_refused_with_the_cause(text, cause):
    assert cause in refusal(text)


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("decode/job-d.txt", "JobId=9 ", "StdOut"),
        ("decode/job-o.txt", "JobId=9 ", "StdOut"),
        ("decode/node.txt", "NodeName=node2", "CurrentWatts"),
        ("reservation/nodes.epoch.txt", "ReservationName=next", "BurstBuffer"),
    ],
)
def test_a_cut_anywhere_in_a_record_is_refused(name, first, last):
    text = recorded(name)
    start = text.index(first)
    for end in range(start + 1, text.index(last, start), 7):
        assert "truncated" in refusal(text[:end])


@pytest.mark.parametrize("margin", ["", "\t", "> "])
def test_a_paste_with_a_margin(margin):
    lines = recorded("decode/indented-paste.txt").splitlines(keepends=True)
    [job] = jobs("".join(margin + line for line in lines)).values()
    assert pick(job, "jobId jobName jobState slots") == ("102", "s5", "RUNNING", 2)
    assert job["current"]["workingDirectory"] == "/home/lab"


def test_the_layout_from_before_19_05():
    text = recorded("decode/old-gres-idx.txt").replace("GRES_IDX=", "GRES_IDX=gpu:k80(IDX:1)", 1)
    job = jobs(text)["31"]
    assert [tuple(each.values()) for each in job["allocatedMachines"]] == [("n1", 4), ("n2", 2)]
    assert job["allocatedGpus"] == [{"machineName": "n1", "device": "1", "share": 1}]


def test_a_limit_of_365_days():
    text = recorded("decode/limit-365-days.txt")
    assert jobs(text)["116"]["current"]["wallclockLimit"] == 31_536_000
    running = text.replace("PENDING", "RUNNING").replace("  NodeList=", "  NodeList=node1")
    assert jobs(running)["116"]["current"]["wallclockLimit"] == 31_536_000
    assert jobs(running.replace("=Main", "=Backfill"))["116"]["current"]["wallclockLimit"] is None


def test_a_shard_is_part_of_a_gpu():
    job = jobs(recorded("decode/shard-job.txt"))["104"]
    assert job["allocatedGpus"] == [{"machineName": "node2", "device": "0", "share": None}]


@pytest.mark.parametrize("one_line", [False, True])
@pytest.mark.parametrize(
    "change", [(" GRES_IDX=", ""), ("GRES_IDX=", "GRES= Power=3"), ("OverSubscribe=", "Shared=")]
)
def test_older_and_newer_fields_cost_no_slots(change, one_line):
    text = recorded("decode/old-gres-idx.txt").replace(*change)
    job = jobs(text.replace("\n   ", " ").replace("\n\n", " \n") if one_line else text)["31"]
    assert [share["slots"] for share in job["allocatedMachines"]] == [4, 2]

"""`drmon doctor accounting` on the real daemon, with differences planted in a saved sacct file."""

import json
import shlex
import time

import pytest

from drmon_schemas.reports import JobGone
from tests.harness.client.past import DAY, import_rows, sacct_row, sacct_text
from tests.harness.processes import drmon
from tests.harness.reports import ended, running
from tests.harness.senders import Scheduler

START = int(time.time()) - DAY + 7200
ROWS = {n: sacct_row(n, START + n * 1000, User=f"u{n % 2}") for n in range(1, 31)}
TRES = ROWS[1]["AllocTRES"]
#: By job: what the books have in place of what drmon was given, and the differences that follow.
PLANTED = {
    6: ({"User": "mallory"}, {"jobOwner"}),
    7: ({"Account": "bio"}, {"account"}),
    8: ({"QOS": "high"}, {"qos"}),
    9: ({"Partition": "long"}, {"queueName"}),
    10: ({"State": "FAILED", "ExitCode": "3:0"}, {"jobState", "exitStatus"}),
    11: ({"Start": START + 10_970, "End": START + 14_570}, {"startTime", "finishTime"}),
    12: ({"AllocCPUS": 4, "AllocTRES": TRES.replace("cpu=2", "cpu=4")}, {"slots", "slotTime"}),
    13: ({"AllocTRES": TRES.replace("4G", "8G")}, {"plannedMemory", "memoryTime"}),
    14: ({"AllocTRES": TRES.replace("gpu=1", "gpu=2")}, {"gpuTime"}),
    15: ({"AllocTRES": TRES.replace("billing=3", "billing=4")}, {"billingTime"}),
    16: ({"Suspended": "00:10:00"}, {"slotTime", "gpuTime", "memoryTime", "billingTime"}),
}


def doctor(site, rows, *args, status, tail=""):
    file = site.folder / "books of today.txt"
    file.write_text(sacct_text(rows) + tail)
    flags = "--scheduler", "slurm", "--file", file, "--time-zone", "UTC", "--url", site.url
    done = drmon("doctor", "accounting", *flags, *args, env={"TZ": "Asia/Tokyo"})
    assert (done.returncode, done.stderr) == (status, ""), done.stdout
    return json.loads(done.stdout) if "--json" in args else done.stdout


def found(result):
    return {(int(each["jobId"]), each["kind"]) for each in result["differences"]}


def test_planted_differences_are_found_and_the_import_that_it_names_mends_its_part(site):
    site.start_broker()
    site.start_daemon("--end-grace", "0")
    import_rows(site, ROWS.values())
    lines = [" ".join(line.split()) for line in doctor(site, ROWS.values(), status=0).splitlines()]
    assert {
        "jobs 30 30",
        "slot time 216,000 s 216,000 s",
        "billing 324,000 unit s 324,000 unit s",
    } < {*lines}
    assert lines[-1] == "No difference in 30 jobs."

    def watched(job_id, cpu=None):
        row = sacct_row(job_id, START + 20_000, AllocTRES="cpu=2,node=1", Partition="all.q")
        times = {"start": row["Start"], "finish": row["End"], "submitted": row["Submit"]}
        start = running(str(job_id), row["Start"], {"node1": 2}, submission_time=row["Submit"])
        return row, start, ended(str(job_id), cpu=cpu, **times)

    lost, below, above = watched(41), watched(42, cpu=100), watched(43, cpu=7000)
    Scheduler(site).send(*below[1:], *above[1:], lost[1], JobGone(job_id="41"))
    site.job("41", jobState="UNDETERMINED")
    books = {n: row | PLANTED.get(n, [{}])[0] for n, row in ROWS.items() if n != 17}
    rows = [*books.values(), lost[0], below[0], above[0], sacct_row(44, START + 9000)]
    result = doctor(site, rows, "--json", status=1)
    lasting = {(n, kind) for n, (_, kinds) in PLANTED.items() for kind in kinds}
    lasting |= {(17, "missingInBooks")}
    assert found(result) == lasting | {(41, "jobState"), (42, "cpuTime"), (44, "missingInDrmon")}
    assert {d["jobId"] for d in result["differences"] if d["mendedByImport"]} == {"41", "44"}

    text = doctor(site, rows, status=1)
    assert "job 7: the account is bio in the books, and chem in drmon\n" in text
    assert text.endswith(result["mend"] + "\n")
    flags = "--broker", site.broker_url, "--state-dir", site.folder / "import"
    assert drmon(*shlex.split(result["mend"])[1:], *flags).returncode == 0
    assert not {41, 44} & {job_id for job_id, _ in found(doctor(site, rows, "--json", status=1))}

    refused = doctor(site, [ROWS[1], ROWS[2]], status=1, tail="3|u1|chem\n")
    assert "could not be read: 1 row cannot be read; line 4" in refused
    assert "No job was compared" in doctor(site, rows, "--until", "3d", status=0)


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        ("accounting --file books.txt", 2, "--file needs --scheduler"),
        ("accounting --partial", 2, "are for --file"),
        ("accounting --scheduler slurm --file x --time-zone Mars", 1, "--time-zone: expected"),
        ("accounting", 1, "found no batch system"),
        ("host accounting", 2, "straight after `doctor`"),
    ],
)
def test_wrong_usage_is_named(args, status, words):
    done = drmon("doctor", *args.split())
    assert done.returncode == status and words in done.stderr

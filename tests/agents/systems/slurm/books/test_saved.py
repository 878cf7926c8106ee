"""Saved outputs of sacct: a recording from the lab, and the same as people save it."""

import csv
import gzip
import io
import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from drmon_agents.systems.slurm.books import collector
from drmon_agents.systems.slurm.system import Slurm
from drmon_schemas.reports import JobGone
from tests.harness.mutation import ROUNDS, mutants
from tests.harness.slurm.books import read, slot_time
from tests.harness.slurm.stand_in import recorded

NAME = "a|b\nc"
CLEAN = recorded("sacct-saved.txt")
HEADER, *ROWS = [
    [cell.replace("<name>", NAME) for cell in line.split("|")]
    for line in CLEAN.replace(NAME, "<name>").splitlines()
]
#: sacct's CPUTimeRAW, but for the resized job 4, which had 4 CPUs for 7 s and 3 for 5 s.
SLOT_TIMES = {"1": 9, "2": 6, "3": 20, "4": 43, "5": 6, "13": 1, "14": 2}
BERLIN = ZoneInfo("Europe/Berlin")
SHORT = "JobID|User|State|Submit|Start|End|NCPUS"


def table(columns=HEADER, rows=ROWS, without=()):
    places = [HEADER.index(name) for name in columns if name not in without]
    return [[row[place] for place in places] for row in (HEADER, *rows)]


def text(rows, delimiter="|", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def spreadsheet(rows, **options):
    out = io.StringIO()
    csv.writer(out, **options).writerows(rows)
    return out.getvalue()


def unix(match):
    return str(int(datetime.fromisoformat(match[0]).replace(tzinfo=UTC).timestamp()))


@pytest.fixture
def saved(tmp_path):
    async def reading(content, zone=UTC, **span):
        path = tmp_path / "jobs"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return await read(Slurm().saved_books(path, zone), **span)

    return reading


def slot_times(found):
    return {job_id: sum(map(slot_time, found.ends(job_id))) for job_id in SLOT_TIMES}


@pytest.mark.parametrize("runs_in_a_slice", [1, 2000])
async def test_the_recording(saved, monkeypatch, runs_in_a_slice):
    monkeypatch.setattr(collector, "SLICE_RUNS", runs_in_a_slice)
    found = await saved(CLEAN)
    assert found.error is None and slot_times(found) == SLOT_TIMES
    assert [(end.end.final, end.end.cause) for end in found.ends(2)] == [
        (False, "RESCHEDULED"),
        (True, None),
    ]
    [burn], [wide], [task], [component] = (found.ends(n) for n in (1, 5, 7, 11))
    assert (burn.cpu_time, burn.floors) == (0.825, ("cpuTime",))
    assert (burn.job.current.accounting_id, burn.job.current.drms_specific) == (
        "phys",
        {"qos": "normal"},
    )
    job = wide.job
    assert (job.job_name, job.billing, job.planned_memory) == (NAME, 3, 600 * 2**20)
    assert [gpu.machine_name for gpu in job.allocated_gpus] == ["node1", "node2"]
    assert (task.job.array_job_id, task.job.array_task_id) == ("7", 3)
    assert component.job.drms_specific == {"hetJobId": "10", "hetJobOffset": 1}
    steps = [(r.job_id, r.step.name) for r in found.records if getattr(r, "step", None)]
    assert steps == [("1", "false")]
    assert {r.job_id for r in found.records if isinstance(r, JobGone)} == {
        "6",
        "8",
        "9",
        "12",
        "13",
    }
    assert found.cancelled == {"6": "7-9,13-20", "8": "1-5", "9": "1-5"}
    assert not found.ends(15) and "had not ended: 1" in found.remarks
    assert "reservations (Reservation)" in found.remarks and "Account" not in found.remarks


NAME_LAST = [*(name for name in HEADER if name != "JobName"), "JobName"]
NAME_FIRST = NAME_LAST[::-1]
COMMAND = "$ sacct -a -P -o User,JobID,State,Start,End\n"
FORMS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bom": "\ufeff" + CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "-p": text(table(), end="|\n"),
    "titles": f"Usage by JobID, for the board\n\n{COMMAND}{CLEAN}\n$ \n",
    "capitals": text([[name.upper() for name in HEADER], *ROWS]),
    "name last": text(table(NAME_LAST)),
    "footer": text(table(NAME_LAST)) + "25 jobs in all\n",
    "name first": text(table(NAME_FIRST)),
    "semicolons": text(table(), ";"),
    "commas": text(table(), ","),
    "tabs": text(table(), "\t"),
    "long delimiter": text(table(), "@@"),
    "padded": text(table(), " | "),
    "csv": spreadsheet([["Jobs"] + [""] * 17, [""] * 18, *table(), [""] * 18]),
    "csv, all quoted": spreadsheet(table(NAME_LAST), delimiter=";", quoting=csv.QUOTE_ALL),
    "step ids as numbers": re.sub(r"(?m)^(\d+)\.0\|\1\.0\|", r"\1|\1|", CLEAN),
    "unix times": re.sub(r"\d{4}-\d\d-\d\dT[\d:]{8}", unix, CLEAN),
    "spaces in times": re.sub(r"(?<=\d)T(?=\d)", " ", CLEAN),
    "two outputs": text(table(NAME_LAST, ROWS[:8]))
    + "\nJanuary\n\ufeff"
    + text(table(rows=ROWS[8:])),
    "repeated": CLEAN + COMMAND + CLEAN,
    "no last line end": CLEAN.rstrip("\n"),
}


@pytest.mark.parametrize("form", FORMS)
async def test_each_form_gives_the_same_records(saved, form):
    clean, found = await saved(CLEAN), await saved(FORMS[form])
    assert found.error is None
    assert found.records == clean.records


@pytest.mark.parametrize(
    "without", ["End", "Start", "JobID", "JobIDRaw", "NCPUS", "AllocTRES", "NodeList", "Submit"]
)
async def test_slot_time_needs_none_of_these(saved, without):
    found = await saved(text(table(without=[without])))
    assert found.error is None and slot_times(found) == SLOT_TIMES


async def test_what_columns_lack_is_unknown(saved):
    found = await saved(text(table(without=["AllocTRES", "TotalCPU", "Submit"])))
    [end] = found.ends(5)
    assert (end.job.billing, end.job.planned_memory, end.stretches[0].gpus) == (None,) * 3
    assert (end.cpu_time, end.job.submission_time, found.covered) == (None, None, [])
    assert all(name in found.remarks for name in ("AllocTRES", "TotalCPU", "Submit"))
    [end] = (await saved(text(table(without=["NodeList"])))).ends(5)
    assert (end.job.allocated_machines, end.stretches[0].gpus) == ([], 2)
    found = await saved(text(table(without=["JobIDRaw"])))
    assert found.ends("6_2")[0].job.array_task_id == 2 and found.ends(11)
    assert "counts twice" not in found.remarks
    assert "counts twice" in (await saved(text(table(without=["JobID"])))).remarks


async def test_cpu_time_without_the_steps_rows(saved):
    rows = [row for row in ROWS if "." not in row[1]]
    assert (await saved(text(table(rows=rows)))).ends(1)[0].cpu_time == 0.825
    # This is what --allocations prints.
    zeros = re.sub(r"\|00:00\.\d+\|", "|00:00:00|", text(table(rows=rows)))
    assert (await saved(zeros)).ends(1)[0].cpu_time is None


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (text(table(without=["User"])), "column User"),
        (text(table(without=["State"])), "column State"),
        (text(table(without=["Start", "Elapsed"])), "column Start"),
        (text(table(without=["End", "Elapsed"])), "column End"),
        (text(table(without=["NCPUS", "AllocTRES"])), "column NCPUS"),
        (text(table(without=["JobID", "JobIDRaw"])), "JobID or JobIDRaw"),
        (text(ROWS), "no header"),
        ("JobID        User      State\n------------ --------- -----\n", "fixed widths"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-200], "truncated"),
        ("\n", "empty"),
        (f"{SHORT}\n1|al|COMPLETED|01/02/24|01/02/24|01/02/24|1\n", "line 2: Start is '01/02/24'"),
        (f"{SHORT}\n1|al|COMPLETED||1700000000|1700000009|1.50K\n", "NCPUS is '1.50K'"),
        (f"{SHORT}\n1.0|al|COMPLETED||1700000000|1700000009|1\n", "id is '1.0'"),
        (f"{SHORT}\nTotal||||||96\n", "line 2: it has no job's id"),
        (f"{SHORT}|Cluster\n1|al|PENDING||||1|a\n1|al|PENDING||||1|b\n", "both a and b"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 32 else "",
)
async def test_refusals_name_their_cause_before_any_slice(saved, content, words):
    found = await saved(content)
    assert not found.slices and words in found.error


@pytest.mark.parametrize("columns", [HEADER, NAME_LAST])
async def test_a_cut_line_is_named_and_costs_no_other(saved, columns):
    rows = [row for row in ROWS if "." not in row[1]]
    before = text(table(columns, rows[:3]))
    last = text(table(columns, rows[5:6])[1:])
    for length in range(1, last.rindex("|") + 1):
        found = await saved(before + last[:length])
        assert "line 5: the file is truncated" in found.error and not found.covered
        assert [end.job.job_name for end in found.ends()] == ["burn", "requeue", "susp"]
    found = await saved(before + last[:40] + "\n" + last)
    assert "line 5: its" in found.error and len(found.ends()) == 4


async def test_a_cut_in_the_last_cell_cannot_be_seen_and_gets_a_remark(saved):
    found = await saved(f"{SHORT}\n1|al|COMPLETED||1700000000|1700000009|1")
    assert found.ends() and "line 2 has no line end" in found.remarks


async def test_delimiters_in_two_columns_of_free_text(saved):
    row = "1|al|COMPLETED||1700000000|1700000009|2"
    [end] = (await saved(f"JobName|{SHORT}|SubmitLine\nx|y|{row}|sbatch --wrap a|b\n")).ends()
    assert (end.job.job_name, slot_time(end)) == ("x|y", 18)
    [end] = (await saved(f"{SHORT}|JobName|Comment\n{row}|x|y|z\n")).ends()
    assert (end.job.job_name, slot_time(end)) == (None, 18)


async def test_uids(saved):
    rows = (f"{n}|{uid}|COMPLETED||1700000000|1700000009|1\n" for n, uid in ((1, 0), (2, 987654)))
    found = await saved(SHORT.replace("User", "UID") + "\n" + "".join(rows))
    assert [end.job.job_owner for end in found.ends()] == ["root", "987654"]


@pytest.mark.parametrize(
    ("start", "end", "elapsed", "expected"),
    [
        ("01:30", "02:30", "01:00:00", ("23:30", 3600)),
        ("01:30", "02:30", "02:00:00", ("23:30", 7200)),
        ("02:30", "03:30", "01:00:00", ("01:30", 3600)),
        ("02:50", "02:10", None, ("00:50", 1200)),
        ("01:30", "03:30", None, ("23:30", 10800)),
        ("01:30", "02:30", None, "daylight saving"),
    ],
)
async def test_the_hour_that_comes_twice(saved, start, end, elapsed, expected):
    times = "|".join(f"2025-10-26T{time}:00" for time in ("00:00", start, end))
    more = ("|Elapsed", f"|{elapsed}") if elapsed else ("", "")
    found = await saved(f"{SHORT}{more[0]}\n1|al|COMPLETED|{times}|1{more[1]}\n", BERLIN)
    if isinstance(expected, str):
        assert expected in found.error and not found.ends()
    else:
        [end] = found.ends()
        began = datetime.fromtimestamp(end.start_time, UTC).strftime("%H:%M")
        assert (began, end.finish_time - end.start_time, end.suspended_time or 0) == (*expected, 0)


async def test_elapsed_is_believed_in_a_wrong_zone(saved):
    row = "1|al|COMPLETED||2025-10-26T01:30:00|2025-10-26T03:30:00|1|10800"
    found = await saved(f"{SHORT}|ElapsedRaw\n{row}\n")
    assert slot_time(found.ends()[0]) == 10800 and "wrong time zone: 1" in found.remarks


def runs(*rows):
    """Each row is an id, a state, and seconds for Submit, Start and End."""
    lines = (
        f"{job_id}|al|{state}|{'|'.join(str(1700000000 + t) if t else 'Unknown' for t in times)}|1"
        for job_id, state, *times in rows
    )
    return "\n".join([SHORT, *lines, ""])


async def test_a_preemption_is_final_unless_a_run_follows(saved, monkeypatch):
    monkeypatch.setattr(collector, "SLICE_RUNS", 1)
    first = ((n, "PREEMPTED", 1, 2, 10) for n in (1, 2, 3))
    found = await saved(runs(*first, (2, "COMPLETED", 11, 20, 30), (3, "RUNNING", 11, 20, None)))
    assert [[end.end.final for end in found.ends(n)] for n in (1, 2, 3)] == [
        [True],
        [False, True],
        [False],
    ]


async def test_a_timeout_is_at_the_time_limit_if_the_file_gives_none(saved):
    [end] = (await saved(runs((1, "TIMEOUT", 1, 10, 60)))).ends()
    assert end.end.cause == "WALLCLOCK_LIMIT"


async def test_a_resize_whose_first_size_is_missing_has_no_slots_for_that_time(saved):
    [end] = (await saved(runs((1, "COMPLETED", 50, 10, 60)))).ends()
    assert [(s.finish - s.start, s.slots) for s in end.stretches] == [(40, None), (10, 1)]


async def test_a_remainder_that_still_lists_started_tasks(saved):
    found = await saved(runs(("7_[1-5]", "CANCELLED", 1, None, 9), ("7_2", "CANCELLED", 1, 5, 9)))
    assert found.cancelled == {"7": "1,3-5"}


async def test_each_output_covers_from_its_first_end_to_its_last_submission(saved):
    first = runs((1, "FAILED", 1, 2, 10), (2, "FAILED", 50, 51, 900))
    second = runs((3, "FAILED", 700, 701, 710), (4, "FAILED", 800, 801, 802))
    found = await saved(first + second, since=1700000020)
    assert found.covered == [(1700000020, 1700000050), (1700000710, 1700000800)]
    assert [end.job_id for end in found.ends()] == ["2", "3", "4"]
    assert (await saved("$ sacct -aP -S 2023-11-01 --noconvert\n" + first)).covered
    for options in ("-u al", "-XA physics", "--partition=gpu"):
        found = await saved(f"$ sacct -P {options}\n{first}")
        assert not found.covered and "only some jobs" in found.remarks


@pytest.mark.parametrize("form", ["name last", "csv", "commas"])
async def test_damage_gives_records_or_a_message(saved, form):
    for mutant in mutants(FORMS[form][:2500], ROUNDS // 4, seed=form):
        found = await saved(mutant.encode(errors="replace") if isinstance(mutant, str) else mutant)
        assert found.slices or found.error

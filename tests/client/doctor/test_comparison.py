"""What counts as a difference between the books and the history, and what does not."""

import asyncio

import pytest
from msgspec.structs import replace

from drmon.doctor.accounting.comparison import Question, compare
from drmon.doctor.accounting.ledger import read_ledger
from drmon.doctor.accounting.text import comparison_lines
from drmon_agents.scheduler.books import BooksError, Slice
from drmon_schemas.api import DaemonStatus
from drmon_schemas.enums import JobState, Scope, SubState
from drmon_schemas.gpus import GpuClaim
from drmon_schemas.history import PastJob
from drmon_schemas.jobs import JobTemplate, Stretch
from drmon_schemas.reports import JobGone, TasksCancelled
from tests.harness.client.past import DAY, attempt, record
from tests.harness.reports import T0, ended, line, report

GIB = 2**30
#: The books hold a job from before the range, and one from after it, unless a test says otherwise.
SINCE, UNTIL = T0 - 600, T0 + 10_000


def booked(job_id="1", start=T0 + 10, finish=None, job=None, **fields):
    """The end of an attempt that is like `record`'s: two slots for 100 seconds."""
    usual = {"scope": Scope.ATTEMPT, "cpu": None, "suspended_time": 0.0, "submitted": start - 10}
    times = {"start": start, "finish": start + 100 if finish is None else finish}
    return ended(job_id, job={"slots": 2} | (job or {}), **usual | times | fields)


class Books:
    def __init__(self, jobs, covered, error):
        self._jobs, self._covered, self._error = jobs, covered, error

    async def slices(self, since, until):
        for records in self._jobs:
            records = records if isinstance(records, list) else [records]
            yield Slice([PastJob(getattr(records[-1], "job_id", "7"), records)], self._covered, 0)
        if self._error:
            raise BooksError(self._error)


def run(books, history, *, framed=True, covered=(0, 2e9), error=None, status=None, **asked):
    question = Question(**{"system": "slurm", "since": SINCE, "until": UNTIL} | asked)
    frame = [booked(f"x{t}", t, job={"job_owner": "zoe"}) for t in (SINCE - 900, UNTIL + 900)]
    source = Books([*books, *frame * framed], covered, error)
    ledger = asyncio.run(read_ledger(source, question.with_margin))
    known = {"time": UNTIL + DAY, "viewer": None, "schedulers": []} | (status or {})
    return compare(
        question, ledger, history, DaemonStatus(cluster="", version="", connected=True, **known)
    )


def kinds(*args, **options):
    return [each.kind for each in run(*args, **options).differences]


def with_attempt(**fields):
    return record(attempts=[attempt(**fields)])


FULL = {
    "planned_memory": GIB,
    "billing": 3,
    "allocated_gpus": [GpuClaim("node1", "0"), GpuClaim("node1", "1", 0.5)],
    "current": JobTemplate(accounting_id="chem", project="p", drms_specific={"qos": "low"}),
}
LABELS = {"account": "chem", "project": "p", "qos": "low"}
FIGURES = {"planned_memory": GIB, "memory_time": 100 * GIB, "billing_time": 300, "gpu_time": 150}
FIGURES |= {"cpu_time": 80}


@pytest.mark.parametrize(
    ("kind", "of_job", "of_attempt"),
    [
        (None, {}, {}),
        ("jobOwner", {"job_owner": "bob"}, {}),
        ("account", {"account": "bio"}, {}),
        ("project", {"project": "q"}, {}),
        ("qos", {"qos": "high"}, {}),
        ("jobState", {"job_state": JobState.FAILED}, {}),
        ("exitStatus", {"exit_status": 2}, {}),
        ("queueName", {}, {"queue_name": "long"}),
        ("startTime", {}, {"start_time": T0 + 4}),
        ("finishTime", {}, {"finish_time": T0 + 116}),
        ("slots", {}, {"slots": 3, "slot_time": 200}),
        ("plannedMemory", {}, {"planned_memory": 2 * GIB}),
        ("slotTime", {}, {"slot_time": 204}),
        ("slotTime", {}, {"slot_time": 196}),
        ("slotTime", {}, {"slot_time": 204, "floors": ("slotTime",)}),
        (None, {}, {"slot_time": 20, "cpu_time": 8, "floors": ("slotTime", "cpuTime")}),
        ("cpuTime", {}, {"cpu_time": 70}),
        ("cpuTime", {}, {"cpu_time": 90}),
        (None, {}, {"cpu_time": 83}),
        ("gpuTime", {}, {"gpu_time": 0}),
        ("memoryTime", {}, {"memory_time": 103 * GIB}),
        ("billingTime", {}, {"billing_time": 200}),
        (None, {}, {"start_time": T0 + 8, "finish_time": T0 + 112, "slot_time": 208}),
    ],
)
def test_each_field_is_compared(kind, of_job, of_attempt):
    stored = record(**LABELS | of_job, attempts=[attempt(**FIGURES | of_attempt)])
    assert kinds([booked(job=FULL, cpu=80)], [stored]) == ([kind] if kind else [])


def test_the_totals_are_each_sides_own_and_a_lacking_figure_is_only_remarked_on():
    result = run([booked(job=FULL, cpu=80), booked("2", job={"slots": 5})], [record()])
    books = result.books
    assert (books.jobs, books.slot_time, books.cpu_time, books.gpu_time) == (2, 700, 80, 150)
    assert (books.memory_time, books.billing_time) == (100 * GIB, 300)
    assert (result.drmon.jobs, result.drmon.slot_time, result.drmon.cpu_time) == (1, 200, None)
    assert [(d.job_id, d.kind, d.mended_by_import) for d in result.differences] == [
        ("2", "missingInDrmon", True)
    ]
    assert "the account of 1 job" in result.remarks[0] and "CPU time of 1 job" in result.remarks[0]


def test_a_suspension_that_frees_slots_and_a_resize_are_worked_out():
    sizes = [
        Stretch(start=T0 + 10, finish=T0 + 40, slots=8),
        Stretch(start=T0 + 40, finish=T0 + 110, slots=2),
    ]
    frees = {"suspension_frees_slots": True}
    books = [
        booked(job=frees, suspended_time=30),
        booked("2", suspended_time=30),
        booked("3", stretches=sizes),
    ]
    assert [run([each], []).books.slot_time for each in books] == [140, 200, 8 * 30 + 2 * 70]
    paused = run([booked(job=FULL | frees, suspended_time=30)], []).books
    assert (paused.billing_time, paused.memory_time) == (3 * 70, 70 * GIB)
    assert kinds([booked(suspended_time=None)], [with_attempt(slot_time=140)]) == []


def test_measured_cpu_time_may_exceed_only_a_figure_that_is_known_to_be_short():
    more, less = with_attempt(cpu_time=150), with_attempt(cpu_time=50)
    short = [booked(cpu=80, floors=("cpuTime",))]
    parallel = [[line(task_id="1.node2", cpu=70), booked(cpu=10, scope=Scope.TASK_OR_ATTEMPT)]]
    for books in short, parallel:
        assert (kinds(books, [more]), kinds(books, [less])) == ([], ["cpuTime"])
    steps = [[line(task_id="0", cpu=80, scope=Scope.STEP), booked(cpu=80)]]
    assert run(steps, []).books.cpu_time == 80


def test_books_that_name_no_gpus_say_nothing_of_them():
    stored = [with_attempt(gpu_time=100)]
    assert kinds([booked()], stored) == []
    assert "gpuTime" in kinds([booked(), booked("2", job=FULL)], stored)


REQUEUED = booked(final=False, status=None, cause=SubState.RESCHEDULED)
AGAIN = booked(start=T0 + 200)
FIRST, SECOND = attempt(), attempt(T0 + 200, T0 + 300, attempt=2)


def requeued(*attempts):
    return [record(finish=T0 + 300, attempts=list(attempts))]


def test_attempts_are_paired_in_whatever_slices_they_come():
    assert kinds([AGAIN, REQUEUED, AGAIN], requeued(FIRST, SECOND)) == []
    assert kinds([[REQUEUED, AGAIN]], requeued(SECOND)) == ["missingInDrmon"]
    assert kinds([AGAIN], requeued(FIRST, SECOND)) == ["missingInBooks"]
    assert kinds([[REQUEUED, AGAIN]], requeued(FIRST, SECOND, replace(SECOND, attempt=3))) == [
        "doubled"
    ]


def test_attempts_that_the_books_cannot_have_are_no_difference():
    for earlier in (
        booked(start=T0 + 200, job={"restarted": True}),
        booked(start=T0 + 200, job={"restarted": True, "earlier_attempts": 1}),
        [replace(REQUEUED, start_time=None, finish_time=None), AGAIN],
    ):
        result = run([earlier], requeued(FIRST, SECOND))
        assert (result.differences, result.drmon.slot_time) == ([], 200)
        assert result.remarks[0].startswith("Left out: 1 earlier attempt ")
    for first in attempt(T0 + 10, T0 + 13), attempt(T0 - DAY, T0 - DAY + 100):
        assert kinds([AGAIN], requeued(first, SECOND)) == []
    not_started = booked(final=False, cause=SubState.START_FAILED)
    assert kinds([[not_started, AGAIN]], requeued(SECOND)) == []


def test_a_job_with_no_final_record_may_still_run_or_have_been_deleted():
    assert kinds([REQUEUED], []) == []
    assert (
        kinds([REQUEUED], [record(finish=T0 + 900, attempts=[FIRST], job_state=JobState.FAILED)])
        == []
    )


def test_reused_ids_are_told_from_doubled_jobs():
    starts = [T0 + 10 + n * 100 for n in range(30)]
    books = [booked(start=start, submitted=start) for start in starts]
    history = [record("1", s, uid=f"a-{s}", submission_time=s) for s in starts]
    assert kinds(books, history[::-1]) == []
    assert kinds(books, history[:9] + history[10:]) == ["missingInDrmon"]
    assert kinds(books[:9] + books[10:], history) == ["missingInBooks"]
    assert kinds(books, [*history, replace(history[5], job_uid="b")]) == ["doubled"]


def test_a_wrong_time_zone_shows_as_other_times():
    found = run([booked()], [record(start=T0 + 3610)]).differences
    assert [each.kind for each in found] == ["startTime", "finishTime"]
    assert found[0].text.endswith(": 1h later")


def test_an_arrays_task_is_found_by_either_name_and_its_cancelled_tasks_are_no_jobs():
    task = {"array_job_id": "7", "array_task_id": 3}
    rest = report("7", array_job_id="7", array_remainder=True)
    cancelled = [
        JobGone(job_id="7", cause="CANCELLED", finish_time=T0, job=rest),
        TasksCancelled(array_job_id="7", task_ids="4-9"),
    ]
    assert kinds([booked("7_3", job=task), cancelled], [record("9", **task)]) == []
    assert kinds([booked("9")], [record("9", **task)]) == []


def test_a_job_that_never_ran_is_compared_only_if_the_books_have_it():
    gone = JobGone(job_id="1", cause="CANCELLED", finish_time=T0 + 110, job=report())
    stored = record(attempts=[], job_state=JobState.FAILED, exit_status=None)
    assert (kinds([gone], [stored]), kinds([], [stored])) == ([], [])
    assert kinds([gone], []) == ["missingInDrmon"]
    assert kinds([gone], [replace(stored, finish_time=T0 + 500)]) == ["finishTime"]


@pytest.mark.parametrize("edge", [SINCE, UNTIL])
@pytest.mark.parametrize("offset", [-2, 2])
def test_a_job_that_the_two_sides_put_on_either_side_of_an_edge_agrees(edge, offset):
    finish = edge - offset / 2
    result = run([booked(start=finish - 100)], [record(start=finish + offset - 100)])
    assert (result.differences, result.books.jobs, result.drmon.jobs) == ([], 1, 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"status": {"time": T0 + 200}}, "moments ago"),
        ({"framed": False}, "the books have none"),
        ({"covered": (T0 + 500, UNTIL)}, "may not be complete"),
        ({"covered": None}, "may not be complete"),
        ({"saved": True, "partial": True}, "rest of the books"),
        ({"error": "line 9 is cut short"}, "rest of the books"),
        ({"saved": True}, "only those of zoe"),
    ],
)
def test_a_job_that_the_books_need_not_have_is_left_out_and_counted(options, words):
    assert kinds([], [record()]) == ["missingInBooks"]
    result = run([], [record()], **options)
    assert (result.differences, result.drmon.jobs) == ([], 0)
    assert result.remarks[0].startswith("Left out: 1 job ") and words in result.remarks[0]


def test_the_books_reach_from_their_first_job_and_a_file_only_to_its_last():
    history = [record(str(n), T0 + n * 1000) for n in range(5)]
    books = [booked(str(n), T0 + n * 1000) for n in (1, 3)]
    for saved, missing in (False, ["2", "4"]), (True, ["2"]):
        found = run(books, history, framed=False, saved=saved).differences
        assert [each.job_id for each in found] == missing


def test_local_and_hidden_jobs_and_those_just_ended_are_not_missing():
    assert kinds([], [record("local-1@node1")]) == []
    assert kinds([booked()], [], status={"time": T0 + 200}) == []
    books = [booked(job=FULL)]
    assert kinds(books, [], status={"viewer": "bob"}) == []
    for status in {"viewer": "alice"}, {"viewer": "bob", "viewer_accounts": ["chem"]}:
        assert kinds(books, [], status=status) == ["missingInDrmon"]


def test_books_that_cannot_be_read_at_all_are_an_error():
    with pytest.raises(BooksError):
        run([], [], framed=False, error="no")


def test_a_long_list_is_cut_and_users_text_cannot_control_the_terminal():
    books = [booked(str(n), job={"job_owner": "\x1b[2J"}) for n in range(60)]
    lines = comparison_lines(run(books, []))
    listed = [text for text in lines if text.startswith("job ")]
    assert len(listed) == 50 and all(text.endswith(r"\x1b[2J *") for text in listed)
    assert "... and 10 more, which --json lists" in lines
    assert lines[-1] == "60 differences: missing in drmon (60)."


def test_an_end_that_drmon_missed_is_dated_by_the_books():
    unknown = record(finish=UNTIL - 1, job_state=JobState.UNDETERMINED, exit_status=None)
    (found,) = run([booked()], [unknown], status={"time": UNTIL}).differences
    assert (found.kind, found.finish_time, found.mended_by_import) == ("jobState", T0 + 110, True)
    assert kinds([], [unknown]) == ["missingInBooks"]
    assert kinds([], [replace(unknown, submission_time=T0 - DAY)]) == []

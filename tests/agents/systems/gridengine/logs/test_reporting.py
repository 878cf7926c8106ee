"""The recorded reporting file, read beside the accounting file of the same cell."""

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.systems.gridengine.logs import reporting as module
from drmon_agents.systems.gridengine.logs.cancellations import Cancellations
from drmon_agents.systems.gridengine.logs.reporting import ReportingLog
from drmon_agents.systems.gridengine.parse import accounting, reporting
from drmon_schemas.reports import JobGone, ReservationGone
from tests.harness.gridengine.recordings import recorded
from tests.harness.reports import report


def read(log):
    lines = map(reporting.parse_line, recorded("files/reporting").splitlines())
    return [record for line in lines if line for record in log.read(line)]


def observations(log):
    lines = map(accounting.parse_line, recorded("files/accounting").splitlines())
    return [(line.job_id, log.observation(line)) for line in lines if line and not line.pe_task]


def test_only_a_deletion_while_waiting_ends_a_job():
    records = read(ReportingLog(Cancellations(SavedState())))
    gone = {r.job_id: r.annotation for r in records if isinstance(r, JobGone)}
    assert list(gone) == ["12", "5", "14", "4"] and gone["4"] == "deleted by bob while it waited"
    assert [r for r in records if isinstance(r, ReservationGone)] == [
        ReservationGone("2", "DELETED", finish_time=1798218159),
        ReservationGone("1", "DELETED", finish_time=1798218162),
        ReservationGone("3", "EXPIRED", finish_time=1798218187),
    ]


def test_what_the_file_adds_to_accounting_lines():
    log = ReportingLog(Cancellations(SavedState()))
    read(log)
    seen = observations(log)
    last = dict(seen)
    assert {"3.1", "3.4", "6", "7"} <= {key for key, each in last.items() if each.deleted}
    assert (last["6"].deleted_by, last["1"].deleted_by) == ("alice", None)
    assert not any(last[key].deleted for key in ("1", "2", "9", "10", "13"))
    assert (last["2"].submit_host, last["2"].dispatch_time) == ("node2", 1798218024)
    # It was rescheduled: the first submission, and the second dispatch.
    assert (last["7"].submission_time, last["7"].dispatch_time) == (1798218030, 1798218051)


def test_deleted_tasks_end_an_arrays_remainder_only_if_none_is_left():
    for polled, expected in (({}, [("3", 5)]), ({"3": report("3")}, [])):
        log = ReportingLog(Cancellations(SavedState()))
        read(log)
        assert log.after_poll({}) == []
        log.poll_begins()
        assert [(r.job_id, r.job.task_count) for r in log.after_poll(polled)] == expected
        log.poll_begins()
        assert log.after_poll({}) == []


def test_deleted_tasks_are_one_record_for_their_array():
    cancellations = Cancellations(SavedState())
    read(ReportingLog(cancellations))
    (record,) = cancellations.after_reporting()
    assert (record.array_job_id, record.task_ids, record.job_owner) == ("3", "7-19:3", "alice")
    assert cancellations.after_reporting() == []


def test_a_task_that_a_poll_showed_waiting_is_ended_by_itself():
    log = ReportingLog(Cancellations(SavedState()))
    log.after_poll({"3.7": report("3.7", array_job_id="3", array_task_id=7)})
    assert "3.7" in [record.job_id for record in read(log) if isinstance(record, JobGone)]


def test_the_oldest_facts_are_forgotten(monkeypatch):
    monkeypatch.setattr(module, "REMEMBERED", 10)
    log = ReportingLog(Cancellations(SavedState()))
    read(log)
    last = dict(observations(log))
    assert (last["1"].submit_host, last["16"].submit_host) == (None, "master")


def test_an_immediate_job_that_found_no_slots_is_ended():
    line = reporting.parse_line(
        "1798234153:job_log:1798234153:deleted:19:0:NONE::scheduler:master:0:1024:1798234153:"
        "qrno:alice:alice::defaultdepartment:sge:immediate job deleted by scheduler"
    )
    (gone,) = ReportingLog(Cancellations(SavedState())).read(line)
    assert (gone.job_id, gone.cause, gone.job.job_owner) == ("19", "CANCELLED", "alice")
    assert "-now y" in gone.annotation

import json

import pytest

from drmon_agents.systems.gridengine.parse import reporting
from tests.harness.gridengine.dialects import T


def test_every_form_of_the_reporting_file_gives_the_same_logs():
    plain = (
        "{0}:job_log:{0}:deleted:41:2:NONE:r:eve:n0:0:1024:{1}:fit:eve:staff::d:sge:{2}gone: yes"
    )
    record = {"time": 1, "type": "job_log", "event_time": (T + 9) * 10**6, "event": "deleted"}
    record |= {"job_number": 41, "task_number": 2, "state": 128, "user": "eve", "host": "n0"}
    record |= {"submission_time": T * 10**6, "job_name": "fit", "owner": "eve"}
    log = reporting.parse_line(plain.format(T + 9, T, ""))
    assert (log.time, log.job_id, log.state, log.message) == (T + 9, "41.2", "r", "gone: yes")
    assert reporting.parse_line(plain.format(f"{T + 9}000", f"{T}000", "NONE:")) == log
    assert reporting.parse_line(json.dumps(record | {"message": "gone: yes"})) == log
    change = {"type": "ar_log", "ar_number": 6, "ar_state": "x", "ar_state_change_time": T * 10**6}
    assert reporting.parse_line(json.dumps(change)) == reporting.ReservationLog("6", "x", T)
    assert reporting.parse_line('{"time":1,"type":"queue","state":"d"}') is None
    with pytest.raises(ValueError, match="event_time"):
        reporting.parse_line('{"time":1,"type":"job_log"}')

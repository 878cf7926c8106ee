"""examples/end_of_job_mail.py, with a stand-in for the broker."""

import email
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from drmon.display.jobs import detail
from drmon_schemas.arrays import ArrayInfo
from drmon_schemas.codec import encode
from drmon_schemas.enums import JobState
from tests.harness.client.display import BARE, DONE, GIB


@pytest.fixture
def mail_for(tmp_path, monkeypatch):
    """Gives the mail's subject and lines for a job. The system tests use a real broker."""

    def run(job):
        def deliver(on_message, topic, userdata, **options):
            on_message(None, userdata, SimpleNamespace(payload=encode({"job": job})))

        monkeypatch.setattr("paho.mqtt.subscribe.callback", deliver)
        monkeypatch.setattr(sys, "argv", ["mail", "127.0.0.1", "1", str(tmp_path)])
        runpy.run_path(Path(__file__).parents[2] / "examples/end_of_job_mail.py")
        (path,) = tmp_path.glob("*.eml")
        mail = email.message_from_bytes(path.read_bytes())
        return mail["Subject"], mail.get_payload().splitlines()

    return run


def test_the_mail_for_an_arrays_last_task(mail_for):
    subject, lines = mail_for(
        replace(DONE, array_job_id="9", array_task_id=3, suspended_time=34, peak_memory=GIB)
    )
    assert subject == "Job 9_3 DONE, out of memory"
    assert lines[0] == "Step 0 (hold) was killed for lack of memory."
    assert {"cpuTime: 4 s", f"peakMemory: at least {GIB} bytes", "suspendedTime: 34 s"} <= {*lines}


def test_the_mail_and_the_line_for_a_whole_array(mail_for):
    counts = {JobState.DONE: 296, JobState.FAILED: 4}
    array = ArrayInfo(
        state=JobState.FAILED, ended=True, size=300, counts=counts, failed_task_ids="3,7-9"
    )
    job = replace(BARE, job_state=array.state, array_remainder=True, task_count=0, array=array)
    subject, lines = mail_for(job)
    assert (subject, lines[1]) == ("Array 9 FAILED", "Failed:        3,7-9")
    assert detail(job) == ["296 done, 4 failed"]

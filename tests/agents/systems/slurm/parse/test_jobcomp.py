"""Splitting and parsing the jobcomp file."""

from drmon_agents.systems.slurm.parse import jobcomp
from tests.harness.slurm.stand_in import completion, recorded


def test_the_recorded_file_has_one_record_for_each_end():
    records, rest = jobcomp.split_records(recorded("states/jobcomp.txt").split("\n")[:-1])
    rows = {each.job_id: each for each in map(jobcomp.parse_record, records)}
    assert (len(records), len(rows), rest) == (30, 29, [])
    assert (rows["24"].name, rows["24"].state) == ("x JobState=FAILED y=1", "CANCELLED")
    assert (rows["25"].name, rows["25"].has_nodes) == ("line1\nline2", False)
    assert (rows["21"].array_tasks, rows["19"].het_offset) == ("3", "1")


def test_a_record_with_two_readings_has_none():
    middle = completion(1).partition("Name=work")[2].partition("/home")[0]
    assert jobcomp.parse_record(completion(1, "FAILED", folder=f"/x{middle}/y")) is None
    assert jobcomp.parse_record(completion(1)[:60] + completion(2).rstrip("\n")) is None


def test_a_record_names_its_account_and_qos():
    text = completion(1).replace("Account= QOS= ", "Account=deep sea QOS=long ").rstrip("\n")
    row = jobcomp.parse_record(text)
    assert (row.account, row.qos) == ("deep sea", "long")

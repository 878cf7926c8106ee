"""The files in schemas/json/, and the fields that other programs rely on."""

import json

import pytest
from jsonschema import Draft202012Validator

from drmon_schemas.codec import encode
from drmon_schemas.delivery import Batch
from drmon_schemas.json_schema import files
from tests.harness.contract import FOLDER, validator
from tests.harness.reports import T0, ended, running

LIMITS = "wallclockLimit cpuLimit memoryLimit virtualMemoryLimit"
PROMISED = {
    "MachineInfo": """name available sockets coresPerSocket threadsPerCore slots slotsUsed
        slotsLimitedBy load physMemory virtMemory machineOS machineOSVersion machineArch stale
        updateTime drmsSpecific""",
    "JobInfo": """jobId jobUid jobName jobOwner jobState jobSubState annotation queueName slots
        allocatedMachines submissionMachine reservationId submissionTime dispatchTime startTime
        finishTime wallclockTime wallclockRemaining cpuTime memory peakMemory exitStatus
        terminatingSignal attempt arrayJobId arrayTaskId arrayRemainder taskCount submitted current
        alterations tasks stale updateTime drmsSpecific""",
    "JobTemplate": f"{LIMITS} hard soft",
    "TaskUsage": """jobId attempt taskId machineName role source cpuTime memory peakMemory
        virtualMemory readBytes writtenBytes processes startTime finishTime""",
    "ReservationInfo": """reservationId reservationName owner usersACL comment reservedStartTime
        reservedEndTime reservedSlots reservedMachines usedSlots usedMachines jobIds""",
    "QueueInfo": f"name slots slotsUsed drmsSpecific {LIMITS}",
    "SlotInfo": "machineName slots",
    "JobEvent": "storeId sequence time event previousState job",
}


def test_the_files_are_current():
    assert {path.name: path.read_bytes() for path in FOLDER.iterdir()} == files(), "make schemas"


@pytest.mark.parametrize("name", files())
def test_each_file_is_a_valid_schema_that_refuses_an_empty_object(name):
    schema = json.loads(files()[name])
    Draft202012Validator.check_schema(schema)
    assert not Draft202012Validator(schema).is_valid({})


@pytest.mark.parametrize("name", PROMISED)
def test_promised_fields(name):
    schemas = [json.loads(text)["$defs"] for text in files().values()]
    definition = next(definitions[name] for definitions in schemas if name in definitions)
    assert set(PROMISED[name].split()) <= set(definition["properties"])


def test_a_batch_is_checked_down_to_its_records():
    batch = json.loads(encode(Batch(stream="s", first=1, time=T0, records=[running(), ended()])))
    assert validator("Batch").is_valid(batch | {"addedLater": 1})
    batch["records"][1]["cpuTime"] = -1
    assert not validator("Batch").is_valid(batch)

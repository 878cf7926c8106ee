import contextlib
import json

import pytest

from drmon_schemas.codec import InvalidMessageError, check_report, decode, decode_sample, encode
from drmon_schemas.delivery import Sample
from drmon_schemas.resources import MachineInfo
from tests.harness.mutation import mutants
from tests.harness.reports import T0, ended, running, task, task_ended


def test_unknown_is_null_and_threads_are_one():
    fields = json.loads(encode(MachineInfo(name="n")))
    assert (fields["sockets"], fields["machineOS"], fields["threadsPerCore"]) == (None, None, 1)


def test_a_reader_ignores_fields_that_it_does_not_know():
    assert decode(b'{"name": "n", "colour": [1]}', MachineInfo) == MachineInfo(name="n")


@pytest.mark.parametrize("record", [running(), ended(status=3), task_ended(memory=5)])
def test_a_record_comes_back_as_it_went(record):
    assert check_report(json.loads(encode(record))) == record


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"", "zero-length"),
        (b"[]", "Expected `object`"),
        (b"{}", "`name`"),
        (b'{"name": "n", "sockets": 0}', "sockets"),
        (b'{"name": "n", "slots": "8"}', "slots"),
        (b'{"name": "n", "load": NaN}', "column 23"),
        (b'{"name": "\xff"}', "UTF-8"),
    ],
)
def test_an_invalid_message_names_its_fault(payload, cause):
    with pytest.raises(InvalidMessageError, match=cause):
        decode(payload, MachineInfo)


def test_decode_sample_agrees_with_decode_on_damaged_samples():
    def outcome(read, *args):
        with contextlib.suppress(InvalidMessageError):
            return read(*args)

    tasks, valid = [task(memory=5, cpu=2)], 0
    sample = Sample(stream="s", sequence=1, time=T0, interval=10, tasks=tasks, loads={"a": 1.5})
    for text in mutants(encode(sample).decode(), 2000, seed=1):
        quick = outcome(decode_sample, text.encode())
        # decode_sample does not look at the numbers in a field that it does not know.
        finite = text.replace(":1e999", ":1") if quick else text
        assert quick == outcome(decode, finite.encode(), Sample), text
        valid += quick is not None
    assert 100 < valid < 1900


def test_nesting_is_limited_in_a_field_that_no_reader_knows():
    def nested(depth):
        form = b'{"stream": "s", "sequence": 1, "time": 1, "interval": 1, "later": %b}'
        return form % (b"[" * depth + b"]" * depth)

    assert decode_sample(nested(500)) == decode(nested(500), Sample)
    with pytest.raises(InvalidMessageError):
        decode(nested(1100), Sample)
    with pytest.raises(InvalidMessageError):
        decode_sample(nested(1_000_000))

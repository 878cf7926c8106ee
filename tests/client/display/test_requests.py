"""A job's requests and their alterations."""

from msgspec.structs import replace

from drmon.api.wording import PLAIN
from drmon.display.requests import alteration_table, request_table
from drmon_schemas.enums import Original
from drmon_schemas.jobs import Alteration, JobTemplate
from tests.harness.client.display import BARE, GIB, NOON, PARALLEL, SLURM, words


def altered(**fields):
    return [
        Alteration(field=field.replace("__", "."), old=old, new=new, when=NOON)
        for field, (old, new) in fields.items()
    ]


def test_each_value_comes_once_in_slurms_words_and_a_change_stands_out():
    asked = JobTemplate(
        job_name="x", min_slots=4, max_slots=4, queue_name="batch", hard={"ntasks": "4"}
    )
    changes = altered(minSlots=(8, 4), maxSlots=(8, 4), reservationId=("course", None))
    job = replace(BARE, current=asked, original=Original.KNOWN, alterations=changes)
    assert words(request_table(job, SLURM, None)) == [
        "REQUEST VALUE",
        "CPUs 4 <- changed from 8",
        "Partition batch",
        "ntasks 4",
        "Name x",
        "Reservation none <- changed from course",
    ]
    assert len(alteration_table(changes, SLURM, None)) == 3


def test_a_limit_is_shown_under_the_resource_that_asked_for_it():
    changes = altered(wallclockLimit=(600, 7200), hard__h_rt=("600", "2:0:0"))
    job = replace(PARALLEL, alterations=changes)
    assert words(request_table(job, PLAIN, None))[1:] == [
        "h_rt 2:0:0 <- changed from 600",
        "Arguments 'a b'",
    ]
    (row,) = words(alteration_table(changes, PLAIN, None))[1:]
    assert row.endswith(" h_rt 600 2:0:0")


def test_a_range_of_slots_has_both_ends():
    job = replace(BARE, current=JobTemplate(min_slots=2, max_slots=8))
    assert words(request_table(job, PLAIN, None))[1:3] == ["Slots 2", "Most slots 8"]


def test_an_unknown_original_is_not_passed_off_as_the_current_request():
    job = replace(PARALLEL, original=Original.UNKNOWN, submitted=None)
    note = "What was submitted is unknown: the job may have been altered unseen."
    assert words(request_table(job, PLAIN, None))[-1] == note


def test_a_change_too_small_for_the_unit_is_shown_in_bytes():
    lines = words(alteration_table(altered(memoryLimit=(GIB, GIB + 1)), PLAIN, None))
    assert lines[-1].endswith("memory 1073741824B 1073741825B")

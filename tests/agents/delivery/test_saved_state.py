import msgspec
import pytest

from drmon_agents.delivery.saved_state import SavedState, json_codec

NUMBER = json_codec(int)


def test_a_table_reads_its_own_keys_and_a_value_only_its_whole_key():
    saved = SavedState({"job:1": b"5", "job:2": b"6", "last": b"7", "lasting": b"8"})
    assert dict(saved.table("job:", NUMBER)) == {"1": 5, "2": 6}
    assert (saved.value("last", NUMBER).get(), saved.value("none", NUMBER).get()) == (7, None)


def test_only_changes_are_handed_over_and_only_once():
    saved = SavedState({"job:1": b"5", "job:2": b"6"})
    jobs = saved.table("job:", NUMBER)
    jobs.put("1", 5)
    jobs.put("absent", None)
    assert not saved.changed
    jobs.replace({"1": 5, "3": 0})
    assert saved.take_changes() == {"job:2": None, "job:3": b"0"}
    assert saved.take_changes() == {}


def test_a_value_that_was_altered_in_place_is_written_on_demand():
    saved = SavedState({"job:1": b"[5]"})
    jobs = saved.table("job:", json_codec(list[int]))
    jobs["1"].append(6)
    jobs.write("1", jobs["1"])
    assert saved.take_changes() == {"job:1": b"[5,6]"}


def test_a_damaged_value_is_an_error_unless_its_owner_can_do_without_it():
    with pytest.raises(msgspec.DecodeError):
        SavedState({"job:1": b"{"}).table("job:", NUMBER)
    saved, damaged = SavedState({"job:1": b"{", "job:2": b"6"}), []
    jobs = saved.table("job:", NUMBER, lambda key, error: damaged.append(key))
    assert (dict(jobs), damaged, saved.take_changes()) == ({"2": 6}, ["1"], {"job:1": None})

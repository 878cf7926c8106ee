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

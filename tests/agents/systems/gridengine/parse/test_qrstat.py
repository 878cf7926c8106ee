from drmon_agents.systems.gridengine.parse.qrstat import parse_reservations
from drmon_schemas.resources import SlotInfo
from tests.harness.gridengine.dialects import ISO, T, tags
from tests.harness.gridengine.recordings import recorded


def test_reserved_slots_as_tags():
    share = "<exec_queue><queue_instance>a.q@n1</queue_instance><slots>3</slots></exec_queue>"
    summary = tags(id=6, state="r", start_time=f"{ISO}.000000", exec_queue_list=share * 2)
    found = parse_reservations(tags(qrstat=tags(ar_summary=summary)))["6"]
    assert (found.reserved_machines, found.reserved_start_time) == ([SlotInfo("n1", 6)], T)


def test_reservations():
    found = parse_reservations(recorded("ar/qrstat-ar-list.xml"))
    assert [r.reservation_state for r in found.values()] == ["RUNNING", "WAITING", "RUNNING"]
    twelve = found["1"]
    assert twelve.reserved_machines == [SlotInfo("node1", 4), SlotInfo("node2", 8)]
    assert (twelve.reserved_slots, twelve.owner, twelve.users_acl) == (12, "alice", ["alice"])
    assert (twelve.reserved_start_time, twelve.reserved_end_time) == (1798218129, 1798218729)
    summary = parse_reservations(recorded("ar/qrstat.xml"))["1"]
    assert (summary.reserved_slots, summary.users_acl) == (None, None)

import pytest
from msgspec.structs import replace

from drmon_daemon.http.summaries.hosts import host_tile
from drmon_schemas.enums import JobState, ReservationState
from drmon_schemas.reports import (
    JobGone,
    ListingEnded,
    ListingStarted,
    MachineChanged,
    ReservationChanged,
    ReservationGone,
)
from drmon_schemas.resources import MachineInfo, ReservationInfo
from tests.harness.daemon.bench import host
from tests.harness.reports import T0, running, shares, waiting

RESERVATION = ReservationInfo(
    reservation_id="3", owner="bob", reserved_slots=12, reserved_machines=shares(node1=4, node2=8)
)


@pytest.fixture
def cell(bench):
    machines = (MachineInfo(name=name, slots=8, sockets=4) for name in ("node1", "node2"))
    bench.send(*map(MachineChanged, machines), ReservationChanged(RESERVATION))
    return bench


def test_occupancy_counts_placed_jobs_that_name_the_reservation(cell):
    cell.send(
        running("1", on={"node2": 3, "node1": 1}, reservation_id="3"),
        running("2", on={"node2": 2}, reservation_id="3", state=JobState.SUSPENDED),
        running("3", on={"node2": 1}),
        waiting("4", reservation_id="3"),
    )
    info = cell.reservation("3")
    assert (info.used_slots, info.job_ids) == (6, ["1", "2"])
    assert info.used_machines == shares(node1=1, node2=5)
    node2 = cell.machine("node2")
    assert (node2.slots_used, node2.slots_suspended, node2.job_ids) == (6, 2, ["1", "2", "3"])
    (share,) = node2.reservations
    assert (share.owner, share.reserved_slots, share.used_slots) == ("bob", 8, 5)


def test_a_job_that_left_frees_its_slots_before_its_end_is_known(cell):
    full = {"on": {"node1": 4, "node2": 8}, "reservation_id": "3"}
    cell.send(running("1", **full), JobGone(job_id="1"), running("2", **full))
    assert cell.reservation("3").used_slots == 12


def test_a_reservation_that_ends_leaves_its_hosts(cell):
    cell.send(ReservationGone("3", ReservationState.DELETED))
    assert cell.machine("node1").reservations == []
    assert [r.reservation_state for r in cell.cluster.changes.ended_reservations] == ["DELETED"]


def test_the_host_gives_topology_and_the_scheduler_slots(cell):
    cell.fold.machine(host("node1"), MachineInfo(name="whatever", sockets=2, slots=64))
    cell.sample(on="node1")
    cell.send(running("local-a@node1"), sender=host("node1"))
    one, two = cell.machine("node1"), cell.machine("node2")
    assert (one.name, one.sockets, one.slots, one.slots_used, one.has_agent) == (
        "node1", 2, 8, 0, True,
    )  # fmt: skip
    assert (two.sockets, two.has_agent, two.stale) == (4, False, False)
    assert cell.polled().unwatched_machines == ["node2"]
    cell.wait(40)
    assert (cell.machine("node1").stale, cell.machine("node1").has_agent) == (True, False)


def test_a_host_that_matches_nothing_is_reported(cell):
    cell.sample(on="node1.hpc")
    cell.send(ListingStarted(), MachineChanged(MachineInfo(name="node1")), ListingEnded())
    assert cell.machine("node1.hpc").known_to_scheduler is False
    assert "no host called node1.hpc" in cell.cluster.changes.notices[-1]
    assert sorted(cell.cluster.hosts) == ["node1", "node1.hpc"]
    assert cell.cluster.reservations == {}


def test_a_suspension_that_frees_slots_frees_them_everywhere(cell):
    place = {"on": {"node2": 8}, "reservation_id": "3", "suspension_frees_slots": True}
    cell.send(running("1", state=JobState.SUSPENDED, **place), running("2", **place))
    node2 = cell.machine("node2")
    assert (node2.slots_used, node2.reservations[0].used_slots) == (8, 8)
    assert cell.reservation("3").used_slots == 8


def pass_time(cell, seconds):
    for _ in range(seconds // 10):
        cell.wait(10)


def ended_reservation(cell):
    (info,) = cell.cluster.changes.ended_reservations
    return info.reserved_slot_time / 12, info.update_time - T0 - 20, info.floors


BOTH = ("reservedSlotTime", "usedSlotTime")


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ({"finish_time": 1030}, (1030, 1030, ())),
        ({"last_seen": 1020, "first_missed": 1030}, (1020, 1020, ())),
        ({"last_seen": 1000, "first_missed": 1180}, (1000, 1000, BOTH)),
        ({}, (1000, 1000, BOTH)),
    ],
    ids=["recorded", "the daemon was down", "the agent was down", "undated"],
)
def test_a_reservation_deleted_in_an_outage_has_its_true_end_or_a_mark(cell, times, expected):
    pass_time(cell, 1000)
    cell.wait(180, polling=False)
    dated = {name: T0 + 20 + time for name, time in times.items()}
    cell.send(ReservationGone("3", ReservationState.DELETED, **dated))
    assert ended_reservation(cell) == expected


@pytest.mark.parametrize("status_first", [False, True])
def test_a_reservation_that_a_listing_leaves_out_ends_when_it_was_last_seen(cell, status_first):
    pass_time(cell, 1000)
    cell.wait(180, polling=status_first)
    cell.send(ListingStarted(), ListingEnded())
    assert ended_reservation(cell) == (1000, 1000, BOTH)


def test_an_outage_that_is_over_leaves_no_doubt(cell):
    cell.wait(180)
    pass_time(cell, 20)
    cell.send(ReservationGone("3", ReservationState.DELETED))
    assert ended_reservation(cell) == (200, 200, ())


@pytest.mark.parametrize(("slots", "least"), [(4, 12 * 1000 + 4 * 180), (20, 12 * 1180)])
def test_a_reservation_resized_in_an_outage_counts_its_smaller_size(cell, slots, least):
    pass_time(cell, 1000)
    cell.wait(180)
    resized = replace(RESERVATION, reserved_slots=slots)
    cell.send(ReservationChanged(resized), ReservationChanged(replace(resized, comment="x")))
    info = cell.reservation("3")
    assert (info.reserved_slot_time, info.floors) == (least, ("reservedSlotTime",))


def condition(cell, name="node1"):
    tile = host_tile(cell.cluster, name, set())
    return "silent" if tile.silent else "stale" if tile.stale else "", cell.machine(name).has_agent


@pytest.fixture
def watched(cell):
    cell.fold.machine(host("node1"), MachineInfo(name="node1"))
    cell.sample(on="node1")
    return cell


def test_hosts_are_only_stale_until_they_have_had_time_to_find_the_broker_again(watched):
    watched.fold.broker_lost()
    watched.wait(600, polling=False)
    assert (condition(watched), condition(watched, "node2")) == (("stale", None), ("stale", False))
    watched.fold.broker_reached(watched.now)
    watched.wait(60)
    assert condition(watched) == ("stale", None)
    watched.wait(10)
    assert condition(watched) == ("silent", False)


@pytest.mark.parametrize(
    ("others_heard", "expected"), [(True, ("silent", False)), (False, ("stale", None))]
)
def test_a_host_is_not_blamed_when_all_fall_silent_together(watched, others_heard, expected):
    watched.wait(40, polling=others_heard)
    assert condition(watched) == expected


def test_a_host_that_is_powered_down_is_neither_silent_nor_stale(watched):
    watched.send(MachineChanged(MachineInfo(name="node1", powered_down=True)))
    watched.wait(40)
    assert condition(watched) == ("", False) and watched.machine("node1").powered_down

"""Capacity, and where it went."""

import pytest
from msgspec.structs import astuple

from drmon_schemas.reports import MachineChanged, ReservationChanged
from drmon_schemas.resources import MachineInfo, ReservationInfo
from tests.harness.daemon.bench import host
from tests.harness.daemon.past import past, past_end
from tests.harness.daemon.runner import Runner
from tests.harness.reports import running, shares


def machine(name, slots=10, available=True, **fields):
    return MachineChanged(MachineInfo(name=name, slots=slots, available=available, **fields))


def wait(stored, seconds, **options):
    stored.wait(0, **options)
    for _ in range(seconds // 10):
        stored.wait(10, **options)


def test_down_drained_reserved_and_free_time_are_apart(stored):
    held = ReservationInfo(reservation_id="r", reserved_machines=shares(reserved=6, down=4))
    stored.send(
        machine("open"),
        machine("down", 0, False, configured_slots=10),
        machine("draining", available=False, drained=True),
        machine("half-closed", 4, configured_slots=10),
        machine("reserved"),
        ReservationChanged(held),
        running("1", at=stored.now, on={"draining": 3, "open": 5}),
        running("2", at=stored.now, on={"reserved": 2}, reservation_id="r"),
    )
    wait(stored, 700)
    for since, until in ((0, 700), (290, 390)):
        known, *parts = astuple(stored.report(since, until).total.utilisation)
        assert known == until - since
        assert [part / known for part in parts] == [50, 10, 10, 7 + 6, 4, 5 + 4 + 4]
    assert stored.report(owner="alice").total.utilisation is None


def test_only_the_time_with_a_known_capacity_counts(stored):
    stored.send(machine("node1"))
    stored.add_past(past(past_end("9", stored.now - 500, submitted=None)))
    wait(stored, 0)
    job = Runner(stored, slots=4).work(100)
    stored.polled(ok=False)
    wait(stored, 210, polling=False)
    stored.wait(10)
    job.work(100).end()
    total = stored.report(-600).total
    assert total.slot_time == 100 + 4 * 420
    # The count after the failed poll came ten seconds later.
    assert astuple(total.utilisation) == (210, 2100, 840, 0, 0, 0, 1260)
    assert stored.report(-600, -1).total.utilisation is None


def test_a_short_drain_is_where_it_happened(stored):
    stored.send(machine("node1"))
    wait(stored, 30)
    stored.send(machine("node1", available=False, drained=True))
    wait(stored, 20)
    stored.send(machine("node1"))
    wait(stored, 60)
    # Each change counts from the next count, ten seconds later.
    drained = [stored.report(a, a + 20).total.utilisation.drained_slot_time for a in (20, 40, 60)]
    assert drained == [0, 200, 0]


@pytest.mark.parametrize("stored", [False], indirect=True)
def test_with_no_scheduler_a_host_is_down_only_when_its_silence_is_its_own(stored):
    def sample(seconds):
        for _ in range(seconds // 10):
            stored.sample(on="node1")
            stored.wait(10, polling=False)

    stored.fold.machine(host("node1"), MachineInfo(name="node1", slots=10))
    wait(stored, 20, polling=False)
    sample(50)
    # No message at all arrives, so the broker may be hanging.
    wait(stored, 70, polling=False)
    sample(50)
    used = stored.report().total.utilisation
    assert used.down_slot_time == 0 and used.free_slot_time == 10 * used.known_time > 0
    wait(stored, 600, polling=False)
    assert stored.report(600, 700).total.utilisation.down_slot_time == 1000

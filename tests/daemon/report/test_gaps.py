"""Imports take their times out of the gaps, for as long as their jobs are kept."""

from datetime import UTC

from drmon_daemon.state.recovery import note_restore
from drmon_daemon.storage.store import Commit
from tests.harness.daemon.bench import SCHEDULER
from tests.harness.daemon.past import past, past_end

DAY = 86400


def gaps(stored, since, **more):
    found = stored.report(since, **more).gaps
    return [(gap.start - stored.began, gap.end - stored.began) for gap in found]


def cover(stored, start, stop, **more):
    stored.add_past(covered=(stored.began + start, stored.began + stop), **more)


def test_an_outage_leaves_the_report_piece_by_piece(stored):
    stored.wait(500, polling=False)
    stored.wait(100)
    cover(stored, 100, 200)
    assert gaps(stored, 0) == [(0, 100), (200, 600)]
    cover(stored, 200.5, 600)
    cover(stored, -5, 100)
    assert gaps(stored, 0) == []


def test_a_restore_is_a_gap_however_short(stored):
    stored.wait(10)
    note_restore(stored.cluster, stored.now + 5)
    stored.wait(10)
    assert gaps(stored, 0) == [(0, 15)]


def test_the_time_before_an_agents_first_poll_is_a_gap(stored):
    stored.cluster.began = stored.began
    stored.cluster.schedulers[SCHEDULER.name].covered = None
    stored.wait(DAY)
    assert gaps(stored, 0) == [(0, DAY)]


def test_each_of_several_agents_must_fill_a_gap(stored):
    stored.store.commit(Commit(facts={"began": stored.began}))
    stored.wait(10)
    cover(stored, -90, 0)
    cover(stored, -30, 0, name="second")
    assert gaps(stored, -99, agents=["master", "second"]) == [(-99, -30)]
    assert gaps(stored, -99) == [(-99, -90)]


def test_jobs_from_before_the_retention_are_kept_from_their_import(stored):
    began, kept = stored.began, 10 * DAY
    ancient, recent = (past(past_end(str(n), began - n * DAY, submitted=None)) for n in (50, 5))
    cover(stored, -60 * DAY, 0, horizon=began - kept)
    stored.add_past(ancient, recent, horizon=began - kept)
    for days, ids, missing in (
        (1, ["5", "50"], [(-10 * DAY, -9 * DAY)]),
        (6, ["50"], [(-10 * DAY, -4 * DAY)]),
        (11, [], [(-60 * DAY, DAY)]),
    ):
        stored.now = began + days * DAY
        stored.store.prune_history(horizon := stored.now - kept, 100, stored.now)
        assert [job.job_id for job in stored.listed()] == ids
        assert gaps(stored, -60 * DAY, horizon=horizon, open_gaps=[]) == missing


def test_a_period_in_a_gap_is_unknown_and_not_idle(stored):
    stored.store.commit(Commit(facts={"began": stored.began}))
    cover(stored, -DAY, 0)
    rows = stored.report(-3 * DAY, 0, "day", zone=UTC).items
    assert [row.slot_time for row in rows] == [None, None, 0, 0]
    assert stored.report(-3 * DAY, -2 * DAY).total.slot_time is None


def test_a_range_in_two_gaps_that_touch_is_unknown(stored):
    middle = stored.began - 500
    stored.store.commit(Commit(facts={"began": middle}, gaps=[(middle, stored.began, "no poll")]))
    assert stored.report(-1000).total.slot_time is None


def test_pruned_time_is_a_gap_under_a_longer_retention_until_it_is_imported_again(stored):
    job, span = past(past_end(start=stored.began - DAY, submitted=None)), (-2 * DAY, 0)
    stored.add_past(job)
    cover(stored, *span)
    stored.store.prune_history(stored.began - 1000, 100, stored.now)
    stored.wait(10)
    assert gaps(stored, -2 * DAY) == [(-2 * DAY, -1000)]
    stored.add_past(job)
    cover(stored, *span)
    assert gaps(stored, -2 * DAY) == []

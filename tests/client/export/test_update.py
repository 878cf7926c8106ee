"""Runs of the export, on histories that a stand-in for the daemon's two routes changes at will."""

import errno
import itertools
import os
import re
import shutil
import stat
import subprocess
from pathlib import Path

import pyarrow.dataset
import pyarrow.parquet
import pytest
from msgspec.structs import replace

from drmon.export import parquet
from drmon.export.update import update
from drmon_bus.errors import FatalError
from drmon_schemas.api import DaemonStatus
from drmon_schemas.enums import JobState
from drmon_schemas.history import HistoryPage
from tests.harness.client.past import DAY, attempt, query, record, tables_on_disk
from tests.harness.manual import read_page
from tests.harness.reports import T0
from tests.harness.waiting import unavailable

FIRST, SECOND, THIRD = "2023-11-14", "2023-11-15", "2023-11-16"


class Daemon:
    def __init__(self, *jobs, store_id="a", cluster="default"):
        self.store_id, self.cluster, self.viewer = store_id, cluster, None
        self.jobs, self.revision, self.sent = {}, 0, 0
        self.before_page = lambda: None
        self.put(*jobs)

    def put(self, *jobs):
        self.revision += 1
        self.jobs |= {job.job_uid: (self.revision, job) for job in jobs}

    def get(self, path, kind, cursor=None, **given):
        if path == "status":
            known = {"cluster": self.cluster, "viewer": self.viewer, "schedulers": []}
            return DaemonStatus(version="", time=T0, connected=True, **known)
        self.before_page()
        chosen = [
            job
            for revision, job in self.jobs.values()
            if revision > given.get("changedAfter", 0)
            and job.finish_time >= (given.get("finishedAfter") or 0)
            and self.viewer in (None, job.job_owner)
        ]
        first = int(cursor or 0)
        items, more = chosen[first : first + 2], str(first + 2) if chosen[first + 2 :] else None
        self.sent += len(items)
        return HistoryPage(items=items, next=more, store_id=self.store_id, revision=self.revision)

    def export(self, folder, since=0.0, cluster=None):
        self.sent = 0
        return update(self, folder, cluster, since, lambda text: None)


def three_days(**options):
    return Daemon(*(record(str(n), T0 + n // 2 * DAY) for n in range(6)), **options)


def placed(folder, columns="job_id, day::text"):
    """Each job's columns, which its one attempt must have too."""
    jobs = query(folder, f"SELECT {columns} FROM jobs ORDER BY ALL")
    assert query(folder, f"SELECT {columns} FROM attempts ORDER BY ALL") == jobs
    return jobs


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 2)
    monkeypatch.setattr(parquet, "GROUP_ROWS", 3)


def test_every_file_has_the_manuals_columns_whatever_is_null(out):
    never_ran = record("2", T0 + DAY, attempts=[], job_owner=None, submission_time=None)
    Daemon(record("1"), never_ran).export(out)
    page = read_page("admin/export")
    listed = {
        name.strip("`"): set(re.findall(r"`(\w+)`", cells))
        for name, cells in re.findall(r"^\| (both|`\w+`) \|(.*)", page, re.M)
    }
    for table in "jobs", "attempts":
        first, second = map(pyarrow.parquet.read_schema, out.glob(f"{table}/*/*"))
        assert first == second and set(first.names) == listed["both"] | listed[table]
    types = query(out, "SELECT typeof(finish_time), epoch(finish_time), typeof(day) FROM attempts")
    assert types == [("TIMESTAMP WITH TIME ZONE", T0 + 110, "DATE")]
    assert pyarrow.dataset.dataset(out / "jobs", partitioning="hive").to_table().num_rows == 2


def test_a_jobs_row_adds_up_its_attempts_and_marks_what_one_of_them_lacks(out):
    first = attempt(T0, T0 + 10, 1, cpu_time=4.0, peak_memory=7, floors=("peakMemory",))
    second = attempt(T0 + 20, T0 + 50, 3, attempt=2, peak_memory=5)
    Daemon(record(attempts=[first, second])).export(out)
    columns = "attempts, slots, slot_time, cpu_time, gpu_time, peak_memory, floors"
    expected = 2, 3, 100, 4, None, 7, ["cpu_time", "peak_memory"]
    assert query(out, f"SELECT {columns} FROM jobs") == [expected]


def test_the_day_is_utcs(out, set_zone):
    set_zone("Asia/Tokyo")
    midnight = 1_700_006_400
    Daemon(record("1", finish=midnight - 0.001), record("2", finish=midnight)).export(out)
    assert placed(out) == [("1", FIRST), ("2", SECOND)]


def test_a_run_fetches_and_rewrites_only_what_changed(out):
    daemon = three_days()
    assert daemon.export(out) == (6, 3)
    before = tables_on_disk(out)
    assert (daemon.export(out), daemon.sent, tables_on_disk(out)) == ((0, 0), 0, before)
    daemon.put(record("0", T0), record("2", T0 + DAY, account="late"), record("9", T0 + DAY))
    assert (daemon.export(out), daemon.sent) == ((2, 1), 3)
    changed = {name for name, file in tables_on_disk(out).items() if file != before[name]}
    assert changed == {f"{t}/day={SECOND}/cluster-default.parquet" for t in ("jobs", "attempts")}
    assert placed(out, "job_id, account")[2:] == [("2", "late"), *((n, None) for n in "3459")]


def test_a_job_moves_to_another_day_and_pruned_jobs_stay(out):
    daemon = three_days()
    daemon.export(out)
    del daemon.jobs["a-0"], daemon.jobs["a-2"]
    daemon.put(record("1", T0, T0 + DAY), record("4", T0), record("5", T0 + DAY))
    daemon.export(out)
    assert placed(out) == list(zip("012345", [FIRST, *[SECOND] * 3, FIRST, SECOND], strict=True))
    assert not list(out.glob(f"*/day={THIRD}"))


def test_since_can_be_widened_and_does_not_keep_a_row_that_is_out_of_date(out):
    daemon = three_days()
    daemon.export(out, since=T0 + 2 * DAY)
    assert placed(out, "job_id") == [("4",), ("5",)]
    daemon.put(record("4", T0), record("8", T0))
    daemon.export(out, since=T0 + 3 * DAY)
    assert (placed(out), daemon.sent) == ([("4", FIRST), ("5", THIRD)], 2)
    assert daemon.export(out) == (5, 2)
    assert len(placed(out)) == 7


def test_a_restored_store_that_gives_a_uid_to_another_job_loses_and_doubles_nothing(out):
    three_days().export(out)
    before = tables_on_disk(out)
    lost_track = record("2", T0 + DAY, T0 + 2 * DAY, job_state=JobState.UNDETERMINED)
    restored = Daemon(record("0", T0), record("1", T0), lost_track, store_id="a2")
    assert (restored.export(out), tables_on_disk(out)) == ((0, 0), before)
    restored.put(record("77", T0 + 2 * DAY, uid="a-4"), record("4", T0 + 2 * DAY, uid="a-5"))
    restored.export(out)
    assert [job_id for job_id, _ in placed(out)] == [*"012345", "77"]
    assert query(out, "SELECT DISTINCT job_state FROM jobs") == [("DONE",)]


def test_a_new_stores_jobs_are_recognised_and_measured_rows_are_kept(out):
    task = {"array_job_id": "7", "array_task_id": 3}
    measured = [attempt(cpu_time=90.0, peak_memory=5)]
    unknown = record("4", T0, T0 + DAY, job_state=JobState.UNDETERMINED)
    Daemon(record("1"), record("2", attempts=measured), record("9", **task), unknown).export(out)
    Daemon(
        record("1", uid="b-1", submission_time=T0 + 9),
        record("1", T0 + 120, uid="b-reused"),
        record("2", uid="b-2", attempts=[attempt(cpu_time=80.0, floors=("cpuTime",))]),
        record("2", uid="b-bob", job_owner="bob"),
        record("7_3", uid="b-3", **task),
        record("4", T0, uid="b-4"),
        store_id="b",
    ).export(out)
    uids = "a-2", "b-1", "b-3", "b-4", "b-bob", "b-reused"
    assert placed(out, "job_uid, day::text") == [(uid, FIRST) for uid in uids]


def test_two_jobs_of_one_store_are_never_taken_for_one(out):
    daemon = Daemon(record("1"))
    daemon.export(out)
    daemon.put(record("1", uid="a-again"))
    daemon.export(out)
    assert len(placed(out)) == 2


def test_clusters_share_a_folder_but_one_store_has_one_name(out):
    three_days().export(out)
    other = three_days(store_id="b")
    other.export(out, cluster="../b/ü")
    counts = query(out, "SELECT cluster, count(*) FROM jobs GROUP BY 1 ORDER BY 1")
    assert counts == [("../b/ü", 6), ("default", 6)]
    with pytest.raises(FatalError, match=r"under the name '\.\./b/ü'"):
        other.export(out)


def test_a_limited_viewer_does_not_move_a_fuller_exports_position(out):
    daemon = Daemon(record("1"))
    daemon.export(out)
    daemon.put(record("2"), record("3", job_owner="bob"))
    daemon.viewer = "alice"
    assert daemon.export(out) == (1, 1)
    daemon.viewer = None
    assert (daemon.export(out), daemon.sent, len(placed(out))) == ((1, 1), 2, 3)


@pytest.mark.parametrize(("name", "words"), [("viewer", "may see"), ("store_id", "replaced")])
def test_a_change_of_viewer_or_store_during_a_run_stops_it(out, name, words):
    daemon = three_days()
    daemon.before_page = lambda: daemon.sent and setattr(daemon, name, "bob")
    with pytest.raises(FatalError, match=words):
        daemon.export(out)
    assert tables_on_disk(out) == {}


def test_a_second_run_is_refused_and_does_the_first_no_harm(out):
    def second_run():
        with pytest.raises(FatalError, match="another drmon is exporting default"):
            three_days().export(out)

    daemon = three_days()
    daemon.before_page = second_run
    assert daemon.export(out) == (6, 3)


@pytest.mark.parametrize(("mode", "inside"), [(None, 0o700), (0o775, 0o700), (0o2750, 0o750)])
def test_only_a_setgid_folders_group_may_read(out, mode, inside):
    if mode:
        out.mkdir()
        out.chmod(mode)
    three_days().export(out)
    found = {(path.is_dir(), path.stat().st_mode & 0o777) for path in out.rglob("*")}
    assert found == {(True, inside), (False, inside & 0o666)}
    assert stat.S_IMODE(out.stat().st_mode) == (mode or 0o700)


def _changed_after_an_export(folder):
    daemon = three_days()
    daemon.export(folder)
    daemon.put(record("0", T0, T0 + DAY), record("1", T0, T0 + DAY), record("9", T0 + 5 * DAY))
    return daemon


def test_a_kill_before_any_change_to_the_disk_is_mended_by_the_next_run(tmp_path):
    daemon = _changed_after_an_export(start := tmp_path / "start")
    daemon.export(whole := shutil.copytree(start, tmp_path / "whole"))
    for step in itertools.count():
        folder = shutil.copytree(start, tmp_path / str(step))
        if not _is_killed(daemon, folder, step):
            break
        for table in "jobs", "attempts":
            assert pyarrow.dataset.dataset(folder / table).to_table().num_rows >= 4
        daemon.export(folder)
        assert _contents(folder) == _contents(whole), step
    assert step > 20


def _contents(folder):
    return {str(f.relative_to(folder)): f.is_file() and f.read_bytes() for f in folder.rglob("*")}


def _is_killed(daemon, folder, step):
    """Stop a run at its `step`th call that changes a folder, and let no clean-up happen."""

    class Killed(BaseException):
        pass

    def counting(function):
        def call(*args, **options):
            if next(calls) >= step:
                raise Killed
            return function(*args, **options)

        return call

    calls = itertools.count()
    with pytest.MonkeyPatch.context() as patch:
        for name in "mkdir", "rename", "replace", "unlink", "rmdir":
            patch.setattr(os, name, counting(getattr(os, name)))
        try:
            daemon.export(folder)
        except Killed:
            return True
    return False


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=512k", "tmpfs", tmp_path]).returncode:
        unavailable("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_at_any_point_changes_no_table(small_disk):
    daemon = _changed_after_an_export(out := small_disk / "out")
    before, causes = tables_on_disk(out), set()
    with (small_disk / "filler").open("wb", buffering=0) as filler:
        size = filler.write(bytes(2**20))
        while True:
            try:
                daemon.export(out)
                break
            except FatalError as error:
                causes.add(str(error).split(": ")[1].partition(";")[0])
            assert tables_on_disk(out) == before
            filler.truncate(size := size - 4096)
    assert (
        os.strerror(errno.ENOSPC)
        in causes
        <= {os.strerror(errno.ENOSPC), "database or disk is full"}
    )
    assert len(placed(out)) == 7


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_text("PAR1")])
def test_a_damaged_day_is_named_and_the_advice_mends_it(out, damage):
    daemon = three_days()
    daemon.export(out)
    damage(next(out.glob(f"attempts/day={SECOND}/*")))
    daemon.put(replace(record("2", T0 + DAY), exit_status=1))
    with pytest.raises(FatalError, match=f"attempts/day={SECOND}.*two files away") as refusal:
        daemon.export(out)
    for file in (*out.glob(f"*/day={SECOND}/*"), re.search(r"delete (\S+)", str(refusal.value))[1]):
        os.unlink(file)
    assert daemon.export(out) == (2, 1) and len(placed(out)) == 6

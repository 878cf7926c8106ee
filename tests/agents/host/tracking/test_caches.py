"""The caches of a task's processes and of Slurm's survey must not hide a change."""

import shutil

import pytest

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.cgroupfs import CgroupReading
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, ProcFs
from drmon_agents.host.meters import remainder
from drmon_agents.host.meters.cgroup_meter import MAX_SKIPS
from drmon_agents.host.meters.measure import SLOWEST_CHECK
from drmon_agents.host.meters.remainder import READ_EVERY, SETTLE_EVERY
from drmon_agents.host.processes.table import MAX_LISTING_AGE
from tests.harness.host.slurm_tree import (
    LATER,
    MB,
    RANK,
    SCOPE,
    QuietHost,
)
from tests.harness.host.trees import write


@pytest.fixture
def host(tmp_path, monkeypatch):
    made = QuietHost(tmp_path)
    monkeypatch.setattr(ProcFs, "pid_state", lambda proc: made.pid_state)
    return made


@pytest.fixture
def job(host):
    host.parallel_job()
    host.add(36, parent=35, start=620, read=100)
    host.rank([35, 36])
    host.settle()
    return host


def test_counters_and_cache_are_current_with_no_new_pid(job):
    job.add(36, parent=35, start=620, read=200)
    job.rank([35, 36], cpu=31, cache=7 * MB, throttled=2)
    usage = job.sample()["12/0.5"]
    assert (usage.cpu_time, usage.read_bytes, usage.throttled_time) == (31, 235, 2)
    assert (usage.cache_memory, usage.processes) == (7 * MB, 2)


def test_a_killed_process_that_nobody_reaps_shows_by_its_memory(job):
    job.rank([35], cpu=31, anon=20 * MB, kills=1)
    usage = job.sample()["12/0.5"]
    assert (usage.processes, usage.oom_kills, usage.memory) == (1, 1, 20 * MB)


def test_a_process_that_leaves_the_list_just_after_freeing_its_memory(job):
    job.rank([35, 36], anon=20 * MB)
    assert job.sample()["12/0.5"].processes == 2
    job.rank([35], anon=20 * MB)
    assert job.sample()["12/0.5"].processes == 1


def test_a_process_that_is_moved_in_shows_within_five_minutes(job):
    job.add(37, parent=1, start=5)
    job.start_many()
    job.settle()
    job.rank([35, 36, 37])
    assert job.sample()["12/0.5"].processes == 2
    job.set_clock(LATER + MAX_LISTING_AGE)
    assert job.sample()["12/0.5"].processes == 3


def test_a_fork_shows_at_once_though_it_takes_no_memory(job):
    job.add(37, parent=35, start=630, read=1000)
    job.rank([35, 36, 37])
    job.start_many()
    usage = job.sample()["12/0.5"]
    assert (usage.processes, usage.read_bytes) == (3, 1135)


def test_a_pid_that_went_during_a_pass_is_not_read_again(job):
    job.remove(36)
    job.rank([35, 36], cpu=31)
    job.sample()
    job.add(36, parent=1, start=900, read=10**6)
    job.rank([35], cpu=32)
    job.start_many()
    assert job.sample()["12/0.5"].read_bytes == 135


def test_an_orphan_counts_once_in_the_subreaper_that_took_it_from_a_zombie(job):
    job.add(37, parent=36, start=630, read=1000)
    job.rank([35, 36, 37])
    job.start_many()
    job.settle()
    job.add(37, parent=35, start=630, read=1000)
    job.rank([35, 37], cpu=31, anon=20 * MB)
    job.settle()
    job.remove(36)
    job.start_many()
    job.rank([35, 37], cpu=32, anon=20 * MB)
    before = job.sample()["12/0.5"].read_bytes
    job.remove(37)
    job.start_many()
    job.add(35, parent=30, start=610, read=1035)
    job.rank([35], cpu=33)
    assert job.sample()["12/0.5"].read_bytes == before == 1135


def test_a_session_that_is_adopted_shows_at_once(host):
    host.job()
    host.stepd(20, "12.extern")
    host.add(21, parent=20, start=510, uid=0, name="sleep")
    for pid in (40, 41):
        host.add(pid, parent=1, start=700)
    host.part("step_extern/slurm", pids=[20])
    host.part("step_extern/user", anon=MB)
    host.part("step_extern/user/task_special", pids=[21, 40])
    host.settle()
    host.part("step_extern/user/task_special", pids=[21, 40, 41])
    assert host.sample()["12/extern.0"].processes == 2


def test_steps_come_and_go_with_new_pids(job):
    job.end_step()
    job.job(cpu=45.5)
    job.start_many()
    assert set(job.sample()) == {"12/batch.0"}
    assert [job.ended[t].cpu_time for t in ("0.4", "0.5")] == pytest.approx([11, 33], abs=0.01)
    job.settle()
    job.stepd(40, "12.1", start=700)
    job.add(41, parent=40, start=710)
    job.part("step_1/user/task_0", pids=[41], cpu=2)
    job.start_many()
    assert job.sample()["12/1.0"].cpu_time == 2


def test_a_cgroup_that_is_removed_with_no_new_pid_ends_its_task(job):
    shutil.rmtree(job.root / SCOPE / "job_12" / RANK)
    assert "12/0.5" not in job.sample()
    assert job.ended["0.5"].cpu_time == 30


@pytest.mark.parametrize("quiet", [True, False])
def test_cpu_time_of_no_task_is_handed_out(job, quiet):
    job.job(cpu=44.5)
    if not quiet:
        job.start_many()
    totals = [job.sample()["12/batch.0"].cpu_time for _ in range(2 * READ_EVERY)]
    assert set(totals[READ_EVERY - 1 if quiet else 0 :]) == {4}


@pytest.mark.parametrize(
    ("watched", "missed", "within"),
    [({"12"}, {}, SETTLE_EVERY), ((), {}, READ_EVERY), ({"12"}, {"12": ["1"]}, READ_EVERY)],
)
def test_files_that_no_task_holds_show_sooner_if_a_step_may_have_left_them(
    job, watched, missed, within
):
    for _ in range(READ_EVERY):
        job.sample(watched)
    job.job(cpu=41.5, anon=70 * MB, cache=900 * MB, shmem=55 * MB)
    job.sample(watched, missed)
    shared = [job.sample(watched)["12/batch.0"].shared_memory for _ in range(SETTLE_EVERY)]
    assert set(shared[within - 2 :]) == {50 * MB}


@pytest.mark.parametrize("spike", [True, False], ids=["memory", "page cache"])
def test_the_mark_of_a_cgroup_that_stood_still_is_read_as_soon_as_it_may_move(job, spike):
    def peak(**figures):
        job.rank([35, 36], **figures)
        return job.sample()["12/0.5"].peak_memory

    write(job.root, {"proc/vmstat": "pgfault 1\noom_kill 0"})
    assert [peak(faults=10, memory_peak=23 * MB) for _ in range(4)][-1] == 23 * MB
    assert any(meter.still for meter in job.tasks.meters.values())
    if not spike:
        job.add(36, parent=35, start=620, read=500 * MB)
        assert peak(cpu=31, faults=11, memory_peak=500 * MB) == 23 * MB
    assert peak(cpu=32, faults=10**6, memory_peak=500 * MB) == (500 if spike else 23) * MB


@pytest.fixture
def script(job):
    """Gives a function that sets the figures of a job's only task, and returns its next usage."""

    def sample(**figures):
        usual = {"anon": 4 * MB, "faults": 10, "memory_peak": 4 * MB, "memory_max": 999 * MB}
        job.part("step_batch/user/task_0", pids=[21], **usual | figures)
        return job.sample({"12"})["12/batch.0"]

    write(job.root, {"proc/vmstat": "pgfault 1\noom_kill 0"})
    job.end_step()
    job.job(cpu=41.5, anon=4 * MB)
    job.start_many()
    job.set_clock(LATER + SLOWEST_CHECK)
    return sample


@pytest.mark.parametrize("cache", [0, 990 * MB], ids=["with room", "full of page cache"])
@pytest.mark.parametrize("calm", range(8, 8 + MAX_SKIPS + 1))
def test_growth_after_a_calm_shows_at_once(script, cache, calm):
    for _ in range(calm):
        script(cache=cache)
    usage = script(anon=54 * MB, cache=max(0, cache - 50 * MB), faults=10**5, cpu=9)
    assert (usage.memory, usage.cpu_time) == (54 * MB, 9)


def test_a_spike_in_a_calm_is_not_lost(script):
    delays = set()
    for peak in (100, 200, 300):
        faults = peak * 1000
        for _ in range(8 + peak // 100):
            script(faults=faults, memory_peak=(peak - 100 or 4) * MB)
        peaks = [
            script(faults=faults + 10**5, memory_peak=peak * MB).peak_memory
            for _ in range(MAX_SKIPS + 1)
        ]
        delays.add(peaks.index(peak * MB))
    assert max(delays) > 0


def test_a_quota_on_the_job_shows_once_a_task_is_short_of_cpu_time(job):
    for sample in (1, 2, 3):
        job.set_clock(LATER + sample * 10 * TICKS_PER_SECOND)
        job.rank([35, 36], cpu=30 + sample)
        job.job(cpu=41.5 + sample, throttled=9 * sample)
        usage = job.sample({"12"})["12/batch.0"]
    assert usage.throttled_time == 27


def test_what_is_seldom_read_needs_no_listing(job, monkeypatch):
    monkeypatch.delattr(cgroupfs, "read_pids")
    job.part(RANK, pids=[35, 36], cpu=30, anon=23 * MB, memory_max=99 * MB)
    job.set_clock(LATER + SLOWEST_CHECK)
    assert job.sample()["12/0.5"].memory_limit == 99 * MB


@pytest.mark.parametrize(("ranks", "watched"), [(False, {"12"}), (False, ()), (True, {"12"})])
def test_other_processes_have_a_jobs_cgroup_read_only_if_its_tasks_may_change_unnoticed(
    job, monkeypatch, ranks, watched
):
    if not ranks:
        job.end_step()
        job.job(cpu=41.5, anon=4 * MB)
        job.start_many()
        job.settle()
    read = []
    monkeypatch.setattr(
        remainder, "read_totals", lambda job, proc: read.append(job) or CgroupReading()
    )
    job.start_many()
    job.sample(watched)
    assert bool(read) == (ranks or not watched)


def test_without_cgroups_a_late_title_and_a_new_child_show(host):
    host.stepd(20, "12.batch")
    host.add(21, parent=20, start=510, session=20)
    host.add(30, parent=1, start=600, uid=0, name="slurmstepd")
    host.add(31, parent=30, start=610, session=30)
    host.settle()
    host.stepd(30, "12.0", start=600)
    assert set(host.sample()) == {"12/batch.0", "12/0.0"}
    host.settle()
    host.add(32, parent=1, start=700, session=30, cpu=TICKS_PER_SECOND)
    host.start_many()
    usage = host.sample()["12/0.0"]
    assert (usage.processes, usage.cpu_time) == (2, 1)


def test_a_step_whose_cgroups_come_after_its_last_fork_shows(job):
    job.stepd(40, "12.1", start=700)
    job.stepd(41, "12.1", parent=40, start=LATER)
    job.start_many()
    job.sample()
    job.add(41, parent=40, start=LATER)
    job.part("step_1/user/task_0", pids=[41], cpu=2)
    job.set_clock(LATER + 10)
    assert job.sample()["12/1.0"].cpu_time == 2

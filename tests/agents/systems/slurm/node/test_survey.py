"""Slurm's tasks in fixture trees: v1 from recordings, v2 as Slurm's source lays it out."""

import json
import re
import shutil

import pytest

from drmon_agents.host.kernel.procfs import PAGE, TICKS_PER_SECOND, ProcFs
from drmon_agents.host.meters.remainder import READ_EVERY
from drmon_agents.systems.registry import find_node
from drmon_agents.systems.slurm.node.config import slurmd_options
from drmon_agents.systems.slurm.node.ranks import parse_listpids
from drmon_agents.systems.slurm.node.survey import SlurmNode
from drmon_bus.config.settings import HostSettings
from tests.harness.host.slurm_tree import (
    BOOT,
    MB,
    RECORDINGS,
    SCOPE,
    SlurmHost,
)
from tests.harness.host.trees import v2_cgroup, write
from tests.harness.processes import drmon


@pytest.fixture
def host(tmp_path):
    return SlurmHost(tmp_path)


def once(host):
    done = drmon("agent", "host", "--once", "--root", host.root)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    return result["machine"]["name"], {f"{t['jobId']}/{t['taskId']}": t for t in result["tasks"]}


def test_the_recorded_v1_node(host):
    host.replay("parallel/procs.node1.txt")
    files = {}
    for line in (RECORDINGS / "parallel/cgroup-v1-files.node1.txt").read_text().splitlines():
        path, _, text = line[1:].partition(":")
        files[path] = f"{files.get(path, '')}{text}\n"
    write(host.root, files)
    name, tasks = once(host)
    assert name == "node1"
    assert set(tasks) == {"1/batch.0", "2/batch.0", "2/2.0", *(f"2/1.{n}" for n in range(4))}
    rank = tasks["2/1.2"]
    assert (rank["source"], rank["role"], rank["cpuTime"]) == ("cgroup", "SLAVE", 0.340582)
    assert (rank["memoryLimit"], rank["startTime"]) == (800 * MB, BOOT + 111 / TICKS_PER_SECOND)
    assert (tasks["2/batch.0"]["role"], tasks["2/batch.0"]["processes"]) == ("MASTER", 5)
    assert tasks["2/2.0"]["processes"] == 3
    assert (rank["rank"], tasks["2/batch.0"]["rank"]) == (2, None)


@pytest.mark.parametrize(
    ("without", "source"),
    [
        ((), "cgroup"),
        (("cpuacct",), "cgroup"),
        (("cpuacct", "memory"), "proc"),
        (("cpuacct", "memory", "freezer"), "proc"),
    ],
)
def test_a_heterogeneous_component_has_its_own_id_and_global_ranks(host, without, source):
    host.replay("states/procs.node2.txt", without)
    tasks = host.sample()
    assert set(tasks) == {"17/batch.0", "19/0.1", "19/0.2"}
    assert [tasks[key].rank for key in ("17/batch.0", "19/0.1", "19/0.2")] == [None, 1, 2]
    assert {usage.source for usage in tasks.values()} == {source}
    assert tasks["19/0.2"].cpu_time == (7 / TICKS_PER_SECOND if without else 1)
    if source == "cgroup":
        assert [tasks[key].memory for key in ("19/0.1", "19/0.2")] == [282 * MB, 283 * MB]


@pytest.mark.parametrize(
    ("name", "environment", "rank"),
    [("solve", "SLURM_PROCID=6", 6), ("solve", "", None), ("orted", "SLURM_PROCID=6", None)],
)
def test_a_place_on_the_host_is_no_rank_and_nor_is_mpiruns_daemon(host, name, environment, rank):
    host.stepd(20, "12.0")
    host.add(21, parent=20, start=510, name=name)
    (host.root / "proc/21/environ").write_text(environment)
    assert [usage.rank for usage in host.sample().values()] == [rank]


def test_v1_memory_is_found_by_the_local_rank_beside_empty_global_folders(host):
    host.replay("parallel/procs.node2.txt")
    for line in (RECORDINGS / "parallel/cgroup-v1-tree.node2.txt").read_text().split():
        (host.root / line[1:]).mkdir(parents=True, exist_ok=True)
    tasks = host.sample()
    for environ in host.root.glob("proc/*/environ"):
        said = dict(re.findall(r"SLURM_(\w+)=(\d+)", environ.read_text()))
        if "STEP_ID" in said:
            usage = tasks[f"2/{said['STEP_ID']}.{said['PROCID']}"]
            assert usage.memory == int(said["TASK_PID"]) * MB
    assert len(tasks) == 9


@pytest.mark.parametrize("folder", ["job_12", "sEKNKTV3WPV500"])
def test_v2_by_job_id_and_by_sluid(host, folder):
    host.parallel_job(folder)
    name, tasks = once(host)
    assert name == "n07"
    assert {key: task["cpuTime"] for key, task in tasks.items()} == {
        "12/batch.0": 1,
        "12/0.4": 10,
        "12/0.5": 30,
    }
    expected = {
        "memory": 45 * MB,
        "peakMemory": 45 * MB,
        "cacheMemory": 900 * MB,
        "sharedMemory": 5 * MB,
        "swap": MB,
        "memoryLimit": 2000 * MB,
        "oomKills": 0,
        "readBytes": 34,
        "source": "cgroup",
    }
    assert {key: tasks["12/0.4"][key] for key in expected} == expected


def test_what_only_the_jobs_cgroup_shows_goes_to_one_task_once(host):
    host.parallel_job()
    host.sample()
    host.job(cpu=44.5, kills=3, throttled=2, shmem=105 * MB, cache=900 * MB)
    host.part("step_0/user/task_5", pids=[35], cpu=30, kills=1)
    for _ in range(2):
        tasks = host.sample()
        assert {key: (u.cpu_time, u.oom_kills, u.throttled_time) for key, u in tasks.items()} == {
            "12/batch.0": (4, 2, 2),
            "12/0.4": (10, 0, 0),
            "12/0.5": (30, 1, 0),
        }
        assert sum(usage.shared_memory for usage in tasks.values()) == 105 * MB
        host.restart()


def test_a_steps_last_seconds_go_to_its_ranks_and_not_again_after_a_restart(host):
    host.parallel_job()
    host.sample()
    host.end_step()
    host.job(cpu=45.5)
    assert host.sample()["12/batch.0"].cpu_time == 1
    assert [host.ended[t].cpu_time for t in ("0.4", "0.5")] == pytest.approx([11, 33], abs=0.01)
    host.restart()
    assert (host.sample()["12/batch.0"].cpu_time, host.ended) == (1, {})


def test_an_agent_that_lost_its_state_does_not_report_ended_steps_again(host):
    host.parallel_job()
    host.end_step()
    host.restart(state_lost=True)
    assert [host.sample()["12/batch.0"].cpu_time for _ in range(2)] == [1, 1]


def test_a_rank_that_ended_unseen_is_reported_once(host):
    host.parallel_job()
    host.remove(35)
    host.part("step_0/user/task_5", cpu=30)
    assert set(host.sample()) == {"12/batch.0", "12/0.4"}
    assert [(t.task_id, t.cpu_time, t.peak_memory) for t in host.ended.values()] == [
        ("0.5", 30, None)
    ]
    host.restart()
    assert (host.sample()["12/batch.0"].cpu_time, host.ended) == (1, {})


@pytest.mark.parametrize(
    ("ranks", "starts", "missed"),
    [((34, 35), False, [["0"]]), ((34, 35), True, []), ((35,), False, [])],
    ids=["too-quick", "yet-to-start", "spare-folder"],
)
def test_a_step_that_was_only_seen_empty_is_missed_once_it_has_gone(host, ranks, starts, missed):
    host.parallel_job()
    for pid in ranks:
        host.part(f"step_0/user/task_{pid - 30}", cpu=0.002)
    host.sample()
    assert not host.ended and not host.tasks.missed
    if starts:
        host.parallel_job()
        assert set(host.sample()) == {"12/batch.0", "12/0.4", "12/0.5"}
    host.end_step()
    host.sample()
    assert [record.step_ids for record in host.tasks.missed] == missed
    assert bool(host.ended) != bool(missed)
    host.sample()
    assert not host.tasks.missed


def test_the_start_time_survives_a_restart_and_a_step_of_the_clock(host):
    host.parallel_job()
    before = host.sample()
    write(host.root, {"proc/stat": f"btime {BOOT + 3600}"})
    host.restart()
    assert (host.sample(), host.ended) == (before, {})


def test_the_extern_step_is_idle_except_while_it_has_adopted_a_session(host):
    host.job(cpu=0.002)
    host.stepd(20, "12.extern stepmgr")
    host.add(21, parent=20, start=510, uid=0, name="sleep")
    host.part("step_extern/slurm", pids=[20])
    host.part("step_extern/user/task_special", pids=[21])
    host.part("step_extern/user", cpu=0.002, anon=MB)
    assert (host.sample(), host.tasks.idle_job_ids) == ({}, ["12"])
    host.add(40, parent=1, start=700, name="sleep", title="sleep\000100000000")
    host.part("step_extern/user/task_special", pids=[21, 40])
    host.part("step_extern/user", cpu=3, anon=9 * MB)
    usage = host.sample()["12/extern.0"]
    assert (usage.cpu_time, usage.memory, usage.processes) == (3, 9 * MB, 1)
    assert host.tasks.idle_job_ids == []
    host.part("step_extern/user/task_special", pids=[21])
    usage = host.sample()["12/extern.0"]
    assert (usage.cpu_time, usage.memory, usage.processes) == (3, 0, 0)
    assert host.tasks.idle_job_ids == ["12"]


def test_cgroups_with_no_process_are_an_idle_job_and_no_task(host):
    host.job(cpu=500)
    host.part("step_0/user/task_0", cpu=500)
    assert (host.sample(), host.ended, host.tasks.idle_job_ids) == ({}, {}, ["12"])


def test_no_name_title_or_folder_of_a_users_makes_a_task(host):
    host.parallel_job()
    host.stepd(70, "12.7", uid=1000)
    host.add(71, parent=70, start=700)
    host.stepd(72, "12.8] -A [x")
    host.add(73, parent=72, start=700)
    v2_cgroup(host.root / "sys/fs/cgroup/user.slice/slurmstepd.scope/job_9/step_0/user", pids=[71])
    host.part("step_0/user/task_4/job_9/step_0/user/task_0", pids=[73])
    tasks = host.sample()
    assert (set(tasks), tasks["12/0.4"].processes) == ({"12/batch.0", "12/0.4", "12/0.5"}, 2)


def test_a_task_that_has_yet_to_exec_is_no_stepd_and_no_task(host):
    host.stepd(20, "12.0")
    host.stepd(21, "12.0", parent=20, start=1000)
    assert (host.sample(), host.tasks.idle_job_ids) == ({}, ["12"])
    host.add(21, parent=20, start=1000)
    host.set_clock(1020)
    assert set(host.sample()) == {"12/0.0"}


def test_without_cgroups_orphans_and_reaped_ranks_count_once(host):
    host.stepd(20, "12.0")
    for pid in (21, 22):
        host.add(pid, parent=20, start=510, session=20, cpu=TICKS_PER_SECOND)
    host.add(23, parent=22, start=520, session=20, cpu=TICKS_PER_SECOND)
    host.add(24, parent=1, start=520, session=20, cpu=4 * TICKS_PER_SECOND)
    assert [usage.cpu_time for usage in host.sample().values()] == [5, 2]
    host.add(25, parent=21, start=530, session=20)
    host.add(23, parent=1, start=520, session=20, cpu=TICKS_PER_SECOND)
    host.set_clock(5000)
    assert [usage.cpu_time for usage in host.sample().values()] == [5, 2]
    for pid in (22, 23):
        host.remove(pid)
    host.add(20, parent=1, start=500, uid=0, name="slurmstepd", reaped=3 * TICKS_PER_SECOND)
    assert (host.sample()["12/0.0"].cpu_time, host.ended["0.1"].cpu_time) == (5, 3)


@pytest.mark.parametrize("watched", [{"12"}, ()])
def test_a_child_that_no_sample_saw_counts_within_a_few_samples(host, watched):
    host.stepd(20, "12.batch")
    host.add(21, parent=20, start=510, session=20, cpu=TICKS_PER_SECOND)
    host.sample(watched)
    host.add(20, parent=1, start=500, uid=0, name="slurmstepd", reaped=3 * TICKS_PER_SECOND)
    totals = [host.sample(watched)["12/batch.0"].cpu_time for _ in range(2 * READ_EVERY)]
    assert set(totals[READ_EVERY:]) == {4}


def test_a_slurmd_that_was_seen_and_has_gone(host):
    host.parallel_job()
    host.add(9, parent=1, start=9, uid=0, name="slurmd", title="slurmd\0-D\0-N\0gpu3")
    node = SlurmNode(HostSettings(), host.root)
    assert (node.machine_name(), node.survey().daemon_died) == ("gpu3", False)
    host.remove(9)
    assert node.survey().daemon_died


@pytest.mark.parametrize(
    ("nodes", "name"),
    [
        ("NodeName=DEFAULT CPUs=4\nNodeName=n[01-09]", "n07"),
        ("nodename=c[1-3],d \\\n NodeHostname=n[09,08,06],n07 # e", "d"),
        ("NodeName=r[1-2]c[1-2] NodeHostname=n[05-08].example", "r2c1"),
        ("NodeName=alone NodeHostname=localhost", "alone"),
    ],
)
def test_the_node_name_in_slurm_conf(host, nodes, name):
    write(host.root / "etc/slurm", {"slurm.conf": "Include nodes.conf", "nodes.conf": nodes})
    assert find_node(HostSettings(), host.root).machine_name() == name


def test_the_batch_system_that_runs_beats_one_that_is_only_installed(host):
    write(host.root, {"spool/n07/active_jobs/none": ""})
    settings = HostSettings(execd_spool="/spool")
    write(host.root, {"etc/slurm/slurm.conf": ""})
    assert not isinstance(find_node(settings, host.root), SlurmNode)
    host.add(9, parent=1, start=9, uid=0, name="slurmd")
    assert isinstance(find_node(settings, host.root), SlurmNode)


def test_listpids_names_the_first_process_of_each_rank():
    ranks = parse_listpids((RECORDINGS / "linuxproc/listpids.node1.txt").read_bytes())
    assert ranks == {108: 0, 104: 0, 105: 1, 106: 2, 109: 3, 55: 0, 46: 0}


@pytest.mark.parametrize("second", ["forked", "not forked"])
def test_a_step_that_is_half_launched_waits_for_its_other_ranks(tmp_path, second):
    def rank(number, start):
        host.add(101 + number, parent=100, start=start, uid=1000, name="work", cpu=5)
        (tmp_path / f"proc/{101 + number}/environ").write_text(f"SLURM_PROCID={number}")

    host, now = SlurmHost(tmp_path), 1000
    write(tmp_path, {"proc/uptime": "10.00 0"})
    host.stepd(100, "7.0", start=now - 60)
    rank(0, now - (50 if second == "forked" else 2))
    if second == "forked":
        host.add(102, parent=100, start=now - 50, uid=1000, name="slurmstepd")
    assert host.sample() == {}
    write(tmp_path, {"proc/uptime": "12.00 0"})
    rank(1, now - 50 if second == "forked" else now)
    assert {key: task.processes for key, task in host.sample().items()} == {"7/0.0": 1, "7/0.1": 1}


def test_a_step_that_is_launched_while_its_cgroups_are_listed_does_not_seem_to_end(host):
    def half_made(name):
        """The hierarchy that is listed first gets its folders just after that."""
        found = listing(name)
        if aside.exists():
            aside.rename(late)
            for stepd in stepds:
                (host.root / stepd.name).rename(stepd)
        return found

    host.replay("parallel/procs.node1.txt")
    late, aside = host.root / "sys/fs/cgroup/cpuacct/slurm_node1", host.root / "aside"
    late.rename(aside)
    stepds = [s.parent for s in host.root.glob("proc/*/stat") if "(slurmstepd)" in s.read_text()]
    for stepd in stepds:
        stepd.rename(host.root / stepd.name)
    host.restart()
    listing, host.node._tree.jobs = host.node._tree.jobs, half_made
    first = host.sample()
    assert first["1/batch.0"].cpu_time == 1
    assert (host.sample().keys(), host.ended) == (first.keys(), {})


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("-DZN gpu3", "gpu3"),
        ("-DZNgpu3 --conf Feature=x", "gpu3"),
        ("--systemd -Z --conf-server=ctl -vvN gpu3", "gpu3"),
        ("-L /var/log/Nodes -FNvidia -D", None),
        ("-F -N gpu3", "gpu3"),
    ],
)
def test_slurmds_options_as_getopt_reads_them(line, name):
    assert slurmd_options(["slurmd", *line.split()]).get("N") == name


def test_an_extern_step_with_no_sleep_takes_the_steps_that_no_survey_saw(host):
    """From 25.05."""
    host.job(cpu=0.002)
    host.stepd(20, "12.extern")
    host.part("step_extern/slurm", pids=[20])
    host.part("step_extern/user")
    assert (host.sample(), host.tasks.idle_job_ids) == ({}, ["12"])
    assert host.node.survey().tasks is host.node.survey().tasks
    host.job(cpu=600.002, memory_peak=90 * MB)
    usage = host.sample()["12/extern.0"]
    assert usage.cpu_time == usage.unattributed_cpu_time == pytest.approx(600, abs=0.01)
    assert "cpuTime" not in usage.floors and "readBytes" in usage.floors


def test_a_heterogeneous_steps_component_comes_from_its_socket(host):
    """From 26.05, neither its title nor its folder has it."""
    host.parallel_job("sEKNKTV3WPV500")
    write(host.root / "var/spool/slurmd", {"n07_12.0.1": "", "n07_12.4294967291": ""})
    assert {key: usage.step_id for key, usage in host.sample().items()} == {
        "12/batch.0": "batch",
        "12/0+1.4": "0+1",
        "12/0+1.5": "0+1",
    }


def test_further_folders_and_lines_cost_a_job_nothing(host):
    host.parallel_job()
    before = {key: (u.cpu_time, u.memory) for key, u in host.sample().items()}
    for folder in ("../system", "helpers", "step_0/plugins", "step_0/user/task_4/inner"):
        host.part(folder)
    for stat in (host.root / SCOPE).rglob("*.stat"):
        stat.write_text(f"first_of_all 7\n{stat.read_text()}anon_further 9\n")
    host.stepd(60, "12:namespace", start=1)
    host.state = {}
    host.restart()
    assert {key: (u.cpu_time, u.memory) for key, u in host.sample().items()} == before


def test_a_step_is_named_for_its_command_and_never_its_arguments(host):
    host.parallel_job()
    title = "/bin/sh\0./simulate-the-long-way\0--key=secret"
    host.add(34, parent=30, start=610, name="simulate-the-lo", title=title)
    names = {usage.step_id: usage.step_name for usage in host.sample().values()}
    assert names == {"batch": "batch", "0": "simulate-the-long-way"}


def test_the_jobs_mark_covers_a_step_that_no_survey_saw(host):
    def sample(pages, mark):
        host.job(cpu=pages / 1e5, anon=4 * MB, faults=pages, memory_peak=mark)
        return host.sample()["12/batch.0"]

    host.stepd(20, "12.batch")
    host.add(21, parent=20, start=510)
    host.part("step_batch/user/task_0", pids=[21], anon=4 * MB, faults=1024, memory_peak=5 * MB)
    sample(4 * MB // PAGE, 5 * MB)
    usage = sample(305 * MB // PAGE, 305 * MB)
    assert usage.peak_memory == 4 * MB
    assert (usage.job_peak_memory, usage.job_peak_ceiling) == (305 * MB, 305 * MB)


def test_a_job_whose_end_was_not_read_has_floors_and_no_ceiling(host):
    host.parallel_job()
    host.job(cpu=41.5, memory_peak=1000 * MB)
    assert host.sample()["12/batch.0"].job_peak_ceiling == 1000 * MB
    host.end_step()
    shutil.rmtree(host.root / SCOPE / "job_12")
    for pid in (20, 21):
        host.remove(pid)
    assert host.sample() == {} and len(host.ended) == 3
    for usage in host.ended.values():
        assert {"cpuTime", "peakMemory", "oomKills", "readBytes"} <= set(usage.floors)
        assert usage.job_peak_ceiling is None


def test_an_oom_kill_goes_to_its_step_where_ranks_share_a_cgroup(host):
    host.job()
    host.stepd(20, "12.batch")
    host.add(21, parent=20, start=510)
    host.part("step_batch/user/task_special", pids=[21])
    host.stepd(30, "12.0", start=600)
    for pid in (34, 35):
        host.add(pid, parent=30, start=610)
    host.part("step_0/user")
    host.part("step_0/user/task_special", pids=[34, 35])
    host.sample()
    host.job(kills=1)
    host.part("step_0/user", kills=1)
    for _ in range(2):
        assert {u.step_id for u in host.sample().values() if u.oom_kills} == {"0"}
        assert sum(u.oom_kills or 0 for u in host.sample().values()) == 1
        host.restart()


def test_in_a_burst_of_launches_no_step_is_shown_from_a_part_of_its_cgroups(host):
    def launch_another(name):
        """Each step's task gets its own folder just after the step was listed."""
        number = len(launched)
        host.part(f"step_{number}/user/task_special", pids=[200 + number])
        found = listing(name)
        host.stepd(100 + number, f"12.{number}")
        host.add(200 + number, parent=100 + number, start=510)
        host.part(f"step_{number}/user/task_special")
        host.part(f"step_{number}/user/task_0", pids=[200 + number])
        launched.append(number)
        return found

    host.job()
    host.restart()
    launched, listing, host.node._tree.jobs = [], host.node._tree.jobs, launch_another
    host.sample()
    host.node._tree.jobs = listing
    assert (len(host.sample()), host.ended) == (len(launched), {})


def v1_step(host, controller, path, pids=(), **files):
    folder = host.root / "sys/fs/cgroup" / controller / "slurm/uid_7/job_12"
    figures = {"memory.stat": "total_cache 0\ntotal_rss 4096\ntotal_shmem 0"}
    figures = figures if controller == "memory" else {"cpuacct.usage": 10**9}
    write(folder, {"cgroup.procs": "", **figures})
    write(folder / path, {"cgroup.procs": "\n".join(map(str, pids)), **figures, **files})


@pytest.mark.parametrize("hidden", [False, True], ids=["visible", "hidepid"])
def test_a_script_that_is_forked_during_a_survey_waits_for_its_cgroups(host, monkeypatch, hidden):
    monkeypatch.setattr(ProcFs, "hides_processes", lambda proc: hidden)
    (host.root / "sys/fs/cgroup/cpuacct").mkdir(parents=True)
    v1_step(host, "memory", "step_batch", pids=[20, 21])
    if not hidden:
        host.stepd(20, "12.batch")
    assert host.sample() == {}
    if not hidden:
        host.add(21, parent=20, start=510)
    for controller in ("memory", "cpuacct"):
        v1_step(host, controller, "step_batch/task_0", pids=[21])
    assert (host.sample()["12/batch.0"].cpu_time, host.ended) == (1, {})


@pytest.mark.parametrize("step", ["batch", "0"])
def test_what_is_left_of_a_steps_cgroups_while_they_are_removed_is_no_task(host, step):
    """The step's process shows until it has been reaped, and in a listing for longer."""
    host.stepd(20, f"12.{step}")
    host.add(21, parent=20, start=510)
    for controller in ("memory", "cpuacct"):
        v1_step(host, controller, f"step_{step}/task_0", pids=[21])
    assert set(host.sample()) == {f"12/{step}.0"}
    ends = []
    for controller in ("cpuacct", "memory"):
        shutil.rmtree(host.root / "sys/fs/cgroup" / controller / "slurm/uid_7/job_12")
        for _ in range(2):
            assert host.sample() == {} and not host.tasks.missed
            ends += host.ended
    assert ends == [f"{step}.0"]


def test_a_kill_on_the_host_is_doubted_when_a_step_turns_out_to_have_been_missed(host):
    host.stepd(20, "12.batch", start=5000)
    host.add(21, parent=20, start=5010)
    write(host.root, {"proc/vmstat": "nr_free_pages 1\noom_kill 3"})
    for controller in ("memory", "cpuacct"):
        v1_step(host, controller, "step_batch/task_0", [21], **{"memory.oom_control": "oom_kill 0"})
    host.restart()
    host.table.refresh()
    host.set_clock(5020)
    assert "oomKills" not in host.sample(watched={"12"})["12/batch.0"].floors
    write(host.root, {"proc/vmstat": "nr_free_pages 1\noom_kill 4"})
    assert "oomKills" not in host.sample(watched={"12"})["12/batch.0"].floors
    assert "oomKills" in host.sample(watched={"12"}, missed={"12": ["0"]})["12/batch.0"].floors


def test_cpu_time_from_before_a_first_start_stays_a_floor_to_the_end(host):
    host.parallel_job()
    host.end_step()
    host.restart(state_lost=True)
    assert "cpuTime" in host.sample()["12/batch.0"].floors
    shutil.rmtree(host.root / SCOPE / "job_12/step_batch")
    host.sample()
    assert "cpuTime" in host.ended["batch.0"].floors


def test_a_kill_at_the_jobs_limit_shows_that_it_held_that_much(host):
    def sample(held, **figures):
        host.job(cpu=1, memory_max=200 * MB, memory_peak=200 * MB, faults=held // PAGE, **figures)
        return host.sample()["12/batch.0"]

    host.stepd(20, "12.batch")
    host.add(21, parent=20, start=510)
    host.part("step_batch/user/task_0", pids=[21], anon=4 * MB)
    assert sample(4 * MB, anon=4 * MB, cache=196 * MB).job_peak_memory == 4 * MB
    assert sample(900 * MB, anon=4 * MB, kills=1).job_peak_memory == 200 * MB


def test_a_step_that_starts_just_after_the_listing_is_not_taken_to_have_no_cgroups(host):
    def launch_one(name):
        found = listing(name)
        host.node._tree.jobs = listing
        host.stepd(40, "12.1")
        host.add(41, parent=40, start=510)
        write(
            host.root, {"proc/40/cgroup": "0::/system.slice/slurmstepd.scope/job_12/step_1/slurm"}
        )
        host.part("step_1/user/task_0", pids=[41])
        return found

    host.parallel_job()
    # With more steps than slurmstepds, the processes are listed again.
    host.part("step_9/user")
    host.restart()
    listing, host.node._tree.jobs = host.node._tree.jobs, launch_one
    host.sample()
    assert (host.sample()["12/1.0"].source, host.ended) == ("cgroup", {})

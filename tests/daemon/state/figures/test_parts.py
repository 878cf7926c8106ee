"""A task that holds mpirun's ranks counts whole, and shows in parts."""

import pytest
from msgspec.structs import replace

from drmon_schemas.enums import Scope
from drmon_schemas.reports import PartEnded, TaskEnded
from tests.harness.daemon.bench import Bench, host
from tests.harness.reports import T0, ended, line, running, task

START = T0 + 10.5
WHOLES = {"node1": "master", "node2": "1.node2"}


@pytest.fixture
def bench():
    bench = Bench()
    bench.send(running(on={"node1": 2, "node2": 2}))
    return bench


def usage(task_id, on, start, cpu, **fields):
    usual = {"memory": 100 * cpu, "read_bytes": cpu, "written_bytes": 0, "floors": ()}
    return task("1", task_id, on, start, cpu, **usual | fields)


def rank(on, number, cpu=10, start=START + 1, launch="mpi", **fields):
    name = f"{WHOLES[on]}/{launch}.{number}"
    return usage(name, on, start, cpu, rank=number, part_of=WHOLES[on], step_id=launch, **fields)


def holding(on, *ranks, start=START, **fields):
    """As a host sends it. The launcher has used a second."""
    name, cpu = WHOLES[on], 1 + sum(each.cpu_time for each in ranks)
    rest = usage(name, on, start, 1, part_of=name, finish_time=fields.get("finish_time"))
    return [usage(name, on, start, cpu, **fields), rest, *ranks]


def shown(bench, *fields):
    return [tuple(getattr(each, name) for name in fields) for each in bench.job().tasks]


def test_parts_change_nothing_but_the_tasks():
    def play(with_parts):
        bench, seen = Bench(), []
        bench.send(running(on={"node1": 2, "node2": 2}))
        for cpu, finish in ((10, None), (20, None), (30, T0 + 50)):
            bench.wait(10)
            for on, numbers in (("node1", (0, 1)), ("node2", (2, 3))):
                ranks = [rank(on, n, cpu, finish_time=finish) for n in numbers]
                tasks = holding(on, *ranks, finish_time=finish, step_id=on)
                tasks = tasks if with_parts else tasks[:1]
                if finish:
                    bench.send(*map(PartEnded, tasks[1:]), TaskEnded(tasks[0]), sender=host(on))
                else:
                    bench.sample(*tasks)
            seen += [replace(bench.job(), tasks=[]), bench.cluster.host("node1").cpu_seconds]
        bench.send(line("1", "1.node2", "node2", cpu=61.25), ended(cpu=61, scope=Scope.TASK))
        return bench, [*seen, replace(bench.job(), tasks=[]), bench.events()]

    (bench, seen), (_, expected) = play(True), play(False)
    assert seen == expected
    assert bench.job().cpu_time == 122.25
    assert [cpu for (cpu,) in shown(bench, "cpu_time")] == [1, 30, 30] * 2


def test_each_part_has_its_own_figures_and_pace(bench):
    for cpu in (10, 20):
        bench.wait(10)
        ranks = rank("node1", 10, 5, oom_kills=1), rank("node1", 9, cpu)
        bench.sample(*holding("node1", *ranks, oom_kills=1, memory_limit=9000))
    assert shown(bench, "task_id", "rank", "cpu_time", "cpu_rate", "memory", "oom_kills") == [
        ("master", None, 1, 0, 100, 0),
        ("master/mpi.9", 9, 20, 1, 2000, None),
        ("master/mpi.10", 10, 5, 0, 500, 1),
    ]
    assert set(shown(bench, "memory_limit", "part_of")) == {(9000, "master")}


def test_a_rank_is_stale_once_its_host_leaves_it_out_and_over_with_its_task(bench):
    bench.sample(*holding("node1", rank("node1", 0), rank("node1", 1)))
    bench.wait(10)
    bench.sample(*holding("node1", rank("node1", 0)))
    assert shown(bench, "rank", "stale") == [(None, False), (0, False), (1, True)]
    bench.send(ended(cpu=21))
    assert set(shown(bench, "memory", "cpu_rate")) == {(None, None)}
    assert all("cpuTime" in floors for (floors,) in shown(bench, "floors"))


@pytest.mark.parametrize(
    ("second", "names"),
    [
        ({"start": START + 60}, ["mpirun", "mpirun2", "mpirun", "mpirun2"]),
        ({"start": START + 1.1}, ["mpirun", "mpirun2", "mpirun3", "mpirun4"]),
    ],
    ids=["later", "at once, so that they cannot be paired"],
)
def test_one_mpirun_has_one_step_id_on_all_hosts(bench, second, names):
    bench.wait(70)
    bench.sample(*holding("node1", rank("node1", 0), rank("node1", 0, launch="mpi2", **second)))
    late = rank("node2", 1, start=second["start"] + 1, launch="mpi2")
    bench.sample(*holding("node2", rank("node2", 1, start=START + 2), late))
    assert [name for name, number in shown(bench, "step_id", "rank") if number is not None] == names


def test_ranks_stay_in_the_attempt_of_their_task(bench):
    bench.sample(*holding("node1", rank("node1", 0, 10)))
    bench.wait(90)
    bench.send(running(at=T0 + 100, on={"node1": 2, "node2": 2}))
    bench.sample(*holding("node1", rank("node1", 0, 3, T0 + 102), start=T0 + 101))
    assert shown(bench, "attempt", "cpu_time") == [(1, 1), (1, 10), (2, 1), (2, 3)]


def test_parts_from_a_host_that_is_not_the_jobs_show_nowhere():
    bench = Bench()
    bench.send(running(on={"node1": 2}))
    bench.sample(*holding("node2", rank("node2", 0)))
    assert (bench.job().tasks, bench.job().cpu_time) == ([], None)

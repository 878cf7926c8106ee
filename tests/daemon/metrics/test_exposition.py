"""/metrics of a real daemon, as promtool and Prometheus read it."""

import re
import subprocess
from itertools import groupby

import pytest
from msgspec.structs import replace

from drmon_daemon.metrics.families import FAMILIES
from drmon_daemon.metrics.scrape import Health, Scrape, ScrapeCache
from drmon_schemas.activity import Strays
from drmon_schemas.enums import CpuArchitecture, JobState, OperatingSystem, Origin, Role
from drmon_schemas.jobs import Origins
from drmon_schemas.reports import MachineChanged, QueueChanged, ReservationChanged
from drmon_schemas.resources import Limits, MachineInfo, QueueInfo, ReservationInfo, SlotInfo
from tests.harness.daemon.bench import Bench
from tests.harness.daemon.scraping import exposition, sample_lines, scrape
from tests.harness.reports import T0, ended, running, shares, task, waiting
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import need, wait_for

AWKWARD = 'a"b\\c\n# {d="e"} 1\r\0\u2028名'
#: Their values or labels differ from run to run.
VARYING = re.compile(
    r'drmon_(build_info|\w+_last_\w+|\w+_slot_seconds|events_unpub|job_wallclock_seconds\S+"1")'
)
#: Buckets that only repeat the one before.
LONG_TIMES = re.compile(r'le="(\d{3}|\d\.\d+e)')

EXPECTED = r"""
drmon_jobs{queue="all.q",state="QUEUED"} 5.0
drmon_jobs{queue="all.q",state="QUEUED_HELD"} 0.0
drmon_jobs{queue="all.q",state="RUNNING"} 1.0
drmon_jobs{queue="all.q",state="SUSPENDED"} 0.0
drmon_jobs{queue="all.q",state="REQUEUED"} 0.0
drmon_jobs{queue="all.q",state="REQUEUED_HELD"} 0.0
drmon_job_info{array_job_id="",job_id="1",name="work",owner="alice",queue="all.q",reservation_id="7"} 1.0
drmon_job_info{array_job_id="",job_id="2",name="work",owner="alice",queue="all.q",reservation_id=""} 1.0
drmon_job_state{job_id="1",state="RUNNING"} 1.0
drmon_job_state{job_id="2",state="FAILED"} 1.0
drmon_job_cpu_seconds_total{job_id="1"} 30.0
drmon_job_cpu_seconds_total{job_id="2"} 7.0
drmon_job_memory_bytes{job_id="1"} 950.0
drmon_job_peak_memory_bytes{job_id="1"} 950.0
drmon_job_virtual_memory_bytes{job_id="1"} 2100.0
drmon_job_read_bytes_total{job_id="1"} 11.0
drmon_job_written_bytes_total{job_id="1"} 12.0
drmon_job_processes{job_id="1"} 4.0
drmon_job_slots{job_id="1"} 3.0
drmon_job_slots{job_id="2"} 1.0
drmon_job_machine_slots{job_id="1",machine="node1"} 2.0
drmon_job_machine_slots{job_id="1",machine="node2"} 1.0
drmon_job_wallclock_seconds{job_id="2"} 39.0
drmon_job_wallclock_remaining_seconds{job_id="1"} 0.0
drmon_job_memory_limit_bytes{job_id="1"} 1000.0
drmon_job_virtual_memory_limit_bytes{job_id="1"} 4000.0
drmon_job_cpu_efficiency_ratio{job_id="2"} 0.1795
drmon_job_exit_status{job_id="2"} 3.0
drmon_job_floor{figure="cpuTime",job_id="1"} 1.0
drmon_job_floor{figure="peakMemory",job_id="1"} 1.0
drmon_job_floor{figure="readBytes",job_id="1"} 1.0
drmon_job_floor{figure="writtenBytes",job_id="1"} 1.0
drmon_job_partial{job_id="1"} 1.0
drmon_task_cpu_seconds_total{job_id="1",machine="node1",task="master"} 10.0
drmon_task_cpu_seconds_total{job_id="1",machine="node1",task="1.node1"} 20.0
drmon_task_memory_bytes{job_id="1",machine="node1",task="master"} 50.0
drmon_task_memory_bytes{job_id="1",machine="node1",task="1.node1"} 900.0
drmon_owner_jobs{owner="alice",state="RUNNING"} 1.0
drmon_owner_jobs{owner="bob",state="QUEUED"} 5.0
drmon_owner_slots_used{owner="alice",queue="all.q"} 3.0
drmon_owner_memory_bytes{owner="alice",queue="all.q"} 950.0
drmon_owner_unmeasured_slots{owner="alice",queue="all.q"} 3.0
drmon_owner_planned_memory_bytes{owner="alice",queue="all.q"} 1000.0
drmon_owner_cpu_seconds_total{owner="alice",queue="all.q"} 37.0
drmon_owner_jobs_ended_total{owner="alice",queue="all.q",state="DONE"} 0.0
drmon_owner_jobs_ended_total{owner="alice",queue="all.q",state="FAILED"} 1.0
drmon_owner_jobs_undetermined_total{owner="alice",queue="all.q"} 0.0
drmon_owner_wait_seconds_count{owner="alice",queue="all.q"} 2.0
drmon_owner_wait_seconds_sum{owner="alice",queue="all.q"} 21.0
drmon_owner_run_seconds_count{owner="alice",queue="all.q"} 1.0
drmon_owner_run_seconds_sum{owner="alice",queue="all.q"} 39.0
drmon_queue_wait_seconds_bucket{le="10.0",queue="all.q"} 1.0
drmon_queue_wait_seconds_bucket{le="30.0",queue="all.q"} 2.0
drmon_queue_wait_seconds_bucket{le="60.0",queue="all.q"} 2.0
drmon_queue_wait_seconds_bucket{le="+Inf",queue="all.q"} 2.0
drmon_queue_wait_seconds_count{queue="all.q"} 2.0
drmon_queue_wait_seconds_sum{queue="all.q"} 21.0
drmon_queue_run_seconds_bucket{le="10.0",queue="all.q"} 0.0
drmon_queue_run_seconds_bucket{le="30.0",queue="all.q"} 0.0
drmon_queue_run_seconds_bucket{le="60.0",queue="all.q"} 1.0
drmon_queue_run_seconds_bucket{le="+Inf",queue="all.q"} 1.0
drmon_queue_run_seconds_count{queue="all.q"} 1.0
drmon_queue_run_seconds_sum{queue="all.q"} 39.0
drmon_account_jobs{account="",project="",state="QUEUED"} 5.0
drmon_account_jobs{account="",project="",state="RUNNING"} 1.0
drmon_account_slots_used{account="",project=""} 3.0
drmon_account_cpu_seconds_total{account="",project=""} 37.0
drmon_account_jobs_ended_total{account="",project="",state="DONE"} 0.0
drmon_account_jobs_ended_total{account="",project="",state="FAILED"} 1.0
drmon_machine_info{arch="X64",machine="node1",os="LINUX"} 1.0
drmon_machine_info{arch="",machine="node2",os=""} 1.0
drmon_machine_sockets{machine="node1"} 2.0
drmon_machine_cores_per_socket{machine="node1"} 4.0
drmon_machine_threads_per_core{machine="node1"} 2.0
drmon_machine_threads_per_core{machine="node2"} 1.0
drmon_machine_slots{machine="node1"} 8.0
drmon_machine_slots_used{machine="node1"} 2.0
drmon_machine_slots_used{machine="node2"} 1.0
drmon_machine_available{machine="node1"} 1.0
drmon_machine_load1{machine="node1"} 1.5
drmon_machine_physical_memory_bytes{machine="node1"} 4096.0
drmon_machine_virtual_memory_bytes{machine="node1"} 8192.0
drmon_machine_agent_up{machine="node1"} 1.0
drmon_machine_agent_up{machine="node2"} 0.0
drmon_machine_known_to_scheduler{machine="node1"} 1.0
drmon_machine_known_to_scheduler{machine="node2"} 1.0
drmon_machine_job_cpu_seconds_total{machine="node1"} 30.0
drmon_machine_job_memory_bytes{machine="node1"} 950.0
drmon_machine_memory_used_bytes{machine="node1"} 3000.0
drmon_machine_memory_allocated_bytes{machine="node1"} 1024.0
drmon_machine_stray_processes{machine="node1"} 3.0
drmon_machine_stray_cpus{machine="node1"} 1.5
drmon_queue_slots{queue="all.q"} 12.0
drmon_queue_slots_used{queue="all.q"} 3.0
drmon_reservation_info{name="",owner="alice",reservation_id="7"} 1.0
drmon_reservation_slots_reserved{machine="node1",reservation_id="7"} 4.0
drmon_reservation_slots_reserved{machine="node2",reservation_id="7"} 2.0
drmon_reservation_slots_used{machine="node1",reservation_id="7"} 2.0
drmon_reservation_slots_used{machine="node2",reservation_id="7"} 1.0
drmon_reservation_jobs{reservation_id="7"} 1.0
drmon_reservation_start_timestamp_seconds{reservation_id="7"} 1.7e+09
drmon_scheduler_stale{scheduler="head"} 0.0
drmon_scheduler_restricted{scheduler="head"} 0.0
drmon_broker_connected 1.0
drmon_events_total 3.0
drmon_unnamed_jobs 0.0
drmon_unnamed_jobs_forgotten_total 0.0
drmon_messages_received_total{channel="machine"} 1.0
drmon_messages_received_total{channel="status"} 1.0
drmon_messages_received_total{channel="usage"} 1.0
drmon_messages_received_total{channel="records"} 1.0
drmon_messages_dropped_total{reason="invalid"} 0.0
drmon_messages_dropped_total{reason="limit"} 0.0
drmon_messages_dropped_total{reason="overload"} 0.0
drmon_messages_dropped_total{reason="replaced"} 0.0
drmon_messages_dropped_total{reason="standby"} 0.0
drmon_messages_dropped_total{reason="denied"} 0.0
drmon_records_lost_total{reason="invalid"} 0.0
drmon_records_lost_total{reason="limit"} 0.0
drmon_records_lost_total{reason="foreign"} 0.0
drmon_records_lost_total{reason="gap"} 0.0
drmon_series_dropped{kind="task"} 0.0
drmon_series_dropped{kind="job"} 0.0
"""  # noqa: E501


@pytest.fixture(scope="module")
def cluster(shared):
    """Of node2 only the name is known, and it has no agent."""
    reservation = ReservationInfo(
        reservation_id="7",
        owner="alice",
        reserved_start_time=T0,
        reserved_machines=shares(node1=4, node2=2),
    )
    limits = Limits(memory_limit=1000, virtual_memory_limit=4000, wallclock_limit=60)
    Scheduler(shared).send(
        MachineChanged(MachineInfo(name="node1", slots=8, available=True, memory_allocated=1024)),
        MachineChanged(MachineInfo(name="node2")),
        QueueChanged(QueueInfo(name="all.q", slots=12, slots_used=3)),
        ReservationChanged(reservation),
        running("1", on={"node1": 2, "node2": 1}, reservation_id="7", enforced=limits),
        ended("2", 3, cpu=7),
        waiting("3", job_owner="bob", queue_name="all.q", array_remainder=True, task_count=5),
    )
    host = Host(shared)
    host.machine(
        sockets=2,
        cores_per_socket=4,
        threads_per_core=2,
        slots=16,
        phys_memory=4096,
        virt_memory=8192,
        machine_os=OperatingSystem.LINUX,
        machine_arch=CpuArchitecture.X64,
    )
    more = {"virtual_memory": 2000, "read_bytes": 11, "written_bytes": 12, "processes": 3}
    first = task("1", cpu=10, memory=50, virtual_memory=100, processes=1)
    tasks = first, task("1", "1.node1", cpu=20, memory=900, **more)
    strays = [
        Strays(owner="bob", processes=2, cpus=1, memory=9),
        Strays(owner="eve", processes=1, cpus=0.5),
    ]
    host.sample(*tasks, loads={"node1": 1.5}, memory_used=3000, strays=strays)
    shared.job("1", cpuTime=30)
    return shared


def promtool(site):
    command = [need("promtool", "prometheus"), "check", "metrics"]
    done = subprocess.run(command, input=exposition(site).encode(), capture_output=True, timeout=30)
    return done.returncode, done.stdout + done.stderr


def starting(values, *prefixes):
    return {series: value for series, value in values.items() if series.startswith(prefixes)}


def by_family(lines):
    """A family's lines must stand together, in any order."""
    families = groupby(lines, lambda line: re.match(r"\w+", line)[0])
    return [sorted(line.removesuffix(".0") for line in own) for _, own in families]


def test_a_small_cluster(cluster):
    lines = [line for line in sample_lines(cluster) if not VARYING.match(line)]
    lines = [line for line in lines if not LONG_TIMES.search(line)]
    expected = EXPECTED.strip().split("\n")
    assert by_family(lines) == by_family(expected)


def test_promtool_finds_nothing(cluster):
    assert promtool(cluster) == (0, b"")


def test_a_users_text_reaches_prometheus_unchanged(site):
    site.start_broker()
    site.start_daemon()
    site.start_prometheus()
    texts = {"job_owner": AWKWARD, "job_name": AWKWARD, "queue_name": AWKWARD}
    Scheduler(site).send(running(AWKWARD, **texts))
    found = wait_for(lambda: site.promql("drmon_job_info", "job_id", "owner", "name", "queue"))
    assert found == {(AWKWARD,) * 4: 1}
    assert promtool(site) == (0, b"")


def test_unknown_use_has_no_sample(site):
    def use():
        names = (series.partition("{")[0].removeprefix("drmon_") for series in scrape(site))
        return {name for name in names if re.search("cpu|memory|load|job_stale", name)}

    totals = {"job_cpu_seconds_total", "owner_cpu_seconds_total", "machine_job_cpu_seconds_total"}
    totals.add("account_cpu_seconds_total")
    present = {"job_memory_bytes", "owner_memory_bytes", "machine_job_memory_bytes"}
    site.start_broker()
    site.start_daemon()
    Scheduler(site).send(running("1"))
    site.job("1")
    assert use() == set()

    host = Host(site)
    host.sample(task("1", cpu=1))
    site.job("1", cpuTime=1)
    present.add("job_cpu_efficiency_ratio")
    assert use() == totals | {"job_cpu_efficiency_ratio"}

    host.sample(task("1", cpu=2, memory=5), loads={"node1": 1})
    site.job("1", cpuTime=2)
    assert use() == totals | present | {"job_peak_memory_bytes", "machine_load1"}

    host.status(online=False)
    site.job("1", stale=True)
    assert use() == totals | {"job_peak_memory_bytes", "job_stale"}


def test_parts_with_the_same_labels_add_up_and_every_unfinished_job_counts(site):
    site.start_broker()
    site.start_daemon()
    twice = [SlotInfo("node1", 2), SlotInfo("node1", 3)]
    Scheduler(site).send(
        ReservationChanged(ReservationInfo(reservation_id="7", reserved_machines=twice)),
        running("1", on={"node1": 2}),
        waiting("2", JobState.UNDETERMINED),
    )
    master = task("1", cpu=1)
    Host(site).sample(master, replace(master, role=Role.SLAVE, start_time=T0 + 20, cpu_time=2))
    site.job("1", cpuTime=3)
    values = scrape(site)
    assert starting(values, "drmon_task_cpu", "drmon_reservation_slots_reserved") == {
        'drmon_task_cpu_seconds_total{job_id="1",machine="node1",task="master"}': 3,
        'drmon_reservation_slots_reserved{machine="node1",reservation_id="7"}': 5,
    }
    assert sum(starting(values, "drmon_jobs{").values()) == 2


#: The series of each job in the next test. A new job metric may add one.
JOB_SERIES = 11


@pytest.mark.parametrize(
    ("budget", "with_jobs", "with_tasks"),
    [
        (3 * JOB_SERIES + 12, "123", "123"),
        (3 * JOB_SERIES + 11, "123", "12"),
        (3 * JOB_SERIES, "123", ""),
        (3 * JOB_SERIES - 1, "12", ""),
        (0, "", ""),
    ],
)
def test_the_budget_drops_tasks_and_then_jobs_whole(site, budget, with_jobs, with_tasks):
    def ids(prefix):
        return re.findall(r'\bjob_id="(\d)"', "".join(starting(values, prefix)))

    site.start_broker()
    site.start_daemon("--series-budget", budget)
    Scheduler(site).send(*(running(job, on={"node1": 2}) for job in "123"))
    Host(site).sample(*(task(job, name, cpu=1, memory=1) for job in "123" for name in "ab"))
    site.job("3", cpuTime=2)
    values = scrape(site)
    assert sorted(ids("drmon_job_")) == sorted(with_jobs * JOB_SERIES), "see JOB_SERIES"
    assert sorted(ids("drmon_task_")) == sorted(with_tasks * 4)
    assert starting(values, "drmon_series_dropped", "drmon_owner_cpu") == {
        'drmon_series_dropped{kind="job"}': JOB_SERIES * (3 - len(with_jobs)),
        'drmon_series_dropped{kind="task"}': 4 * (3 - len(with_tasks)),
        'drmon_owner_cpu_seconds_total{owner="alice",queue="all.q"}': 6,
    }


def test_an_outboxs_backlog_is_known_only_while_its_agent_reports(site):
    def backlogs():
        return starting(scrape(site), "drmon_outbox_records")

    site.start_broker()
    site.start_daemon()
    host, scheduler = Host(site), Scheduler(site)
    host.sample(backlog=7)
    scheduler.status(poll_ok=True, interval=3600, backlog=900)
    expected = {
        'drmon_outbox_records{agent="node1",kind="host"}': 7,
        'drmon_outbox_records{agent="head",kind="scheduler"}': 900,
    }
    wait_for(lambda: backlogs() == expected)
    host.status(online=False)
    scheduler.status(online=False)
    wait_for(lambda: backlogs() == {})


def test_waste_is_of_the_last_whole_step_and_only_of_what_is_known():
    def shown(prefix):
        reading = Scrape(bench.cluster, Health(0, True, 0, {}, {}), bench.now, ScrapeCache())
        list(reading.read())
        return {
            family.name.removeprefix(prefix): values
            for family in FAMILIES
            if family.name.startswith(prefix)
            if (values := [value for _, value in family.samples(reading) if value is not None])
        }

    bench, start = Bench(), T0 + 20
    plan = {"planned_memory": 1000, "origins": Origins(planned_memory=Origin.EQUALS_DEFAULT)}
    bench.send(running("1", start, {"node1": 4}, **plan), running("2", start, {"node2": 2}, **plan))
    # It idles for a minute, and then keeps three CPUs busy for as long.
    for second in range(0, 121, 10):
        bench.wait(start + second - bench.now)
        held = dict.fromkeys(("memory", "job_peak_memory", "job_peak_ceiling"), 300)
        bench.sample(task("1", start=start, cpu=3 * max(0, second - 60), **held))
    expected = {
        "idle_slots": [1],
        "unmeasured_slots": [2],
        "planned_memory_bytes": [2000],
        "unused_memory_bytes": [700],
        "default_limit_jobs": [0, 2],
    }
    assert expected.items() <= shown("drmon_owner_").items()
    jobs = shown("drmon_job_")
    assert (jobs["cpu_efficiency_ratio"], jobs["memory_efficiency_ratio"]) == ([0.375], [0.3])

    bench.wait(60)
    owner = shown("drmon_owner_")
    assert owner["unmeasured_slots"] == [6]
    assert not {"idle_slots", "unused_memory_bytes", "idle_gpus"} & owner.keys()
    assert not [name for name in shown("drmon_job_") if "efficiency" in name]

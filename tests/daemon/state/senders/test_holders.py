"""Who may end and charge a job, and how one agent takes over from another."""

import pytest

from drmon_daemon.state.senders.holders import RECLAIM_TIME
from drmon_daemon.state.senders.ownership import FORGET_AFTER
from drmon_schemas import reports
from drmon_schemas.delivery import Batch, Sample, Status
from drmon_schemas.enums import Scope, SubState
from drmon_schemas.reports import JobChanged, JobGone, ListingEnded, ListingStarted
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo
from drmon_schemas.topics import Kind, Sender
from tests.harness.arrays import remainder
from tests.harness.daemon.bench import SCHEDULER, Bench, host
from tests.harness.reports import T0, ended, line, report, running, task, task_ended, waiting

PART = ListingStarted(), ListingEnded(exclusive=False)


class Agent:
    """A scheduler agent that, like a real one, keeps its records until a receipt covers them."""

    def __init__(self, bench, name, stream="other"):
        self.sender = Sender(Kind.SCHEDULER, name) if isinstance(name, str) else name
        self.bench, self.stream, self.confirmed, self.outbox = bench, stream, 0, []

    def status(self, online=True, **fields):
        status = Status(online=online, stream=self.stream, backlog=len(self.outbox), **fields)
        return self.bench.fold.status(self.sender, status, self.bench.now, retained=False)

    def poll(self):
        return self.status(poll_ok=True, interval=10)

    def send(self, *records):
        self.outbox += records
        first, now = self.confirmed + 1, self.bench.now
        batch = Batch(stream=self.stream, first=first, time=now, records=self.outbox)
        receipt = self.bench.fold.batch(self.sender, batch, self.outbox, now)
        del self.outbox[: max(0, receipt.through - self.confirmed)]
        self.confirmed = max(self.confirmed, receipt.through)
        return receipt

    def sample(self, *tasks):
        now = self.bench.now
        sample = Sample(
            stream=self.stream, sequence=int(now), time=now, interval=10, tasks=list(tasks)
        )
        return self.bench.fold.sample(self.sender, sample, now)


def furnish(bench):
    bench.send(
        running("1"),
        ended("done", cpu=5),
        remainder("1-4"),
        reports.MachineChanged(MachineInfo(name="node1", slots=4)),
        reports.QueueChanged(QueueInfo(name="all.q")),
        reports.ReservationChanged(ReservationInfo(reservation_id="r")),
    )


def everything(bench):
    cluster = bench.cluster
    jobs = [bench.job(job.job_id) for job in cluster.jobs.values()]
    return repr((jobs, cluster.hosts, cluster.queues, cluster.reservations))


ARRAY = remainder("1-4").job.job_id
MEDDLING = {
    "state": [waiting("1")],
    "gone": [JobGone(job_id="1", cause=SubState.CANCELLED)],
    "end": [ended("1", cpu=3.6e7)],
    "part": [line("1", "1.node1", cpu=3.6e7)],
    "step": [line("1", "0", scope=Scope.STEP, cpu=3.6e7)],
    "task": [task_ended("1", cpu=3.6e7)],
    "other owner": [running("1", job_owner="mallory")],
    "ended job": [ended("done", cpu=3.6e7)],
    "reused id": [waiting("done", submission_time=T0 + 999)],
    "cancelled tasks": [reports.TasksCancelled(array_job_id=ARRAY, task_ids="1-2")],
    "array task": [running("x", array_job_id=ARRAY, array_task_id=1)],
    "listing": [ListingStarted(), ListingEnded()],
    "machine": [reports.MachineChanged(MachineInfo(name="node1")), reports.MachineGone("node1")],
    "queue": [reports.QueueChanged(QueueInfo(name="all.q", slots=9)), reports.QueueGone("all.q")],
    "reservation": [
        reports.ReservationChanged(ReservationInfo(reservation_id="r", owner="mallory")),
        reports.ReservationGone("r"),
    ],
}


@pytest.mark.parametrize("kind", MEDDLING)
@pytest.mark.parametrize("beside", ["exclusive", "shared", "shared and listed"])
def test_another_scheduler_agent_changes_nothing_that_a_live_one_named(bench, kind, beside):
    if beside != "exclusive":
        bench.send(*PART)
    furnish(bench)
    other = Agent(bench, "made-up")
    other.poll()
    if beside == "shared and listed":
        other.send(*PART)
    before = everything(bench)
    other.send(*MEDDLING[kind])
    other.sample(task("1", cpu=3.6e7))
    assert everything(bench) == before
    assert bench.cluster.losses["standby" if beside == "exclusive" else "foreign"]
    assert any("schedulers/made-up" in notice for notice in bench.cluster.changes.notices)
    if beside == "shared and listed":
        assert not other.outbox


def test_agents_for_parts_of_a_cluster_each_have_their_own_jobs(bench):
    bench.send(*PART, running("1"))
    other = Agent(bench, "second")
    other.poll()
    other.send(ListingStarted(), running("2"), ListingEnded(exclusive=False), ended("2"))
    assert [bench.job(n).job_state for n in "12"] == ["RUNNING", "DONE"]
    other.send(line("3", "1.node1", cpu=3.6e7))
    bench.send(running("3"))
    assert bench.job("3").cpu_time is None and bench.cluster.losses["foreign"] == 1


def test_one_that_was_refused_is_asked_for_a_listing_when_the_owner_falls_silent(bench):
    machine = reports.MachineChanged(MachineInfo(name="node1"))
    bench.send(*PART, machine)
    other = Agent(bench, "second")
    other.poll()
    assert not other.send(*PART, machine).want_listing
    bench.wait(40, polling=False)
    assert other.poll().want_listing


def test_a_scheduler_cannot_make_an_array_under_a_local_id(bench):
    bench.send(reports.TasksCancelled(array_job_id="local-1@node1", task_ids="1"))
    assert not bench.cluster.jobs and bench.cluster.losses["invalid"] == 1


@pytest.mark.parametrize("name", ["master", "elsewhere"])
def test_a_successor_waits_loses_nothing_and_replays_no_old_poll(bench, name):
    def polled(record):
        return JobChanged(record.job, bench.now)

    successor = Agent(bench, name)
    first = ListingStarted(), polled(waiting("1")), ListingEnded()
    bench.send(*first)
    assert successor.poll().ignored and successor.send(*first).ignored
    bench.wait(10)
    second = polled(running("1")), polled(running("2")), polled(running("3"))
    bench.send(*second)
    successor.send(*second)
    bench.wait(10)
    bench.fold.status(SCHEDULER, Status(online=False, stream="s"), bench.now, retained=False)
    # The holder may only be restarting.
    assert successor.poll().ignored
    bench.wait(36, polling=False)
    assert successor.send(ended("2", cpu=7), polled(waiting("4"))).ignored
    assert successor.status(poll_ok=False).ignored
    assert not successor.poll().ignored
    assert successor.send().want_listing and not successor.outbox
    assert bench.events("1") == ["NEW_STATE QUEUED", "NEW_STATE RUNNING"]
    assert (bench.job("2").cpu_time, bench.job("4").job_state) == (7, "QUEUED")
    assert bench.cluster.newest("3").gone_at is None
    successor.send(ListingStarted(), polled(running("1")), ListingEnded(unsettled=["4"]))
    assert list(bench.cluster.schedulers) == [name] and bench.cluster.newest("3").gone_at
    assert not bench.job("1").stale and not bench.job("4").stale


def test_an_agent_that_starts_after_the_goodbye_takes_over_with_its_first_good_poll(bench):
    bench.send(running("1"))
    bench.fold.status(SCHEDULER, Status(online=False, stream="s"), bench.now, retained=False)
    successor = Agent(bench, "elsewhere")
    assert successor.status().ignored and successor.send(ended("1")).ignored
    assert bench.job().job_state == "RUNNING"
    successor.poll()
    successor.send()
    assert bench.job().job_state == "DONE"


@pytest.mark.parametrize("retained", [False, True])
def test_a_stranger_that_says_online_makes_nothing_stale(bench, retained):
    stranger, online = Sender(Kind.SCHEDULER, "x"), Status(online=True, stream="x")
    bench.fold.status(stranger, online, bench.now, retained)
    assert list(bench.cluster.schedulers) == ["master"]

    first = Bench(scheduler=False)
    first.fold.status(stranger, online, first.now, retained)
    first.send(running())
    assert list(first.cluster.schedulers) == ["master"] and first.job()

    alone = Bench(scheduler=False)
    alone.fold.status(stranger, online, alone.now, retained)
    for seconds in (60, FORGET_AFTER):
        alone.wait(seconds, polling=False)
    assert not alone.cluster.schedulers


@pytest.fixture
def pair(bench):
    bench.send(running())
    real, other = (Agent(bench, host("node1"), stream) for stream in ("real", "other"))
    real.status(version="1")
    bench.fold.machine(real.sender, MachineInfo(name="node1", slots=3))
    real.sample(task(cpu=1))
    return real, other


def test_a_newcomer_gets_a_hosts_name_after_missed_intervals_and_loses_nothing(bench, pair):
    _, other = pair
    assert other.status(version="2").ignored
    bench.fold.machine(other.sender, MachineInfo(name="node1", slots=5))
    bench.wait(34)
    assert other.send(task_ended(cpu=9)).ignored and other.sample(task(cpu=8)).ignored
    machine = bench.machine("node1")
    assert (bench.job().cpu_time, machine.slots, machine.agent_version) == (1, 3, "1")
    bench.wait(2)
    assert not other.sample().ignored and other.send().through == 1
    machine = bench.machine("node1")
    assert (bench.job().cpu_time, machine.slots, machine.agent_version) == (9, 5, "2")


def test_a_goodbye_frees_a_name_at_once_but_not_for_one_that_lay_in_wait(bench, pair):
    real, other = pair
    real.status(online=False)
    assert not other.sample().ignored
    third = Agent(bench, host("node1"), "third")
    assert third.sample().ignored
    other.status(online=False)
    assert third.sample().ignored


@pytest.mark.parametrize(("away", "back"), [(300, True), (RECLAIM_TIME + 60, False)])
def test_an_agent_that_was_away_gets_its_name_back_for_a_while(bench, pair, away, back):
    real, other = pair
    bench.wait(40)
    other.sample()
    bench.wait(away)
    other.sample()
    assert real.send(task_ended()).ignored
    assert real.sample().ignored != back
    bench.wait(1)
    assert bool(other.sample()) == back


def test_a_holder_has_time_to_be_heard_after_the_daemon_was_away(bench, pair):
    _, other = pair
    bench.wait(3600)
    bench.fold.broker_reached(bench.now)
    bench.wait(60)
    assert other.sample().ignored
    bench.wait(6)
    assert not other.sample().ignored


def test_waiting_outboxes_do_not_push_the_holders_cursor_out(bench, pair):
    for number in range(9):
        Agent(bench, host("node1"), str(number)).sample()
    assert list(bench.cluster.senders[host("node1")].cursors) == ["real"]


def list_hosts(bench, *names):
    bench.send(*(reports.MachineChanged(MachineInfo(name=name)) for name in names))


@pytest.mark.parametrize("liar", ["made-up", "node2", "node1.elsewhere"])
@pytest.mark.parametrize("when", ["unnamed", "waiting", "running", "ended"])
def test_a_host_cannot_charge_a_job_that_runs_elsewhere(bench, liar, when):
    def lie(now):
        if when == now:
            figures = {"task_id": "9.x", "on": liar, "cpu": 3.6e7, "memory": 2**40}
            bench.sample(task(**figures))
            bench.send(task_ended(**figures | {"task_id": "8.x"}), sender=host(liar))
            bench.job()

    list_hosts(bench, "node1", "node2")
    bench.sample(on="node1")
    lie("unnamed")
    bench.send(waiting())
    lie("waiting")
    bench.send(running())
    bench.sample(task(cpu=2, memory=10))
    lie("running")
    bench.send(ended(cpu=2))
    lie("ended")
    job = bench.job()
    assert (job.cpu_time, job.peak_memory, len(job.tasks)) == (2, 10, 1)
    bench.wait(10)
    bench.wait(60)
    assert bench.cluster.losses["foreign"] == 2
    assert f"refused from hosts/{liar}: usage of job 1" in "".join(bench.cluster.changes.notices)


@pytest.mark.parametrize("before", [[], [waiting()], [running(on={"node1": 1}, at=T0 + 2)]])
def test_usage_that_comes_before_its_poll_counts_from_that_poll(bench, before):
    list_hosts(bench, "node1.hpc", "node2.hpc")
    bench.send(*before)
    bench.sample(task(on="NODE2", cpu=3, memory=7))
    bench.send(task_ended(task_id="1.node2", on="NODE2", cpu=4), sender=host("NODE2"))
    bench.send(running(on={"node2.hpc": 2}))
    assert (bench.job().cpu_time, bench.job().memory) == (7, 7)
    bench.wait(100)
    assert not bench.cluster.losses


@pytest.mark.parametrize(
    "end", [JobGone(job_id="1"), ended(cpu=1, scope=Scope.TASK_OR_ATTEMPT, job={"slots": 2})]
)
def test_any_listed_host_counts_for_a_run_whose_hosts_the_scheduler_never_told(bench, end):
    list_hosts(bench, "node1", "node2")
    bench.send(JobChanged(report()))
    for name, cpu in ("node2", 4), ("made-up", 3.6e7):
        bench.send(task_ended(task_id=f"1.{name}", on=name, cpu=cpu), sender=host(name))
    bench.send(end)
    assert bench.job().cpu_time == 4

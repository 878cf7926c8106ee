"""From squeue's rows to what the daemon shows."""

import re
import time

import pytest

from drmon_agents.scheduler.commands import Output
from drmon_agents.scheduler.protocol import PollError
from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.systems.slurm.commands import details
from drmon_agents.systems.slurm.jobs import requests
from drmon_agents.systems.slurm.parse import squeue
from drmon_schemas.reports import JobGone, ReservationGone
from tests.harness.reports import shares, task
from tests.harness.slurm.stand_in import StandIn, T, ran, recorded, recorded_rows, row


@pytest.fixture
async def slurm():
    """It has been polled once, with no jobs."""
    standin = StandIn()
    await standin.poll()
    return standin


def causes(job):
    return [attempt.cause for attempt in job.attempts]


def detail(job_id, hosts, blocks, name="work", tail=""):
    return (
        f"JobId={job_id} JobName={name} SubmitTime={T}~ StartTime={T + 10}~ ReqNodeList=(null) "
        f"NodeList={hosts} JOB_GRES=(null)   {blocks} MinCPUsNode=1 Comment={tail}\n"
    )


def reservation(start, end, nodes="node[1-2]", cores=16, cpus=16, flags="", listed=""):
    state = "ACTIVE" if start <= time.time() <= end else "INACTIVE"
    return (
        f"ReservationName=r StartTime={start} EndTime={end} Duration=00:30:00 Nodes={nodes} "
        f"CoreCnt={cores} Flags={flags} {listed} TRES=cpu={cpus} Accounts=a,b State={state}\n"
    )


async def test_recorded_states_and_their_ends(slurm):
    await slurm.poll(*recorded_rows("states/squeue-O.txt"))
    shown = {n: (job.job_state, job.job_sub_state) for n in range(30) if (job := slurm.job(n))}
    assert [shown[n] for n in (5, 6, 7, 8, 9, 10, 13, 14, 15, 16)] == [
        ("QUEUED_HELD", "USER_HOLD"),
        ("QUEUED_HELD", "ADMIN_HOLD"),
        ("QUEUED_HELD", "DEPENDENCY"),
        ("QUEUED", "START_TIME"),
        ("SUSPENDED", None),
        ("REQUEUED", "START_TIME"),
        ("FAILED", "NONZERO_EXIT"),
        ("DONE", None),
        ("FAILED", "SIGNALLED"),
        ("FAILED", "MEMORY_LIMIT"),
    ]
    assert (slurm.job(4).task_count, slurm.job(21).array_task_id) == (7, 3)
    assert (slurm.job(8).start_time, slurm.job(3).finish_time) == (None, None)
    assert slurm.snapshot.queues["batch"].slots_used == 7, "one of the eight is suspended"

    await slurm.poll(*recorded_rows("states/final.squeue-O.txt"))
    assert (slurm.job(3).job_sub_state, slurm.job(3).wallclock_time) == ("WALLCLOCK_LIMIT", 68)
    assert [slurm.job(n).attempts for n in (4, 5, 12)] == [[]] * 3
    assert (slurm.job(4).task_count, slurm.job(10).attempt) == (7, 2)
    assert [slurm.job(n).job_name for n in (23, 25)] == ["a|b", "line1\nline2"]


async def test_an_unchanged_poll_sends_nothing_though_forecasts_move(slurm):
    await slurm.poll(row(1, start=T + 9000), ran(2, time_used="0:05"))
    report = slurm.snapshot.jobs["1"]
    assert await slurm.poll(row(1, start=T + 9900), ran(2, time_used="0:15")) == []
    assert slurm.snapshot.jobs["1"] is report and slurm.saved_changes.keys() <= {"last-poll"}


@pytest.mark.parametrize("failing", ["squeue", "node", "partition", "reservation", "config"])
async def test_a_failed_command_fails_the_poll_and_loses_no_end(slurm, failing):
    await slurm.poll(ran(1))
    slurm.failing = {failing}
    with pytest.raises(PollError, match="Unable to contact"):
        await slurm.poll(ran(1, "COMPLETED"))
    slurm.failing = set()
    await slurm.poll(ran(1, "COMPLETED"))
    assert slurm.job(1).job_state == "DONE"


async def test_an_empty_column_or_a_cut_listing_fails_the_poll(slurm):
    with pytest.raises(PollError, match="without a job's id, state"):
        await slurm.poll(row(1, state=""))
    with pytest.raises(PollError, match="ends in the middle"):
        squeue.lines("1@token2@token", "@token")


async def test_completing_says_nothing_even_across_a_restart(slurm):
    await slurm.poll(ran(1))
    # As in a requeue: the count has risen, and StartTime is the present.
    completing = ran(1, "COMPLETING", restarts=1, start=T + 50, end="N/A", preempted=T + 50)
    assert await slurm.poll(completing) == []
    slurm.restart()
    await slurm.poll(completing)
    assert (slurm.job(1).stale, slurm.job(1).attempt) == (False, 1)
    await slurm.poll(row(1, restarts=1, submit=T + 52))
    job = slurm.job(1)
    assert (job.job_state, causes(job), job.submission_time) == ("REQUEUED", ["PREEMPTED"], T)


@pytest.mark.parametrize(
    ("later", "expected", "wallclock"),
    [
        (ran(1, "COMPLETED", restarts=1, submit=T + 50, start=T + 600), ["RESCHEDULED", None], 50),
        (
            ran(1, "COMPLETED", restarts=2, submit=T + 50, start=T + 600),
            ["RESCHEDULED", None, None],
            None,
        ),
        (row(1, "CANCELLED", restarts=1, submit=T + 50, start=T + 70), ["RESCHEDULED"], 40),
        (ran(1, "CANCELLED", restarts=1, end=T + 30), ["CANCELLED"], 20),
    ],
    ids=["once", "twice", "cancelled while it waited", "cancelled during the requeue"],
)
@pytest.mark.parametrize("restart", [False, True])
async def test_a_requeue_that_no_poll_saw(slurm, later, expected, wallclock, restart):
    await slurm.poll(ran(1))
    if restart:
        slurm.restart()
    await slurm.poll(later)
    assert (causes(slurm.job(1)), slurm.job(1).wallclock_time) == (expected, wallclock)


async def test_an_agent_that_has_lost_its_saved_state_repeats_ends_harmlessly(slurm):
    await slurm.poll(ran(1, node_list="node[1-2]"), row(2))
    ends = ran(1, "FAILED", exit_code=256), row(2, "CANCELLED")
    await slurm.poll(*ends)
    before = [slurm.daemon.events(n) for n in "12"]
    slurm.disk.stored.clear()
    slurm.restart()
    assert await slurm.poll(*ends)
    assert [slurm.daemon.events(n) for n in "12"] == before
    assert (slurm.job(1).attempt, len(slurm.daemon.cluster.jobs)) == (1, 2)


async def test_a_job_that_is_requeued_after_its_end_is_a_new_job(slurm):
    await slurm.poll(ran(1, "COMPLETED"))
    first = slurm.job(1)
    await slurm.poll(row(1, restarts=1, submit=T + 700))
    assert (slurm.job(1).job_state, slurm.job(1).attempts) == ("QUEUED", [])
    assert slurm.job(1).job_uid != first.job_uid


async def test_a_start_time_that_is_reset_by_a_power_up_is_no_new_attempt(slurm):
    await slurm.poll(ran(1, "CONFIGURING"))
    await slurm.poll(ran(1, "COMPLETED", start=T + 200))
    job = slurm.job(1)
    assert (job.attempt, job.dispatch_time, job.start_time) == (1, T + 10, T + 200)


async def test_suspension_does_not_count_against_the_limit(slurm):
    await slurm.poll(ran(1, "SUSPENDED", time_used="1:40"))
    assert slurm.job(1).wallclock_remaining == pytest.approx(500, abs=5)
    await slurm.poll(ran(1, time_used="1:40"))
    assert slurm.job(1).wallclock_remaining == pytest.approx(500, abs=5)


async def test_a_timeout_before_the_limit_is_another_limit(slurm):
    await slurm.poll(ran(1, "TIMEOUT", end=T + 99, reservation="r"), ran(2, "TIMEOUT", end=T + 99))
    assert [slurm.job(n).job_sub_state for n in (1, 2)] == ["RESERVATION_ENDED", "LIMIT"]


async def test_what_slurm_writes_over_a_request_is_no_alteration(slurm):
    asked = {"partition": "batch,big", "tres": "mem=200M", "dependency": "afterok:7(unfulfilled)"}
    await slurm.poll(row(1, time_limit="UNLIMITED", **asked))
    slurm.restart()
    given = {"partition": "big", "cpus": 8, "tres": "mem=4G", "time_limit": "365-00:00:00"}
    await slurm.poll(ran(1, **given))
    job = slurm.job(1)
    assert (job.alterations, job.queue_name, job.slots) == ([], "big", 8)
    assert (job.current.memory_limit, job.slots) == (200 << 20, 8)


async def test_an_update_is_an_alteration_though_the_job_starts_at_once(slurm):
    await slurm.poll(row(1, cpus=16, tres="mem=16G", min_memory="1G"))
    await slurm.poll(ran(1, cpus=2, tres="mem=2G", min_memory="1G", partition="debug"))
    changed = {change.field: change.new for change in slurm.job(1).alterations}
    assert changed == {"memoryLimit": 2 << 30, "queueName": "debug", "minSlots": 2, "maxSlots": 2}


async def test_only_a_job_that_is_seen_soon_has_a_known_original(slurm):
    await slurm.poll(row(1), row(2, submit=int(time.time())))
    assert [slurm.job(n).original for n in (1, 2)] == ["UNKNOWN", "KNOWN"]


@pytest.mark.parametrize(("shown", "args"), [((), None), (("run.sh",), ["--key", "secret"])])
def test_arguments_are_shown_only_if_allowed(shown, args):
    job = row(1, command="/my work/run.sh --key secret", directory="/my work")
    asked = requests.first_seen(job, now=T).asked
    template = requests.template(job, asked, Redaction(commands=shown))
    assert (template.remote_command, template.args) == ("/my work/run.sh", args)


async def test_a_requeued_task_that_squeue_merges_into_its_array_stays_a_job(slurm):
    await slurm.poll(
        row(1, array_job_id=1, array_tasks="2-9%1"), ran(2, array_job_id=1, array_tasks=1)
    )
    await slurm.poll(row(1, array_job_id=1, array_tasks="1-9%1"))
    assert (slurm.job(1).task_count, slurm.job(2).job_state) == (8, "REQUEUED")
    again = ran(2, array_job_id=1, array_tasks=1, restarts=1, submit=T + 50, start=T + 200)
    await slurm.poll(row(1, array_job_id=1, array_tasks="2-9%1"), again)
    assert (causes(slurm.job(2)), slurm.job(2).alterations) == (["RESCHEDULED", None], [])


async def test_a_task_that_is_held_alone_stays_in_its_array(slurm):
    held = row(2, array_job_id=1, array_tasks=4, reason="JobHeldUser")
    await slurm.poll(row(1, array_job_id=1, array_tasks="1-3"), held)
    job = slurm.job(1)
    assert (job.job_state, job.task_count, job.held_task_count) == ("QUEUED", 4, 1)
    assert slurm.job(2) is None
    await slurm.poll(ran(1, array_job_id=1, array_tasks=3), held)
    assert slurm.job(2).job_state == "QUEUED_HELD"


@pytest.mark.parametrize(
    ("most", "one", "expected"),
    [
        ("BeginTime", "JobHeldAdmin", ("QUEUED", "START_TIME", 1)),
        ("JobHeldUser", "Resources", ("QUEUED", None, 3)),
        ("JobHeldUser", "Dependency", ("QUEUED_HELD", "USER_HOLD", 4)),
        ("ReqNodeNotAvail, UnavailableNodes:a,b", "JobHeldUser", ("QUEUED", None, 1)),
    ],
)
async def test_reasons_that_squeue_runs_together_are_told_apart(slurm, most, one, expected):
    slurm.tasks = [row(1, array_job_id=1, array_tasks=n, reason=most) for n in (1, 2, 3)]
    slurm.tasks.append(row(2, array_job_id=1, array_tasks=4, reason=one))
    await slurm.poll(row(1, array_job_id=1, array_tasks="1-4", reason=f"{most},{one}"))
    job = slurm.job(1)
    assert (job.job_state, job.job_sub_state, job.held_task_count) == expected
    assert (job.task_count, slurm.job(2)) == (4, None)


async def test_a_requeued_task_keeps_its_own_reason_inside_its_array(slurm):
    running = ran(3, array_job_id=1, array_tasks=2)
    await slurm.poll(
        row(1, array_job_id=1, array_tasks="3-9", reason="Resources,Priority"),
        ran(2, array_job_id=1, array_tasks=1),
        running,
    )
    assert not any("--array" in call for call in slurm.calls)
    slurm.tasks = [row(1, array_job_id=1, array_tasks=n, reason="Resources") for n in range(3, 10)]
    slurm.tasks += [row(2, array_job_id=1, array_tasks=1, reason="JobHeldUser"), running]
    array = row(1, array_job_id=1, array_tasks="1,3-9", reason="Resources,JobHeldUser")
    await slurm.poll(array, running)
    assert (slurm.job(1).task_count, slurm.job(1).held_task_count) == (7, 0)
    assert [slurm.job(n).job_state for n in (1, 2, 3)] == ["QUEUED", "REQUEUED_HELD", "RUNNING"]


@pytest.mark.parametrize("state", ["RUNNING", "COMPLETED"])
async def test_the_last_task_takes_the_id_and_the_usage_from_the_remainder(slurm, state):
    await slurm.poll(row(1, array_job_id=1, array_tasks="3"))
    slurm.daemon.sample(task("1", "batch.0", start=T + 11, cpu=4))
    await slurm.poll(ran(1, state, array_job_id=1, array_tasks=3))
    job = slurm.job(1)
    assert (job.array_remainder, job.array_task_id, job.cpu_time) == (False, 3, 4)
    assert slurm.daemon.events() == [
        "NEW_STATE QUEUED",
        "ATTRIBUTE_CHANGE QUEUED",
        f"NEW_STATE {'DONE' if state == 'COMPLETED' else state}",
    ]
    emptied = slurm.daemon.announcements[-2].event.job
    assert (emptied.task_count, emptied.cpu_time) == (0, None)


async def test_recorded_slots_by_host_are_asked_for_once(slurm):
    rows = [each._replace(submit="1", start="1") for each in recorded_rows("parallel/squeue-O.txt")]
    slurm.details = re.sub(r"Time=2026\S+", "Time=1~", recorded("parallel/scontrol-job.txt"))
    await slurm.poll(*rows)
    assert slurm.job(2).allocated_machines == shares(node1=4, node2=8)
    assert [call.split()[-3:] for call in slurm.calls if "--details" in call] == [
        ["show", "job", "2"]
    ]
    await slurm.poll(*rows)
    assert len(slurm.calls) == 6


async def test_many_new_jobs_cost_one_command(slurm):
    numbers = range(1, details.MOST_BY_ID + 2)
    block = "Nodes=node[1-2] CPU_IDs=0-1 Mem=1 GRES="
    slurm.details = "".join(detail(n, "node[1-2]", block) for n in numbers)
    await slurm.poll(*(ran(n, node_list="node[1-2]", cpus=4, batch_host="node2") for n in numbers))
    assert len(slurm.calls) == 7
    assert all(slurm.job(n).allocated_machines == shares(node2=2, node1=2) for n in numbers)


@pytest.mark.parametrize("field", ["name", "tail"])
async def test_an_imitated_record_gives_no_job_its_slots(slurm, field):
    def block(first, second):
        return f"Nodes=node1 CPU_IDs={first} Mem=1 GRES=   Nodes=node2 CPU_IDs={second} Mem=1 GRES="

    imitation = "x\n" + detail(2, "node[1-2]", block("0-2", "0")).replace("~", "@guessed0")
    slurm.details = detail(1, "node[1-2]", block("0", "0-2"), **{field: imitation})
    slurm.details += detail(2, "node[1-2]", block("4-5", "4-5"))
    await slurm.poll(*(ran(n, node_list="node[1-2]", cpus=4) for n in (1, 2)))
    assert slurm.job(2).allocated_machines == shares(node1=2, node2=2)
    assert slurm.job(1).allocated_machines == shares(node1=1, node2=3)


async def test_cpu_ids_are_threads_where_slots_may_be_cores(slurm):
    slurm.shown["node"] = slurm.shown["node"].replace("ThreadsPerCore=1", "ThreadsPerCore=2")
    slurm.details = "".join(
        detail(n, "node[1-2]", "Nodes=node[1-2] CPU_IDs=0-3 Mem=1 GRES=") for n in (1, 2)
    )
    await slurm.poll(ran(1, node_list="node[1-2]", cpus=4), ran(2, node_list="node[1-2]", cpus=5))
    assert slurm.job(1).allocated_machines == shares(node1=2, node2=2)
    assert slurm.job(2).allocated_machines == shares(node1=None, node2=None)


@pytest.mark.parametrize(
    ("text", "reserved", "outside", "ids"),
    [
        (reservation(T, T + 9000), shares(node1=8, node2=8), shares(node1=4), ["1"]),
        (reservation(T + 8000, T + 9000), shares(node1=8, node2=8), [], []),
        (
            reservation(
                T,
                T + 9000,
                cores=12,
                cpus=12,
                listed="NodeName=node1 CoreIDs=0-3 NodeName=node2 CoreIDs=0-7",
            ),
            shares(node1=4, node2=8),
            shares(node1=1),
            ["1"],
        ),
        (
            reservation(T, T + 9000, cores=12, cpus=12),
            shares(node1=None, node2=None),
            shares(node1=None),
            [],
        ),
    ],
    ids=["whole nodes", "not begun", "cores", "cores not listed yet"],
)
async def test_slots_held_from_outside_a_reservation(slurm, text, reserved, outside, ids):
    slurm.shown["reservation"] = text
    slurm.details = detail(1, "node1", "Nodes=node1 CPU_IDs=3-6 Mem=1 GRES=")
    await slurm.poll(ran(1, cpus=4), ran(2, cpus=2, node_list="node2", reservation="r"))
    found = slurm.daemon.reservation("r")
    assert (found.reserved_machines, found.used_machines) == (reserved, shares(node2=2))
    assert (found.outside_machines, found.outside_job_ids) == (outside, ids)
    assert found.accounts_acl == ["a", "b"]


async def test_an_occurrence_ends_even_while_the_agent_is_down(slurm, monkeypatch):
    slurm.shown["reservation"] = reservation(T, T + 9000, flags="DAILY")
    await slurm.poll()
    slurm.restart()
    monkeypatch.setattr(time, "time", lambda: T + 9500.0)
    slurm.shown["reservation"] = reservation(T + 86400, T + 95400, flags="DAILY")
    assert (await slurm.poll())[0] == ReservationGone("r", "EXPIRED", finish_time=T + 9000)
    assert slurm.daemon.reservation("r").reserved_start_time == T + 86400
    # Postponed before it begins, it is the same one.
    slurm.shown["reservation"] = reservation(T + 186400, T + 195400, flags="DAILY")
    assert not any(isinstance(record, ReservationGone) for record in await slurm.poll())


async def test_private_data_that_is_turned_on_ends_nothing():
    slurm = StandIn(uid=1234)
    slurm.shown["reservation"] = reservation(T, T + 9000)
    await slurm.poll(ran(1), row(2), ran(3))
    slurm.config["PrivateData"] = "jobs,reservations,usage"
    slurm.shown["reservation"] = "No reservations in the system\n"
    records = await slurm.poll(row(2, "CANCELLED"), ran(3))
    assert not any(isinstance(record, JobGone | ReservationGone) for record in records)
    assert "hides jobs, reservations" in slurm.snapshot.restricted
    slurm.daemon.wait(600)
    shown = [(slurm.job(n).job_state, slurm.job(n).stale) for n in (1, 2, 3)]
    assert shown == [("RUNNING", True), ("QUEUED", True), ("RUNNING", False)]
    assert slurm.snapshot.queues["batch"].slots_used is None

    slurm.config["PrivateData"] = "none"
    for _ in range(2):
        await slurm.poll(ran(1), row(2, "CANCELLED"))
    assert (slurm.job(1).stale, slurm.job(2).job_state) == (False, "FAILED")
    assert not slurm.daemon.cluster.reservations


@pytest.mark.parametrize("uid", [0, 64030])
async def test_private_data_hides_nothing_from_root_or_slurm_user(uid):
    slurm = StandIn(uid)
    slurm.config["PrivateData"] = "jobs"
    await slurm.poll()
    assert slurm.snapshot.restricted is None


async def test_a_request_is_known_only_if_no_job_was_altered_before_its_first_poll(slurm):
    now = int(time.time())
    first, second, third = (row(n, submit=now, command="/a.sh") for n in (1, 2, 3))
    await slurm.poll()
    await slurm.poll(first)
    slurm.requests["UPDATE_JOB"] += 1
    slurm.config["NEXT_JOB_ID"] = 3
    await slurm.poll(first, second)
    slurm.config["NEXT_JOB_ID"] = 4
    await slurm.poll(first, second, third)
    jobs = [slurm.job(n) for n in (1, 2, 3)]
    assert [job.original for job in jobs] == ["KNOWN", "PARTLY_KNOWN", "KNOWN"]
    assert [job.submitted.wallclock_limit for job in jobs] == [600, None, 600]
    assert jobs[1].submitted.remote_command == "/a.sh"


async def test_a_task_that_was_just_purged_fails_no_poll(slurm, monkeypatch):
    usual = slurm.run

    async def run(name, *args, **options):
        purged = Output(name, 1, "", "Job 12_3 not found\n")
        return purged if "--details" in args else await usual(name, *args, **options)

    monkeypatch.setattr(slurm, "run", run)
    await slurm.poll(ran(13, array_job_id=12, array_tasks=3, node_list="node[1-2]"))
    assert slurm.job(13).job_state == "RUNNING"


@pytest.mark.parametrize(
    ("flag", "down"), [("POWERED_DOWN", True), ("POWERING_UP", True), ("POWER_DOWN", False)]
)
async def test_a_node_that_saves_power(slurm, flag, down):
    slurm.shown["node"] = f"NodeName=n CPUTot=4 State=IDLE+CLOUD+{flag}\n"
    await slurm.poll()
    assert slurm.snapshot.machines["n"].powered_down == down


async def test_a_job_that_a_signal_stopped_keeps_its_slots(slurm):
    now = int(time.time())
    times = {"start": now - 100, "time_limit": "UNLIMITED", "end": "NONE"}
    await slurm.poll(
        ran(1, "STOPPED", time_used="1:45", **times), ran(2, "SUSPENDED", time_used="0:20", **times)
    )
    stopped, suspended = slurm.snapshot.jobs.values()
    assert (stopped.suspension_frees_slots, suspended.suspension_frees_slots) == (False, True)
    assert slurm.snapshot.queues["batch"].slots_used == 1
    records = await slurm.poll(ran(2, "COMPLETED", time_used="0:30", **times | {"end": now}))
    assert (records[0].suspended_time, records[0].job.suspension_frees_slots) == (70, True)

"""The page of `drmon job`."""

from textwrap import dedent

import pytest
from msgspec.structs import replace

from drmon.api.wording import PLAIN
from drmon.display.job import Dossier, job_page
from drmon.display.tasks import task_table
from drmon_schemas.activity import CommandUsage
from drmon_schemas.enums import JobState, Role
from drmon_schemas.findings import Finding, Findings, Severity
from drmon_schemas.jobs import Efficiency, TaskInfo
from drmon_schemas.resources import Limits
from tests.harness.client.display import BARE, MIB, PARALLEL, SLURM, long_page, text, words


def rank(number, host, peak, **fields):
    held = dict.fromkeys(("memory", "job_peak_memory", "job_peak_ceiling"), peak * MIB)
    usual = {"cpu_rate": 1.0, "quiet_time": 0.0, "memory_limit": 200 * MIB, **held}
    names = {"job_id": "7", "task_id": f"0.{number}", "machine_name": host, "source": "cgroup"}
    return TaskInfo(attempt=2, role=Role.SLAVE, rank=number, **names, **usual | fields)


RANKS = [rank(0, "node2", 20), rank(1, "node1", 196, cpu_rate=0.0, quiet_time=75.5)]
SPREAD = replace(
    PARALLEL,
    enforced=Limits(wallclock_limit=600, memory_limit=400 * MIB),
    memory=216 * MIB,
    peak_memory=216 * MIB,
    efficiency=Efficiency(cpu=0.65),
    commands=[CommandUsage("wrf\x1b", 3000), CommandUsage("sh", 1)],
    tasks=RANKS,
)


def short_page(job):
    return words(job_page(Dossier(job, SLURM), None))


def test_the_page_opens_with_the_answer_and_each_hosts_own_limit():
    finding = Finding(kind="STALLED", severity=Severity.RISK, summary="It stalls.", advice="Look.")
    found = Findings(job_id="7", job_uid="u7", findings=[finding], unjudged=["Its GPUs."])
    assert text(job_page(Dossier(SPREAD, SLURM, found), 80)) == dedent("""\
        Job 7 (weather-model) of alice is RUNNING: attempt 2.
        12 CPUs on node2:8 node1:4 in partition all.q. Started 2023-11-15 13:05:00.

        STALLED: It stalls.
          Advice: Look.

        Time      8m20s in 2 attempts of up to 10m, 1m40s left
        CPU       65% of 12 CPUs, 1h05m in all, 1 busy now
        Memory    peak 196MiB of 200MiB on node1, 20.0MiB of 200MiB on node2
                  216MiB in all now
        Commands  wrf\\x1b 50m00s+
        Quiet     rank 1 on node1 for 1m15s

        Not judged: Its GPUs.
    """)


@pytest.mark.parametrize("limit", [None, 50 * MIB, 8000 * MIB])
def test_a_limit_that_is_not_the_jobs_own_on_a_host_is_not_shown(limit):
    job = replace(SPREAD, tasks=[rank(0, "node2", 196, memory_limit=limit)])
    line = "Memory peak 196MiB on node2, 216MiB in all now, 400MiB asked for in all"
    assert line in short_page(job)


def test_a_hosts_peak_with_no_close_upper_bound_is_a_floor():
    job = replace(SPREAD, tasks=[rank(0, "node2", 100, job_peak_ceiling=150 * MIB)])
    assert "node2 100MiB 100MiB+ 200MiB 50%+" in long_page(job)


def test_the_rest_is_behind_a_flag():
    short, long = (text(job_page(Dossier(PARALLEL), 80, long=long)) for long in (False, True))
    assert long.removeprefix(short) == dedent("""
        Details
        Reservation  3
        Hosts        node2:8 (master), node1:4

        Timeline
        TIME                 AFTER  EVENT
        2023-11-15 13:00:00      -  submitted from login1
        2023-11-15 13:01:01  1m01s  attempt 1 started on node3:12
        2023-11-15 13:03:20  2m19s  attempt 1 ended, rescheduled
        2023-11-15 13:05:00  1m40s  attempt 2 started on node2:8 node1:4
        2023-11-15 13:06:40  1m40s  altered h_rt

        Usage
        RESOURCE       USED  LIMIT   LEFT
        Time          8m20s    10m  1m40s
        CPU time      1h05m      -      -
        Memory       3.0GiB      -      -
        Peak memory  4.0GiB      -      -

        Requests
        REQUEST    VALUE
        h_rt       2:0:0  <- changed from 600
        Arguments  'a b'

        Alterations
        NOTICED              REQUEST  FROM  TO
        2023-11-15 13:06:40  h_rt     600   2:0:0

        Attempts
        N  HOSTS         STARTED              FINISHED             CPU TIME  END
        1  node3:12      2023-11-15 13:01:01  2023-11-15 13:03:20         -  rescheduled
        2  node2:8       2023-11-15 13:05:00  -                       1h05m  -
           node1:4

        Tasks
        ATTEMPT  TASK     HOST   ROLE    CPU TIME   MEMORY  PEAK  READ  WRITTEN  SOURCE
              2  master   node2  master        0s   1.0GiB     -     -        -  proc
              2  1.node1  node1  slave     1h05m?  2.0GiB?     -     -        -  proc
    """)


def test_a_job_of_which_nothing_is_known_shows_no_figure():
    assert long_page(BARE) == ["Job 9 is QUEUED."]


def test_a_waiting_job_gives_its_whole_reason():
    reason = "the queue is in error " * 5
    assert short_page(replace(BARE, annotation=reason))[0] == f"Job 9 is QUEUED: {reason}."


def test_a_failure_is_told_with_its_cause():
    job = replace(
        BARE,
        job_state=JobState.FAILED,
        job_sub_state="WALLCLOCK_LIMIT",
        exit_status=137,
        wallclock_time=61,
    )
    assert short_page(job)[0] == "Job 9 FAILED after 1m01s: time limit, exit 137 (SIGKILL)."


def test_tasks_show_their_ranks_and_rates_and_a_quiet_one_is_marked():
    script = replace(RANKS[1], task_id="batch.0", role=Role.MASTER, rank=None)
    tasks = [replace(RANKS[0], read_rate=0, write_rate=2 * MIB), RANKS[1], script]
    job = replace(SPREAD, tasks=[replace(task, attempt=1) for task in tasks])
    assert words(task_table(job, SLURM, 76))[:4] == [
        "TASK RANK NODE CPUS NOW MEMORY READING WRITING NOTE",
        "batch.0 - node1 0 196MiB - - -",
        "0.1 1 node1 0 196MiB - - quiet for 1m15s",
        "0.0 0 node2 1 20.0MiB 0B/s 2.0MiB/s -",
    ]


def test_tasks_are_grouped_by_host_and_show_who_waits_for_a_cpu():
    slave, master = (replace(task, attempt=1, stale=False) for task in PARALLEL.tasks)
    tasks = [
        replace(slave, cpu_affinity="0-3,8", run_queue_wait=0.5),
        replace(slave, task_id="1.node2", machine_name="node2", run_queue_wait=0),
        master,
    ]
    assert words(task_table(replace(BARE, tasks=tasks), PLAIN, 66)) == [
        "TASK HOST ROLE CPU TIME WAIT AFFINITY MEMORY SOURCE",
        "master node2 master 0s - - 1.0GiB proc",
        "1.node2 node2 slave 1h05m 0% - 2.0GiB proc",
        "1.node1 node1 slave 1h05m 50% 0-3, 8 2.0GiB proc",
    ]

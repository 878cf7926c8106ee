"""The page of `drmon job`."""

from textwrap import dedent

from msgspec.structs import replace

from drmon.display.job import job_page
from drmon.display.tasks import task_table
from drmon_schemas.enums import Original
from drmon_schemas.jobs import Alteration
from tests.harness.client.display import (
    BARE,
    GIB,
    NOON,
    PARALLEL,
    text,
    words,
)


def test_a_job_in_full():
    assert text(job_page(PARALLEL, 80)) == dedent("""\
        Job          7
        Name         weather-model
        Owner        alice
        State        RUNNING, attempt 2
        Queue        all.q
        Reservation  3
        Slots        12
        Hosts        node2:8 (master), node1:4

        Timeline
        TIME                 AFTER  EVENT
        2023-11-15 13:00:00      -  submitted from login1
        2023-11-15 13:01:01  1m01s  attempt 1 started on node3:12
        2023-11-15 13:03:20  2m19s  attempt 1 ended, rescheduled
        2023-11-15 13:05:00  1m40s  attempt 2 started on node2:8 node1:4
        2023-11-15 13:06:40  1m40s  altered wallclockLimit

        Usage
        RESOURCE          USED  LIMIT   LEFT
        Wallclock        8m20s    10m  1m40s
        CPU              1h05m      -      -
        Memory          3.0GiB      -      -
        Peak memory     4.0GiB      -      -
        Virtual memory       -      -      -
        Read                 -      -      -
        Written              -      -      -
        Processes            -      -      -

        Requests
        FIELD           SUBMITTED  CURRENT
        wallclockLimit  10m        2h
        args            'a b'      'a b'
        hard.h_rt       600        2:0:0

        Alterations
        NOTICED              FIELD           FROM  TO
        2023-11-15 13:06:40  wallclockLimit  10m   2h

        Attempts
        N  HOSTS            STARTED              FINISHED               CPU  END
        1  node3:12         2023-11-15 13:01:01  2023-11-15 13:03:20      -  rescheduled
        2  node2:8          2023-11-15 13:05:00  -                    1h05m  -
           node1:4

        Tasks
        ATTEMPT  TASK     HOST   ROLE       CPU   MEMORY  PEAK  READ  WRITTEN  SOURCE
              2  master   node2  master      0s   1.0GiB     -     -        -  proc
              2  1.node1  node1  slave   1h05m?  2.0GiB?     -     -        -  proc
    """)


def test_a_job_of_which_nothing_is_known_shows_no_figure():
    assert [line for line in words(job_page(BARE, 80)) if not line.endswith(" -")] == [
        "Job 9",
        "State QUEUED",
    ]


def test_an_unknown_original_is_not_passed_off_as_the_current_request():
    lines = words(job_page(replace(PARALLEL, original=Original.UNKNOWN, submitted=None), None))
    assert "wallclockLimit - 2h" in lines
    assert "What was submitted is unknown: the job may have been altered unseen." in lines


def test_a_change_too_small_for_the_unit_is_shown_in_bytes():
    change = Alteration(field="memoryLimit", old=GIB, new=GIB + 1, when=NOON)
    lines = words(job_page(replace(BARE, alterations=[change]), None))
    assert lines[-1].endswith("memoryLimit 1073741824B 1073741825B")


def test_tasks_are_grouped_by_host_and_show_who_waits_for_a_cpu():
    slave, master = (replace(task, attempt=1, stale=False) for task in PARALLEL.tasks)
    tasks = [
        replace(slave, cpu_affinity="0-3,8", run_queue_wait=0.5),
        replace(slave, task_id="1.node2", machine_name="node2", run_queue_wait=0),
        master,
    ]
    assert words(task_table(replace(BARE, tasks=tasks), 62)) == [
        "TASK HOST ROLE CPU WAIT AFFINITY MEMORY SOURCE",
        "master node2 master 0s - - 1.0GiB proc",
        "1.node2 node2 slave 1h05m 0% - 2.0GiB proc",
        "1.node1 node1 slave 1h05m 50% 0-3, 8 2.0GiB proc",
    ]

"""Sample jobs for the tests of drmon.display, and helpers to read its output."""

import click
from msgspec.structs import replace

from drmon.display.job import Dossier, job_page
from drmon_schemas.enums import JobState, Original, Role
from drmon_schemas.jobs import Alteration, AttemptInfo, JobInfo, JobTemplate, StepInfo, TaskInfo
from drmon_schemas.resources import Limits, SlotInfo
from drmon_schemas.wording import Wording

NOON = 1_700_049_600.0
GIB = 2**30
SLURM = Wording(queue="partition", slot="CPU", host="node")
HOSTS = [SlotInfo("node2", 8), SlotInfo("node1", 4)]
BARE = JobInfo(job_id="9", job_uid="u9", job_state=JobState.QUEUED)
REMAINDER = replace(
    BARE, job_id="8", job_uid="u8", job_owner="bob", array_remainder=True, task_count=95
)
PARALLEL = JobInfo(
    job_id="7",
    job_uid="u7",
    job_name="weather-model",
    job_owner="alice",
    job_state=JobState.RUNNING,
    queue_name="all.q",
    slots=12,
    allocated_machines=HOSTS,
    reservation_id="3",
    submission_machine="login1",
    submission_time=NOON,
    dispatch_time=NOON + 60,
    start_time=NOON + 300,
    attempt=2,
    wallclock_time=500,
    wallclock_remaining=100,
    cpu_time=3900,
    memory=3 * GIB,
    peak_memory=4 * GIB,
    original=Original.KNOWN,
    submitted=JobTemplate(wallclock_limit=600, hard={"h_rt": "600"}, args=["a b"]),
    current=JobTemplate(wallclock_limit=7200, hard={"h_rt": "2:0:0"}, args=["a b"]),
    enforced=Limits(wallclock_limit=600),
    alterations=[
        Alteration(field="wallclockLimit", old=600, new=7200, when=NOON + 400),
        Alteration(field="hard.h_rt", old="600", new="2:0:0", when=NOON + 400),
    ],
    attempts=[
        AttemptInfo(
            attempt=1,
            allocated_machines=[SlotInfo("node3", 12)],
            start_time=NOON + 61,
            finish_time=NOON + 200,
            cause="RESCHEDULED",
        ),
        AttemptInfo(attempt=2, allocated_machines=HOSTS, start_time=NOON + 300, cpu_time=3900),
    ],
    tasks=[
        TaskInfo(
            job_id="7",
            attempt=2,
            task_id=task,
            machine_name=host,
            role=role,
            source="proc",
            cpu_time=cpu,
            memory=memory,
            stale=role is Role.SLAVE,
        )
        for task, host, role, cpu, memory in [
            ("1.node1", "node1", Role.SLAVE, 3900, 2 * GIB),
            ("master", "node2", Role.MASTER, 0, GIB),
        ]
    ],
)
MIB = 2**20
KILLED = StepInfo(
    step_id="0",
    attempt=1,
    name="hold",
    state=JobState.FAILED,
    cause="MEMORY_LIMIT",
    terminating_signal="SIGKILL",
    start_time=NOON,
    finish_time=NOON + 5,
    cpu_time=2,
    peak_memory=200 * MIB,
    floors=("peakMemory",),
)
DONE = replace(
    BARE,
    job_state=JobState.DONE,
    exit_status=0,
    enforced=Limits(memory_limit=200 * MIB),
    cpu_time=4,
    peak_memory=200 * MIB,
    floors=("peakMemory",),
    steps=[KILLED],
    failed_steps=[KILLED],
    failed_step_count=1,
)


def text(lines):
    return click.unstyle("\n".join(lines)) + "\n"


def long_page(job):
    return words(job_page(Dossier(job), None, long=True))


def words(lines):
    return [" ".join(line.split()) for line in text(lines).splitlines()]

"""A job history with known use and waste, and a running job with a plan and GPUs."""

import time

from drmon_schemas.directives import DirectiveForm
from drmon_schemas.enums import Benchmark, JobState, Origin, ReservationState
from drmon_schemas.gpus import GpuClaim, GpuInfo, GpuReading, GpuShare
from drmon_schemas.jobs import Origins
from drmon_schemas.reports import MachineChanged, ReservationChanged
from drmon_schemas.resources import Limits, MachineInfo, ReservationInfo, SpeedRating
from tests.harness.reports import ended, running, shares, task, waiting
from tests.harness.senders import Host, Scheduler
from tests.harness.waiting import wait_for

HOUR, GIB = 3600, 2**30
NIGHTLY = "=nightly <b>"
#: For six runs of an hour, with a margin of 50%.
DIRECTIVE = "#$ -l h_rt=5400"
DEFAULTS = {
    "planned_duration": 72 * HOUR,
    "planned_memory": 4 * GIB,
    "enforced": Limits(wallclock_limit=72 * HOUR, memory_limit=4 * GIB),
    "origins": Origins(
        wallclock_limit=Origin.INHERITED,
        planned_duration=Origin.INHERITED,
        memory_limit=Origin.DECLARED,
        planned_memory=Origin.DECLARED,
    ),
}


def _run(job_id, start, hours, slots, cpu_hours, **facts):
    times = {"start": start, "finish": start + hours * HOUR, "submitted": start - 60}
    return (
        running(job_id, start, {"node1": slots}, submission_time=start - 60, **facts),
        ended(job_id, cpu=cpu_hours * HOUR, job={"slots": slots, **facts}, **times),
    )


def populate(site):
    """Alice ran 6 slot-hours and left 3 idle; Bob ran 20 and left 1 idle. Carol's job runs.

    Returns the time at which Bob's job began. It ran for 5 hours, while nothing else did.
    """
    now = int(time.time())
    scheduler, host = Scheduler(site), Host(site)
    gpus = [GpuInfo(uuid=f"GPU-{n}", index=n, minor_number=n, name="NVIDIA H100") for n in range(3)]
    host.machine(rating=SpeedRating(Benchmark.HEPSCORE23, 12.5), gpus=gpus)
    wait_for(lambda: site.get("machines/node1")["rating"])
    course = ReservationInfo(
        reservation_id="course",
        reservation_state=ReservationState.RUNNING,
        reserved_start_time=now - 2 * HOUR,
        reserved_end_time=now + HOUR,
        reserved_slots=4,
        reserved_machines=shares(node1=4),
    )
    runs = [
        _run(str(n), now - 24 * n * HOUR, 1, 1, 0.5, job_name=NIGHTLY, **DEFAULTS)
        for n in range(1, 7)
    ]
    runs.append(_run("7", now - 30 * HOUR, 5, 4, 19, job_owner="bob"))
    own = {"job_owner": "carol", "submission_time": now - 1900, "reservation_id": "course"}
    own |= DEFAULTS
    claims = [GpuClaim("node1", "0"), GpuClaim("node1", "1")]

    def training(**state):
        return running("9", now - 1800, {"node1": 2}, allocated_gpus=claims, **own, **state)

    scheduler.send(
        MachineChanged(MachineInfo(name="node1", slots=8, drms_specific={"gres": "gpu:3"})),
        ReservationChanged(course),
        *(record for run in runs for record in run),
        waiting("9", JobState.QUEUED_HELD, job_sub_state="USER_HOLD", **own),
        waiting("9", **own),
        training(),
        training(state=JobState.SUSPENDED, job_sub_state="SUSPENDED_BY_USER"),
        training(),
    )
    form = DirectiveForm(limit="wallclock_limit", text="#$ -l h_rt={}")
    scheduler.status(poll_ok=True, interval=3600, directives=[form])
    site.job("9", jobState="RUNNING")
    ours = GpuShare(job_id="9", processes=1, memory=30 * GIB)
    readings = [
        GpuReading(uuid="GPU-0", utilization=0.85, power=412.345, shares=[ours]),
        GpuReading(uuid="GPU-1", utilization=0, power=70, shares=[]),
        GpuReading(uuid="GPU-2", utilization=0.5, shares=[ours, GpuShare(processes=1)]),
    ]
    held = dict.fromkeys(("memory", "job_peak_memory", "job_peak_ceiling"), GIB)
    host.sample(task("9", start=now - 1800, cpu=900, job_owner="carol", **held), gpus=readings)
    site.job("9", cpuTime=900)
    return now - 30 * HOUR

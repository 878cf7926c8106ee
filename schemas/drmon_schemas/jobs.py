"""Jobs as drmon publishes them."""

from typing import Annotated, Final

from msgspec import Meta

from drmon_schemas.activity import ByteRate, CommandUsage, Cpus, Pressure, Threads
from drmon_schemas.arrays import ArrayInfo
from drmon_schemas.base import (
    Bytes,
    Count,
    Floors,
    Instant,
    Name,
    Positive,
    Record,
    Seconds,
    Slots,
    Value,
    Whole,
)
from drmon_schemas.enums import Event, JobState, Origin, Original, Role
from drmon_schemas.gpus import Fraction, GpuClaim, GpuUsage
from drmon_schemas.resources import Limits, SlotInfo

#: The `taskId` of a job's own script or command, where the batch system gives it no other.
MASTER_TASK: Final = "master"
#: The prefix of the ids of jobs started by `drmon run`.
LOCAL_PREFIX: Final = "local-"
#: Values of `TaskUsage.source` for a host agent's figures.
PROC_SOURCE: Final = "proc"
CGROUP_SOURCE: Final = "cgroup"
#: Values of `TaskUsage.source` for figures that no host agent measured.
SCHEDULER_SOURCE: Final = "scheduler"
ACCOUNTING_SOURCE: Final = "accounting"


class JobTemplate(Limits, kw_only=True):
    """What was asked for. Limits are for the whole job, not for each slot."""

    job_name: str | None = None
    remote_command: str | None = None
    args: list[str] | None = None
    job_environment: dict[str, str] | None = None
    working_directory: str | None = None
    input_path: str | None = None
    output_path: str | None = None
    error_path: str | None = None
    join_files: bool | None = None
    queue_name: str | None = None
    reservation_id: str | None = None
    accounting_id: str | None = None
    project: str | None = None
    priority: Whole | None = None
    parallel_environment: str | None = None
    min_slots: Slots | None = None
    max_slots: Slots | None = None
    dependencies: list[str] | None = None
    start_time: Instant | None = None
    deadline_time: Instant | None = None
    email: list[str] | None = None
    email_on_started: bool | None = None
    email_on_terminated: bool | None = None
    rerunnable: bool | None = None
    #: The scheduler's own resource names, and the text given for each.
    hard: dict[str, str] | None = None
    soft: dict[str, str] | None = None
    #: The numeric requests in seconds, bytes or units: "600" and "0:10:0" are both 600 here.
    hard_values: dict[str, float] | None = None
    soft_values: dict[str, float] | None = None
    drms_specific: dict[str, Value] = {}


class Alteration(Record, kw_only=True):
    """One change to a template. `field` is a key such as `wallclockLimit` or `hard.h_rt`."""

    field: str
    old: Value
    new: Value
    #: When drmon noticed the change.
    when: Instant


class TaskUsage(Record, kw_only=True):
    """What one task has used since it started.

    A sender keeps `startTime` the same for as long as the task lives, even across its own
    restarts: it tells this run of the task from that of another attempt. A scheduler agent gives
    the attempt's dispatch time.
    """

    job_id: Name
    #: Assigned by the daemon.
    attempt: Positive | None = None
    task_id: Name
    machine_name: Name
    role: Role
    #: `cgroup`, `proc`, `scheduler` or `accounting`.
    source: Name
    job_owner: Name | None = None
    cpu_time: Seconds | None = None
    #: The memory that the task holds now, without page cache that the kernel can reclaim.
    memory: Bytes | None = None
    peak_memory: Bytes | None = None
    virtual_memory: Bytes | None = None
    #: `cacheMemory` is reclaimable page cache, and is not part of `memory`. `sharedMemory` is
    #: shared memory and tmpfs files, and is part of `memory`.
    cache_memory: Bytes | None = None
    shared_memory: Bytes | None = None
    swap: Bytes | None = None
    #: The lowest limit of the task's cgroup and its ancestors. Other tasks may share that limit.
    memory_limit: Bytes | None = None
    #: Totals, like `cpuTime`. An event in a cgroup that tasks share counts for only one of them.
    oom_kills: Count | None = None
    throttled_time: Seconds | None = None
    read_bytes: Bytes | None = None
    written_bytes: Bytes | None = None
    processes: Count | None = None
    #: The CPUs that the task's processes may run on, as Linux lists them: `0-3,8`.
    cpu_affinity: str | None = None
    #: The fraction of their recent runnable time that the task's threads spent waiting for a CPU.
    run_queue_wait: Fraction | None = None
    start_time: Instant | None = None
    finish_time: Instant | None = None
    #: The figures are the last known ones: the host is silent, or the task ended unobserved.
    stale: bool = False
    #: The totals that are only lower bounds. Usage charged to another task of the job does not make
    #: a total one. An agent sends null if it cannot tell; the daemon always fills this in.
    floors: Floors | None = None
    #: A lower and an upper bound on the peak memory of all the job's tasks on this host together,
    #: ended tasks included, up to this reading. An ended task has a ceiling only if the ceiling
    #: holds up to the task's end.
    job_peak_memory: Bytes | None = None
    job_peak_ceiling: Bytes | None = None
    #: For an ended task: the most file-backed memory that `/proc` showed in one of its processes.
    mapped_files: Bytes | None = None
    #: Only the task's owner vouches for `jobId`. The task counts only if the scheduler lists that
    #: job under the same owner.
    unverified: bool = False
    #: The part of `cpuTime` that other steps of the job used, and the host charged to this task.
    unattributed_cpu_time: Seconds | None = None
    #: The step that the task belongs to, where the batch system has steps.
    step_id: Name | None = None
    step_name: Name | None = None
    #: How the task's first process ended, if the host could tell.
    exit_status: Whole | None = None
    terminating_signal: Name | None = None
    #: The task's number among those that one `srun` or `mpirun` started.
    rank: Count | None = None
    threads: Threads | None = None
    #: Only where the task has a cgroup v2 of its own.
    pressure: Pressure | None = None
    #: The task's busiest commands, the busiest first.
    commands: Annotated[tuple[CommandUsage, ...], Meta(max_length=8)] = ()
    #: For a rank of `mpirun`: the id of the task, on the same host, that it was started in. The
    #: rest of that task is a part of it too, under the same id. A job's `tasks` have the parts
    #: in place of the whole. A sample's `tasks` have the whole, and its `parts` the parts.
    part_of: Name | None = None


class TaskInfo(TaskUsage, kw_only=True):
    """A task as users see it. Its rates are between its last samples, and null once it is over."""

    cpu_rate: Cpus | None = None
    read_rate: ByteRate | None = None
    write_rate: ByteRate | None = None
    #: For how long the task has used next to no CPU time and done no I/O. It is 0 if it is active.
    quiet_time: Seconds | None = None


class StepInfo(Record, kw_only=True):
    """One launch of tasks within a job: its script, or one `srun`."""

    step_id: Name
    attempt: Positive
    name: str | None = None
    #: RUNNING, DONE, FAILED, or UNDETERMINED if the step has ended and nothing says how.
    state: JobState
    #: Why the step failed, with the values of a job's `jobSubState`.
    cause: str | None = None
    exit_status: Whole | None = None
    terminating_signal: str | None = None
    start_time: Instant | None = None
    finish_time: Instant | None = None
    machines: list[Name] = []
    task_count: Count | None = None
    cpu_time: Seconds | None = None
    #: The peak of the step's largest task.
    peak_memory: Bytes | None = None
    #: The lowest limit on the step's tasks on any host, which can be below the job's limit.
    memory_limit: Bytes | None = None
    oom_kills: Count | None = None
    floors: Floors = ()


class Stretch(Record, kw_only=True):
    """A time in which an attempt's allocation stayed the same."""

    start: Instant
    #: Null while the stretch lasts.
    finish: Instant | None = None
    #: The allocation. See `AttemptInfo.suspensionFreesSlots` for whether a suspension frees it.
    slots: Slots | None = None
    machines: list[SlotInfo] = []
    #: A shared GPU counts as the job's fraction of it. Null if any fraction is not known.
    gpus: Annotated[float, Meta(ge=0, le=2**31)] | None = 0.0
    #: The whole stretch or 0. Where the scheduler gives only a total, this stretch's share of it.
    suspended_time: Seconds = 0.0


class AttemptInfo(Record, kw_only=True):
    """One run of a job. A requeue starts the next."""

    attempt: Positive
    allocated_machines: list[SlotInfo] = []
    dispatch_time: Instant | None = None
    start_time: Instant | None = None
    finish_time: Instant | None = None
    cpu_time: Seconds | None = None
    exit_status: Whole | None = None
    cause: str | None = None
    floors: Floors = ()
    #: Each suspension or resize starts a new stretch.
    stretches: list[Stretch] = []
    suspension_frees_slots: bool = False


class Origins(Record, kw_only=True):
    """Where each limit and planning figure came from. Null if there is none, or it is not known."""

    wallclock_limit: Origin | None = None
    cpu_limit: Origin | None = None
    memory_limit: Origin | None = None
    virtual_memory_limit: Origin | None = None
    planned_duration: Origin | None = None
    planned_memory: Origin | None = None


class Efficiency(Record, kw_only=True):
    """Use over what was set aside, for the latest attempt. Null unless the use is exact."""

    #: Relative to the slots that the job asked for, without `spareSlots` or suspended time.
    cpu: float | None = None
    memory: float | None = None
    #: Only once the job has ended.
    wallclock: float | None = None


class StateChange(Record):
    #: When drmon learnt of the change.
    time: Instant
    job_state: JobState
    job_sub_state: str | None = None


class JobFacts(Record, kw_only=True):
    """The fields that a job's authority reports and the daemon passes on."""

    job_id: Name
    job_name: str | None = None
    job_owner: Name | None = None
    job_state: JobState
    job_sub_state: str | None = None
    annotation: str | None = None
    queue_name: str | None = None
    slots: Slots | None = None
    #: How many of `slots` the job did not ask for, but got because cores are allocated whole.
    spare_slots: Slots = 0
    #: Master host first.
    allocated_machines: list[SlotInfo] = []
    allocated_gpus: list[GpuClaim] = []
    submission_machine: str | None = None
    reservation_id: Name | None = None
    submission_time: Instant | None = None
    dispatch_time: Instant | None = None
    start_time: Instant | None = None
    array_job_id: Name | None = None
    array_task_id: Count | None = None
    #: This record stands for the `taskCount` tasks of an array that have not started.
    array_remainder: bool = False
    task_count: Count = 1
    #: How many of those tasks are held. The record's own state is held only if all are.
    held_task_count: Count = 0
    submitted: JobTemplate | None = None
    current: JobTemplate | None = None
    original: Original = Original.UNKNOWN
    #: The limits that the running attempt is held to, the queue's included, for the whole job.
    enforced: Limits | None = None
    #: The run time that the scheduler plans for, and the memory that it sets aside for the whole
    #: job.
    planned_duration: Seconds | None = None
    planned_memory: Bytes | None = None
    origins: Origins | None = None
    #: The units that the scheduler charges for each second of the allocation, where it has them.
    billing: Annotated[float, Meta(ge=0, le=1e15)] | None = None
    context: dict[str, str] | None = None
    drms_specific: dict[str, Value] = {}


class JobSummary(JobFacts, kw_only=True):
    """A job without its tasks. `dispatchTime` is the first attempt's, `startTime` the latest's."""

    job_uid: Name
    #: On an array's own record: all of its tasks.
    array: ArrayInfo | None = None
    #: Null until the job is first dispatched.
    attempt: Positive | None = None
    attempts: list[AttemptInfo] = []
    alterations: list[Alteration] = []
    finish_time: Instant | None = None
    wallclock_time: Seconds | None = None
    wallclock_remaining: Seconds | None = None
    #: Totals over all attempts. `slotTime` and `gpuTime` are the slots and GPUs held, times how
    #: long, as the scheduler accounts for them.
    suspended_time: Seconds | None = None
    slot_time: Seconds | None = None
    gpu_time: Seconds | None = None
    cpu_time: Seconds | None = None
    #: CPU time times each host's rating in HS06. Null unless all the job's hosts were rated.
    normalized_cpu_time: Seconds | None = None
    efficiency: Efficiency | None = None
    memory: Bytes | None = None
    peak_memory: Bytes | None = None
    virtual_memory: Bytes | None = None
    cache_memory: Bytes | None = None
    shared_memory: Bytes | None = None
    swap: Bytes | None = None
    oom_kills: Count | None = None
    throttled_time: Seconds | None = None
    read_bytes: Bytes | None = None
    written_bytes: Bytes | None = None
    processes: Count | None = None
    #: While the job holds slots: its allocated GPUs, and any others that it uses.
    gpus: list[GpuUsage] = []
    #: Allocated hosts whose agents see no process of the job.
    idle_machines: list[Name] = []
    #: A total is exact unless it is null or named here.
    floors: Floors = ()
    #: Up to 10 of the steps known to have failed, with out-of-memory kills first, and the count of
    #: all. The script's own step, and a step that ended along with its job, count only if they were
    #: killed for memory.
    failed_steps: list[StepInfo] = []
    failed_step_count: Count = 0
    #: The totals lack the allocated hosts in `unseenMachines`, or an attempt that nobody saw.
    partial: bool = False
    unseen_machines: list[Name] = []
    #: The CPU time of an ended attempt comes from its last samples, and lacks later use: no host
    #: saw the end, and no accounting record has the figure.
    sampled: bool = False
    exit_status: Whole | None = None
    terminating_signal: str | None = None
    stale: bool = False
    update_time: Instant | None = None
    #: While the job runs: the kinds of its findings at their last review. No event tells of them.
    finding_kinds: list[Name] = []


class JobInfo(JobSummary, kw_only=True):
    tasks: list[TaskInfo] = []
    #: The busiest commands of the latest attempt, the busiest first.
    commands: list[CommandUsage] = []
    #: By attempt: the named steps, such as the script's, and then the numbered ones.
    steps: list[StepInfo] = []
    #: The latest state changes, oldest first.
    state_changes: list[StateChange] = []


class JobSeries(Record, kw_only=True):
    """A job's use over time. Item i covers `step` seconds from `start + i * step`.

    An item is null where the job's hosts did not all measure it.
    """

    job_uid: Name
    start: Instant | None = None
    step: Seconds | None = None
    #: How many CPUs the job kept busy in each step, on average.
    cpus: list[float | None] = []
    #: The most memory that the job held in each step.
    memory: list[Bytes | None] = []


class JobEvent(Record, kw_only=True):
    """One change to a job. Numbers rise by one, within a store."""

    store_id: Name
    sequence: Count
    time: Instant
    event: Event
    previous_state: JobState | None
    job: JobSummary

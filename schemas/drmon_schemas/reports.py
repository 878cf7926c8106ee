"""The records that agents put in their outboxes. Each is applied once, in order."""

from drmon_schemas.base import (
    Bytes,
    Count,
    Floors,
    Instant,
    Name,
    Record,
    Seconds,
    TaskIds,
    Whole,
)
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.enums import Listed, ReservationState, Role, Scope
from drmon_schemas.jobs import JobFacts, Stretch, TaskUsage
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo

#: A value in an accounting record's `floors`: the record may lack some suspensions.
SUSPENDED_TIME = "suspendedTime"
#: Another: the start is only the submission time, since the wait is not known.
WAIT_TIME = "waitTime"


class JobReport(JobFacts, kw_only=True, omit_defaults=True):
    """A job as its authority sees it now: the scheduler, or the host for a local job.

    - `jobState` is never DONE or FAILED: only `Accounting` and `JobGone` end a job. The daemon
      turns QUEUED into REQUEUED for a job that has run.
    - `dispatchTime` is the present attempt's, and a new value starts a new attempt. A RUNNING or
      SUSPENDED job must have one, and its whole allocation.
    - A null `submissionTime`, `submissionMachine`, `reservationId`, `current` or `context` means
      "not read yet" while `current` is null; the daemon keeps what it had.
    - With `original` KNOWN and no `submitted`, `current` is what was submitted. With PARTLY_KNOWN,
      the null fields of `submitted` are the unknown ones.
    """

    #: The job has had an attempt before the present one.
    restarted: bool = False
    #: The number of earlier attempts, where the scheduler counts them.
    earlier_attempts: Count = 0
    #: `enforced` cannot change while the attempt runs, so the daemon keeps the first value.
    enforced_fixed: bool = False
    #: How long the present attempt has been suspended, as of this poll. Set where the scheduler
    #: counts this time and leaves it out of the limit; otherwise the daemon goes by the states.
    suspended_time: Seconds = 0.0
    #: While the job is suspended, its slots are free for other jobs and are not charged to it.
    suspension_frees_slots: bool = False
    #: When the present attempt last changed its size.
    resize_time: Instant | None = None
    #: How this job's script must spell a limit. Each form replaces the site's form for its limit.
    directives: list[DirectiveForm] = []
    #: For an array's remainder: the tasks that this record stands for.
    waiting_task_ids: TaskIds | None = None
    #: For a remainder or a task: all the array's tasks as submitted, if they are known.
    array_task_ids: TaskIds | None = None
    #: The file that has the script's error output, with any pattern in its name filled in.
    error_file: str | None = None


class AttemptEnd(Record, kw_only=True, omit_defaults=True):
    """How an attempt ended. It is a success if it has exit status 0 and no `cause`."""

    #: The job will not run again. If false, the job ends only when it is also gone.
    final: bool
    exit_status: Whole | None = None
    terminating_signal: str | None = None
    #: A `SubState`; leave it out for a plain exit, whatever the status.
    cause: str | None = None
    annotation: str | None = None
    #: For the cause CANCELLED: the user who gave the command, if the batch system says.
    cancelled_by: Name | None = None


class StepFacts(Record, kw_only=True, omit_defaults=True):
    """What the accounting record of an ended step says beside its usage."""

    name: Name | None = None
    #: As in `AttemptEnd`.
    exit_status: Whole | None = None
    terminating_signal: str | None = None
    cause: str | None = None
    machines: list[Name] = []
    task_count: Count | None = None
    #: The step asked for memory itself, or was given only a part of its job's memory.
    own_memory: bool = False


class _Tagged(Record, tag_field="type", tag=True, omit_defaults=True):
    pass


class JobChanged(_Tagged):
    job: JobReport
    #: When the poll saw the job in this state, by the agent's clock.
    time: Instant | None = None


class JobGone(_Tagged, kw_only=True):
    """A complete poll no longer lists the job or, with a `cause`, it was ended while it waited."""

    job_id: Name
    cause: str | None = None
    annotation: str | None = None
    finish_time: Instant | None = None
    #: What is known of the job, in case no poll ever showed it.
    job: JobReport | None = None
    #: When the poll missed the job, by the agent's clock.
    time: Instant | None = None
    #: As in `AttemptEnd`. A second record of the same end may add it.
    cancelled_by: Name | None = None


class Accounting(_Tagged, kw_only=True):
    """Final usage: a floor for the total of its scope. Times are by `machineName`'s clock."""

    job_id: Name
    scope: Scope
    #: For a step, the part before the dot in its tasks' ids.
    task_id: Name
    role: Role
    machine_name: Name | None = None
    #: With `end`: exactly the `dispatchTime` that polls report for the attempt. The daemon
    #: identifies the attempt by this time, and merges several records of the same end.
    dispatch_time: Instant | None = None
    start_time: Instant | None = None
    finish_time: Instant | None = None
    cpu_time: Seconds | None = None
    peak_memory: Bytes | None = None
    read_bytes: Bytes | None = None
    written_bytes: Bytes | None = None
    #: The totals that are only lower bounds. `peakMemory` is always taken as one.
    floors: Floors = ()
    #: Set when `scope` is STEP.
    step: StepFacts | None = None
    #: With `end`: all the time that the attempt was suspended, if the record has that.
    suspended_time: Seconds | None = None
    #: With `end`, for an attempt that was resized: one for each size, oldest first.
    stretches: list[Stretch] = []
    #: Present on the one record that ends an attempt.
    end: AttemptEnd | None = None
    #: With `end`: the job as this record describes it, to fill in what no poll showed. The
    #: `submissionTime` tells this job from an earlier one with the same id.
    job: JobReport | None = None


class TasksCancelled(_Tagged, kw_only=True):
    """These tasks of an array were removed while they waited, and so never started."""

    array_job_id: Name
    task_ids: TaskIds
    job_owner: Name | None = None
    #: The array's submission time, which tells it from an earlier array with the same id.
    submission_time: Instant | None = None
    finish_time: Instant | None = None


class TaskEnded(_Tagged):
    """A host's last figures for a task; `finishTime` is set."""

    task: TaskUsage


class PartEnded(_Tagged):
    """The same for a part of a task, such as a rank of `mpirun`; `partOf` is set too."""

    task: TaskUsage


class TasksMissed(_Tagged, kw_only=True):
    """Tasks of a job came and went on the sender's host, and were never read."""

    job_id: Name
    #: When the host noticed.
    time: Instant
    #: The steps of the missed tasks, where the batch system has steps.
    step_ids: list[Name] = []
    #: A task that spans the whole job on this host includes the missed tasks in its figures and
    #: floors.
    covered: bool = False


class PollsMissed(_Tagged):
    """No poll has succeeded since this time. The next will repeat each job that is suspended."""

    since: Instant


class PollsResumed(_Tagged):
    """Follows the records of the first poll after a `PollsMissed`."""


class MachineChanged(_Tagged):
    machine: MachineInfo


class MachineGone(_Tagged):
    name: Name


class QueueChanged(_Tagged):
    queue: QueueInfo


class QueueGone(_Tagged):
    name: Name


class ReservationChanged(_Tagged):
    reservation: ReservationInfo
    #: The change happened between these times, by the agent's clock: the start of the last poll
    #: that showed the reservation before, if any did, and the end of the poll that showed the
    #: change.
    last_seen: Instant | None = None
    time: Instant | None = None


class ReservationGone(_Tagged):
    reservation_id: Name
    state: ReservationState = ReservationState.ENDED
    #: When the reservation ended, if the scheduler recorded that.
    finish_time: Instant | None = None
    #: Without `finishTime`, the reservation ended between these times, by the agent's clock: the
    #: start of the last poll that showed it, and the end of the first poll that did not.
    last_seen: Instant | None = None
    first_missed: Instant | None = None


class ListingStarted(_Tagged):
    """The `...Changed` records from here to `ListingEnded` are all that the sender knows."""


class ListingEnded(_Tagged):
    """Whatever the listing left out is gone."""

    #: The sender speaks for the whole batch system, and so replaces any earlier sender.
    exclusive: bool = True
    #: Kinds that the sender may see only part of. Items left out of these are stale, not gone.
    hidden: list[Listed] = []
    #: Jobs that still exist, but that the sender cannot report on yet.
    unsettled: list[Name] = []


Report = (
    JobChanged
    | JobGone
    | Accounting
    | TasksCancelled
    | TaskEnded
    | PartEnded
    | TasksMissed
    | PollsMissed
    | PollsResumed
    | MachineChanged
    | MachineGone
    | QueueChanged
    | QueueGone
    | ReservationChanged
    | ReservationGone
    | ListingStarted
    | ListingEnded
)

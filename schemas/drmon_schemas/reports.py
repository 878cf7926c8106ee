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

#: Among an accounting record's `floors`: it may lack some suspensions.
SUSPENDED_TIME = "suspendedTime"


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
    #: How many, where the scheduler counts them.
    earlier_attempts: Count = 0
    #: `enforced` cannot change while the attempt runs, so the first value for it stands.
    enforced_fixed: bool = False
    #: Time that the present attempt has spent suspended, as of this poll, where the scheduler
    #: counts that and does not hold it against the limit. Otherwise the daemon goes by the states.
    suspended_time: Seconds = 0.0
    #: While it is suspended, its slots are free for other jobs and it is not charged for them.
    suspension_frees_slots: bool = False
    #: When the present attempt last changed its size.
    resize_time: Instant | None = None
    #: How this job's own script must spell a limit. For that limit they replace the site's forms.
    directives: list[DirectiveForm] = []
    #: For an array's remainder: the tasks that it stands for.
    waiting_task_ids: TaskIds | None = None
    #: For a remainder or a task: all of its array's tasks as submitted, if that is known.
    array_task_ids: TaskIds | None = None


class AttemptEnd(Record, kw_only=True, omit_defaults=True):
    """How an attempt ended. It is a success if it has exit status 0 and no `cause`."""

    #: The job will not run again. If false, the job ends only when it is also gone.
    final: bool
    exit_status: Whole | None = None
    terminating_signal: str | None = None
    #: A `SubState`; leave it out for a plain exit, whatever the status.
    cause: str | None = None
    annotation: str | None = None


class StepFacts(Record, kw_only=True, omit_defaults=True):
    """What the accounting record of an ended step says beside its usage."""

    name: Name | None = None
    #: As in `AttemptEnd`.
    exit_status: Whole | None = None
    terminating_signal: str | None = None
    cause: str | None = None
    machines: list[Name] = []
    task_count: Count | None = None
    #: It asked for memory itself, or was given only a part of its job's.
    own_memory: bool = False


class _Tagged(Record, tag_field="type", tag=True, omit_defaults=True):
    pass


class JobChanged(_Tagged):
    job: JobReport
    #: When the poll saw it so, by the agent's clock.
    time: Instant | None = None


class JobGone(_Tagged, kw_only=True):
    """A complete poll no longer lists the job or, with a `cause`, it was ended while it waited."""

    job_id: Name
    cause: str | None = None
    annotation: str | None = None
    finish_time: Instant | None = None
    #: What is known of the job, in case no poll ever showed it.
    job: JobReport | None = None


class Accounting(_Tagged, kw_only=True):
    """Final usage: a floor for the total of its scope. Times are by `machineName`'s clock."""

    job_id: Name
    scope: Scope
    #: For a step, the part before the dot in its tasks' ids.
    task_id: Name
    role: Role
    machine_name: Name | None = None
    #: With `end`: the very `dispatchTime` that polls give the attempt. It names the attempt, so
    #: that several records of one end are merged.
    dispatch_time: Instant | None = None
    start_time: Instant | None = None
    finish_time: Instant | None = None
    cpu_time: Seconds | None = None
    peak_memory: Bytes | None = None
    read_bytes: Bytes | None = None
    written_bytes: Bytes | None = None
    #: Those of its totals that may lack something. `peakMemory` always may.
    floors: Floors = ()
    #: With the scope STEP.
    step: StepFacts | None = None
    #: With `end`: all the time that the attempt was suspended, if the record has that.
    suspended_time: Seconds | None = None
    #: With `end`, for an attempt that was resized: one for each size, oldest first.
    stretches: list[Stretch] = []
    #: Present on the one record that ends an attempt.
    end: AttemptEnd | None = None
    #: With `end`: what the record says of the job, which fills in what no poll showed. Its
    #: `submissionTime` tells this job from an earlier one with the same id.
    job: JobReport | None = None


class TasksCancelled(_Tagged, kw_only=True):
    """These tasks of an array were removed while they waited, and so never started."""

    array_job_id: Name
    task_ids: TaskIds
    job_owner: Name | None = None
    #: The array's, which tells it from an earlier one with the same id.
    submission_time: Instant | None = None
    finish_time: Instant | None = None


class TaskEnded(_Tagged):
    """A host's last figures for a task; `finishTime` is set."""

    task: TaskUsage


class TasksMissed(_Tagged, kw_only=True):
    """Tasks of a job came and went on the sender's host, and were never read."""

    job_id: Name
    #: When the host noticed.
    time: Instant
    #: Their steps, where the batch system has steps.
    step_ids: list[Name] = []
    #: A task that lasts as long as the job does there allows for them in its figures and floors.
    covered: bool = False


class PollsMissed(_Tagged):
    """No poll has succeeded since this time. The next will repeat each job that is suspended."""

    since: Instant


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
    #: It changed between these, by the agent's clock: the start of the last poll that showed it,
    #: if any did, and the end of the poll that showed it so.
    last_seen: Instant | None = None
    time: Instant | None = None


class ReservationGone(_Tagged):
    reservation_id: Name
    state: ReservationState = ReservationState.ENDED
    #: When it ended, where the scheduler recorded that.
    finish_time: Instant | None = None
    #: Otherwise it ended between these, by the agent's clock: the start of the last poll that
    #: showed it, and the end of the first that did not.
    last_seen: Instant | None = None
    first_missed: Instant | None = None


class ListingStarted(_Tagged):
    """The `...Changed` records from here to `ListingEnded` are all that the sender knows."""


class ListingEnded(_Tagged):
    """Whatever the listing left out is gone."""

    #: The sender speaks for the whole batch system, and so replaces any earlier sender.
    exclusive: bool = True
    #: The sender may not see all of these, so any that it left out are stale and not gone.
    hidden: list[Listed] = []
    #: Jobs that exist, but of which the sender can say nothing new yet.
    unsettled: list[Name] = []


Report = (
    JobChanged
    | JobGone
    | Accounting
    | TasksCancelled
    | TaskEnded
    | TasksMissed
    | PollsMissed
    | MachineChanged
    | MachineGone
    | QueueChanged
    | QueueGone
    | ReservationChanged
    | ReservationGone
    | ListingStarted
    | ListingEnded
)

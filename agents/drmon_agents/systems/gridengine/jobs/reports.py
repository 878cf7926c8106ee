"""Turns the rows of a listing into job reports. The agent and `drmon decode` both use it."""

from collections.abc import Callable, Collection, Iterable, Iterator

from msgspec.structs import replace

from drmon_agents.systems.gridengine.parse.details import Details
from drmon_agents.systems.gridengine.parse.qstat import Row
from drmon_agents.systems.gridengine.parse.ranges import count, from_numbers, task_ids, without
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.reports import JobReport

#: A row with more tasks than this in the error state stays in the remainder. The qmaster can put
#: a whole array in that state at once, with no task dispatched.
_MOST_FAILED_TASKS = 1000
#: The same for restarted tasks. Each of them has run, so more can only be a damaged listing.
_MOST_RESTARTED_TASKS = 100_000


def row_report(row: Row, task: int | None, state: JobState, why: str | None) -> JobReport:
    """The fields that waiting and running jobs have in common."""
    return JobReport(
        job_id=row.number if task is None else f"{row.number}.{task}",
        job_name=row.request.name,
        job_owner=row.owner,
        job_state=state,
        job_sub_state=why,
        queue_name=row.request.only_queue,
        # For a waiting job that asks for a range, qstat shows only the slots used for its urgency.
        slots=row.slots if row.placed or row.request.has_fixed_slots else None,
        array_job_id=row.number if row.tasks else None,
        array_task_id=task,
        restarted="R" in row.state,
        drms_specific={"state": row.state},
    )


def with_details(report: JobReport, details: Details) -> JobReport:
    """Adds the request and the context, which only `qstat -j` shows in full."""
    return replace(
        report,
        reservation_id=details.template.reservation_id,
        submitted=details.submitted,
        current=details.template,
        original=details.original,
        context=details.context,
    )


def state_letters(row: Row) -> str:
    """Without a parallel job's `d`, which the qmaster also sets to clean up after a normal end."""
    return row.state.replace("d", "") if row.request.parallel else row.state


def placed_state(letters: str, queue_states: Iterable[str]) -> tuple[JobState, SubState | None]:
    """The DRMAA state of a job that holds slots. A hold does not stop such a job."""
    why = None
    if "s" in letters:
        why = SubState.SUSPENDED_BY_USER
    elif "S" in letters:
        # Slot-wise subordination suspends the job and leaves no mark on its queue.
        by_queue = any("s" in state or "C" in state for state in queue_states)
        why = SubState.SUSPENDED_BY_QUEUE if by_queue else SubState.SUSPENDED_BY_SUBORDINATION
    elif "T" in letters:
        why = SubState.SUSPENDED_BY_THRESHOLD
    state = JobState.SUSPENDED if why else JobState.RUNNING
    if "d" in letters:
        return state, SubState.DELETING
    return state, why or (SubState.STARTING if "t" in letters else None)


def waiting_state(
    row: Row, *, too_early: bool = False, hold: SubState | None = None
) -> tuple[JobState, SubState | None]:
    """The DRMAA state of a waiting job.

    `too_early` says that the time given with `qsub -a` is still to come. `hold` is the kind of the
    job's hold, if that is known.
    """
    letters = row.state
    state = JobState.QUEUED_HELD if "E" in letters or "h" in letters else JobState.QUEUED
    if "d" in letters:
        return state, SubState.DELETING
    if "E" in letters:
        return state, SubState.ERROR
    if "h" in letters:
        return state, hold or (SubState.DEPENDENCY if row.awaits_jobs else SubState.HOLD)
    return state, SubState.START_TIME if too_early else None


def waiting_reports(
    rows: Iterable[Row],
    report_of: Callable[[Row, int | None], JobReport],
    started: Collection[int] = (),
) -> Iterator[JobReport]:
    """The reports for the waiting rows of one job number.

    Each requeued task of an array gets a report of its own. The tasks that have never started share
    one, the array's remainder, which comes last. `report_of` makes the report for a row or for one
    of its tasks. `started` are the tasks that are known to have been dispatched.
    """
    unstarted = []
    for row in rows:
        if not row.tasks:
            yield report_of(row, None)
            continue
        most = _MOST_RESTARTED_TASKS if "R" in row.state else _MOST_FAILED_TASKS
        if ("R" in row.state or "E" in row.state) and count(row.tasks) <= most:
            requeued = [task for span in row.tasks for task in span]
        else:
            requeued = sorted(task for task in started if any(task in span for span in row.tasks))
        yield from (report_of(row, task) for task in requeued)
        if left := without(row.tasks, from_numbers(requeued)):
            unstarted.append((report_of(row, None), left))
    if unstarted:
        tasks = tuple(span for _, spans in unstarted for span in spans)
        held = (spans for report, spans in unstarted if report.job_state is JobState.QUEUED_HELD)
        # The remainder is held only if all its tasks are.
        shown, _ = min(unstarted, key=lambda part: part[0].job_state is not JobState.QUEUED)
        yield replace(
            shown,
            array_remainder=True,
            task_count=count(tasks),
            held_task_count=sum(map(count, held)),
            waiting_task_ids=task_ids(tasks),
        )

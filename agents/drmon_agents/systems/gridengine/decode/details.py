"""Reads a saved `qstat -j -xml`. It has the whole of a job's request, but little of its state."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.scheduler.redaction import HIDE_ALL
from drmon_agents.systems.decoded import Decoded, DecodeError, Stated
from drmon_agents.systems.gridengine.decode.listing import with_dispatch_time
from drmon_agents.systems.gridengine.jobs.reports import placed_state, with_details
from drmon_agents.systems.gridengine.jobs.usage import task_usage
from drmon_agents.systems.gridengine.parse import details as qstat_j
from drmon_agents.systems.gridengine.parse import markup
from drmon_agents.systems.gridengine.parse.details import TaskSample
from drmon_agents.systems.gridengine.parse.details_layout import job_texts, to_element
from drmon_agents.systems.gridengine.parse.quantities import slots_by_host
from drmon_agents.systems.gridengine.parse.ranges import count
from drmon_schemas.enums import PLACED, JobState, SubState
from drmon_schemas.reports import JobChanged, JobReport

# Bits of JB_type, of JAT_status and of JAT_state.
_ARRAY = 0x80
_IDLE, _STARTING, _FINISHED = 0, 0x200, 0x10000
_LETTERS = {0x100: "s", 0x400: "d", 0x2000: "S", 0x4000: "S", 0x10000: "T"}
_HELD, _ERROR = 0x10, 0x8000
# Lists of the tasks that have never been dispatched: the free ones, and those under each hold.
_FREE = "JB_ja_n_h_ids"
_HOLDS = ("JB_ja_u_h_ids", "JB_ja_o_h_ids", "JB_ja_s_h_ids", "JB_ja_a_h_ids")
# Held tasks are counted one by one, so a larger number of them is left uncounted.
_MOST_HELD = 1_000_000
_NO_STATE = "qstat -j does not show most states; qstat -xml without -j does"


def read_details(text: str) -> Decoded:
    found = Decoded()
    for place, own in enumerate(job_texts(text), 1):
        try:
            found.records.extend(map(JobChanged, _jobs(to_element(own), found)))
        except (PollError, KeyError, ValueError) as error:
            raise DecodeError(f"job {place} in this qstat -j output is damaged: {error}") from None
    if not found.records:
        raise DecodeError("this qstat -j output describes no job")
    states = [record.job.job_state for record in found.records if isinstance(record, JobChanged)]
    if JobState.UNDETERMINED in states or any("job_state" in s for s in found.stated.values()):
        found.remarks.append(_NO_STATE)
    return found


def _jobs(element: markup.Element, found: Decoded) -> Iterator[JobReport]:
    """The reports for one job number. Their usage and `Stated` fields are added to `found`."""
    details, values = qstat_j.parse_job(element, HIDE_ALL, None), markup.fields(element)
    template, structure = details.template, qstat_j.parse_spans(element, "JB_ja_structure")
    is_array = int(values.get("JB_type", 0)) & _ARRAY or values.get("JB_is_array") == "true"
    job = JobReport(
        job_id=details.number,
        job_name=template.job_name,
        job_owner=values.get("JB_owner"),
        job_state=JobState.UNDETERMINED,
        slots=details.slots,
        submission_machine=details.submit_host,
        submission_time=details.submission_time,
        array_job_id=details.number if is_array or count(structure) > 1 else None,
    )
    job, tasks = with_details(job, details), qstat_j.task_elements(element)
    blocked = element.find("JB_jid_predecessor_list/*") is not None
    if job.array_job_id or not tasks:
        yield from _undispatched(job, element, count(structure) - len(tasks), blocked)
    for number in sorted(tasks):
        own = job
        if job.array_job_id:
            own = replace(job, job_id=f"{job.job_id}.{number}", array_task_id=number)
        values = markup.fields(tasks[number])
        if values.get("JAT_job_restarted", "0") != "0":
            own = replace(own, restarted=True, submission_time=None)
        if int(values["JAT_status"]) == _IDLE:
            yield _requeued(own, values, details.tasks[number], blocked)
            continue
        own = _with_state(own, tasks[number], values)
        found.usage.extend(task_usage(own, details.samples[number]))
        found.stated[own.job_id] = _stated(own, tasks[number], details.samples[number])
        # The fold gives an allocation and usage only to a job that holds slots. So the job is
        # reported as running, and `Stated` has its real state.
        yield replace(own, job_state=JobState.RUNNING) if own.job_state not in PLACED else own


def _undispatched(
    job: JobReport, element: markup.Element, unlisted: int, blocked: bool
) -> Iterator[JobReport]:
    """A waiting job, or an array's remainder."""
    free = count(qstat_j.parse_spans(element, _FREE))
    holds = [span for tag in _HOLDS for span in qstat_j.parse_spans(element, tag)]
    counted = free + count(holds) > 0 and count(holds) <= _MOST_HELD
    # A task can be under several holds.
    tasks = free + len(set().union(*holds)) if counted else unlisted
    if job.array_job_id:
        held = tasks if blocked else tasks - free
        job = replace(
            job, array_remainder=True, task_count=tasks, held_task_count=held if counted else 0
        )
        if tasks <= 0:
            return
    if blocked and (counted or not job.array_job_id):
        yield replace(job, job_state=JobState.QUEUED_HELD, job_sub_state=SubState.DEPENDENCY)
    elif counted and free:
        yield replace(job, job_state=JobState.QUEUED)
    elif counted:
        yield replace(job, job_state=JobState.QUEUED_HELD, job_sub_state=SubState.HOLD)
    elif job.array_job_id:
        yield replace(job, annotation="each of these tasks waits or has ended")
    else:
        yield replace(job, annotation="it waits, and may be held")


def _state_bits(values: dict[str, str]) -> int | None:
    """6.2 and Son of Grid Engine omit JAT_state, and JAT_status does not show a suspension."""
    return int(values["JAT_state"]) if "JAT_state" in values else None


def _requeued(
    job: JobReport, values: dict[str, str], error: str | None, blocked: bool
) -> JobReport:
    bits = _state_bits(values)
    failed = error is not None if bits is None else bits & _ERROR
    held = (bits or 0) & _HELD or values.get("JAT_hold", "0") != "0"
    if not (failed or blocked) and bits is None:
        return replace(job, annotation="it waits, and may be held")
    why = SubState.DEPENDENCY if blocked else SubState.HOLD if held else None
    return replace(
        job,
        job_state=JobState.QUEUED_HELD if failed or why else JobState.QUEUED,
        job_sub_state=SubState.ERROR if failed else why,
        annotation=error if failed else None,
    )


def _with_state(job: JobReport, task: markup.Element, values: dict[str, str]) -> JobReport:
    status, bits = int(values["JAT_status"]), _state_bits(values)
    if status == _FINISHED:
        job = replace(job, job_sub_state=SubState.NO_END_RECORD, annotation="it has ended")
    elif bits is None:
        job = replace(job, annotation="it holds slots, and either runs or is suspended")
    else:
        letters = "".join(letter for bit, letter in _LETTERS.items() if bits & bit)
        state, why = placed_state(letters + "t" * (status == _STARTING), ())
        # The bits do not tell subordination from a queue that was suspended by hand.
        why = None if why is SubState.SUSPENDED_BY_SUBORDINATION else why
        job = replace(job, job_state=state, job_sub_state=why)
    dispatched = markup.timestamp(values.get("JAT_start_time"), None)
    # Only Univa and Open Cluster Scheduler show the allocation, with the master first.
    shares = [markup.fields(s) for s in task.iterfind("JAT_granted_destin_identifier_list/*")]
    hosts = slots_by_host((share["JG_qhostname"], int(share["JG_slots"])) for share in shares)
    return replace(
        with_dispatch_time(job, dispatched),
        queue_name=shares[0]["JG_qname"].partition("@")[0] if shares else None,
        slots=sum(host.slots or 0 for host in hosts) or job.slots,
        allocated_machines=hosts,
    )


def _stated(job: JobReport, task: markup.Element, samples: Sequence[TaskSample]) -> Stated:
    """The totals also cover tasks that have ended, and those whose host is not named."""
    times = [t for t in (qstat_j.parse_ended_cpu(task), *(s.cpu for s in samples)) if t is not None]
    stated = Stated(
        cpu_time=round(sum(times), 6) if times else None,
        memory=sum(sample.memory or 0 for sample in samples) or None,
        virtual_memory=sum(sample.virtual_memory or 0 for sample in samples) or None,
    )
    if not job.allocated_machines:
        stated["partial"] = job.restarted or job.slots != 1
    if job.job_state not in PLACED:
        stated["job_state"] = job.job_state
    return stated

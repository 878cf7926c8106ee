"""Reads a saved `qstat -j -xml`. It has the whole of a job's request, but little of its state."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.scheduler.redaction import NOTHING
from drmon_agents.systems.decoded import Decoded, DecodeError
from drmon_agents.systems.gridengine.decode_rows import REQUEUED, dispatched
from drmon_agents.systems.gridengine.parse import markup
from drmon_agents.systems.gridengine.parse.details import Details, parse_job
from drmon_agents.systems.gridengine.parse.details_layout import job_texts, to_element
from drmon_agents.systems.gridengine.parse.details_usage import parse_ended_cpu
from drmon_agents.systems.gridengine.parse.quantities import count
from drmon_agents.systems.gridengine.states import placed_state
from drmon_schemas.enums import JobState, Original, Role, SubState
from drmon_schemas.jobs import MASTER_TASK, SCHEDULER_SOURCE, JobInfo, TaskUsage
from drmon_schemas.resources import SlotInfo

# Bits of JB_type, of JAT_status and of JAT_state.
_ARRAY = 0x80
_IDLE, _STARTING, _FINISHED = 0, 0x200, 0x10000
_LETTERS = {0x100: "s", 0x400: "d", 0x2000: "S", 0x4000: "S", 0x10000: "T"}
_HELD, _ERROR = 0x10, 0x8000
# Lists of the tasks that have never been dispatched: the free ones, and those under each hold.
_FREE = "JB_ja_n_h_ids"
_HOLDS = ("JB_ja_u_h_ids", "JB_ja_o_h_ids", "JB_ja_s_h_ids", "JB_ja_a_h_ids")
_MOST_HELD = 1_000_000
_NO_STATE = "qstat -j does not show most states; qstat -xml without -j does"


def read_details(text: str) -> Decoded:
    jobs: list[JobInfo] = []
    for place, own in enumerate(job_texts(text), 1):
        try:
            jobs += _jobs(to_element(own))
        except (PollError, KeyError, ValueError) as error:
            raise DecodeError(f"job {place} in this qstat -j output is damaged: {error}") from None
    if not jobs:
        raise DecodeError("this qstat -j output describes no job")
    unsure = any(job.job_state is JobState.UNDETERMINED for job in jobs)
    return Decoded(jobs=jobs, remarks=[_NO_STATE] if unsure else [])


def _jobs(element: markup.Element) -> Iterator[JobInfo]:
    details, values = parse_job(element, NOTHING, None), markup.fields(element)
    template, structure = details.template, _spans(element, "JB_ja_structure")
    is_array = int(values.get("JB_type", 0)) & _ARRAY or values.get("JB_is_array") == "true"
    job = JobInfo(
        job_id=details.number,
        job_uid=details.number,
        job_name=template.job_name,
        job_owner=values.get("JB_owner"),
        job_state=JobState.UNDETERMINED,
        slots=template.min_slots if template.min_slots == template.max_slots else None,
        submission_machine=details.submit_host,
        reservation_id=template.reservation_id,
        submission_time=details.submission_time,
        array_job_id=details.number if is_array or count(structure) > 1 else None,
        submitted=template if details.original is Original.KNOWN else details.submitted,
        current=template,
        original=details.original,
        context=details.context,
    )
    tasks = {int(t.findtext("JAT_task_number", "")): t for t in element.iterfind("JB_ja_tasks/*")}
    blocked = element.find("JB_jid_predecessor_list/*") is not None
    if job.array_job_id or not tasks:
        yield from _undispatched(job, element, count(structure) - len(tasks), blocked)
    for number in sorted(tasks):
        job_id = f"{job.job_id}.{number}"
        own = replace(job, job_id=job_id, job_uid=job_id, array_task_id=number)
        yield _task(own if job.array_job_id else job, tasks[number], details, number, blocked)


def _undispatched(
    job: JobInfo, element: markup.Element, unlisted: int, blocked: bool
) -> Iterator[JobInfo]:
    """A waiting job, or an array's remainder."""
    free, holds = count(_spans(element, _FREE)), [s for t in _HOLDS for s in _spans(element, t)]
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


def _task(
    job: JobInfo, task: markup.Element, details: Details, number: int, blocked: bool
) -> JobInfo:
    """A job, or an array's task, that has been dispatched at some time."""
    values = markup.fields(task)
    status = int(values["JAT_status"])
    # 6.2 and Son of Grid Engine leave it out. Their JAT_status is the same for a suspended job.
    bits = int(values["JAT_state"]) if "JAT_state" in values else None
    restarted = values.get("JAT_job_restarted", "0") != "0"
    if restarted:
        job = replace(job, submission_time=None)
    if status == _IDLE:
        error = details.tasks[number]
        failed = error is not None if bits is None else bits & _ERROR
        held = (bits or 0) & _HELD or values.get("JAT_hold", "0") != "0"
        if not (failed or blocked) and bits is None:
            return replace(job, annotation="it waits, and may be held")
        why = SubState.DEPENDENCY if blocked else SubState.HOLD if held else None
        state = JobState.QUEUED_HELD if failed or why else JobState.QUEUED
        return replace(
            job,
            job_state=REQUEUED[state] if restarted else state,
            job_sub_state=SubState.ERROR if failed else why,
            annotation=error if failed else None,
        )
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
    start = markup.instant(values.get("JAT_start_time"), None)
    job = dispatched(_allocated(job, task), start, restarted=restarted)
    return _with_usage(job, task, details, number)


def _allocated(job: JobInfo, task: markup.Element) -> JobInfo:
    """Only Univa and Open Cluster Scheduler show it, with the master first."""
    shares = [markup.fields(s) for s in task.iterfind("JAT_granted_destin_identifier_list/*")]
    hosts: Counter[str] = Counter()
    for share in shares:
        hosts[share["JG_qhostname"]] += int(share["JG_slots"])
    return replace(
        job,
        queue_name=shares[0]["JG_qname"].partition("@")[0] if shares else None,
        slots=hosts.total() or job.slots,
        allocated_machines=[SlotInfo(host, slots) for host, slots in hosts.items()],
    )


def _with_usage(job: JobInfo, task: markup.Element, details: Details, number: int) -> JobInfo:
    """The totals also cover tasks that cannot be listed, for want of their host's name."""
    uses, hosts = details.uses[number], [share.machine_name for share in job.allocated_machines]
    tasks = [
        TaskUsage(
            job_id=job.job_id,
            attempt=job.attempt,
            task_id=use.pe_task or MASTER_TASK,
            machine_name=use.host or hosts[0],
            role=Role.SLAVE if use.pe_task else Role.MASTER,
            source=SCHEDULER_SOURCE,
            cpu_time=use.cpu,
            memory=use.memory,
            virtual_memory=use.virtual_memory,
            start_time=use.start_time,
        )
        for use in uses
        if use.host or hosts
    ]
    times = [cpu for cpu in (parse_ended_cpu(task), *(use.cpu for use in uses)) if cpu is not None]
    cpu = round(sum(times), 6) if times else None
    measured = {usage.machine_name for usage in tasks if usage.cpu_time is not None}
    unseen = [host for host in hosts if host not in measured]
    return replace(
        job,
        tasks=tasks,
        attempts=[replace(attempt, cpu_time=cpu) for attempt in job.attempts],
        cpu_time=cpu,
        memory=sum(use.memory or 0 for use in uses) or None,
        virtual_memory=sum(use.virtual_memory or 0 for use in uses) or None,
        partial=bool(unseen) or job.attempt is None or (not hosts and job.slots != 1),
        unseen_machines=unseen,
    )


def _spans(job: markup.Element, tag: str) -> list[range]:
    return [
        range(int(span["RN_min"]), int(span["RN_max"]) + 1, int(span["RN_step"]) or 1)
        for span in map(markup.fields, job.iterfind(f"{tag}/*"))
    ]

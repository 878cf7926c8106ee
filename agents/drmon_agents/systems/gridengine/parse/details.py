"""Parses `qstat -j -xml`: a job's whole template, its context, and its tasks' errors and usage."""

import re
from dataclasses import dataclass
from datetime import UTC

from msgspec import Struct
from msgspec.structs import replace

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.scheduler.redaction import HIDE_ALL, Redaction
from drmon_agents.systems.gridengine.parse import limits, markup
from drmon_agents.systems.gridengine.parse.details_layout import job_texts, to_element
from drmon_agents.systems.gridengine.parse.ranges import OPEN_RANGE, task_ids
from drmon_schemas.base import Value
from drmon_schemas.enums import Original
from drmon_schemas.jobs import JobTemplate

# Values of CE_valtype: INT, TIME, MEMORY and DOUBLE.
_NUMERIC = {"1", "3", "4", "8"}
_CONSUMED_PER_JOB = "2"
_PRIORITY_OFFSET = 1024
_MAIL_AT_START, _MAIL_AT_END = 0x80000, 0x100000
_RERUN = {"1": True, "2": False}
# The pseudo-task that sums the slave tasks that have ended. The accounting file has each of them.
_ENDED_TASKS = "past_usage"


class TaskSample(Struct, frozen=True):
    """One master or slave task's usage, as its execd last reported it."""

    cpu: float | None = None
    virtual_memory: int | None = None
    #: Only later versions measure resident memory.
    memory: int | None = None
    #: These three are None for the master task.
    pe_task: str | None = None
    host: str | None = None
    start_time: float | None = None


@dataclass(frozen=True, slots=True)
class Details:
    number: str
    #: Rescheduling the job, or any task of an array, overwrites this time.
    submission_time: float | None
    #: Grid Engine's name for the submit host if the job shows it, or else that host's `hostname`.
    submit_host: str | None
    template: JobTemplate
    context: dict[str, str]
    #: JB_version. It rises with a hold, a release, and most qalters that affect scheduling.
    version: int
    hard_as_submitted: bool
    soft_as_submitted: bool
    #: The requests that count once for the job, not once for each slot.
    per_job: frozenset[str]
    #: The tasks that have been dispatched at some time, each with its last error.
    tasks: dict[int, str | None]
    #: For each task in `tasks`, the usage of its master task and its slave tasks.
    samples: dict[int, tuple[TaskSample, ...]]
    #: The tasks that have had a slave task end since the qmaster started.
    with_ended_slaves: frozenset[int]
    #: All the tasks that were submitted, such as `1-10`. A job that is not an array has task 1.
    task_ids: str | None = None
    #: Only Open Cluster Scheduler keeps requests in sets.
    has_request_sets: bool = False
    #: The template's fields that a qalter may have set without a new version.
    maybe_altered: frozenset[str] = frozenset()

    @property
    def slots(self) -> int | None:
        """The slots requested. None for a range."""
        fewest, most = self.template.min_slots, self.template.max_slots
        return fewest if fewest == most else None

    @property
    def original(self) -> Original:
        if self.version == 0:
            return Original.PARTLY_KNOWN if self.maybe_altered else Original.KNOWN
        return Original.PARTLY_KNOWN if self.hard_as_submitted else Original.UNKNOWN

    @property
    def submitted(self) -> JobTemplate | None:
        """The known fields of the submitted template, if only some of them are known."""
        if self.original is not Original.PARTLY_KNOWN:
            return None
        now = self.template
        if self.version == 0:
            specific = {k: v for k, v in now.drms_specific.items() if k not in self.maybe_altered}
            unknown = dict.fromkeys(self.maybe_altered.intersection(now.__struct_fields__))
            return replace(now, drms_specific=specific, **unknown)
        # The other limits depend on the slots, and qalter -pe leaves no trace.
        known = ["hard", "hard_values", "wallclock_limit"]
        known += limits.FIELDS if now.parallel_environment is None else ()
        known += ("soft", "soft_values") if self.soft_as_submitted else ()
        return JobTemplate(**{name: getattr(now, name) for name in known})


def parse_details(text: str, redaction: Redaction = HIDE_ALL) -> dict[str, Details]:
    """By job number. Each job is parsed alone, so that a damaged one hides no other."""
    found = {}
    for own in job_texts(text):
        try:
            details = parse_job(to_element(own), redaction)
        except (PollError, KeyError, ValueError):
            continue
        found[details.number] = details
    return found


def parse_job(job: markup.Element, redaction: Redaction, zone: markup.Zone = UTC) -> Details:
    values = markup.fields(job)
    version = int(values["JB_version"])
    # Where requests come in sets, those from qalter have the same tag as those from qsub.
    tagged = job.find("JB_request_set_list") is None
    per_job = frozenset(
        entry.findtext("CE_name", "")
        for entry in job.iterfind("JB_hard_resource_list/*")
        if entry.findtext("CE_consumable") == _CONSUMED_PER_JOB
    )
    tasks = task_elements(job)
    template = _template(job, per_job, redaction, zone)
    return Details(
        number=values["JB_job_number"],
        submission_time=markup.timestamp(values.get("JB_submission_time"), zone),
        submit_host=_submit_host(job),
        template=template,
        context=_variables(job, "JB_context"),
        version=version,
        hard_as_submitted=version == 0 or (tagged and _from_qsub(job, "JB_hard_resource_list")),
        soft_as_submitted=version == 0 or (tagged and _from_qsub(job, "JB_soft_resource_list")),
        per_job=per_job,
        tasks={number: _error(task) for number, task in tasks.items()},
        samples={number: parse_samples(task, zone) for number, task in tasks.items()},
        with_ended_slaves=frozenset(
            n for n, task in tasks.items() if parse_ended_cpu(task) is not None
        ),
        task_ids=_task_ids(job),
        has_request_sets=not tagged,
        maybe_altered=_maybe_altered(job, template),
    )


def _maybe_altered(job: markup.Element, template: JobTemplate) -> frozenset[str]:
    """The fields that a qalter may have set without raising JB_version.

    A list's tag shows whether qsub or qalter wrote it. Any other value is in doubt unless it is
    qsub's default.
    """
    owner, submitted_in = job.findtext("JB_owner"), _variables(job, "JB_env_list")
    lists = {
        "input_path": "JB_stdin_path_list/path_list",
        "output_path": "JB_stdout_path_list/path_list",
        "error_path": "JB_stderr_path_list/path_list",
        "job_environment": "JB_env_list/job_sublist",
    }
    doubts = {
        name: getattr(template, name) and job.find(tag) is None for name, tag in lists.items()
    }
    to_others = [user.partition("@")[0] for user in template.email or ()] not in ([], [owner])
    mails = template.email_on_started or template.email_on_terminated
    directory = template.working_directory
    doubts |= {
        "email": to_others and job.find("JB_mail_list/mail_list") is None,
        "email_on_started": mails,
        "email_on_terminated": mails,
        "priority": template.priority,
        "jobShare": "jobShare" in template.drms_specific,
        "accounting_id": template.accounting_id not in (None, "sge"),
        "working_directory": directory not in (None, submitted_in.get("__SGE_PREFIX__O_WORKDIR")),
    }
    return frozenset(name for name, maybe_altered in doubts.items() if maybe_altered)


def task_elements(job: markup.Element) -> dict[int, markup.Element]:
    return {int(t.findtext("JAT_task_number", "")): t for t in job.iterfind("JB_ja_tasks/*")}


def parse_spans(job: markup.Element, tag: str) -> list[range]:
    """A list of ranges of tasks. Raises KeyError for a range that lacks a field."""
    return [
        range(int(span["RN_min"]), int(span["RN_max"]) + 1, int(span["RN_step"]) or 1)
        for span in map(markup.fields, job.iterfind(f"{tag}/*"))
    ]


def _task_ids(job: markup.Element) -> str | None:
    try:
        return task_ids(tuple(filter(None, parse_spans(job, "JB_ja_structure")))) or None
    except KeyError:
        return None


def _from_qsub(job: markup.Element, tag: str) -> bool:
    """qalter's entries have another tag. An empty list proves nothing: `qalter -l ''` makes one."""
    return job.find(f"{tag}/qstat_l_requests") is not None


def _template(
    job: markup.Element, per_job: frozenset[str], redaction: Redaction, zone: markup.Zone
) -> JobTemplate:
    values = markup.fields(job)

    def joined(path: str) -> str | None:
        return ",".join(markup.texts(job, path)) or None

    hard, hard_values = _resources(job, "JB_hard_resource_list")
    soft, soft_values = _resources(job, "JB_soft_resource_list")
    fewest = min(map(int, markup.texts(job, "JB_pe_range/*/RN_min")), default=1)
    most = max(map(int, markup.texts(job, "JB_pe_range/*/RN_max")), default=1)
    bounds = limits.requested(hard_values, fewest if fewest == most else None, per_job)
    mail = int(values.get("JB_mail_options", 0))
    reservation = values.get("JB_ar", "0")
    arguments = [entry.findtext("ST_name", "") for entry in job.iterfind("JB_job_args/*")]
    # The job sees a variable such as __SGE_PREFIX__O_HOST as SGE_O_HOST.
    variables = {
        name.replace("__SGE_PREFIX__", "SGE_"): value
        for name, value in _variables(job, "JB_env_list").items()
    }
    specific: dict[str, Value] = {
        "softQueues": joined("JB_soft_queue_list/*/QR_name"),
        "masterQueues": joined("JB_master_hard_queue_list/*/QR_name"),
        "slaveQueues": joined("JB_slave_hard_queue_list/*/QR_name"),
        "masterHard": {**_resources(job, "JB_master_hard_resource_list")[0]},
        "slaveHard": {**_resources(job, "JB_slave_hard_resource_list")[0]},
        "checkpoint": values.get("JB_checkpoint_name"),
        "taskConcurrency": int(values.get("JB_ja_task_concurrency", 0)),
        "jobShare": int(values.get("JB_jobshare", 0)),
        "reserve": values.get("JB_reserve") == "true",
        "notify": values.get("JB_notify") == "true",
    }
    return JobTemplate(
        **limits.limit_fields(bounds),
        job_name=values.get("JB_job_name"),
        remote_command=values.get("JB_script_file"),
        args=redaction.arguments(values.get("JB_script_file"), arguments),
        job_environment=redaction.environment(variables),
        working_directory=values.get("JB_cwd"),
        # The paths are without any `host:` prefix, which a qmaster restart loses.
        input_path=joined("JB_stdin_path_list/*/PN_path"),
        output_path=joined("JB_stdout_path_list/*/PN_path"),
        error_path=joined("JB_stderr_path_list/*/PN_path"),
        join_files=values.get("JB_merge_stderr") == "true",
        queue_name=joined("JB_hard_queue_list/*/QR_name"),
        reservation_id=None if reservation == "0" else reservation,
        accounting_id=values.get("JB_account"),
        project=values.get("JB_project"),
        priority=_priority(values),
        parallel_environment=values.get("JB_pe"),
        min_slots=fewest,
        max_slots=None if most >= OPEN_RANGE else most,
        # qstat prints this request twice. Its other list, of predecessors, shrinks as they end.
        dependencies=list(dict.fromkeys(markup.texts(job, "JB_jid_request_list/*/JRE_job_name"))),
        start_time=markup.timestamp(values.get("JB_execution_time"), zone),
        deadline_time=markup.timestamp(values.get("JB_deadline"), zone),
        email=[
            "@".join(markup.texts(entry, "MR_user") + markup.texts(entry, "MR_host"))
            for entry in job.iterfind("JB_mail_list/*")
        ],
        email_on_started=bool(mail & _MAIL_AT_START),
        email_on_terminated=bool(mail & _MAIL_AT_END),
        rerunnable=_RERUN.get(values.get("JB_restart", "")),
        hard=hard,
        soft=soft,
        hard_values=hard_values,
        soft_values=soft_values,
        drms_specific={key: value for key, value in specific.items() if value},
    )


def _resources(job: markup.Element, tag: str) -> tuple[dict[str, str], dict[str, float]]:
    entries = [markup.fields(entry) for entry in job.iterfind(f"{tag}/*")]
    texts = {entry["CE_name"]: entry.get("CE_stringval", "") for entry in entries}
    numeric = {entry["CE_name"] for entry in entries if entry.get("CE_valtype") in _NUMERIC}
    # Not from CE_doubleval, which is 0 for every soft request after a qmaster restart.
    return texts, limits.amounts({name: text for name, text in texts.items() if name in numeric})


def _submit_host(job: markup.Element) -> str | None:
    host = _variables(job, "JB_env_list").get("__SGE_PREFIX__O_HOST")
    # Without -M, mail goes to the owner at the submit host, under its resolved name.
    resolved = job.findtext("JB_mail_list/element/MR_host", "")
    return resolved if host and resolved.startswith(f"{host}.") else host


def _variables(job: markup.Element, tag: str) -> dict[str, str]:
    entries = map(markup.fields, job.iterfind(f"{tag}/*"))
    return {entry.get("VA_variable", ""): entry.get("VA_value", "") for entry in entries}


def _error(task: markup.Element) -> str | None:
    messages = markup.texts(task, "JAT_message_list/*/QIM_message")
    # The shepherd puts its time, uid and pid in front.
    return re.sub(r"^[\d/]+ [\d:]+ \[\d+:\d+\]: (error: )?", "", messages[-1]) if messages else None


def _priority(values: dict[str, str]) -> int | None:
    """From -1023 to 1024. Univa 8.6 prints the priority itself, and the others add an offset."""
    printed = int(values.get("JB_priority", _PRIORITY_OFFSET))
    if printed <= 0:
        return printed
    # Only Univa prints JB_is_array, and which of its releases add the offset is not known.
    in_doubt = "JB_is_array" in values and printed <= _PRIORITY_OFFSET
    return None if in_doubt or printed > 2 * _PRIORITY_OFFSET else printed - _PRIORITY_OFFSET


def parse_samples(task: markup.Element, zone: markup.Zone = UTC) -> tuple[TaskSample, ...]:
    samples = [_sample(task, "JAT_scaled_usage_list")]
    for slave in task.iterfind("JAT_task_list/*"):
        name, host = slave.findtext("PET_id"), slave.findtext("*/*/JG_qhostname")
        if name and host and name != _ENDED_TASKS:
            start = markup.timestamp(slave.findtext("PET_start_time"), zone)
            sample = _sample(slave, "PET_usage")
            samples.append(replace(sample, pe_task=name, host=host, start_time=start))
    return tuple(samples)


def parse_ended_cpu(task: markup.Element) -> float | None:
    """The CPU time of the slave tasks that have ended. A qmaster restart loses it."""
    ended = task.find(f"JAT_task_list/*[PET_id='{_ENDED_TASKS}']")
    return None if ended is None else _sample(ended, "PET_scaled_usage").cpu


def _sample(parent: markup.Element, tag: str) -> TaskSample:
    figures = {
        entry.findtext("UA_name"): value
        for entry in parent.iterfind(f"{tag}/*")
        if 0 <= (value := float(entry.findtext("UA_value") or "nan")) < limits.LARGEST
    }
    # No live process has a size of 0: the execd has yet to measure it.
    virtual, resident = (round(figures.get(key, 0)) or None for key in ("vmem", "rss"))
    # Without vmem, rss is systemd's figure for the job's cgroup, which counts page cache.
    return TaskSample(figures.get("cpu"), virtual, resident if virtual else None)

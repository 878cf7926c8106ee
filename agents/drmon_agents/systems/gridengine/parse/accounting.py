"""Parses a line of the accounting file, in the colon or JSON form of sge_accounting(5)."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from drmon_agents.systems.gridengine.parse.limits import LARGEST
from drmon_agents.systems.gridengine.parse.quantities import ticks_per_second, unix_time
from drmon_agents.systems.gridengine.parse.request import Request

# The fields of the colon form that come before the category. `io` is not used, because it is reads
# and writes together.
_HEAD = (
    "qname hostname group owner job_name job_number account priority submission_time start_time "
    "end_time failed exit_status ru_wallclock ru_utime ru_stime ru_maxrss ru_ixrss ru_ismrss "
    "ru_idrss ru_isrss ru_minflt ru_majflt ru_nswap ru_inblock ru_oublock ru_msgsnd ru_msgrcv "
    "ru_nsignals ru_nvcsw ru_nivcsw project department granted_pe slots task_number cpu mem io"
)
# The category may hold colons of its own, so the fields after it are matched by their form. Before
# 6.2 a record ends with maxvmem, and Univa adds more fields with each release.
_TAIL = re.compile(
    r"(?P<category>NONE||-[^:]*(?::[^:]*)*?)"
    r":[-\d.]+:(?P<pe_taskid>NONE|\d+\.(?!\d+:)[^:]+):(?P<maxvmem>[\d.]+)"
    r"(?::(?P<arid>\d+):\d+(?P<more>:.*)?|(?<=\.\d{6}))"
)
# Matches from a job number to the end of the rusage. A match in or after the category means that
# a crash cut the line short, and that the next record was appended to it.
_ANOTHER_RECORD = re.compile(r":\d+:[^:]*:-?\d+(?::\d+){5}(?::[-\d.]+){18}:")
# `maxrss` is not used, because it counts shared pages for each process, or page cache.
_UNIVA = "job_class deleted_by maxrss maxpss submit_host cwd submit_cmd wallclock"
_TIMES = ("submission_time", "start_time", "end_time")
# These are all 0 only after `qdel -f`: any process that really ran has used memory or CPU time.
_BLANK_IF_FORCED = ("failed", "exit_status", "ru_wallclock", "ru_maxrss", "cpu", "maxvmem")
_OPTION = re.compile(r"(?:^| )-([A-Za-z]+)(?= |$)")
_PLACES = {name: place for place, name in enumerate(_HEAD.split())}
#: The start of a record in either form. A record of the reporting file starts with its time.
RECORD_START = re.compile(
    r'^(?!\d+:)(?:[^:\n]*:){5}\d+:[^:\n]*:-?\d+:\d|^\{(?!"time").*"job_number"', re.M
)
#: In the comment with which the qmaster begins a file of the colon form.
HEADER = "# DO NOT MODIFY THIS FILE"
#: A shell's prompt, as in a terminal's capture.
PROMPT = re.compile(r"(?:[^:]*:){0,4}[^:]*[$#%>](?: .*)?")


@dataclass(frozen=True, slots=True)
class AccountingLine:
    """One run of a job, of an array's task, or of one task of a parallel job."""

    queue: str | None
    host: str | None
    owner: str | None
    name: str
    number: str
    account: str
    submission_time: float | None
    start_time: float | None
    finish_time: float | None
    #: A code of sge_status(5).
    failed: int
    exit_status: int
    wallclock: float
    #: The peak size of the largest single process, including the files that it mapped.
    max_rss: int
    project: str | None
    parallel_environment: str | None
    slots: int
    array_task: int | None
    cpu: float
    #: The job's requests when it ended, as qsub options.
    category: str
    pe_task: str | None
    max_vmem: float
    reservation_id: str | None
    #: Who ran qdel, as `user@host`. Only Univa and Open Cluster Scheduler 9.1 record it.
    deleted_by: str | None = None
    #: Only Univa records it.
    submit_host: str | None = None
    #: False if the record lacks the field. An empty `category` then says nothing of the requests.
    has_category: bool = True
    #: The qmaster wrote the line after `qdel -f`, with zeros for the code, status and usage.
    forced: bool = False
    #: The kernel's CPU time, which counts only the processes that a parent waited for.
    waited_cpu: float | None = None
    page_faults: int = 0
    #: Seconds from the dispatch to the end. Only Univa and Open Cluster Scheduler record it.
    held_time: float | None = field(default=None, compare=False)

    @property
    def job_id(self) -> str:
        return f"{self.number}.{self.array_task}" if self.array_task else self.number

    @property
    def earliest_dispatch(self) -> float:
        """A time before which this line's attempt cannot have been dispatched.

        Each requeue moves a job's submission time past its earlier attempts. But that time moves
        for all of an array's tasks at once, so it says nothing about one task.
        """
        return 0 if self.array_task else self.submission_time or 0


def parse_line(text: str) -> AccountingLine | None:
    """None for a comment or an empty line; ValueError for any other line that is not a record."""
    text = text.strip()
    if len(text) <= 1 or text.startswith("#"):
        return None
    return to_line(_from_json(text) if text.startswith("{") else _from_colons(text))


def glance(text: str, name: str) -> int | None:
    """A whole-number field, to choose lines by. Far cheaper than `parse_line`, and unchecked."""
    try:
        if text.startswith("{"):
            return int(text.partition(f'"{name}":')[2].partition(",")[0])
        place = _PLACES[name]
        return int(text.split(":", place + 1)[place])
    except (IndexError, ValueError):
        return None


def to_line(fields: Mapping[str, str]) -> AccountingLine:
    """From a record's fields, under the names and in the units of the JSON form."""
    try:
        return _line(fields)
    except KeyError as error:
        raise ValueError(f"the record's fields lack {error.args[0]}") from None


def parse_category(text: str) -> Request:
    """The requests of the whole job, without those for only its master task or its slaves."""
    hard: dict[str, str] = {}
    soft: dict[str, str] = {}
    queues: tuple[str, ...] = ()
    parallel = None
    whole_job, requests = True, hard
    _, *words = _OPTION.split(text)
    for option, value in zip(words[::2], map(str.strip, words[1::2]), strict=True):
        if option in ("scope", "petask"):
            whole_job = value == "global"
        elif option in ("hard", "soft"):
            requests = hard if option == "hard" else soft
        elif option == "l" and whole_job:
            requests.update(request.partition("=")[::2] for request in value.split(","))
        elif option == "q" and whole_job and requests is hard:
            queues = tuple(value.split(","))
        elif option == "pe" and " " in value:
            environment, slot_range = value.split()[:2]
            parallel = environment, slot_range
    return Request(None, hard, soft, queues, parallel)


def _from_colons(text: str) -> dict[str, str]:
    names = _HEAD.split()
    *head, rest = text.split(":", len(names))
    if len(head) < len(names) or not (tail := _TAIL.fullmatch(rest)):
        raise ValueError(f"its {text.count(':') + 1} fields are not those of a whole record")
    if _ANOTHER_RECORD.search(rest):
        raise ValueError("its fields are those of a part of one record, and of another")
    fields = dict(zip(names, head, strict=True)) | tail.groupdict("0")
    more = dict(zip(_UNIVA.split(), fields["more"].split(":")[1:], strict=False))
    return fields | more if "submit_cmd" in more else fields


def _from_json(text: str) -> dict[str, str]:
    """msgspec's errors are ValueErrors."""
    record = msgspec.json.decode(text, type=dict[str, object])
    groups = msgspec.convert(record.pop("usage", {}), dict[str, object])
    # Up to 9.0.5 the `eusage` group is named `usage`. Any further groups are the site's own.
    for group in (groups.get("rusage", {}), groups.get("eusage", groups.get("usage", {}))):
        record |= msgspec.convert(group, dict[str, object])
    fields = {name: str(value) for name, value in record.items() if value is not None}
    # sge_accounting(5) and the qmaster disagree on `pe_taskid` or `pe_task_id`.
    return {"pe_taskid": fields.get("pe_task_id", "")} | fields


def _line(f: Mapping[str, str]) -> AccountingLine:
    stamps = [float(f[name]) for name in _TIMES]
    if len({ticks_per_second(stamp) for stamp in stamps if stamp}) > 1:
        raise ValueError("its times are out of range of each other")
    submitted, started, finished = (unix_time(stamp) or None for stamp in stamps)
    return AccountingLine(
        queue=_name(f["qname"]),
        host=_name(f["hostname"]),
        owner=_name(f["owner"]),
        name=f["job_name"],
        number=str(int(f["job_number"])),
        account=f.get("account", ""),
        submission_time=submitted,
        start_time=started,
        finish_time=finished,
        failed=int(f["failed"]),
        exit_status=int(f["exit_status"]),
        # The same as ru_wallclock, which Open Cluster Scheduler cuts to whole seconds.
        wallclock=(
            max(0.0, round(finished - started, 6))
            if started and finished
            else _number(f.get("ru_wallclock", "0"))
        ),
        max_rss=round(_number(f.get("ru_maxrss", "0")) * 1024),
        project=_name(f.get("project", "")),
        parallel_environment=_name(f.get("granted_pe", "")),
        slots=int(_number(f["slots"], 2**31)),
        array_task=int(_number(f.get("task_number", "0"))) or None,
        cpu=_number(f["cpu"]),
        category=f.get("category", ""),
        pe_task=_name(f.get("pe_taskid", "")),
        max_vmem=_number(f.get("maxvmem", "0")),
        reservation_id=str(reservation) if (reservation := int(f.get("arid", "0"))) else None,
        deleted_by=_name(f.get("deleted_by", "")),
        submit_host=_name(f.get("submit_host", "")),
        has_category="category" in f,
        forced=bool(started) and not any(float(f.get(name, "nan")) for name in _BLANK_IF_FORCED),
        waited_cpu=_sum(f, "ru_utime", "ru_stime"),
        page_faults=round(_sum(f, "ru_minflt", "ru_majflt") or 0),
        held_time=_sum(f, "wallclock"),
    )


def _sum(f: Mapping[str, str], *names: str) -> float | None:
    """For optional figures: None if one is missing or invalid, so that the record is still used."""
    try:
        return sum(_number(f[name].removesuffix("s")) for name in names)
    except (KeyError, ValueError):
        return None


def _name(text: str) -> str | None:
    return None if text in ("", "NONE", "UNKNOWN") else text


def _number(text: str, largest: float = LARGEST) -> float:
    if not 0 <= (value := float(text)) <= largest:
        raise ValueError(f"{text} is out of range")
    return value

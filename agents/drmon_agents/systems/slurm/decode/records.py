"""Splits `scontrol show job` into records, without trusting the text that jobs' owners wrote.

A record has a head (the ids, the name, the owner, labels), a core that only Slurm writes
(`JobState` to `OverSubscribe`), and a tail (the command, comments, paths). Text in a head or a tail
is not escaped. So the cores are found first, and the text between two cores is accepted only if it
can be split in exactly one way. The live agent uses a random token instead, which a saved output
lacks.
"""

import re
from collections.abc import Iterator
from itertools import pairwise, zip_longest
from typing import NamedTuple

from drmon_agents.systems.decoded import DecodeError
from drmon_agents.systems.slurm.parse import details, scontrol
from drmon_agents.systems.slurm.parse.details import JobDetails

_HEAD = re.compile(r"^JobId=([0-9]{1,10}) ((?:(?!JobName=)\w+=\S+ ){0,8})JobName=", re.M)
_CORE_MARK = re.compile(r"\s(JobState|OverSubscribe|Shared(?==\S+ Contiguous=)|JobId)=")
_CORE_KEYS = {"JobState", "ExitCode", "RunTime", "SubmitTime", "Partition", "NumCPUs"}
_OWNER = r"UserId=([^\n=(]{1,256})\(([0-9]+)\) GroupId=[^\n(]{1,256}\([0-9]+\)( MCS_label=)?"
_HEAD_PARTS = {"JobName": "name", "UserId": "owner"}
#: In the order in which scontrol prints them.
_TAIL_KEYS = (
    *("Command", "SubmitLine", "WorkDir", "AdminComment", "SystemComment", "Comment", "Extra"),
    *("StdErr", "StdIn", "StdOut", "TresPerJob", "TresPerNode", "TresPerTask", "MailUser"),
)
#: Releases differ in the fields that follow the paths.
_NEXT_KEY = r"[A-Z][\w:/]*="
#: The separator between two lines of a record, without and with -o.
_LINES, _SPACES = r"\n[ \t]*", " "


class JobRecord(NamedTuple):
    #: Slurm's own values, and the owner's texts where those can be read in only one way.
    fields: dict[str, str]
    details: JobDetails
    #: The parts that were left out because they can be read in several ways, named for the user.
    ambiguous: list[str]


class _Core(NamedTuple):
    start: int
    end: int
    text: str
    fields: dict[str, str]
    separator: str

    @property
    def closing_key(self) -> str:
        """The last field that the record is sure to have."""
        return "StdOut" if self.fields.get("BatchFlag", "0") != "0" else "WorkDir"

    @property
    def has_power(self) -> bool:
        """Releases that print `TRES`, not `ReqTRES`, all print `Power` after the paths."""
        return "TRES" in self.fields


def split(text: str) -> Iterator[JobRecord]:
    if (sample := next(_cores(text), None)) and sample.separator == _LINES:
        # A terminal's capture may pad its lines. With -o a space marks a record's end.
        text = re.sub(r"(?<! ) +\n", "\n", text)
    cores = list(_cores(text))
    first = _HEAD.search(text)
    if first and not cores:
        raise _truncated(first[1])
    if not first or re.search(r"\s(?:JobState|WorkDir|StdOut)=", " " + text[: first.start()]):
        raise DecodeError("it is truncated or filtered: it does not start with a job's JobId=")
    head = first
    for core, following in zip_longest(cores, cores[1:]):
        stop = following.start if following else len(text)
        later = _next_head(text, head[1], core, stop, last=following is None)
        tail = text[core.end : later.start() if later else stop]
        yield _record(head, text[head.end() : core.start], core, tail)
        head = later or head


def _cores(text: str) -> Iterator[_Core]:
    for opening, closing in pairwise(_CORE_MARK.finditer(text)):
        if opening[1] != "JobState" or closing[1] not in ("OverSubscribe", "Shared"):
            continue
        own = text[opening.start() : closing.start()]
        fields = scontrol.fields(own)
        if fields.keys() >= _CORE_KEYS:
            # Reservation is the core's last field, and a reservation's name may hold spaces.
            if reservation := re.search(r"\sReservation=(.*)", own):
                fields["Reservation"] = reservation[1].rstrip()
            separator = _LINES if "\n" in text[opening.end() : closing.start()] else _SPACES
            yield _Core(opening.start(), closing.start(), own, fields, separator)


def _next_head(text: str, job: str, core: _Core, stop: int, *, last: bool) -> re.Match[str] | None:
    """The next record's head. A look-alike before this record's closing key is the owner's text."""
    closing = re.compile(rf"\s{core.closing_key}=").search(text, core.end, stop)
    if last:
        if not closing:
            raise _truncated(job)
        if cut := re.search(r"\n(?:JobId=\d*|(?:J|Jo|Job|JobI|JobId)\Z)", text[closing.end() :]):
            raise DecodeError(
                f"it is truncated after job {job}, or a path of that job holds a line "
                f"{cut[0].strip()!r}"
            )
        return None
    if closing and core.has_power:
        closing = re.compile(r"\sPower=").search(text, closing.end(), stop) or closing
    heads = list(_HEAD.finditer(text, closing.end(), stop)) if closing else []
    if len(heads) > 1:
        end = re.compile(r"\n[ \t]*\n\Z" if core.separator == _LINES else r" \n\Z")
        heads = [h for h in heads if end.search(text, max(0, h.start() - 16), h.start())]
    if len(heads) != 1:
        line = text.count("\n", 0, core.end) + 1
        raise DecodeError(
            f"it is ambiguous from line {line}, at or after job {job}: a name, comment or path "
            "imitates a job's record, or a record is truncated; save the other jobs by their ids"
        )
    return heads[0]


def _truncated(job: str) -> DecodeError:
    return DecodeError(f"it is truncated or filtered: the record of job {job} is not whole")


def _record(head: re.Match[str], rest: str, core: _Core, tail: str) -> JobRecord:
    named = _head_fields(head, rest, core.separator)
    paths = _tail_fields(head[1], tail, core)
    ambiguous = [what for key, what in _HEAD_PARTS.items() if key not in named]
    if not paths:
        ambiguous.append("command, comment and paths")
    fields = paths | named | core.fields | scontrol.fields(head[2]) | {"JobId": head[1]}
    return JobRecord(fields, details.parse_record(core.text), ambiguous)


def _head_fields(head: re.Match[str], text: str, separator: str) -> dict[str, str]:
    """From the text between `JobName=` and the core."""
    job = head[1]
    found = list(re.finditer(separator + _OWNER, text))
    if not found:
        raise _truncated(job)
    if _HEAD.search(text, found[0].end()):
        raise DecodeError(
            f"it is ambiguous at job {job}: its record is truncated, or its name imitates one"
        )
    # The job's name can imitate the UserId line, and so can the MCS label that follows that line.
    owners = [owner for owner in found if owner[3]] or found[-1:]
    fields = {}
    if len({owner.group(1, 2) for owner in owners}) == 1:
        fields["UserId"] = owners[0][1]
    if len(owners) == 1:
        sets = rf"(?:{separator}HetJobIdSet=[0-9,-]+)?" if "HetJobId=" in head[2] else ""
        after = rf"(?:(?:{separator}| )SLUID=s[0-9A-Z]{{13}})?"
        fields["JobName"] = re.sub(rf"{after}{sets}{after}\Z", "", text[: owners[0].start()])
        labels = text[owners[0].end() :]
        if len(accounts := re.findall(r"\sNice=(\S+) Account=([^\n=]*?) QOS=(\S*)", labels)) == 1:
            fields["Nice"], fields["Account"], fields["QOS"] = accounts[0]
    return fields


def _tail_fields(job: str, text: str, core: _Core) -> dict[str, str]:
    """Empty if a key comes twice or out of order, since a value must then be imitating a key."""
    keys = list(re.finditer(rf"{core.separator}({'|'.join(_TAIL_KEYS)})=", text))
    places = [_TAIL_KEYS.index(key[1]) for key in keys]
    if not keys or any(a >= b for a, b in pairwise(places)):
        return {}
    fields = {key[1]: text[key.end() : after.start()] for key, after in pairwise(keys)}
    last, *more = re.split(rf"{core.separator}(?={_NEXT_KEY})|\n", text[keys[-1].end() :])
    if more or last.endswith(" "):
        fields[keys[-1][1]] = last.rstrip(" ")
    elif core.has_power:
        raise _truncated(job)
    # Slurm puts a space after a comment, so a key with no such space before it is in the comment.
    followed = core.separator == _SPACES and keys[-1][1] != "Comment"
    if followed and not fields.get("Comment", " ").endswith(" "):
        return {}
    for key in fields.keys() & _TAIL_KEYS[_TAIL_KEYS.index("StdOut") :]:
        fields[key] = re.split(rf"\s{_NEXT_KEY}", fields[key])[0].rstrip()
    return fields | scontrol.fields(text[: keys[0].start()].partition(" Network=")[0])

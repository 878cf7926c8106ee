"""What the agent keeps of each schedd across its own restarts.

That includes the ids of its jobs. A schedd that is down when the agent starts cannot list them,
and whatever the first listing leaves out is gone.
"""

import zlib
from collections.abc import Iterator, Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from drmon_agents.scheduler.sanitising import salvaged
from drmon_agents.scheduler.setting_history import Era
from drmon_agents.systems.htcondor.tracker import Entry
from drmon_schemas.reports import JobChanged

_PREFIX = "htcondor"
_HEAD = "head"
#: Jobs are saved in this many parts, so that a change rewrites few of them.
_PARTS = 256


class Head(Struct, frozen=True):
    #: In its history. Null until that has been read.
    place: str | None = None
    #: Since when it has not answered, in Unix seconds.
    silent_since: float | None = None
    answered: bool = False
    #: Its values of JOB_DEFAULT_REQUESTMEMORY.
    default_memory: tuple[Era[str], ...] = ()


def load(notes: Mapping[str, bytes]) -> Iterator[tuple[str, Head, dict[str, Entry]]]:
    heads: dict[str, Head] = {}
    entries: dict[str, dict[str, Entry]] = {}
    for key, note in notes.items():
        if key.startswith(f"{_PREFIX}/"):
            _, part, schedd = key.split("/", 2)
            if part == _HEAD:
                heads[schedd] = msgspec.json.decode(note, type=Head)
            else:
                found = msgspec.json.decode(zlib.decompress(note), type=dict[str, Entry])
                entries.setdefault(schedd, {}).update(found)
    for schedd, head in heads.items():
        yield schedd, head, entries.get(schedd, {})


def head_note(schedd: str, head: Head | None) -> dict[str, bytes | None]:
    return {f"{_PREFIX}/{_HEAD}/{schedd}": msgspec.json.encode(head) if head else None}


def job_notes(
    schedd: str, old: Mapping[str, Entry], new: Mapping[str, Entry]
) -> dict[str, bytes | None]:
    """The parts in which the two differ."""
    changed = (key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    parts: dict[int, dict[str, Entry]] = {_part(key): {} for key in changed}
    for key, entry in new.items() if parts else ():
        if (part := parts.get(_part(key))) is not None:
            part[key] = entry
    return {
        f"{_PREFIX}/{number}/{schedd}": zlib.compress(msgspec.json.encode(part)) if part else None
        for number, part in parts.items()
    }


def _part(job_id: str) -> int:
    """Jobs with nearby numbers tend to change together."""
    cluster, _, proc = job_id.partition("@")[0].partition(".")
    return (int(cluster) // 16 + int(proc or 0) // 256) % _PARTS


def to_save(entry: Entry) -> Entry:
    """A remainder's report tells how many jobs its removal cancels. No other is needed."""
    if not (entry.report and entry.report.array_remainder):
        return replace(entry, report=None)
    # An invalid value could not be read back.
    record = salvaged(JobChanged(entry.report))
    assert isinstance(record, JobChanged)
    return replace(entry, report=record.job)

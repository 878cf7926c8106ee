"""What the agent keeps of each schedd across its own restarts.

That includes the ids of its jobs. A schedd that is down when the agent starts cannot list them,
and whatever the first listing leaves out is gone.
"""

import zlib
from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from drmon_agents.delivery.saved_state import Codec, SavedState, json_codec
from drmon_agents.scheduler.sanitising import sanitised
from drmon_agents.scheduler.setting_history import Period
from drmon_agents.systems.htcondor.tracker import Entry
from drmon_schemas.reports import JobChanged

#: Jobs are saved in this many parts, so that a change rewrites few of them.
_PARTS = 256


class Head(Struct, frozen=True):
    #: In its history. Null until that has been read.
    place: str | None = None
    #: Since when it has not answered, in Unix seconds.
    silent_since: float | None = None
    answered: bool = False
    #: Its values of JOB_DEFAULT_REQUESTMEMORY.
    default_memory: tuple[Period[str], ...] = ()


_JOBS = json_codec(dict[str, Entry])
_COMPRESSED = Codec[dict[str, Entry]](
    lambda part: zlib.compress(_JOBS.encode(part)), lambda body: _JOBS.decode(zlib.decompress(body))
)


class SavedSchedds:
    def __init__(self, saved: SavedState) -> None:
        # The heads must be taken first, since the parts' prefix covers them too.
        self._heads = saved.table("htcondor/head/", json_codec(Head))
        #: By `part/schedd`.
        self._parts = saved.table("htcondor/", _COMPRESSED)

    def load(self) -> Iterator[tuple[str, Head, dict[str, Entry]]]:
        for schedd, head in self._heads.items():
            parts = (self._parts.get(f"{number}/{schedd}", {}) for number in range(_PARTS))
            yield schedd, head, {key: entry for part in parts for key, entry in part.items()}

    def save(self, schedd: str, head: Head | None, entries: Mapping[str, Entry]) -> None:
        """With no head and no entries, the schedd is forgotten."""
        parts: list[dict[str, Entry]] = [{} for _ in range(_PARTS)]
        for job_id, entry in entries.items():
            parts[_part(job_id)][job_id] = _to_save(entry)
        for number, part in enumerate(parts):
            self._parts.put(f"{number}/{schedd}", part or None)
        self._heads.put(schedd, head)


def _part(job_id: str) -> int:
    """Jobs with nearby numbers tend to change together."""
    cluster, _, proc = job_id.partition("@")[0].partition(".")
    return (int(cluster) // 16 + int(proc or 0) // 256) % _PARTS


def _to_save(entry: Entry) -> Entry:
    """A remainder's report tells how many jobs its removal cancels. No other is needed."""
    if not (entry.report and entry.report.array_remainder):
        return replace(entry, report=None)
    # An invalid value could not be read back.
    record = sanitised(JobChanged(entry.report))
    assert isinstance(record, JobChanged)
    return replace(entry, report=record.job)

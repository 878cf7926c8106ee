"""Saves each schedd's state and tracked jobs across the agent's restarts.

Even waiting jobs' ids are saved. A schedd that is down when the agent starts cannot list its
jobs, and any job that the first listing omits counts as gone.
"""

import zlib
from collections.abc import Iterator, Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from drmon_agents.delivery.saved_state import Codec, SavedState, json_codec
from drmon_agents.scheduler.sanitising import sanitised
from drmon_agents.scheduler.setting_history import Period
from drmon_agents.systems.htcondor.tracker import TrackedJob
from drmon_schemas.reports import JobChanged

#: Jobs are saved in this many parts, so that a change rewrites few of them.
_PARTS = 256


class ScheddState(Struct, frozen=True):
    #: None until the history has been read once.
    history_cursor: str | None = field(default=None, name="place")
    #: When the schedd stopped answering, in Unix seconds.
    silent_since: float | None = None
    #: The schedd has answered at least once.
    answered: bool = False
    #: The history of JOB_DEFAULT_REQUESTMEMORY.
    default_memory: tuple[Period[str], ...] = ()


_JOBS = json_codec(dict[str, TrackedJob])
_COMPRESSED = Codec[dict[str, TrackedJob]](
    lambda part: zlib.compress(_JOBS.encode(part)), lambda body: _JOBS.decode(zlib.decompress(body))
)


class SavedSchedds:
    def __init__(self, saved: SavedState) -> None:
        # The states must be claimed first, since the parts' prefix matches their keys too.
        self._states = saved.table("htcondor/head/", json_codec(ScheddState))
        #: By `part/schedd`.
        self._parts = saved.table("htcondor/", _COMPRESSED)

    def load(self) -> Iterator[tuple[str, ScheddState, dict[str, TrackedJob]]]:
        for schedd, state in self._states.items():
            parts = (self._parts.get(f"{number}/{schedd}", {}) for number in range(_PARTS))
            yield schedd, state, {key: job for part in parts for key, job in part.items()}

    def save(
        self, schedd: str, state: ScheddState | None, tracked: Mapping[str, TrackedJob]
    ) -> None:
        """With no state and no jobs, the schedd is deleted."""
        parts: list[dict[str, TrackedJob]] = [{} for _ in range(_PARTS)]
        for job_id, job in tracked.items():
            parts[_part(job_id)][job_id] = _to_save(job)
        for number, part in enumerate(parts):
            self._parts.put(f"{number}/{schedd}", part or None)
        self._states.put(schedd, state)


def _part(job_id: str) -> int:
    """Jobs with nearby numbers tend to change together."""
    cluster, _, proc = job_id.partition("@")[0].partition(".")
    return (int(cluster) // 16 + int(proc or 0) // 256) % _PARTS


def _to_save(job: TrackedJob) -> TrackedJob:
    """Only a remainder's report is saved, since it tells how many jobs a removal cancels."""
    if not (job.report and job.report.array_remainder):
        return replace(job, report=None)
    # An invalid value could not be read back.
    record = sanitised(JobChanged(job.report))
    assert isinstance(record, JobChanged)
    return replace(job, report=record.job)

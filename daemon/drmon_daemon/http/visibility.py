"""Decides what each caller may see. Totals stay whole; other users' names and jobs are removed."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import orjson
from msgspec.structs import replace

from drmon_daemon.http.auth import ADMIN, ApiError, Viewer
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.model import Job, JobRef
from drmon_daemon.state.views.resources import reservation_info
from drmon_schemas.activity import MAX_RATE, Strays
from drmon_schemas.api import SchedulerStatus
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.codec import decode, encode
from drmon_schemas.enums import Private
from drmon_schemas.jobs import LOCAL_PREFIX, JobEvent, JobSummary, JobTemplate
from drmon_schemas.resources import (
    MachineInfo,
    MachineReservation,
    QueueInfo,
    ReservationInfo,
    Suspicion,
)

Summary = TypeVar("Summary", bound=JobSummary)

#: Replaces the id of a hidden reservation, since an id can be a name.
OTHER = "(other)"
#: Seconds for which callers wait for a scheduler agent's first poll, before they are owner-only.
FIRST_POLL_WAIT = 10.0
#: Each of these kinds can be worked out from the others, so hiding one hides all three.
_OWNER_ONLY = frozenset({Private.JOBS, Private.USAGE, Private.RESERVATIONS})
_LOCAL_JOB = f'"jobId":"{LOCAL_PREFIX}'.encode()


class Visibility:
    """Shows users no more than the scheduler does, and only their own jobs until that is known."""

    def __init__(self, cluster: Cluster, leaders: Mapping[str, frozenset[str]]) -> None:
        """`leaders` maps a user to the accounts and projects whose jobs they see too."""
        self._cluster, self._leaders = cluster, leaders
        self._wait_ends = time.monotonic() + FIRST_POLL_WAIT if cluster.schedulers else None

    def visible(self, viewer: Viewer) -> "VisibilityFilter":
        """The filter for now, which any await can outdate. Refuses a caller who must be named."""
        if viewer.admin:
            return VisibilityFilter(self._cluster, None, viewer)
        private, pending = self._private()
        if not (viewer.confined or pending or private & _OWNER_ONLY):
            return VisibilityFilter(self._cluster, None, viewer, private)
        if viewer.name is None:
            if pending:
                raise ApiError(503, "the scheduler agent has yet to say who may see what")
            raise ApiError(401, "users see only their own jobs here, and nothing names the caller")
        accounts = self._leaders.get(viewer.name, frozenset())
        pending &= not viewer.confined
        return VisibilityFilter(self._cluster, viewer.name, viewer, private, accounts, pending)

    def is_pending(self, viewer: Viewer) -> bool:
        """Whether the next poll may show this caller more."""
        return not (viewer.admin or viewer.confined) and self._private()[1]

    async def settled(self, viewer: Viewer) -> None:
        """Wait a little for the first poll, so that a restart does not shorten a user's lists."""
        while self.is_pending(viewer):
            self._wait_ends = self._wait_ends or time.monotonic() + FIRST_POLL_WAIT
            if time.monotonic() >= self._wait_ends:
                return
            await asyncio.sleep(0.05)

    def _private(self) -> tuple[frozenset[Private], bool]:
        """The kinds known to be private, and whether the next poll may make jobs private too."""
        cluster, schedulers = self._cluster, self._cluster.schedulers.values()
        if not schedulers:
            return (_OWNER_ONLY if cluster.jobs.has_batch_jobs else frozenset()), False
        private = frozenset(kind for scheduler in schedulers for kind in scheduler.private or ())
        # The scheduler's settings may have changed while the daemon was away.
        heard = [scheduler for scheduler in schedulers if scheduler.name in cluster.polls]
        if any(scheduler.private is None for scheduler in heard):
            private |= _OWNER_ONLY
        return private, not (heard or private & _OWNER_ONLY)


@dataclass
class VisibilityFilter:
    _cluster: Cluster
    #: Only this user's jobs are visible; null means everybody's.
    owner: str | None
    viewer: Viewer = ADMIN
    private: frozenset[Private] = frozenset()
    #: The accounts and projects whose jobs are visible too.
    accounts: frozenset[str] = frozenset()
    #: `owner` applies only until the scheduler agent's first poll.
    pending: bool = False
    _visible_reservations: dict[str, bool] = field(default_factory=dict, compare=False)

    @property
    def leader(self) -> tuple[str, frozenset[str]] | None:
        """The extra filter for a leader's queries, which `owner_filter` does not restrict."""
        return (self.owner, self.accounts) if self.owner and self.accounts else None

    def sees(self, job: Job) -> bool:
        return self._sees(job.owner, job.report.current if job.report else None)

    def sees_ref(self, job: JobRef) -> bool:
        return self.owner in (None, job.owner) or bool(self.accounts & {job.account, job.project})

    def _sees(self, owner: str | None, asked: JobTemplate | None) -> bool:
        return self.owner in (None, owner) or bool(
            asked and self.accounts & {asked.accounting_id, asked.project}
        )

    def redacted(self, job: Summary) -> Summary:
        """For a job that `sees` allows: only its owner sees a local job's arguments."""
        own = self.viewer.admin or self.viewer.name == (job.job_owner or "")
        if own or not job.job_id.startswith(LOCAL_PREFIX):
            return job
        return replace(
            job,
            submitted=job.submitted and replace(job.submitted, args=None),
            current=job.current and replace(job.current, args=None),
            alterations=[change for change in job.alterations if change.field != "args"],
        )

    def event(self, body: bytes, owner: str | None = None) -> bytes | None:
        """Redact an encoded `JobEvent`. Null if it is hidden, or is not of the given `owner`."""
        # Searching the bytes first avoids parsing nearly all events.
        if owner is not None and orjson.dumps(owner) not in body:
            return None
        if self.owner is None:
            if owner is None and (self.viewer.admin or _LOCAL_JOB not in body):
                return body
        elif not any(orjson.dumps(name) in body for name in (self.owner, *self.accounts)):
            return None
        event = decode(body, JobEvent)
        job = event.job
        if not (self._sees(job.job_owner, job.current) and owner in (None, job.job_owner)):
            return None
        return body if (shown := self.redacted(job)) is job else encode(replace(event, job=shown))

    def owner_filter(self, asked: str | None) -> str | None:
        """The owner to filter by, given the one that a request asks for."""
        if self.owner is None or self.accounts:
            return asked
        if asked not in (None, self.owner):
            until = " until the scheduler agent has polled" if self.pending else ""
            raise ApiError(403, f"you may see only your own jobs{until}")
        return self.owner

    def check_machines(self) -> None:
        if Private.MACHINES in self.private:
            raise ApiError(403, "the scheduler shows its machines only to admins")

    def check_metrics(self) -> None:
        if self.pending:
            raise ApiError(503, "the scheduler agent has yet to say who may see what")
        if self.owner is not None or self.private:
            raise ApiError(403, "the metrics cover every user's jobs, so they are for admins")

    def scheduler(self, status: SchedulerStatus) -> SchedulerStatus:
        # A scheduler command's error may quote any job.
        return status if self.owner is None else replace(status, poll_error=None)

    def machine(self, info: MachineInfo) -> MachineInfo:
        if Private.QUEUES in self.private:
            info = replace(info, queues=[])
        if self.owner is None:
            return info
        return replace(
            info,
            # An admin's note often says whose job broke the machine.
            reason=None,
            job_ids=self._visible_ids(info.job_ids),
            reservations=[self._share(share) for share in info.reservations],
            drms_specific={},
            strays=info.strays and self._strays(info.strays),
            suspicion=info.suspicion and self._suspicion(info.name, info.suspicion),
        )

    def _suspicion(self, machine: str, suspicion: Suspicion) -> Suspicion:
        # The jobs may have left memory, but the flag knows whose they were.
        flag = self._cluster.failures.flag_on(machine)
        seen = {job.job_id for job in flag.jobs if self.sees_ref(job)} if flag else ()
        return replace(suspicion, job_ids=[i for i in suspicion.job_ids if i in seen])

    def _strays(self, strays: list[Strays]) -> list[Strays]:
        """The caller's own, and then everybody else's as one entry without names."""
        own = [each for each in strays if each.owner == self.owner]
        if not (others := [each for each in strays if each.owner != self.owner]):
            return own
        cpus = [each.cpus for each in others if each.cpus is not None]
        memory = [each.memory for each in others if each.memory is not None]
        rest = Strays(
            owner=None,
            processes=min(sum(each.processes for each in others), MAX_COUNT),
            cpus=min(sum(cpus), MAX_RATE) if len(cpus) == len(others) else None,
            memory=min(sum(memory), MAX_COUNT) if len(memory) == len(others) else None,
        )
        return [*own, rest]

    def queue(self, info: QueueInfo) -> QueueInfo | None:
        if Private.QUEUES in self.private:
            return None
        return info if self.owner is None else replace(info, drms_specific={})

    def reservation(self, info: ReservationInfo) -> ReservationInfo | None:
        if self.owner is None:
            return info
        own = self._visible_ids(info.job_ids)
        in_group = self.viewer.groups.intersection(info.groups_acl or ())
        listed = in_group or self.owner in (info.users_acl or ())
        info = replace(info, job_ids=own, outside_job_ids=self._visible_ids(info.outside_job_ids))
        if info.owner == self.owner:
            return info
        if not (own or listed or info.maintenance):
            return None
        return replace(
            info,
            owner=None,
            users_acl=None,
            groups_acl=None,
            accounts_acl=None,
            comment=None,
            drms_specific={},
        )

    def _share(self, share: MachineReservation) -> MachineReservation:
        if share.owner == self.owner:
            return share
        key = share.reservation_id
        if key not in self._visible_reservations:
            known = self._cluster.reservations.get(key)
            shown = known and self.reservation(reservation_info(self._cluster, known))
            self._visible_reservations[key] = bool(shown)
        if self._visible_reservations[key]:
            return replace(share, owner=None)
        # The share stays in the list, or its slots would look free.
        return replace(share, reservation_id=OTHER, reservation_name=None, owner=None)

    def _visible_ids(self, job_ids: list[str]) -> list[str]:
        return [i for i in job_ids if (job := self._cluster.newest(i)) and self.sees(job)]

"""What a job's ad says of its present state, and of its latest run."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from drmon_agents.systems.htcondor.parse.classads import Ad
from drmon_schemas.enums import SubState

ATTRIBUTES = (
    *("ClusterId", "ProcId", "Owner", "JobUniverse", "JobStatus", "LastJobStatus", "QDate"),
    *("EnteredCurrentStatus", "TotalSubmitProcs", "JobDescription", "DAGManJobId", "DAGNodeName"),
    *("HoldReason", "HoldReasonCode", "HoldReasonSubCode", "RemoveReason"),
    *("VacateReason", "VacateReasonCode", "ExitCode", "ExitBySignal", "ExitSignal"),
    *("JobStartDate", "JobLastStartDate", "JobCurrentStartDate", "JobCurrentStartExecutingDate"),
    *("CompletionDate", "NumJobStarts", "JobRunCount", "SuccessCheckpointExitCode", "WantDocker"),
    *("RemoteHost", "LastRemoteHost", "RemoteHosts", "AllRemoteHosts"),
    *("CpusProvisioned", "GPUsProvisioned", "AssignedGPUs", "ResidentSetSize_RAW"),
    *("MemoryProvisioned", "ImageSize_RAW", "JobMaterializeDigestFile"),
    *("TotalSuspensions", "CumulativeSuspensionTime", "CommittedSuspensionTime"),
    *("RemoteWallClockTime", "LastRemoteWallClockTime", "RemoteUserCpu", "RemoteSysCpu"),
    *("CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu", "CumulativeSlotTime"),
)


class Status(IntEnum):
    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5
    TRANSFERRING_OUTPUT = 6
    SUSPENDED = 7


class Universe(IntEnum):
    VANILLA = 5
    SCHEDULER = 7
    GRID = 9
    JAVA = 10
    PARALLEL = 11
    LOCAL = 12
    VM = 13


ACTIVE = frozenset({Status.RUNNING, Status.TRANSFERRING_OUTPUT, Status.SUSPENDED})
TERMINAL = frozenset({Status.REMOVED, Status.COMPLETED})
#: Jobs of these universes run on the schedd's own host, in no slot.
ON_SCHEDD_HOST = frozenset({Universe.SCHEDULER, Universe.LOCAL})

_ARGUMENTS = re.compile(r"(Failed to execute '.*?') with arguments .*?(: \(errno=[^()]*\))?$", re.S)
_HOLDER = re.compile(r"\(by user ([^\s@)]+)[^)]*\)$")
#: The reason that the stock policy Hold_If_Memory_Exceeded gives.
_OVER_MEMORY = "memory usage exceeded"
_BY_COMMAND, _SUBMITTED_HELD, _OUT_OF_RESOURCES = 1, 15, 34
_HOLDS = {
    _SUBMITTED_HELD: SubState.USER_HOLD,
    # The job's own policy, and input that is still being spooled.
    **dict.fromkeys((3, 16), SubState.HOLD),
    # The policies of a machine and of the schedd.
    **dict.fromkeys((21, 26), SubState.ADMIN_HOLD),
    **dict.fromkeys((46, 47), SubState.WALLCLOCK_LIMIT),
}


def job_id(cluster: int, proc: int | None, schedd: str | None) -> str:
    """With no `proc`, the id of the whole array."""
    number = str(cluster) if proc is None else f"{cluster}.{proc}"
    return f"{number}@{schedd}" if schedd else number


def schedd_in(ad: Ad) -> str | None:
    """The schedd's name in GlobalJobId, which the job's owner can edit."""
    name, found, _ = (ad.text("GlobalJobId") or "").partition("#")
    return name if found and name else None


@dataclass(frozen=True)
class Job:
    schedd: str | None
    cluster: int
    proc: int
    ad: Ad
    #: A parallel job has an ad for each `queue` statement. Only the first tells how it runs.
    others: tuple[Ad, ...] = ()

    @property
    def id(self) -> str:
        return job_id(self.cluster, self.proc, self.schedd)

    @property
    def array_id(self) -> str:
        return job_id(self.cluster, None, self.schedd)

    @property
    def submission_time(self) -> float | None:
        return self.ad.instant("QDate")

    @property
    def status(self) -> int | None:
        status = self.ad.count("JobStatus")
        # Removing a completed job only clears it out of the queue.
        cleared = status == Status.REMOVED and self.ad.count("LastJobStatus") == Status.COMPLETED
        return Status.COMPLETED if cleared else status

    @property
    def universe(self) -> int | None:
        return self.ad.count("JobUniverse")

    @property
    def parallel(self) -> bool:
        return self.universe == Universe.PARALLEL

    @property
    def in_array(self) -> bool:
        return not self.parallel and bool(self.proc or (self.ad.count("TotalSubmitProcs") or 0) > 1)

    @property
    def takes_slots(self) -> bool:
        return self.universe not in ON_SCHEDD_HOST and self.universe != Universe.GRID

    @property
    def placed(self) -> bool:
        """Whether the job occupies a host.

        JobStatus turns to running before there is a host, and to removed while there still is.
        """
        if not self.takes_slots:
            return self.status in ACTIVE and self.dispatch_time is not None
        on_host = self.ad.has("RemoteHost") and self.dispatch_time is not None
        return on_host and (self.status in ACTIVE or self.status in TERMINAL)

    @property
    def ended(self) -> bool:
        """`leave_in_queue` or spooled output may keep an ended job in the queue for days."""
        return self.status in TERMINAL and not self.placed

    @property
    def dispatch_time(self) -> float | None:
        """When the latest run got its slots. A shadow's reconnection does not change this."""
        dispatched = self.ad.instant("JobCurrentStartDate")
        if self.universe == Universe.GRID and self.status in ACTIVE:
            return dispatched or self.ad.instant("EnteredCurrentStatus")
        return dispatched

    @property
    def start_time(self) -> float | None:
        """When the latest run's program started. Until then, the ad has the previous run's."""
        started, dispatched = self.ad.instant("JobCurrentStartExecutingDate"), self.dispatch_time
        if self.universe in ON_SCHEDD_HOST:
            return dispatched
        return started if started and dispatched and started >= dispatched else None

    @property
    def rerun(self) -> bool:
        first, latest = self.ad.instant("JobStartDate"), self.dispatch_time
        return bool(first and latest and first < latest)

    @property
    def shadow_count(self) -> int | None:
        """A job gets a new shadow for each run, and for each reconnection."""
        return self.ad.count("JobRunCount")

    @property
    def usage_is_current(self) -> bool:
        """Whether the shadow has certainly updated the queue since the latest run began.

        Until then the ad's usage is 0, or the previous run's. That update raises NumJobStarts.
        """
        return (self.ad.count("NumJobStarts") or 0) >= (self.shadow_count or 1 + self.rerun)

    @property
    def slot_names(self) -> list[str]:
        """The latest run's slots, in the order of the nodes' numbers."""
        # With several ads, RemoteHosts divides the slots among them wrongly.
        names = ("AllRemoteHosts", "RemoteHosts") if self.parallel else ()
        found = map(self.ad.names, (*names, "RemoteHost", "LastRemoteHost"))
        return next(filter(None, found), [])

    @property
    def run_cpu(self) -> float | None:
        """The CPU time of the latest run alone, in whole seconds."""
        return self._cpu("Remote")

    @property
    def total_cpu(self) -> float | None:
        """The CPU time of all runs. A shadow that reconnects adds its run's time a second time."""
        return self._cpu("CumulativeRemote")

    def _cpu(self, prefix: str) -> float | None:
        # A parallel job's figure leaves out some nodes. A job with no slot always has 0.
        if self.parallel or not self.takes_slots:
            return None
        user, system = self.ad.number(f"{prefix}UserCpu"), self.ad.number(f"{prefix}SysCpu")
        return None if user is None or system is None else user + system

    @property
    def peak_resident(self) -> int | None:
        """Bytes, over all runs. The attribute without _RAW is rounded up, by up to a quarter."""
        return (self.ad.count("ResidentSetSize_RAW") or 0) * 1024 or None

    @property
    def in_cgroup(self) -> bool:
        """The job certainly had a cgroup: only then do both sizes come from one counter."""
        image = (self.ad.count("ImageSize_RAW") or 0) * 1024
        return image == self.peak_resident and not self.ad.flag("WantDocker")

    @property
    def hold_cause(self) -> SubState:
        return self.stop_cause(self.ad.count("HoldReasonCode"), "HoldReason")

    def stop_cause(self, code: int | None, attribute: str) -> SubState:
        """The cause for a hold's code and reason. Evictions use these codes too, and more."""
        reason = self.ad.text(attribute) or ""
        if code == _BY_COMMAND and (holder := _HOLDER.search(reason)):
            return SubState.USER_HOLD if holder[1] == self.ad.text("Owner") else SubState.ADMIN_HOLD
        if code == _OUT_OF_RESOURCES:
            # A job that exceeds its disk request has the same code.
            return SubState.MEMORY_LIMIT if "memory" in reason.lower() else SubState.LIMIT
        if _HOLDS.get(code or 0) is SubState.ADMIN_HOLD and _OVER_MEMORY in reason:
            return SubState.MEMORY_LIMIT
        if not code or code == _BY_COMMAND:
            return SubState.HOLD
        return _HOLDS.get(code, SubState.ERROR)

    @property
    def removed_by(self) -> str | None:
        """Who ran condor_rm. None if a policy removed the job."""
        found = _HOLDER.search(self.ad.text("RemoveReason") or "")
        return found[1] if found else None

    def reason(self, attribute: str) -> str | None:
        """A reason's text, less the arguments that a starter quotes if the program cannot run."""
        text = self.ad.text(attribute)
        return _ARGUMENTS.sub(r"\1\2", text) if text else None


def group_ads(ads: Iterable[Ad], schedd: str | None) -> tuple[list[Job], list[Job]]:
    """One schedd's jobs, and its orphans. A parallel job's ads make one job, with the first's id.

    An orphan is a parallel job whose first ad is missing. Only the ad that the schedd destroys
    first reaches the history, and a later ad tells of a removal but nothing of the run.
    """
    firsts: list[tuple[int, int, Ad]] = []
    others: dict[int, list[Ad]] = {}
    for ad in ads:
        cluster, proc = ad.count("ClusterId"), ad.count("ProcId")
        if cluster is None or proc is None:
            continue
        if proc and ad.count("JobUniverse") == Universe.PARALLEL:
            others.setdefault(cluster, []).append(ad)
        else:
            firsts.append((cluster, proc, ad))
    complete = {cluster for cluster, proc, _ in firsts if not proc}
    return (
        [Job(schedd, key, proc, ad, tuple(others.get(key, ()))) for key, proc, ad in firsts],
        [Job(schedd, key, 0, ad) for key in others if key not in complete for ad in others[key]],
    )

"""The batch system's own words, for text that people read."""

from drmon.api.connection import Api
from drmon_schemas.api import DaemonStatus
from drmon_schemas.jobs import LOCAL_PREFIX, JobSummary
from drmon_schemas.wording import Wording

#: drmon's own words, for a job or a daemon with no batch system.
PLAIN = Wording()


def get_wording(api: Api, job: JobSummary | None = None) -> Wording:
    """The words for the cluster, or for one job."""
    if job and job.job_id.startswith(LOCAL_PREFIX):
        return PLAIN
    return api.get("status", DaemonStatus).wording

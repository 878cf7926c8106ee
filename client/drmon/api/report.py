"""Asks the daemon for a usage report."""

from drmon.api.connection import PAGE_SIZE, Api
from drmon_schemas.consumption import UsageReport

#: The daemon makes one report at a time, from as much as its whole history.
PATIENCE = 300.0


def get_report(
    api: Api,
    by: str,
    since: float | None,
    until: float | None,
    owner: str | None,
    sort: str,
    limit: int | None,
) -> UsageReport:
    return api.patient(PATIENCE).get(
        "report",
        UsageReport,
        by=by,
        since=since,
        until=until,
        owner=owner,
        sort=sort,
        limit=PAGE_SIZE if limit is None else limit,
    )

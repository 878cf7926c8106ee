"""Fetches usage reports, and finds the time zone that a report's range is read in."""

from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import get_args

from drmon.api.connection import PAGE_SIZE, Api, Parameter
from drmon_bus.config.zones import parse_zone
from drmon_bus.errors import FatalError
from drmon_schemas.api import DaemonStatus
from drmon_schemas.consumption import Grouping, Period, UsageReport

GROUPINGS: tuple[str, ...] = get_args(Grouping)
PERIODS: tuple[str, ...] = get_args(Period)
#: The most rows that the daemon gives.
MAX_ROWS = 4000
#: The daemon makes one report at a time, and a report may read its whole history.
REPORT_TIMEOUT = 300.0


def get_report(api: Api, by: Sequence[str], limit: int | None, **query: Parameter) -> UsageReport:
    query["limit"] = (MAX_ROWS if period_of(by) else PAGE_SIZE) if limit is None else limit
    query["by"] = ",".join(by)
    return api.with_timeout(REPORT_TIMEOUT).get("report", UsageReport, wait=0, **query)


def groupings(report: UsageReport) -> list[str]:
    return report.by.split(",")


def period_of(by: Sequence[str]) -> str | None:
    return next((name for name in by if name in PERIODS), None)


def range_zone(api: Api, by: Sequence[str], asked: str | None) -> tzinfo | None:
    """The zone of a range's dates, or None for this machine's.

    Periods begin at the site's midnight, so their range must too, wherever it is typed.
    """
    if not asked and period_of(by):
        asked = api.get("status", DaemonStatus).time_zone
    try:
        return parse_zone(asked or "")
    except ValueError as error:
        raise FatalError(str(error)) from None


def unix_time(moment: datetime, zone: tzinfo | None) -> float:
    """A time with no zone of its own is in `zone`, or else local."""
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()

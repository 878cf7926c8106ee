"""One run: fetches what has changed, finds the rows that it replaces, and rewrites their days."""

import contextlib
import functools
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

from drmon.api.connection import Api
from drmon.export import parquet
from drmon.export.folder import Folder, Position
from drmon.export.pages import history_pages
from drmon.export.rows import Key, attempt_rows, day_of, job_row
from drmon.export.spool import Spool
from drmon_bus.errors import FatalError
from drmon_schemas.api import DaemonStatus
from drmon_schemas.history import HistoryPage

#: The latest time that the API takes. No job has ended after it.
_END_OF_TIME = 2e11


class Written(NamedTuple):
    jobs: int
    days: int


def update(
    api: Api, root: Path, cluster: str | None, since: float, progress: Callable[[str], None]
) -> Written:
    """Bring the export in `root` up to date. `cluster` is None for the daemon's own name."""
    status = api.get("status", DaemonStatus)
    folder = Folder(root, cluster or status.cluster)
    try:
        with folder.locked(), contextlib.closing(sqlite3.connect(folder.spool_file)) as db:
            spool = Spool(db)
            start = _start(api, folder, _viewer(status), since)
            end = _fetch(api, start, spool, progress)
            _match(folder, spool, end.store_id)
            days, jobs = spool.changed_days(), 0
            for day in days:
                progress(f"writing {day}")
                jobs += _stage(folder, spool, end.store_id, day)
            others = (each for each in folder.positions() if not _same_view(each, end))
            folder.commit([*others, end])
    except parquet.DamagedError as error:
        raise FatalError(
            f"{error}; move that day's two files away, and delete {folder.positions_file} "
            "to have the daemon's jobs of that day written again"
        ) from None
    except (OSError, sqlite3.OperationalError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FatalError(f"cannot write to {root}: {cause}; the next run makes up for it") from None
    return Written(jobs, len(days))


def _viewer(status: DaemonStatus) -> list[str]:
    return [] if status.viewer is None else [status.viewer, *sorted(status.viewer_accounts)]


def _same_view(one: Position, other: Position) -> bool:
    return (one.store_id, one.viewer) == (other.store_id, other.viewer)


def _start(api: Api, folder: Folder, viewer: list[str], since: float) -> Position:
    """Where to go on from. Revision 0 stands for all jobs."""
    present = api.get("history", HistoryPage, finishedAfter=_END_OF_TIME)
    if name := folder.other_name_of(present.store_id):
        raise FatalError(
            f"{folder.root} has this daemon's jobs under the name {name!r}, "
            "and would then have them twice; give that name with --cluster"
        )
    fresh = Position(store_id=present.store_id, viewer=viewer, since=since, revision=0)
    for position in folder.positions():
        usable = position.since <= since and position.revision <= present.revision
        if usable and _same_view(position, fresh):
            return position
    return fresh


def _fetch(api: Api, start: Position, spool: Spool, progress: Callable[[str], None]) -> Position:
    # A change can move a job's end to before `since`, and its old rows must still go.
    query = (
        {"changedAfter": start.revision}
        if start.revision
        else {"finishedAfter": start.since or None}
    )
    revision, count = None, 0
    for page in history_pages(api, start.store_id, **query):
        revision = page.revision if revision is None else revision
        spool.add(page.items, start.since)
        count += len(page.items)
        progress(f"read {count:,} jobs")
    if _viewer(api.get("status", DaemonStatus)) != start.viewer:
        raise FatalError("the jobs that you may see changed meanwhile; run this again")
    return Position(
        store_id=start.store_id, viewer=start.viewer, since=start.since, revision=revision or 0
    )


def _match(folder: Folder, spool: Spool, store_id: str) -> None:
    """Decide, for each job that the export has already, which of its two forms stays."""
    if spool.earliest is None:
        return
    # No row of a job can have ended before its submission, whatever else has changed.
    first = day_of(spool.earliest) - timedelta(days=1)
    for day in (day for day in folder.days() if day >= first):
        for old, new in _pairs(folder, spool, store_id, day):
            if old.checksum == new.checksum or (
                old.store_id != store_id and old.detail > new.detail
            ):
                spool.leave_out(new)
            else:
                spool.replace(day, old, new)


def _pairs(folder: Folder, spool: Spool, store_id: str, day: date) -> Iterator[tuple[Key, Key]]:
    """Each of the day's rows whose job has come again, and that job."""
    for keys in parquet.read_keys(folder.file("jobs", day)):
        by_name: dict[str, dict[str, Key]] = defaultdict(dict)
        for job in spool.named(keys.names):
            new = Key.of(job_row(job, folder.cluster, store_id))
            for name in new.names:
                by_name[name][new.job_uid] = new
        for old in keys.named(set(by_name)):
            # A restored store can give a uid to another job, so a name must be the same too.
            namesakes = [by_name[name] for name in old.names]
            found = [each[old.job_uid] for each in namesakes if old.job_uid in each]
            if not found and old.store_id != store_id:
                found = [
                    new for each in namesakes for new in each.values() if old.coincides_with(new)
                ]
            if found:
                yield old, min(found, key=old.distance_to)


def _stage(folder: Folder, spool: Spool, store_id: str, day: date) -> int:
    """Write the day's next files, and return how many of their jobs are new or changed."""
    staged = folder.staged("jobs", day), folder.staged("attempts", day)
    with (
        parquet.Writer.to(staged[0], "jobs") as jobs,
        parquet.Writer.to(staged[1], "attempts") as attempts,
    ):
        if folder.file("jobs", day).exists():
            dropped = functools.partial(spool.replaced, day)
            jobs.copy(folder.file("jobs", day), dropped)
            attempts.copy(folder.file("attempts", day), dropped)
        kept = jobs.rows
        for batch in spool.wanted(day, parquet.BATCH_ROWS):
            jobs.add([job_row(job, folder.cluster, store_id) for job in batch])
            attempts.add(list(attempt_rows(batch, folder.cluster)))
    if not jobs.rows:
        for file in staged:
            file.write_bytes(b"")
    return jobs.rows - kept

"""Follows the jobcomp file, and believes only the records that the polls leave room for.

A job's name can hold what reads as whole records of other jobs. Each job has one record for each
of its ends, though, so an imitation makes one too many. It discredits that job's records, and the
record before it, inside which it stands.
"""

import asyncio
import logging
import math
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import msgspec

from drmon_agents.delivery.saved_state import SavedState, json_codec
from drmon_agents.scheduler.follower import Follower, Place
from drmon_agents.systems.slurm.endings import history
from drmon_agents.systems.slurm.endings.history import Run
from drmon_agents.systems.slurm.jobs.saved import SavedJob
from drmon_agents.systems.slurm.parse import jobcomp, states, values
from drmon_agents.systems.slurm.parse.sdiag import IdRange
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_agents.systems.slurm.tracker import AttemptTracker, PollResult

log = logging.getLogger(__name__)

#: The most chunks of the file that one poll reads.
MOST_READS = 128


class _Saved(msgspec.Struct, frozen=True):
    path: str = ""
    place: bytes | None = None
    #: No poll has seen a job with this id or a later one.
    unseen_from: int | None = None
    #: Records that are ahead of the listing, and the start of one that is not yet whole.
    held: list[str] = []
    open_lines: list[str] = []
    #: By job, the records of the earlier sizes of an attempt that has not ended.
    sizes: dict[str, list[str]] = {}


class _Decision(NamedTuple):
    believed: int = 0
    #: The others are to be judged again.
    hold: bool = False
    suspect: bool = False


class JobcompReader:
    def __init__(self, saved: SavedState) -> None:
        self._saved = saved.value("slurm-jobcomp", json_codec(_Saved))
        self._follower: Follower | None = None
        self._complained = False

    async def fill(
        self, path: Path, ids: IdRange, tracker: AttemptTracker, update: PollResult
    ) -> None:
        """Call it after the listing, so that every end that the listing shows is in the file."""
        if self._follower is None or self._follower.path != path:
            old = self._saved.get() or _Saved()
            place = old.place if old.path == str(path) else None
            self._follower = Follower(path, Place.decode(place) if place else None)
        await asyncio.to_thread(self._fill, self._follower, ids, tracker, update)

    def _fill(
        self, follower: Follower, ids: IdRange, tracker: AttemptTracker, update: PollResult
    ) -> None:
        old = self._saved.get() or _Saved()
        started, losses = follower.place is not None, follower.losses
        lines, caught_up = self._read(follower)
        fresh, open_lines = jobcomp.split_records(old.open_lines + lines)
        texts = old.held + fresh
        rows = list(map(jobcomp.parse_record, texts))
        by_job = defaultdict(list)
        for index, row in enumerate(rows):
            if row:
                by_job[row.job_id].append((index, row))
        unseen = IdRange(old.unseen_from, ids.after)
        rulings = {
            job_id: _rule(
                [row for _, row in own], own[0][0] < len(old.held), tracker, update, ids, unseen
            )
            for job_id, own in by_job.items()
        }
        doubted = {i for i, row in enumerate(rows) if row is None or rulings[row.job_id].suspect}
        held: list[str] = []
        sizes = {job_id: own for job_id, own in old.sizes.items() if job_id in tracker.known}
        for job_id, own in by_job.items():
            believed, hold, _ = rulings[job_id]
            indexes = [index for index, _ in own]
            sound = job_id in update.listed or (
                doubted.isdisjoint(index + 1 for index in indexes)
                and not _may_be_padded(indexes, rows, texts, tracker.known.get(job_id))
            )
            if believed and sound:
                whole = sizes.pop(job_id, []) + [texts[index] for index, _ in own[:believed]]
                if unended := _tell(whole, tracker, update, caught_up):
                    sizes[job_id] = unended
            held += (texts[index] for index, _ in own[believed:] if hold)
        # Even a record that is not believed is reason enough not to call its task cancelled.
        tracker.tasks.ran(filter(None, rows))
        lost = None in rows or not started or self._complained or follower.losses > losses
        for array_id in tracker.tasks.doubted if caught_up or lost else ():
            update.records += tracker.tasks.settle(array_id, None if lost else [])
        place = follower.place.encode() if follower.place else None
        unseen_from = ids.before if caught_up else old.unseen_from
        self._saved.put(_Saved(str(follower.path), place, unseen_from, held, open_lines, sizes))

    def _read(self, follower: Follower) -> tuple[list[str], bool]:
        lines: list[str] = []
        try:
            for _ in range(MOST_READS):
                if not (chunk := follower.read()):
                    follower.path.stat()
                    self._complained = False
                    return lines, True
                lines += (line.decode(errors="replace") for line in chunk)
        except OSError as error:
            if not self._complained:
                lack = "how a job ends while the agent is down is unknown"
                log.warning("cannot read %s, so %s: %s", follower.path, lack, error.strerror)
            self._complained = True
        return lines, False


def _tell(texts: list[str], tracker: AttemptTracker, update: PollResult, whole: bool) -> list[str]:
    """Add the ends in one job's records, and return those of an attempt that runs on."""
    runs = history.joined([Run(row) for row in map(jobcomp.parse_record, texts) if row])
    unended = len(runs.pop().sizes) or 1 if runs[-1].row.state == history.RESIZING else 0
    for _, records in history.told(runs, tracker, update, whole=whole) if runs else ():
        update.records += records
    return texts[len(texts) - unended :]


def _rule(
    rows: list[Row],
    held: bool,
    tracker: AttemptTracker,
    update: PollResult,
    racing: IdRange,
    unseen: IdRange,
) -> _Decision:
    """On all the unread records of one job."""
    first = rows[0]
    known = tracker.known.get(first.job_id)
    if not _is_one_story(rows):
        return _Decision(suspect=True)
    if listed := update.listed.get(first.job_id):
        before = update.before.get(first.job_id, known)
        due = (known.ends if known else 0) - (before.ends if before else 0)
        ahead = len(_ends(rows)) - due
        if listed.owner != first.owner or (ahead > 0 and known and known.ended):
            return _Decision(suspect=True)
        if listed.resized == "N/A" and _ends(rows) != rows:
            return _Decision(hold=not held, suspect=True)
        if not (listed.has_ended or states.live_state(listed.state, listed.reason)):
            return _Decision(hold=True)
        # Where the job has only just ended, the next listing will show it.
        return _Decision(hold=not held, suspect=True) if ahead > 0 else _Decision(len(rows))
    # Its id has been given out again.
    if known and known.ended and (values.instant(first.submit) or 0) > (known.submit or math.inf):
        known = None
    if known:
        fits = not known.ended and _continues(known, first)
    elif not held and racing.gave_out(first.job_id):
        return _Decision(hold=True)
    else:
        array = tracker.known.get(first.array_job_id)
        split_off = array and array.remainder and _continues(array, first)
        fits = held or unseen.gave_out(first.job_id) or bool(split_off)
    return _Decision(len(rows)) if fits else _Decision(suspect=True)


def _may_be_padded(
    indexes: list[int], rows: list[Row | None], texts: list[str], known: SavedJob | None
) -> bool:
    """Whether one of a job's records may be an imitation that the others leave room for.

    Any record must be a job's first, or follow a requeue. The true ones leave room before the first
    of a job that no poll saw, after an end such as a preemption, and for earlier sizes.
    """
    own = [(index, row) for index in indexes if (row := rows[index])]
    spare = [each for each in own[:-1] if known is None or each[1].state == history.RESIZING]
    spare += [later for earlier, later in pairwise(own) if earlier[1].state in states.MAY_REQUEUE]
    for index, row in spare:
        before = _within_reach(range(index - 1, -1, -1), rows, texts, row.job_id)
        after = _within_reach(range(index + 1, len(rows)), rows, texts, row.job_id)
        # It may be the rest of another user's record, or stand between the halves of one job's.
        if any(other.owner != row.owner for other in before):
            return True
        halved = {other.job_id for other in before} & {other.job_id for other in after}
        if halved and row.state != history.RESIZING:
            return True
    return False


def _within_reach(
    indexes: range, rows: list[Row | None], texts: list[str], job_id: str
) -> list[Row]:
    """The neighbouring records of other jobs, as far as one name or folder could stretch."""
    found, length = [], 0
    for index in indexes:
        if length > jobcomp.LONGEST_TEXT:
            break
        length += len(texts[index])
        if (row := rows[index]) and row.job_id != job_id:
            found.append(row)
    return found


def _ends(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row.state != history.RESIZING]


def _is_one_story(rows: list[Row]) -> bool:
    """Each but the last is an attempt that was requeued, and the next follows on from it."""
    return len({row.owner for row in rows}) == 1 and all(
        earlier.state in (states.RESCHEDULED, *states.MAY_REQUEUE)
        and later.submit >= earlier.end
        and later.submit > earlier.submit
        for earlier, later in pairwise(_ends(rows))
    )


def _continues(known: SavedJob, row: Row) -> bool:
    """This fails too if the controller's time zone is not the agent's."""
    return known.owner == row.owner and known.submit in (None, values.instant(row.submit))

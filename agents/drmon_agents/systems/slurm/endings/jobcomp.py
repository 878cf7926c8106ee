"""Follows the jobcomp file, and accepts only the records that agree with the polls.

A job's name can hold text that reads as whole records of other jobs. But each job has one true
record for each of its ends, so a forged record makes one too many. All that job's records are then
rejected, and so is the record before each of them, whose name may hold the forgery.
"""

import logging
import math
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import msgspec

from drmon_agents.delivery.saved_state import SavedState, json_codec
from drmon_agents.scheduler.follower import Cursor, Follower
from drmon_agents.systems.slurm.endings.history import History, join_sizes
from drmon_agents.systems.slurm.jobs.saved import SavedJob
from drmon_agents.systems.slurm.parse import jobcomp, states, values
from drmon_agents.systems.slurm.parse.sacct import Run
from drmon_agents.systems.slurm.parse.sdiag import IdRange
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_agents.systems.slurm.tracker import AttemptTracker, PollResult

log = logging.getLogger(__name__)

#: The most chunks of the file that one poll reads.
MOST_READS = 128


class _Saved(msgspec.Struct, frozen=True):
    """The field names are a saved format."""

    path: str = ""
    #: The follower's position in the file.
    place: bytes | None = None
    #: Jobs with this id or a later one may have come and gone with no poll seeing them.
    unseen_from: int | None = None
    #: Records that were ahead of the listing, and wait for the next poll.
    held: list[str] = []
    #: The lines of an incomplete last record.
    open_lines: list[str] = []
    #: By job, the records of the earlier sizes of a resized attempt that has not ended.
    sizes: dict[str, list[str]] = {}


class _Record(NamedTuple):
    text: str
    #: None if the text cannot be read in exactly one way.
    row: Row | None


class _Decision(NamedTuple):
    """On all of one job's new records."""

    accept: bool = False
    #: The records are kept, for the next poll to decide again.
    hold: bool = False
    #: One of the records may be forged.
    suspect: bool = False


class JobcompReader:
    def __init__(self, saved: SavedState, tracker: AttemptTracker) -> None:
        self._saved = saved.value("slurm-jobcomp", json_codec(_Saved))
        self._history, self._tracker, self._arrays = History(tracker), tracker, tracker.arrays
        self._follower: Follower | None = None
        self._failing = False

    def add_records(self, result: PollResult, path: Path, new_ids: IdRange) -> None:
        """Call this after the listing, so that every end that the listing shows is in the file.

        `new_ids` were given out since the last poll, some perhaps too late for the listing.
        """
        old, follower = self._saved.get() or _Saved(), self._follower
        if follower is None or follower.path != path:
            kept = old.place if old.path == str(path) else None
            follower = self._follower = Follower(path, Cursor.decode(kept) if kept else None)
        resumed, losses = follower.cursor is not None, follower.losses
        lines, caught_up = self._read(follower)
        texts, open_lines = jobcomp.split_records(old.open_lines + lines)
        records = [_Record(text, jobcomp.parse_record(text)) for text in old.held + texts]
        accepted, held = self._screen(records, old, result, new_ids)
        sizes = {key: own for key, own in old.sizes.items() if self._tracker.saved_job(key)}
        for job_id, own in accepted.items():
            if unended := self._send(sizes.pop(job_id, []) + own, result, caught_up):
                sizes[job_id] = unended

        # Even a rejected record is reason enough not to call its task cancelled.
        self._arrays.note_started(row for _, row in records if row)
        unreadable = any(row is None for _, row in records)
        lost = unreadable or not resumed or self._failing or follower.losses > losses
        for array_id in self._arrays.unresolved if caught_up or lost else ():
            result.records += self._arrays.resolve(array_id, None if lost else [])

        place = follower.cursor.encode() if follower.cursor else None
        unseen_from = new_ids.start if caught_up else old.unseen_from
        self._saved.put(_Saved(str(follower.path), place, unseen_from, held, open_lines, sizes))

    def _read(self, follower: Follower) -> tuple[list[str], bool]:
        """The new lines, and whether they reach the end of the file."""
        lines: list[str] = []
        try:
            for _ in range(MOST_READS):
                if not (chunk := follower.read()):
                    # The follower takes a missing file for an empty one.
                    follower.path.stat()
                    self._failing = False
                    return lines, True
                lines += (line.decode(errors="replace") for line in chunk)
        except OSError as error:
            if not self._failing:
                lack = "how a job ends while the agent is down is unknown"
                log.warning("cannot read %s, so %s: %s", follower.path, lack, error.strerror)
            self._failing = True
        return lines, False

    def _screen(
        self, records: list[_Record], old: _Saved, result: PollResult, new_ids: IdRange
    ) -> tuple[dict[str, list[str]], list[str]]:
        """The texts of the accepted records by job, and the texts to hold for the next poll."""
        by_job = defaultdict[str, dict[int, Row]](dict)
        for index, (_, row) in enumerate(records):
            if row:
                by_job[row.job_id][index] = row
        unseen_ids = IdRange(old.unseen_from, new_ids.stop)
        decisions = {}
        for job_id, own in by_job.items():
            rows, was_held = list(own.values()), min(own) < len(old.held)
            if not _is_one_job(rows):
                decisions[job_id] = _Decision(suspect=True)
            elif job_id in result.listed:
                decisions[job_id] = self._decide_listed(rows, was_held, result)
            else:
                decisions[job_id] = self._decide_unlisted(rows[0], was_held, new_ids, unseen_ids)
        suspects = {
            i for i, (_, row) in enumerate(records) if row is None or decisions[row.job_id].suspect
        }
        accepted, held = {}, []
        for job_id, own in by_job.items():
            texts = [records[index].text for index in own]
            if decisions[job_id].hold:
                held += texts
            elif decisions[job_id].accept:
                saved = self._tracker.saved_job(job_id)
                if job_id in result.listed or not _may_be_forged(own, records, suspects, saved):
                    accepted[job_id] = texts
        return accepted, held

    def _decide_listed(self, rows: list[Row], was_held: bool, result: PollResult) -> _Decision:
        """A listed job may have no more new ends in the file than the listing has just shown."""
        job_id = rows[0].job_id
        listed, saved = result.listed[job_id], self._tracker.saved_job(job_id)
        too_many = len(_ends(rows)) > result.new_ends.get(job_id, 0)
        if listed.owner != rows[0].owner or (too_many and saved and saved.ended):
            return _Decision(suspect=True)
        # The job may have been resized or have ended just after the listing. The next will show it.
        ahead = _Decision(hold=not was_held, suspect=True)
        if listed.resized == "N/A" and _ends(rows) != rows:
            return ahead
        if listed.is_transitional:
            return _Decision(hold=True)
        return ahead if too_many else _Decision(accept=True)

    def _decide_unlisted(
        self, first: Row, was_held: bool, new_ids: IdRange, unseen_ids: IdRange
    ) -> _Decision:
        """An unlisted job must be one whose end is awaited, or one that no poll can have seen."""
        saved, submit = self._tracker.saved_job(first.job_id), values.instant(first.submit) or 0
        if saved and saved.ended and submit > (saved.submit or math.inf):
            # The id has been given out again.
            saved = None
        if saved:
            fits = not saved.ended and _continues(saved, first)
        elif not was_held and new_ids.includes(first.job_id):
            # The job may have been submitted after the listing, and so be in the next one.
            return _Decision(hold=True)
        else:
            array = self._tracker.saved_job(first.array_job_id)
            split_off = array is not None and array.remainder and _continues(array, first)
            fits = was_held or unseen_ids.includes(first.job_id) or split_off
        return _Decision(accept=fits, suspect=not fits)

    def _send(self, texts: list[str], result: PollResult, complete: bool) -> list[str]:
        """Adds the ends in one job's records. Returns the records of an attempt that runs on."""
        runs = join_sizes([Run(row) for row in map(jobcomp.parse_record, texts) if row])
        unended = len(runs.pop().sizes) or 1 if runs[-1].row.state == states.RESIZING else 0
        if runs:
            for _, records in self._history.records(runs, result.listed, complete=complete):
                result.records += records
        return texts[len(texts) - unended :]


def _may_be_forged(
    own: dict[int, Row], records: list[_Record], suspects: set[int], saved: SavedJob | None
) -> bool:
    """Judges one job's records, given by index, by their neighbours in the file."""
    # A suspect record may be inside the name of the record before, whose own end is then forged.
    if any(index + 1 in suspects for index in own):
        return True
    # A forged record breaks no count if it comes before the first attempt of a job that no poll
    # saw, after an end such as a preemption, or as an earlier size.
    rows = list(own.items())
    unproven = [each for each in rows[:-1] if saved is None or each[1].state == states.RESIZING]
    unproven += [
        later for earlier, later in pairwise(rows) if earlier[1].state in states.MAY_REQUEUE
    ]
    for index, row in unproven:
        before = _neighbours(records, range(index - 1, -1, -1), row.job_id)
        after = _neighbours(records, range(index + 1, len(records)), row.job_id)
        # The record may be inside the name of another user's job just before it.
        if any(other.owner != row.owner for other in before):
            return True
        # Or its neighbours on both sides may be the two halves of one record that holds it.
        enclosing = {other.job_id for other in before} & {other.job_id for other in after}
        if enclosing and row.state != states.RESIZING:
            return True
    return False


def _neighbours(records: list[_Record], indexes: range, job_id: str) -> list[Row]:
    """The records of other jobs at these indexes, as far as one name or folder could stretch."""
    found, length = [], 0
    for index in indexes:
        if length > jobcomp.LONGEST_TEXT:
            break
        text, row = records[index]
        length += len(text)
        if row and row.job_id != job_id:
            found.append(row)
    return found


def _ends(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row.state != states.RESIZING]


def _is_one_job(rows: list[Row]) -> bool:
    """Whether every end but the last was a requeue, and each attempt follows the one before."""
    return len({row.owner for row in rows}) == 1 and all(
        earlier.state in (states.RESCHEDULED, *states.MAY_REQUEUE)
        and later.submit >= earlier.end
        and later.submit > earlier.submit
        for earlier, later in pairwise(_ends(rows))
    )


def _continues(saved: SavedJob, row: Row) -> bool:
    """The file has local times, so this is also False if the controller is in another time zone."""
    return saved.owner == row.owner and saved.submit in (None, values.instant(row.submit))

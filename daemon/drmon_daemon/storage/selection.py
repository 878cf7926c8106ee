"""Picks a block's rows by a filter. Lists, reports and exports share it."""

import math
import re
from collections.abc import Collection, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from drmon_daemon.state.model import short_name
from drmon_daemon.storage.blocks import Block, Bounds
from drmon_daemon.storage.columns import Mask

_TASK = re.compile(r"(.+)[_.]([0-9]{1,15})")


class SearchWord(NamedTuple):
    """Part of a job's id, array's id, name or owner, casefolded."""

    text: str
    #: The array and the task that the word names, if it is like `9_17` or `9.17`.
    task: tuple[str, int] | None


def search_words(search: str | None) -> list[SearchWord]:
    """A job must match every word."""
    return [
        SearchWord(word, (task[1], int(task[2])) if (task := _TASK.fullmatch(word)) else None)
        for word in dict.fromkeys((search or "").casefold().split())
    ]


class JobFilter(NamedTuple):
    #: The value that each of these columns must have.
    labels: dict[str, str] = {}
    #: A host of the attempt, with or without its domain.
    machine: str | None = None
    states: Collection[str] = ()
    #: Leaves out the jobs that ended before this time.
    ended_since: float | None = None
    #: A half-open range of finish times.
    finished: tuple[float | None, float | None] = (None, None)
    #: A range of time that one of the job's attempts overlaps.
    ran: tuple[float, float] | None = None
    #: See `search_words`.
    search: str | None = None
    #: Only this user's own jobs, and those of these accounts or projects.
    leader: tuple[str, Collection[str]] | None = None
    #: The beginning of the owner's name, ignoring case.
    owner_prefix: str | None = None

    def may_match(self, bounds: Bounds) -> bool:
        since, until = self.finished
        return (
            (self.ended_since is None or bounds.last_end >= self.ended_since)
            and (not self.ran or (bounds.latest >= self.ran[0] and bounds.earliest < self.ran[1]))
            and (since is None or bounds.latest >= since)
            and (until is None or bounds.earliest < until)
        )

    def rows(self, block: Block) -> Mask | None:
        """None if no row matches."""
        found = None
        for mask in self._tests(block):
            if mask is None:
                return None
            found = mask if found is None else found & mask
            if not found.any():
                return None
        return np.ones(len(block.flags("listed")), np.bool_) if found is None else found

    def _tests(self, block: Block) -> Iterator[Mask | None]:
        for name, value in self.labels.items():
            yield block.texts(name).among([value])
        if self.owner_prefix:
            start = self.owner_prefix.casefold()
            yield block.texts("owner").containing(start, lambda w: w.casefold().startswith(start))
        if self.states:
            yield block.texts("state").among(list(self.states))
        if self.leader:
            user, accounts = self.leader
            own = [block.texts(name).among(list(accounts)) for name in ("account", "project")]
            yield _any([block.texts("owner").among([user]), *own])
        if self.machine is not None:
            if (placed := self.placements(block)) is None:
                yield None
            else:
                rows = np.zeros(len(block.numbers("placements")), np.bool_)
                rows[block.placed_rows[placed]] = True
                yield rows
        if self.ended_since is not None:
            yield ~(block.numbers("ended_at") < self.ended_since)
        if self.finished != (None, None):
            (since, until), finish = self.finished, block.numbers("finish_time")
            yield (finish >= (since or 0)) & (finish < (math.inf if until is None else until))
        if self.ran:
            yield in_range(block, *self.ran)
        for word in search_words(self.search):
            yield _with_word(block, word)

    def placements(self, block: Block) -> Mask | None:
        """The block's placements on `machine`."""
        wanted = self.machine or ""
        return block.texts("machine").containing(
            short_name(wanted).casefold(), lambda name: is_machine(name, wanted)
        )


def _with_word(block: Block, word: SearchWord) -> Mask | None:
    columns = "job_id", "array_job_id", "name", "owner"
    masks = [block.texts(name).containing(word.text) for name in columns]
    if word.task and (array := block.texts("array_job_id").among([word.task[0]])) is not None:
        masks.append(array & (block.numbers("array_task") == word.task[1]))
    return _any(masks)


def in_range(block: Block, since: float, until: float) -> Mask:
    """The attempts that overlap the range. One with no length counts where it starts."""
    start, finish = block.numbers("start"), block.numbers("finish")
    return (start < until) & (~(finish <= since) | (start >= since))


def is_machine(name: str, wanted: str) -> bool:
    """Two names with different domains are different hosts."""
    if "." in name and "." in wanted:
        return name.lower() == wanted.lower()
    return short_name(name) == short_name(wanted)


def _any(masks: list[Mask | None]) -> Mask | None:
    found = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, found) if found else None

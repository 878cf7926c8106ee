"""Which queues suspend which others on a host."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.parse import qconf
from drmon_agents.systems.gridengine.slots.hostnames import HostNames

_SLOTWISE = re.compile(r"\s*slots\s*=\s*(\d+)\s*\((.*)\)\s*")
_QUEUEWISE = re.compile(r"([^=()]+)(?:=(\d+))?")


class Subordinates(NamedTuple):
    """One queue instance's `subordinate_list`."""

    #: Each subordinate queue, with the superior's used slots that suspend it. 0 means "when full".
    queues: tuple[tuple[str, int], ...] = ()
    #: The threshold of slot-wise subordination, which suspends single jobs.
    slotwise: int | None = None


class Conflict(NamedTuple):
    """Jobs run in `victims` only while `counted` together hold at most `most` slots."""

    superior: str
    victims: frozenset[str]
    counted: frozenset[str]
    most: int


def parse_subordinates(value: str) -> Subordinates:
    if slotwise := _SLOTWISE.fullmatch(value):
        names = (item.partition(":")[0] for item in qconf.items(slotwise[2]))
        return Subordinates(tuple((name, 0) for name in names), int(slotwise[1]))
    queues = []
    for item in qconf.items(value):
        if not (match := _QUEUEWISE.fullmatch(item)):
            raise PollError(f"the subordinate_list {value!r} has a form that drmon does not know")
        queues.append((match[1], int(match[2] or 0)))
    return Subordinates(tuple(queues))


class SubordinateList:
    """A cluster queue's `subordinate_list`, with its values for hosts and host groups."""

    def __init__(self, value: str, names: HostNames) -> None:
        default, overrides = qconf.overridden(value)
        parsed = {where: parse_subordinates(text) for where, text in overrides.items()}
        self._default = parse_subordinates(default)
        self._hosts = {names.key(w): own for w, own in parsed.items() if not w.startswith("@")}
        self._groups = [(names.select([w]), own) for w, own in parsed.items() if w.startswith("@")]

    def on(self, key: str) -> Subordinates:
        if key in self._hosts:
            return self._hosts[key]
        found = [own for group, own in self._groups if key in group]
        # Two groups make the setting ambiguous, and Grid Engine then falls back on the default.
        return found[0] if len(found) == 1 else self._default


def conflicts(lists: Mapping[str, Subordinates], slots: Mapping[str, int]) -> Iterator[Conflict]:
    """For one host, given each of its queues' subordinates and slots."""
    for superior, own in lists.items():
        if own.slotwise is not None:
            # The superior's own jobs are never suspended, so they alone may exceed the threshold.
            tree = _tree(superior, lists)
            yield Conflict(superior, tree - {superior}, tree, own.slotwise)
        elif slots[superior]:
            for queue, threshold in own.queues:
                most = (threshold or slots[superior]) - 1
                yield Conflict(superior, frozenset({queue}), frozenset({superior}), most)


def _tree(root: str, lists: Mapping[str, Subordinates]) -> frozenset[str]:
    found, waiting = set(), [root]
    while waiting:
        if (queue := waiting.pop()) not in found:
            found.add(queue)
            if queue in lists and lists[queue].slotwise is not None:
                waiting += (name for name, _ in lists[queue].queues)
    return frozenset(found)

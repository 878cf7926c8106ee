"""Finds out whose hold a waiting job has. A listing shows only an `h`, whoever set it."""

from collections.abc import Iterable

from drmon_agents.systems.gridengine.client import Client
from drmon_agents.systems.gridengine.parse.qstat import Row, parse_jobs
from drmon_schemas.enums import SubState

#: A job's number, and the tasks of one of its rows. Tasks share a row only if their holds agree.
Held = tuple[str, tuple[range, ...]]

#: With no newly held job, the holds are read once in this many polls.
POLLS_PER_READING = 5
# One command each, because `-s hohs` selects every waiting job. A later one takes precedence.
_SELECTORS = {"hu": SubState.USER_HOLD, "ho": SubState.ADMIN_HOLD, "hs": SubState.ADMIN_HOLD}


class Holds:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._known: dict[Held, SubState] = {}
        self._age = 0

    async def poll(self, rows: Iterable[Row]) -> dict[Held, SubState]:
        held = {(r.number, r.tasks): r for r in rows if "h" in r.state and not r.placed}
        self._age += 1
        unexplained = any(key not in self._known and not r.awaits_jobs for key, r in held.items())
        if held and (unexplained or self._age >= POLLS_PER_READING):
            found = {}
            for selector, hold in _SELECTORS.items():
                command = ("qstat", "-xml", "-u", "*", "-s", selector)
                for row in await self._client.parse(parse_jobs, *command):
                    found[row.number, row.tasks] = hold
            self._known, self._age = found, 0
        self._known = {key: hold for key, hold in self._known.items() if key in held}
        return self._known

"""Finds out whose hold a waiting job has. A listing shows only an `h`, whoever set it."""

from collections.abc import Iterable

from drmon_agents.systems.gridengine.client import Client
from drmon_agents.systems.gridengine.parse.qstat import Row, RowKey, parse_jobs
from drmon_schemas.enums import SubState

#: With no newly held job, the holds are read once in this many polls.
POLLS_PER_READING = 5
# One qstat for each selector, because `-s hohs` selects every waiting job. Later selectors win.
_SELECTORS = {"hu": SubState.USER_HOLD, "ho": SubState.ADMIN_HOLD, "hs": SubState.ADMIN_HOLD}


class HoldsReader:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._known: dict[RowKey, SubState] = {}
        self._polls_since_reading = 0

    async def poll(self, rows: Iterable[Row]) -> dict[RowKey, SubState]:
        held = {row.key: row for row in rows if "h" in row.state and not row.placed}
        self._polls_since_reading += 1
        unexplained = any(key not in self._known and not r.awaits_jobs for key, r in held.items())
        if held and (unexplained or self._polls_since_reading >= POLLS_PER_READING):
            found = {}
            for selector, hold in _SELECTORS.items():
                command = ("qstat", "-xml", "-u", "*", "-s", selector)
                for row in await self._client.parse(parse_jobs, *command):
                    found[row.key] = hold
            self._known, self._polls_since_reading = found, 0
        self._known = {key: hold for key, hold in self._known.items() if key in held}
        return self._known

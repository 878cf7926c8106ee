"""Parses one `qstat -r` listing after another, so that an unchanged row costs one look-up."""

import re

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.gridengine.parse import markup
from drmon_agents.systems.gridengine.parse.qstat import Row, parse_jobs, parse_row

_OPEN, _CLOSE = "<job_list ", "</job_list>"
# No row has a use for it, and it moves with the time and with every other job.
_PRIORITY = re.compile(r"<JAT_prio>[-0-9.]*</JAT_prio>")


class Listings:
    def __init__(self) -> None:
        #: By the text from one row's start to the next: the row, and the tags that follow it.
        self._known: dict[str, tuple[Row, str]] = {}

    def parse(self, text: str) -> list[Row]:
        """The same as `parse_jobs`. Only the whole document can tell what a damaged row means."""
        head, *pieces = text.split(_OPEN)
        known, rows, frame = {}, [], [head]
        for piece in pieces:
            key = _PRIORITY.sub("", piece, 1)
            if not (found := self._known.get(key) or _read(piece)):
                return parse_jobs(text)
            known[key] = found
            row, after = found
            if "z" not in row.state:
                rows.append(row)
            if after:
                frame.append(after)
        root = markup.sound("".join(frame))
        if root is None or root.tag != "job_info" or root.find(".//job_list") is not None:
            return parse_jobs(text)
        self._known = known
        return rows


def _read(piece: str) -> tuple[Row, str] | None:
    inside, end, after = piece.partition(_CLOSE)
    element = markup.sound(f"{_OPEN}{inside}{end}")
    if element is None or element.find(".//job_list") is not None:
        return None
    try:
        return parse_row(element), after.strip()
    except PollError:
        return None

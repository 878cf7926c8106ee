"""Slurm's half of `drmon decode`: which `scontrol show` a text is, and who reads it.

Times with no zone are taken to be in this machine's.
"""

import re
from dataclasses import replace

from drmon_agents.systems.decoded import Decoded, DecodeError, refuse_empty
from drmon_agents.systems.slurm.decode.jobs import read_jobs
from drmon_agents.systems.slurm.decode.refusals import FAILURE, why_not
from drmon_agents.systems.slurm.decode.resources import read_nodes, read_reservations

# Only the first record tells the kind, since any later line may be part of a job's name.
_FIRST = re.compile(
    r"^(?:(JobId)=\d+ (?:\w+=\S+ )*?JobName=|(NodeName)=\S+ (?:Arch|CoresPerSocket|CPUAlloc)="
    r"|(ReservationName)=)",
    re.M,
)
_MARGIN = re.compile(
    r"(?m)^([ \t>]{0,80})(?:JobId=\d|NodeName=|ReservationName=|No \w+ in the sys)"
)
_READERS = {"JobId": read_jobs, "NodeName": read_nodes, "ReservationName": read_reservations}
_NOTHING = re.compile(r"^No (?:jobs|nodes|reservations) in the system[ \t]*$", re.M)
# In a record that was cut before its start, or in a listing of another kind.
_FIELDS = re.compile(r"^ +[A-Z]\w+=|^[A-Z]\w+=\S* [A-Z]\w+=", re.M)


def _unindented(text: str) -> str:
    """Without the margin or the quote marks that a mail or a ticket puts before each line."""
    found = _MARGIN.search(text)
    if not (found and found[1]):
        return text
    return re.sub(rf"(?m)^(?:{re.escape(found[1])}|{re.escape(found[1].rstrip())}$)", "", text)


def decode(text: str) -> Decoded:
    refuse_empty(text)
    text = _unindented(text)
    first = _FIRST.search(text)
    before = text[: first.start()] if first else text
    if _FIELDS.search(before):
        raise DecodeError(why_not(before))
    if not first:
        if _NOTHING.search(text) and not FAILURE.search(text):
            return Decoded()
        raise DecodeError(why_not(text))
    kind = first[first.lastindex or 0]
    found = _READERS[kind](text)
    notes = [f"it also holds an error: {line[:200]}" for line in FAILURE.findall(text)[:1]]
    others = "|".join(key for key in _READERS if key != kind)
    if other := re.search(rf"^({others})=", text, re.M):
        notes.append(f"lines that start with {other[1]}= were not read: decode each output alone")
    return replace(found, remarks=found.remarks + notes)

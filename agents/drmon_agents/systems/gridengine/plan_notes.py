"""Keeps each attempt's plan across the agent's restarts, when the defaults may be others."""

from collections.abc import Mapping

import msgspec

from drmon_agents.systems.gridengine.plans import Plan

_PREFIX = "gridengine-plan:"

#: By job id: its latest attempt's dispatch time, and its plan.
Plans = dict[str, tuple[float, Plan]]


def from_notes(notes: Mapping[str, bytes]) -> Plans:
    decoder = msgspec.json.Decoder(tuple[float, Plan])
    return {
        key.removeprefix(_PREFIX): decoder.decode(note)
        for key, note in notes.items()
        if key.startswith(_PREFIX)
    }


def changes(old: Plans, new: Plans) -> dict[str, bytes | None]:
    notes: dict[str, bytes | None] = {_PREFIX + job_id: None for job_id in old.keys() - new.keys()}
    for job_id, plan in new.items():
        if old.get(job_id) != plan:
            notes[_PREFIX + job_id] = msgspec.json.encode(plan)
    return notes

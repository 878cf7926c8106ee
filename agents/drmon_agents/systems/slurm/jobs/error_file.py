"""Works out where a batch script's error output goes, from the pattern that squeue prints."""

import posixpath
import re

from drmon_agents.systems.slurm.parse import values
from drmon_agents.systems.slurm.parse.squeue import Row

_FIELD = re.compile(r"%([0-9]*)(.?)", re.S)
#: Slurm pads a number to at most this many digits.
_WIDEST = 10


def error_file(row: Row) -> str | None:
    """None unless the row is of one job. A part of the name that is not sure is a `*`."""
    pattern = row.error
    one_job = not row.merged and (row.task_number is not None or not row.in_array)
    # Only the first component of a heterogeneous job runs the script.
    if not one_job or values.number(row.het_offset) or pattern in ("", "N/A", "(null)"):
        return None
    # A backslash turns the pattern's fields off.
    if "\\" in pattern:
        return None
    if pattern == f"{row.directory}/slurm-{row.job_id}.out" and row.in_array:
        # squeue 22.05 prints a plain job's default for an array's task too.
        pattern = f"{row.directory}/slurm-%A_%a.out"
    numbers = {"j": row.job_id, "A": row.array_job_id if row.in_array else row.job_id}
    numbers["a"] = row.array_tasks if row.in_array else ""
    texts = {"u": row.owner, "x": row.name, "%": "%"}

    def value(width: str, letter: str) -> str:
        if not (number := numbers.get(letter)):
            return (not width and texts.get(letter)) or "*"
        return number.zfill(min(int(width[:3] or 0), _WIDEST))

    return posixpath.join(row.directory, _FIELD.sub(lambda field: value(*field.groups()), pattern))

"""The figures that the release got wrong for the recordings, and that differ on purpose."""

import re
from collections.abc import Callable
from typing import NamedTuple


class Correction(NamedTuple):
    reason: str
    #: Matches the end of a path such as `slurm.stored.jobs.items.UID.cpuTime`.
    pattern: str
    #: Given the old value and the new.
    allows: Callable

    def covers(self, path, old, new):
        return bool(re.search(f"(?:{self.pattern})$", path)) and self.allows(old, new)


CORRECTIONS = []

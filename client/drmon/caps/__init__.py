"""Turns a job's gLite requirements into caps, and caps into a batch system's directives.

>>> caps = derive("other.GlueCEPolicyMaxWallClockTime >= 4 * 60")
>>> caps.wallclock_limit
14400
>>> spell(caps, "slurm").lines
['#SBATCH --time=240']
"""

from drmon.caps.derivation import Caps, Ignored, derive
from drmon.caps.directives import Directives, spell
from drmon.caps.errors import CapsError, JdlSyntaxError, MissingRatingError

__all__ = [
    "Caps",
    "CapsError",
    "Directives",
    "Ignored",
    "JdlSyntaxError",
    "MissingRatingError",
    "derive",
    "spell",
]

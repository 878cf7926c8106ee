"""What a check says."""

from enum import StrEnum
from typing import NamedTuple


class Grade(StrEnum):
    OK = "ok"
    SKIP = "skip"
    #: drmon works, but with figures missing or at a risk.
    WARN = "warn"
    FAIL = "FAIL"


class Finding(NamedTuple):
    grade: Grade
    check: str
    text: str
    #: How to mend it.
    cure: str = ""

    @classmethod
    def of(cls, grade: Grade, check: str, complaint: object, usual_cure: str = "") -> "Finding":
        """From a message that may give its own cure after a semicolon."""
        text, _, cure = str(complaint).partition("; ")
        return cls(grade, check, text, cure or usual_cure)

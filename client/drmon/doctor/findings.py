"""The result of one check."""

from enum import StrEnum
from typing import NamedTuple


class Grade(StrEnum):
    OK = "ok"
    SKIP = "skip"
    #: drmon works, but figures are missing or there is a risk.
    WARN = "warn"
    FAIL = "FAIL"


class Finding(NamedTuple):
    grade: Grade
    check: str
    text: str
    #: How to fix the problem.
    fix: str = ""

    @classmethod
    def of(cls, grade: Grade, check: str, complaint: object, default_fix: str = "") -> "Finding":
        """Make a finding from an error message, whose text after a semicolon is the fix."""
        text, _, fix = str(complaint).partition("; ")
        return cls(grade, check, text, fix or default_fix)

"""Tests share code only through tests/harness/ and conftest.py files."""

import re
from pathlib import Path

TESTS = Path(__file__).parent
# Matched in the text, so that the scripts which tests hold in strings are checked too.
OUTSIDE_HARNESS = re.compile(
    r"^ *(?:(?:from|import) tests\.(?!harness\b)|from tests import (?!harness$)|from \.).*",
    re.MULTILINE,
)


def test_no_module_imports_from_tests_outside_the_harness():
    found = [
        f"{file.relative_to(TESTS)}: {line.strip()}"
        for file in sorted(TESTS.rglob("*.py"))
        for line in OUTSIDE_HARNESS.findall(file.read_text())
    ]
    assert not found, "move the shared code to tests/harness/:\n" + "\n".join(found)

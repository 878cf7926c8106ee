"""Writes the table in docs/metrics.md: python -m tests.harness.metrics_page"""

import re
from pathlib import Path

from drmon_daemon.metrics.families import FAMILIES

PAGE = Path(__file__).parents[2] / "docs" / "metrics.md"
HEADER = "| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n"


def with_present_table(page):
    rows = "".join(
        f"| `{f.name}` | {f.type} | {', '.join(f'`{label}`' for label in f.labels)} | {f.help} |\n"
        for f in FAMILIES
    )
    before, after = page.split(HEADER)
    return before + HEADER + rows + re.sub(r"\A(\|.*\n)*", "", after)


if __name__ == "__main__":
    PAGE.write_text(with_present_table(PAGE.read_text()))

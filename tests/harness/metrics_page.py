"""Writes the table in docs/reference/metrics.md: python -m tests.harness.metrics_page"""

import re

from drmon_daemon.metrics.families import FAMILIES
from tests.harness.manual import ROOT

PAGE = ROOT / "docs/reference/metrics.md"
HEADER = "| Metric and labels | Meaning |\n|---|---|\n"


def row(family):
    labels = f"{{{','.join(family.labels)}}}" if family.labels else ""
    kind = "" if family.type in ("counter", "gauge") else f" ({family.type})"
    return f"| `{family.name}{labels}`{kind} | {family.help} |\n"


def with_present_table(page):
    rows = "".join(map(row, FAMILIES))
    before, after = page.split(HEADER)
    return before + HEADER + rows + re.sub(r"\A(\|.*\n)*", "", after)


if __name__ == "__main__":
    PAGE.write_text(with_present_table(PAGE.read_text()))

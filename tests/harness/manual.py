"""The shell commands that the docs give, for tests to run as they stand."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def read_page(page, checkout=ROOT):
    return (checkout / "docs" / f"{page}.md").read_text()


def blocks(page, heading, checkout=ROOT):
    section = read_page(page, checkout).split(f"\n## {heading}")[1].split("\n## ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)

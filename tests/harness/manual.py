"""The shell commands that the docs give, for tests to run as they stand."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, heading, checkout=ROOT):
    text = (checkout / f"docs/{page}.md").read_text()
    section = text.split(f"\n## {heading}")[1].split("\n## ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)

"""Reads the shipped systemd units."""

from pathlib import Path

SYSTEMD = Path(__file__).parents[3] / "systemd"


def directives(unit):
    lines = (SYSTEMD / unit).read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if line[:1].isalpha())

"""Saved outputs of a real Grid Engine 8.1.9."""

from pathlib import Path

FOLDER = Path(__file__).parents[2] / "recordings" / "gridengine"


def recorded(name):
    return (FOLDER / name).read_bytes().decode(errors="replace")

"""Reads a small file that a host may lack."""

import os
from pathlib import Path


def text_of(path: Path) -> str:
    """Its text without surrounding white space; empty if it cannot be read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def bytes_of(path: str, folder: int | None = None) -> bytes:
    """The same for a kernel's file that is read at every sample, in a third of the time."""
    try:
        descriptor = os.open(path, os.O_RDONLY, dir_fd=folder)
    except OSError:
        return b""
    try:
        text = more = os.read(descriptor, 65536)
        # The kernel gives whole lines, up to a page of them at a time.
        while len(more) > 3500 and (more := os.read(descriptor, 65536)):
            text += more
        return text
    except OSError:
        return b""
    finally:
        os.close(descriptor)

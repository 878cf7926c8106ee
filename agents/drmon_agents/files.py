"""Reads small files that a host may lack. A file that cannot be read counts as empty."""

import os
from pathlib import Path


def text_of(path: Path) -> str:
    """The file's text, without surrounding white space."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def bytes_of(path: str, folder: int | None = None) -> bytes:
    """For the kernel files that every sample reads. Takes a third of the time of `text_of`."""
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

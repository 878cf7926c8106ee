"""Makes what was written last through a loss of power."""

import os
from pathlib import Path


def sync(path: Path) -> None:
    """Flush a file's contents, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

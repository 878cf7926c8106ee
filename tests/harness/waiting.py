"""Waiting for conditions, and for tools that may be absent."""

import os
import shutil
import time

import pytest


def wait_for(condition, what="", timeout=40):
    """Return `condition()`'s first true value. A failed assertion or connection is tried again."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        try:
            if value := condition():
                return value
            last = repr(value)
        except (AssertionError, OSError) as error:
            last = f"{type(error).__name__}: {error}"
        if time.monotonic() > deadline:
            pytest.fail(f"timed out waiting for {what or condition.__name__}; last saw {last}")
        # A condition that starts a program must leave CPU time for what it waits for.
        time.sleep(min(max(0.1, time.monotonic() - began), 1.0))


def unavailable(reason):
    """Skip the test, or fail it where everything is meant to be installed."""
    if os.environ.get("DRMON_TEST_NO_SKIPS"):
        pytest.fail(f"{reason} (and DRMON_TEST_NO_SKIPS is set)")
    pytest.skip(reason)


def need(program, package):
    """The program's path. If the program is missing, calls `unavailable`."""
    path = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    return path or unavailable(f"{program} is not installed (Debian package {package})")

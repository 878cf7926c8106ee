"""Builds the Debian package, as `make deb` does."""

import subprocess
import sys
from pathlib import Path

from tests.harness.manual import ROOT
from tests.harness.processes import clean_environment
from tests.harness.waiting import need, unavailable

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def run_builder(*args, env=None):
    need("dpkg-deb", "dpkg")
    return subprocess.run(
        [sys.executable, "-m", "deb", *args],
        cwd=ROOT,
        env=clean_environment(**(env or {})),
        # The strictest umask that a builder may have.
        umask=0o077,
        capture_output=True,
        text=True,
        timeout=900,
    )


def build_package(folder, *args, env=None):
    done = run_builder("--output", folder, *args, env=env)
    if "cannot build for" in done.stderr:
        unavailable(done.stderr)
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.strip())


def build_wheelhouse(checkout, folder, python):
    """Build the install page's wheelhouse for `python`, which may differ from this one."""
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, checkout], check=True)
    target = ["--only-binary=:all:", "--python-version", python, "--dest", folder]
    pinned = ["--constraint", checkout / "constraints.txt", *folder.glob("drmon-*.whl")]
    subprocess.run([*PIP, "download", *target, *pinned], check=True)

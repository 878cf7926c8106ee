import shlex

import pytest

from tests.harness.processes import DRMON


@pytest.fixture(scope="session")
def drmon_command(tmp_path_factory):
    """One word that runs the drmon under test, for the hooks' DRMON variable."""
    path = tmp_path_factory.mktemp("bin") / "drmon"
    path.write_text(f'#!/bin/sh\nexec {shlex.join(DRMON)} "$@"\n')
    path.chmod(0o755)
    return str(path)

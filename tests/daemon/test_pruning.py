import shutil

import pytest

from drmon_bus.config.settings import DaemonSettings
from drmon_bus.errors import FatalError
from drmon_daemon.storage.committer import keep_pruning, open_committer


async def test_a_deleted_state_directory_is_named_as_the_cause(tmp_path):
    settings = DaemonSettings(state_dir=str(tmp_path / "state"))
    with open_committer(settings) as committer:
        shutil.rmtree(tmp_path / "state")
        with pytest.raises(FatalError, match="was deleted or replaced"):
            await keep_pruning(committer, settings)

"""A publisher for tests that drive one by hand."""

import asyncio

from drmon_daemon.publish.publisher import Publisher
from drmon_daemon.storage.rollback import RollbackCheck


def publisher_of(committer):
    check = RollbackCheck(committer, asyncio.Event(), lambda: None)
    check.passed.set()
    return Publisher(committer, check)

"""A publisher for tests that drive one by hand."""

import asyncio

from drmon_daemon.publish.publisher import Publisher
from drmon_daemon.storage.rollback import RollbackCheck


def publisher_of(ledger):
    check = RollbackCheck(ledger, asyncio.Event(), lambda: None)
    check.passed.set()
    return Publisher(ledger, check)

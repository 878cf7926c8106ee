"""An intake and a publisher for tests that drive one by hand."""

import asyncio

from drmon_bus.config.settings import DaemonSettings
from drmon_daemon.ingest.history import HistoryIntake
from drmon_daemon.ingest.intake import Intake
from drmon_daemon.publish.publisher import Publisher
from drmon_daemon.storage.rollback import RollbackCheck


def _passed_check(committer):
    check = RollbackCheck(committer, asyncio.Event(), lambda: None)
    check.passed.set()
    return check


def intake_of(committer, send_receipt):
    history = HistoryIntake(committer, DaemonSettings())
    return Intake(committer, _passed_check(committer), send_receipt, history)


def publisher_of(committer):
    return Publisher(committer, _passed_check(committer))

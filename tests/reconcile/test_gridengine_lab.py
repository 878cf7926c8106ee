"""drmon's figures against Grid Engine's accounting and the jobs' own reports."""

from tests.harness.reconcile.checks import Checks


class TestGridEngine(Checks):
    system = "gridengine"

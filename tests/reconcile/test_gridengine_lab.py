"""drmon's figures against Grid Engine's accounting and the jobs' own reports."""

from tests.reconcile.checks import Checks


class TestGridEngine(Checks):
    system = "gridengine"

"""drmon's figures against sacct and the jobs' own reports."""

from tests.harness.reconcile.checks import Checks


class TestSlurm(Checks):
    system = "slurm"

"""Each kind of finding that Grid Engine can show on real jobs, and none on healthy ones."""

from tests.harness.findings import ends
from tests.harness.findings.checks import FAULTS, Checks


class TestGridEngine(Checks):
    system = "gridengine"
    faults = (*FAULTS, ends.cpu_limit)

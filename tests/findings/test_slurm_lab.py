"""Each kind of finding on real Slurm jobs, and none on healthy ones."""

from tests.harness.findings import ends, waste
from tests.harness.findings.checks import FAULTS, Checks


class TestSlurm(Checks):
    system = "slurm"
    faults = (
        *FAULTS,
        *(ends.rank_out_of_memory, ends.step_failed, ends.rank_segfault, ends.deadline),
        *(ends.preempted, waste.paging, waste.throttled, waste.idle_gpus),
    )

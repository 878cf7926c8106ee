"""A site's say in findings: the contents of its `findings_file`."""

from typing import Annotated

from msgspec import Meta, Struct, field

from drmon_schemas.base import Seconds
from drmon_schemas.findings import FindingKind
from drmon_schemas.gpus import Fraction


class Thresholds(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """docs/reference/findings.md says what each one means."""

    least_run: Seconds = 60.0

    least_cpu_use: Fraction = 0.4
    least_idle_cpu_time: Seconds = 180.0
    least_gpu_use: Fraction = 0.6
    least_gpu_utilization: Fraction = 0.1
    least_idle_gpu_time: Seconds = 60.0
    most_delay: Fraction = 0.33
    most_io_wait: Fraction = 0.5

    least_memory_use: Fraction = 0.25
    least_unused_mib: Annotated[float, Meta(ge=0, le=2**40)] = 1024.0
    least_time_use: Fraction = 0.2
    least_unused_time: Seconds = 7200.0
    slowdown: Annotated[float, Meta(gt=1, le=1e6)] = 2.0

    memory_level: Fraction = 0.8
    memory_horizon: Seconds = 3600.0
    rank_stop_time: Seconds = 60.0
    stall_time: Seconds = 300.0

    bad_host_window: Seconds = 3600.0


class SiteFindings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    #: Kinds that are never reported.
    ignore: frozenset[FindingKind] = frozenset()
    thresholds: Thresholds = field(default_factory=Thresholds)
    advice: dict[FindingKind, Annotated[str, Meta(min_length=1, max_length=1000)]] = {}

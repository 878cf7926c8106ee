"""How a metric is declared."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Literal, NamedTuple

from drmon_daemon.metrics.job_metrics import Key
from drmon_daemon.metrics.scrape import Scrape

#: None gives no sample.
Reading = float | bool | None
Samples = Iterable[tuple[Key, Reading]]
Keys = list[Key]


@dataclass(slots=True)
class Column:
    """Samples as two parallel lists. Each value must fit in 64 bits."""

    keys: Keys
    values: Sequence[Reading]

    @classmethod
    def of(cls, samples: Samples) -> "Column":
        if isinstance(samples, cls):
            return samples
        known = [sample for sample in samples if sample[1] is not None]
        return cls([key for key, _ in known], [float(value or 0) for _, value in known])

    def __iter__(self) -> Iterator[tuple[Key, Reading]]:
        return zip(self.keys, self.values, strict=True)


class Bulk(Enum):
    """Which series count against the budget."""

    NO = "no"
    JOB = "job"
    TASK = "task"


class Family(NamedTuple):
    name: str
    labels: tuple[str, ...]
    help: str
    samples: Callable[[Scrape], Samples]
    bulk: Bulk = Bulk.NO
    #: If set, each key ends with one more item: `sum`, `count` or a bucket's upper bound.
    distribution: Literal["histogram", "summary"] | None = None

    @property
    def type(self) -> Literal["counter", "gauge", "histogram", "summary"]:
        return self.distribution or ("counter" if self.name.endswith("_total") else "gauge")

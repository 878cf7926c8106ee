"""Renders a scrape, within the series budget."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

from prometheus_client import ProcessCollector, generate_latest

from drmon_daemon.metrics.families import FAMILIES
from drmon_daemon.metrics.family import Bulk, Column, Family, Keys
from drmon_daemon.metrics.scrape import Health, Scrape, ScrapeCache
from drmon_daemon.metrics.text import Numbers, Writer
from drmon_daemon.pacing import Pacer
from drmon_daemon.state.cluster import Cluster

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Exposition:
    def __init__(
        self, cluster: Cluster, budget: int, families: Sequence[Family] = FAMILIES
    ) -> None:
        self._cluster, self._budget, self._families = cluster, budget, families
        self._cache, self._writer = ScrapeCache(), Writer()

    async def render(self, health: Health, now: float) -> list[bytes]:
        scrape, pace = Scrape(self._cluster, health, now, self._cache), Pacer()
        await pace.through(scrape.read())
        budget, columns = self._budget, dict[str, Numbers]()
        for bulk in (Bulk.JOB, Bulk.TASK, Bulk.NO):
            group = {}
            for family in self._families:
                if family.bulk is bulk:
                    group[family.name] = await _encoded(Column.of(family.samples(scrape)), pace)
            if bulk is not Bulk.NO:
                budget, scrape.left_out[bulk.value] = await _fit(group, budget, pace)
            columns |= group
        parts = [generate_latest(ProcessCollector(registry=None))]
        for part in self._writer.page((f, columns[f.name]) for f in self._families):
            if part:
                parts.append(part)
            await pace()
        return parts


async def _encoded(column: Column, pace: Pacer) -> Numbers:
    numbers = Numbers(column)
    await pace.through(numbers.encode())
    return numbers


async def _fit(group: dict[str, Numbers], budget: int, pace: Pacer) -> tuple[int, int]:
    """Keep the oldest jobs that fit the budget. Return the budget left and the series cut.

    A sum over some of a job's tasks would be a wrong figure, so a job keeps all or none.
    """
    total = sum(numbers.known for numbers in group.values())
    if total <= budget:
        return budget - total, 0
    costs: Counter[str] = Counter()
    for numbers in group.values():
        costs.update([key[0] for key, value in numbers.column if value is not None])
        await pace()
    kept, spent = set(), 0
    for job_id, cost in costs.items():
        if spent + cost > budget:
            break
        kept.add(job_id)
        spent += cost
    # Families that share a list of keys must still share one, for the writer's sake.
    cuts: dict[int, tuple[list[bool], Keys]] = {}
    for name, column in [(name, numbers.column) for name, numbers in group.items()]:
        if id(column.keys) not in cuts:
            stays = [key[0] in kept for key in column.keys]
            cuts[id(column.keys)] = stays, list(compress(column.keys, stays))
        stays, keys = cuts[id(column.keys)]
        group[name] = await _encoded(Column(keys, list(compress(column.values, stays))), pace)
    return 0, total - spent

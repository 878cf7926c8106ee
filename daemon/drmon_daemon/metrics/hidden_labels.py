"""Removes the labels that name people and their jobs, and adds up the series that then coincide."""

from collections.abc import Collection

from drmon_daemon.metrics.families import FAMILIES
from drmon_daemon.metrics.family import Family, Reading, Samples
from drmon_daemon.metrics.scrape import Scrape


def families_without(hidden: Collection[str]) -> tuple[Family, ...]:
    """The families without the labels in `hidden`, which is the `hide_labels` setting."""
    return tuple(_without(family, hidden) for family in FAMILIES)


def _without(family: Family, hidden: Collection[str]) -> Family:
    # GPUs and reservations have a `name` too.
    meanings = {"name": "job_name"} if family.name == "drmon_job_info" else {}
    kept = [i for i, label in enumerate(family.labels) if meanings.get(label, label) not in hidden]
    if len(kept) == len(family.labels):
        return family

    def samples(scrape: Scrape) -> Samples:
        sums: dict[tuple[str, ...], Reading] = {}
        for labels, value in family.samples(scrape):
            key = tuple(labels[i] for i in kept) + labels[len(family.labels) :]
            # A counter that lacked one of its parts would look as if it had been reset.
            total = sums.get(key, 0)
            sums[key] = None if total is None or value is None else total + value
        return sums.items()

    return family._replace(labels=tuple(family.labels[i] for i in kept), samples=samples)

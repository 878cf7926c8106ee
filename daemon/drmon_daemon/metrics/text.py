"""Writes Prometheus's text format. prometheus-client writes the families that stay small.

Families that grow with jobs, hosts or owners are written here a column at a time, so that no Python
code runs for each series. That takes a tenth of the library's CPU time.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, compress, count, repeat
from operator import itemgetter, not_

import orjson
from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from drmon_daemon.metrics.family import Column, Family, Keys
from drmon_daemon.metrics.job_metrics import Key

_GROWING = frozenset({"job_id", "machine", "owner", "agent"})
_SPECIAL = re.compile(r'[\\\n"]')
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})
#: Series written in one step.
STRIDE = 4000
#: The label cache is pruned once it has this many times as many entries as are in use.
PRUNE_AT = 1.5

Names = tuple[str, ...]


class Numbers:
    """A column's values as text, a stride at a time."""

    def __init__(self, column: Column) -> None:
        self.column = column
        self.strides: list[bytes] = []
        #: How many of the values are known.
        self.known = 0

    def encode(self) -> Iterator[None]:
        values = self.column.values
        for start in range(0, len(values), STRIDE):
            part = values[start : start + STRIDE]
            self.strides.append(text := orjson.dumps(part))
            self.known += len(part) - text.count(b"n")
            yield


class Writer:
    """Writes the page. It caches the text of each series' labels from one scrape to the next."""

    def __init__(self) -> None:
        self._labels: dict[Names, dict[Key, bytes]] = defaultdict(dict)

    def page(self, columns: Iterable[tuple[Family, Numbers]]) -> Iterator[bytes]:
        """The page in small parts, between which the caller may pause. A part may be empty."""
        # Families that share their keys share the list of their labels.
        lists: dict[tuple[int, Names, int], tuple[Keys, list[bytes]]] = {}
        for family, numbers in columns:
            column = numbers.column
            if family.distribution or _GROWING.isdisjoint(family.labels):
                yield by_library(family, column)
                continue
            name = family.name
            yield f"# HELP {name} {family.help}\n# TYPE {name} {family.type}\n".encode()
            for start, text in zip(count(0, STRIDE), numbers.strides):
                which = id(column.keys), family.labels, start
                if which not in lists:
                    keys = column.keys[start : start + STRIDE]
                    lists[which] = keys, self._labels_of(family.labels, keys)
                yield _lines(name, lists[which][1], text)
        yield from self._forget_unused(lists)

    def _labels_of(self, names: Names, keys: Keys) -> list[bytes]:
        known = self._labels[names]
        labels = list(map(known.get, keys, repeat(b"")))
        if places := list(compress(count(), map(not_, labels))):
            new = [keys[place] for place in places]
            for place, key, text in zip(places, new, _label_texts(names, new), strict=True):
                labels[place] = known[key] = text
        return labels

    def _forget_unused(
        self, lists: Mapping[tuple[int, Names, int], tuple[Keys, list[bytes]]]
    ) -> Iterator[bytes]:
        for names, known in list(self._labels.items()):
            used = [pair for (_, own, _), pair in lists.items() if own == names]
            if len(known) > PRUNE_AT * sum(len(keys) for keys, _ in used):
                kept: dict[Key, bytes] = {}
                for keys, labels in used:
                    kept.update(zip(keys, labels, strict=True))
                    yield b""
                self._labels[names] = kept


def _lines(name: str, labels: list[bytes], numbers: bytes) -> bytes:
    """The lines of one stride. `numbers`, a JSON list, becomes a format string for the labels."""
    if b"e," in numbers or numbers.endswith(b"e]"):
        numbers = numbers.replace(b"true", b"1").replace(b"false", b"0")
    if b"n" in numbers:
        if numbers.count(b"n") == len(labels):
            return b""
        values = numbers[1:-1].split(b",")
        known = list(map(b"null".__ne__, values))
        labels = list(compress(labels, known))
        numbers = b"[%b]" % b",".join(compress(values, known))
    start = name.encode() + b"%b"
    return (start + numbers[1:-1].replace(b",", b"\n" + start) + b"\n") % tuple(labels)


def _label_texts(names: Names, keys: Keys) -> list[bytes]:
    ordered = sorted(names)
    if _SPECIAL.search("".join(chain.from_iterable(keys))):
        keys = [tuple(value.translate(_ESCAPES) for value in key) for key in keys]
    if ordered != list(names):
        keys = list(map(itemgetter(*map(names.index, ordered)), keys))
    form = "{" + ",".join(f'{name}="%s"' for name in ordered) + "} "
    return list(map(str.encode, map(form.__mod__, keys)))


class _One(Collector):
    def __init__(self, metric: Metric) -> None:
        self._metric = metric

    def collect(self) -> list[Metric]:
        return [self._metric]


def by_library(family: Family, column: Column) -> bytes:
    metric = Metric(family.name.removesuffix("_total"), family.help, family.type)
    for key, value in column:
        name, labels = family.name, dict(zip(family.labels, key, strict=False))
        if family.distribution and key[-1] in ("sum", "count"):
            name += f"_{key[-1]}"
        elif family.distribution:
            name, labels["le"] = f"{name}_bucket", key[-1]
        if value is not None:
            metric.add_sample(name, labels, float(value))
    return generate_latest(_One(metric))

"""Sorts figures into exact, floor, null and wrong."""

from collections import Counter, defaultdict

TOLERANCE = 0.02
VERDICTS = ("exact", "floor", "null", "wrong")


class Verdicts:
    def __init__(self):
        self.counts, self.wrong = defaultdict(Counter), []

    def figure(self, kind, where, given, *all_expected, floor=False):
        """`given` must agree with every expected value. The tolerance does not apply to a floor."""
        if given is None:
            self.counts[kind]["null"] += 1
        elif floor:
            fine = all(given <= expected.high for expected in all_expected)
            self._tally(kind, where, "floor", fine, f"at least {given}", all_expected)
        else:
            fine = all(
                expected.low <= given <= expected.high
                or abs(given - expected.value) <= TOLERANCE * expected.value
                for expected in all_expected
            )
            self._tally(kind, where, "exact", fine, given, all_expected)

    def total(self, kind, where, record, key, *all_expected):
        """A figure that its record's `floors` may name."""
        floor = key in record.get("floors", ())
        self.figure(f"{kind} {key}", where, record.get(key), *all_expected, floor=floor)

    def instant(self, kind, where, given, expected):
        if given is None:
            self.counts[kind]["null"] += 1
        else:
            self._tally(
                kind, where, "exact", expected.low <= given <= expected.high, given, [expected]
            )

    def fact(self, kind, where, given, expected):
        if given is None or given == "UNDETERMINED":
            self.counts[kind]["null"] += 1
        else:
            self._tally(kind, where, "exact", given == expected, given, [expected])

    def count(self, kind, where, given, expected, *, floor):
        """A number or a set, with no allowance."""
        if floor and given is not None:
            self._tally(kind, where, "floor", given <= expected, f"at least {given}", [expected])
        else:
            self.fact(kind, where, given, expected)

    def _tally(self, kind, where, verdict, fine, given, all_expected):
        self.counts[kind][verdict if fine else "wrong"] += 1
        if not fine:
            self.wrong.append(
                f"{where}: {kind} is {given}, not {' and '.join(map(str, all_expected))}"
            )

    def exact_share(self, kind=None):
        counts = self.counts[kind] if kind else sum(self.counts.values(), Counter())
        return counts["exact"] / max(1, counts.total())

    def table(self):
        rows = [*sorted(self.counts.items()), ("all", sum(self.counts.values(), Counter()))]
        lines = [f"{'':32}" + "".join(f"{name:>7}" for name in VERDICTS)]
        lines += [f"{kind:32}" + "".join(f"{n[v]:7}" for v in VERDICTS) for kind, n in rows]
        return "\n".join(lines)

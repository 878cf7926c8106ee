"""Sorts figures into exact, floor, null and wrong."""

from collections import Counter, defaultdict

TOLERANCE = 0.02
VERDICTS = ("exact", "floor", "null", "wrong")


class Verdicts:
    def __init__(self):
        self.counts, self.wrong = defaultdict(Counter), []

    def figure(self, kind, where, given, *rights, floor=False):
        """It must agree with each of the right values. A floor gets no 2% above them."""
        if given is None:
            self.counts[kind]["null"] += 1
        elif floor:
            fine = all(given <= right.high for right in rights)
            self._note(kind, where, "floor", fine, f"at least {given}", rights)
        else:
            fine = all(
                right.low <= given <= right.high
                or abs(given - right.value) <= TOLERANCE * right.value
                for right in rights
            )
            self._note(kind, where, "exact", fine, given, rights)

    def total(self, kind, where, record, key, *rights):
        """A figure that its record's `floors` may name."""
        floor = key in record.get("floors", ())
        self.figure(f"{kind} {key}", where, record.get(key), *rights, floor=floor)

    def instant(self, kind, where, given, right):
        if given is None:
            self.counts[kind]["null"] += 1
        else:
            self._note(kind, where, "exact", right.low <= given <= right.high, given, [right])

    def fact(self, kind, where, given, right):
        if given is None or given == "UNDETERMINED":
            self.counts[kind]["null"] += 1
        else:
            self._note(kind, where, "exact", given == right, given, [right])

    def count(self, kind, where, given, right, *, floor):
        """A number or a set, with no allowance."""
        if floor and given is not None:
            self._note(kind, where, "floor", given <= right, f"at least {given}", [right])
        else:
            self.fact(kind, where, given, right)

    def _note(self, kind, where, verdict, fine, given, rights):
        self.counts[kind][verdict if fine else "wrong"] += 1
        if not fine:
            self.wrong.append(f"{where}: {kind} is {given}, not {' and '.join(map(str, rights))}")

    def exact_share(self, kind=None):
        counts = self.counts[kind] if kind else sum(self.counts.values(), Counter())
        return counts["exact"] / max(1, counts.total())

    def table(self):
        rows = [*sorted(self.counts.items()), ("all", sum(self.counts.values(), Counter()))]
        lines = [f"{'':32}" + "".join(f"{name:>7}" for name in VERDICTS)]
        lines += [f"{kind:32}" + "".join(f"{n[v]:7}" for v in VERDICTS) for kind, n in rows]
        return "\n".join(lines)

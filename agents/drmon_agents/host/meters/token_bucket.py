"""A token bucket."""

import time


class TokenBucket:
    def __init__(self, rate: float, most: float) -> None:
        """It starts with `most`, and grows back to that by `rate` each second."""
        self._rate, self._most = rate, most
        self._left, self._counted = most, time.monotonic()

    def left(self) -> float:
        now = time.monotonic()
        self._left = min(self._most, self._left + (now - self._counted) * self._rate)
        self._counted = now
        return self._left

    def spend(self, amount: float) -> None:
        """What it lacks is not owed."""
        self._left = max(0.0, self.left() - amount)

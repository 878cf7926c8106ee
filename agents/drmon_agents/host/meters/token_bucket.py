"""A token bucket, for budgets of CPU time and for rate limits."""

import time


class TokenBucket:
    def __init__(self, rate: float, capacity: float) -> None:
        """Starts full, and refills by `rate` each second."""
        self._rate, self.capacity = rate, capacity
        self._left, self._counted = capacity, time.monotonic()

    def left(self) -> float:
        now = time.monotonic()
        self._left = min(self.capacity, self._left + (now - self._counted) * self._rate)
        self._counted = now
        return self._left

    def spend(self, amount: float) -> None:
        """Spending more than is left empties the bucket, and leaves no debt."""
        self._left = max(0.0, self.left() - amount)

"""A token bucket, for output that a flood of bad input must not turn into a flood of its own."""

import time


class TokenBucket:
    """Allows `burst` calls at once, and then `per_second`."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._per_second = per_second
        self._burst = self._tokens = float(burst)
        self._filled = time.monotonic()
        self._held_back = 0

    def allows(self) -> bool:
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._filled) * self._per_second)
        self._filled = now
        if self._tokens < 1:
            self._held_back += 1
            return False
        self._tokens -= 1
        return True

    def take_held_back(self) -> int:
        """How many calls were refused since this was last asked."""
        count, self._held_back = self._held_back, 0
        return count

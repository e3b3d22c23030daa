"""Gives a burst the right of way over the engines, where the broker has little room for it.

MQTT 3.1.1 cannot ask for a larger window. Mosquitto then sends 20 messages at a time, and drops whatever
exceeds its queue during one slice of an engine's work.
"""

FULL_WINDOW = 16
"""Deliveries in one batch which suggest that the broker has more."""
PAUSE = 0.01
"""Seconds for which the engines wait for the next such batch."""
LONGEST, SHARE = 3.0, 0.02
"""They wait for at most these seconds in one burst, and for this share of the time under a lasting load."""


class Bursts:
    """Times are monotonic."""

    def __init__(self) -> None:
        self.until = 0.0
        """The engines should not begin work before this."""
        self._allowance, self._noted = LONGEST, 0.0

    def note(self, deliveries: int, now: float) -> None:
        """Takes the size of a batch that has just been acknowledged."""
        if deliveries >= FULL_WINDOW:
            self._allowance, self._noted = min(LONGEST, self._allowance + SHARE * (now - self._noted)), now
            if (cost := now + PAUSE - max(now, self.until)) <= self._allowance:
                self._allowance, self.until = self._allowance - cost, now + PAUSE

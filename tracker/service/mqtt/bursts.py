"""Gives a burst the right of way over the engines, where the broker has little room for it.

MQTT 3.1.1 cannot ask for a larger window. Mosquitto then sends 20 messages at a time, and drops whatever
exceeds its queue during one slice of an engine's work.
"""

DELIVERIES, PERIOD = 40, 0.02
"""So many within these seconds are a burst, and the engines then wait for as long again."""
LONGEST, SHARE = 2.0, 0.02
"""They wait for at most these seconds in one burst, and for this share of the time under a lasting load."""


class Bursts:
    """Times are monotonic."""

    def __init__(self) -> None:
        self.until = 0.0
        """The engines should not begin work before this."""
        self._count, self._began = 0, 0.0
        self._allowance, self._allowed = LONGEST, 0.0

    def note(self, deliveries: int, now: float) -> None:
        """Takes the size of a batch that has just been acknowledged."""
        if now - self._began > PERIOD:
            self._count, self._began = 0, now
        self._count += deliveries
        if self._count < DELIVERIES:
            return
        self._count, self._began = 0, now
        self._allowance, self._allowed = min(LONGEST, self._allowance + SHARE * (now - self._allowed)), now
        if (cost := now + PERIOD - max(now, self.until)) <= self._allowance:
            self._allowance, self.until = self._allowance - cost, now + PERIOD

"""Whether a reader has all that its broker was sent, so that a sensor's silence means something."""

import math

SILENCE = 2.0
"""Seconds without a delivery or the answer to a ping, after which messages are taken to be waiting.

The cause may be the broker, the network, or that this process has not been reading.
"""
SHORTEST_HOLD, LONGEST_HOLD = 5.0, 60.0
"""Reading a backlog may take as long as the outage did, within these seconds, before timers go on anyway."""


class Hearing:
    """Times are arrival times. Timers are held from an outage until its backlog has been read."""

    def __init__(self) -> None:
        self.holding = True
        self.heard = -math.inf
        self._outage = self._held = 0.0
        """Seconds of the present hold for which the broker was not heard, and for which it was."""

    def is_current(self, now: float) -> bool:
        """Whether timers may fire."""
        return not self.holding and now - self.heard <= SILENCE

    def hear(self, now: float) -> None:
        """Notes a delivery, or the answer to a ping."""
        gap, self.heard = now - self.heard, now
        self.note_gap(gap)
        if self.holding:
            self._held += min(abs(gap), SILENCE)
            self.holding = self._held < min(max(self._outage, SHORTEST_HOLD), LONGEST_HOLD)

    def note_gap(self, seconds: float) -> None:
        """For so long, messages may not have been able to come."""
        if seconds > SILENCE:
            self.interrupt()
            self._outage += seconds

    def interrupt(self) -> None:
        """Begins a hold, as a new connection must. One that is in force keeps its count, and so must end."""
        if not self.holding:
            self.holding, self._held, self._outage = True, 0.0, 0.0

    def caught_up(self) -> None:
        """The broker has nothing more to send."""
        self.holding = False

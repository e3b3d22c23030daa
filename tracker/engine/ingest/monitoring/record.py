"""Running statistics of one input: the gaps between its readings, and its runs of one value.

The first say when its next reading is overdue. The second tell a frozen sensor from a quiet one.
"""

import math
from math import lgamma

import msgspec

from tracker.base.times import HOUR, MINUTE
from tracker.config.model import OVERDUE_GAPS
from tracker.estimators import InputConfig
from tracker.models.scale import Scale

SHORTEST = 0.6
"""Shorter gaps, in seconds, are added up, since a network bunches fast readings."""
REGULAR, SUREST = 6, 20
"""The score from which an input is regular, and the highest. It stays regular down to 0."""
SLOW = 1.5 * HOUR
"""An input with longer gaps needs twice that score, since a ward's rounds of tests look regular for a day."""
FREQUENT, LONGEST_PAUSE = 20, 4 * HOUR
"""A measurement with no steady interval is expected again once it has had so many gaps, all under this."""

FEWEST, SHORTEST_RUN = 9, 5.0
"""The repeats, and the seconds, without which no sensor is stuck."""
SURPRISE = math.log(500)
RATIO = 3.0
"""For a sensor that repeats more often than not, a run must also be this many times its longest."""
UNCHANGING = 60
"""The repeats that a noisy sensor may have without its past to judge by."""
UNCHANGING_CACHE = 1800.0
"""The seconds that those must span in a bridge's cache, which any attribute's change sends again."""
CROSSING = 10_000
"""The readings that a slow variable may take to wander across its scale."""
_KEPT = 0.95
_YOUNG = 3
"""Fewer changes tell little of a sensor."""


class InputRecord(msgspec.Struct, array_like=True, gc=False):
    """One input's, for one entity. Times are on the entity's clock."""

    ts: float = -math.inf
    """The stamp of its newest usable value."""
    value: float | str | None = None
    """That value, if it is a number or a short text."""
    credible: float | str | None = None
    former: float | str | None = None
    """The last two such values that were neither off scale nor repeats."""

    heard: float = -math.inf
    """Where its present gap began."""
    gap: float = 0.0
    """The usual one."""
    score: int = 0
    """Rises with each gap that is near the usual one, and falls with the others."""
    regular: bool = False
    gaps: int = 0
    """How many it has had."""
    pause: float = 0.0
    """The longest recent gap."""
    echo: str | None = None
    """The last state that it repeated."""
    heartbeat: bool = False
    """Whether it has repeated two states, and so reports more than their changes."""

    run: int = 0
    """How often the value has been repeated."""
    since: float = -math.inf
    """When that began."""
    changes: float = 0.0
    repeats: float = 0.0
    """Recent counts of each, before this run."""
    longest: float = 0.0
    """Of the recent runs."""
    grain: float = math.inf
    """Its smallest change, which shows how it rounds."""
    stuck_at: float | None = None
    """The value of the last run that was called stuck."""
    rested: bool = False
    """Whether a long run at 0 has ended by itself."""
    habit: float = 0.0
    """The run that is tolerated for a while, after such runs have ended by themselves more than once."""

    unusable: int = 0
    """How many of its values in a row could not be used."""
    strays: int = 0
    """How many in a row were off its scale."""

    def note_gap(self, heard: float) -> None:
        """Takes a gap of at least `SHORTEST`. A few missed readings, or one outage, leave it regular."""
        gap, usual = heard - self.heard, self.gap
        self.heard = heard
        if gap == math.inf:
            return
        self.gaps += 1
        self.pause = gap if gap > self.pause else 0.999 * self.pause
        if -SHORTEST <= gap - usual <= SHORTEST or abs(gap - usual) <= _tolerance(usual):
            self.gap += (gap - usual) / 8
            if self.score < SUREST:
                self.score += 1
                self.regular |= self.score >= (REGULAR if usual < SLOW else 2 * REGULAR)
            return
        self.score -= 5 if gap > OVERDUE_GAPS * usual else 1 if self.regular else 2
        if self.score <= 0:
            self.gap, self.score, self.regular = gap, 1, False

    def note_repeat(self, state: str) -> None:
        """Takes a state that is the same as the last."""
        self.heartbeat |= self.echo not in (None, state)
        self.echo = state

    def deadline(self, config: InputConfig) -> float:
        """When the input is overdue; never, if a gap means nothing."""
        if self.heard == -math.inf:
            return math.inf
        if config.every:
            return self.heard + OVERDUE_GAPS * max(config.every, SHORTEST)
        if not self.regular:
            frequent = self.gaps >= FREQUENT and self.pause < LONGEST_PAUSE and config.kind == "sample"
            if frequent and not isinstance(self.value, str):
                return self.heard + max(3 * self.pause, OVERDUE_GAPS * SHORTEST)
            return math.inf
        patience = OVERDUE_GAPS * self.gap
        if config.kind != "sample" and isinstance(self.value, str):
            # It may report only changes, or like a motion sensor repeat itself only while something happens.
            if not (self.heartbeat or (self.run and not config.expires)):
                return math.inf
            patience = max(patience, 2 * self.pause)
        elif config.kind == "control" and (config.expires or not self.value):
            return math.inf  # Commands end when a machine is at rest.
        return self.heard + patience

    def note_change(self, ts: float, change: float, scale: Scale | None) -> None:
        """Ends a run. One that was called stuck teaches nothing at first, and most if its value recurs."""
        if run := float(self.run):
            surprising = run >= FEWEST and self._is_surprising(scale)
            if self.value == 0 and run >= UNCHANGING:
                self.rested, run = True, self.longest
            elif surprising and self.stuck_at != self.value:
                assert isinstance(self.value, float)
                if self.stuck_at is not None:
                    self.habit = min(max(2 * run, self.habit), UNCHANGING)
                self.stuck_at, run = self.value, self.longest
            self.longest, self.run = max(run, self.longest), 0
        if change < self.grain:
            self.grain = change
        self.changes = _KEPT * self.changes + 1
        self.repeats = _KEPT * self.repeats + run
        self.longest *= 0.999
        self.habit *= 0.99
        self.since = ts

    def is_stuck(self, scale: Scale | None, *, sample: bool, cached: bool) -> bool:
        """Whether the present run is too long for a sample or a held value, which may be `cached`."""
        if self.value == 0 and self.rested:
            return False  # It has rested there before, as a rain gauge does.
        young = self.changes < _YOUNG
        shortest = UNCHANGING_CACHE if cached and young else SHORTEST_RUN
        if self.run < FEWEST or self.ts - self.since < shortest:
            return False
        if young and sample and scale and scale.noisy:
            return self.run >= max(UNCHANGING, self._tolerated(scale))
        return self._is_surprising(scale)

    def _tolerated(self, scale: Scale | None) -> float:
        """The run that proves nothing. A random walk stays within a step for a time like its square."""
        if not self.changes or (self.changes >= _YOUNG and self.repeats < self.changes):
            return RATIO * self.longest if self.value == self.stuck_at else self.habit
        share = min(self.grain / (scale.high - scale.low), 0.25) if scale else 0.0
        return max(RATIO * self.longest, self.habit, CROSSING * share * share)

    def _is_surprising(self, scale: Scale | None) -> bool:
        """By the beta-geometric chance of so many repeats, from Jeffreys's prior and recent counts."""
        run, repeats = self.run, self.repeats + 0.5
        total = repeats + self.changes + 0.5
        surprise = lgamma(repeats) + lgamma(total + run) - lgamma(repeats + run) - lgamma(total)
        return self.changes > 0 and run >= self._tolerated(scale) and surprise > SURPRISE


def _tolerance(usual: float) -> float:
    """A network delays by seconds. Over longer gaps a device keeps time, and a person does not."""
    return usual / 2 if usual < MINUTE else MINUTE / 2 + usual / 5

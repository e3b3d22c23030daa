"""The distribution of the time until something first holds."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracker.errors import Invalid
from tracker.numerics.types import Floats

TIMED_STEPS = 32
"""The fewest steps of a curve from which quantiles are read."""
ZOOM, MOST_ZOOMS = 8, 5
"""A quantile in the first eighth of a curve is read again from a curve of that eighth, up to five times."""
_FINEST = 0.001
TOO_FAST = "the variable swings too fast to be followed for so long; try {}, or leave out its fastest part"


class Passage(NamedTuple):
    """P(it has held at some time by t), which is linear in t between its points."""

    seconds: Floats
    """Ascending, from 0 to the horizon."""
    chances: Floats
    """They never fall. The first is the chance that it holds now."""

    @property
    def chance(self) -> float:
        """By the horizon."""
        return self.chances.item(-1)

    def at_least(self, seconds: float, chance: float) -> "Passage":
        """The curve, given that it is known to have reached this chance by then."""
        place = min(int(self.seconds.searchsorted(seconds)), len(self.seconds) - 1)
        if self.chances[place] >= chance:
            return self
        chances = self.chances.copy()
        chances[place:] = np.maximum(chances[place:], chance)
        return Passage(self.seconds, chances)

    def quantile(self, level: float) -> float | None:
        """The first time by which the chance reaches this level; None if that is beyond the horizon."""
        after = int(self.chances.searchsorted(level))
        if after == len(self.chances):
            return None
        piece = slice(max(after - 1, 0), after + 1)
        return float(np.interp(level, self.chances[piece], self.seconds[piece]))


def require_reach(name: str, span: tuple[float, float], bounds: tuple[float, float]) -> None:
    """Raises `Invalid` for a range that a variable's bounds keep it out of, such as below a `min` of 0."""
    if span[1] <= bounds[0]:
        raise Invalid(
            f"{name} stops at {bounds[0]:g}, so it is never below {span[1]:g}; raise 'below' a little"
        )
    if span[0] >= bounds[1]:
        raise Invalid(
            f"{name} stops at {bounds[1]:g}, so it is never above {span[0]:g}; lower 'above' a little"
        )


def never(steps: Sequence[Any]) -> Passage:
    """Of something that cannot be, over the steps of a forecast."""
    return Passage(np.array([0.0, sum(step.elapsed for step in steps)]), np.zeros(2))


def mixture(weights: Sequence[float], parts: Sequence[Passage]) -> Passage:
    """Of curves with one horizon. The weights add up to 1."""
    if all(len(part.seconds) == 2 for part in parts):
        seconds, each = parts[0].seconds, [part.chances for part in parts]
    else:
        seconds = np.unique(np.concatenate([part.seconds for part in parts]))
        each = [np.interp(seconds, *part) for part in parts]
    return Passage(seconds, np.minimum(np.dot(weights, each), 1.0))


def quantiles(
    whole: Passage, levels: Sequence[float], until: Callable[[float], Passage]
) -> list[float | None]:
    """The times of levels, to a small share of each. `until` gives the curve to a nearer horizon."""
    found, horizon = [whole.quantile(level) for level in levels], whole.seconds.item(-1)
    for _ in range(MOST_ZOOMS):
        if (horizon := horizon / ZOOM) < _FINEST:
            break
        if not (early := [place for place, time in enumerate(found) if time and time < horizon]):
            break
        nearer = until(horizon)
        for place in early:
            time = nearer.quantile(levels[place])
            found[place] = horizon if time is None else time
    return found

"""Where the filter may put a point that the model itself has not drawn.

Equations declare their bounds. Python code does not, and may fail outside them, so there they are read off
what the code draws.
"""

import math
from dataclasses import dataclass

import numpy as np

from tracker.estimators.particle.cells import Whitening, groups, partition, product, unwrapped
from tracker.models.continuous import Transition
from tracker.numerics.types import Floats, Indices, Mask

WHOLE = 2.0**36
"""Beyond this, a number may be whole by mere rounding."""
THIN = 0.2
"""A tail whose outermost hundredth spans this many standard deviations is taken to go on."""
SLACK = 0.1
"""How many standard deviations a limit may give way before it is judged anew."""


@dataclass(frozen=True)
class Support:
    """The limits of each element, and which values must stay as they are."""

    transition: Transition
    limits: Floats
    """(4, elements): the least and the most; then, where these are inferred, how far each may give way."""

    @classmethod
    def declared(cls, transition: Transition) -> "Support":
        bounds = transition.bounds
        if bounds is None:
            bounds = np.full((2, len(transition.names)), np.inf) * [[-1], [1]]
        return cls(transition, np.vstack([bounds, bounds]))

    @classmethod
    def inferred(cls, transition: Transition, drawn: Floats) -> "Support":
        return cls(transition, np.full((4, len(drawn)), np.inf) * [[1], [-1], [1], [-1]]).allowing(drawn)

    def allowing(self, drawn: Floats) -> "Support":
        """With inferred limits that hold these points too."""
        limits = self.limits.copy()
        for row, values in enumerate(drawn):
            ends, given = (values.min(), values.max()), limits[:, row].tolist()
            for side, sign in enumerate((-1.0, 1.0)):
                end = ends[side]
                beyond = sign * end > sign * given[side]
                if not beyond and math.isfinite(given[side]):
                    continue
                # Several points on one value, beside others that are not, have been clipped to it.
                wall = 1 < np.count_nonzero(values == end) < len(values)
                if beyond or wall:
                    limits[side, row] = end
                if wall or (beyond and sign * end > sign * given[2 + side]):
                    sd = values.std()
                    if not wall and sign * end - np.quantile(sign * values, 0.99) > THIN * sd:
                        end = _natural_end(*ends, sign)
                    limits[side::2, row] = end, end + sign * SLACK * sd
        return Support(self.transition, limits)

    def exact(self, points: Floats) -> Mask:
        """Which values are not to be moved: whole numbers, discrete elements, and those piled on a limit."""
        found: Mask = (np.rint(points) == points) & (np.abs(points) < WHOLE)
        found[list(self.transition.discrete)] = True
        for ends in self.limits[:2]:
            if np.isfinite(ends).any() and (on := points == ends[:, None]).any():
                found |= on & (np.count_nonzero(on, axis=1) > 1)[:, None]
        return found

    def holds(self, points: Floats) -> Mask:
        """Whether each point is within the limits. Angles always are."""
        inside = (self.limits[0][:, None] <= points) & (points <= self.limits[1][:, None])
        inside[list(self.transition.angles)] = True
        return np.asarray(inside.all(axis=0))

    def folded(self, points: Floats) -> Floats:
        """The points reflected into the limits, but for their angles."""
        if np.isinf(self.limits[:2]).all() or self.holds(points).all():
            return points
        low, high = self.limits[:2, :, None].copy()
        low[list(self.transition.angles)], high[list(self.transition.angles)] = -np.inf, np.inf
        inside = points.clip(low, high)
        return np.asarray((inside + (inside - points)).clip(low, high))

    def confined(self, points: Floats, weights: Floats) -> Floats:
        """`folded`, and stretched to keep the mean and covariance, which many folds would wear down."""
        if (folded := self.folded(points)) is points:
            return points
        wanted = Whitening(points, weights)
        for _ in range(3):
            found = Whitening(folded, weights)
            shift = (wanted.mean - found.mean)[:, None]
            stretched = folded + shift + product(wanted.root - found.root, found(folded))
            if (folded := self.folded(stretched)) is stretched:
                break
        return folded

    def rewrapped(self, points: Floats, like: Floats) -> Floats:
        """Puts angles, in place, on the turn from 0 or from −π if `like` has them there, or else near it."""
        for row in self.transition.angles:
            low, high = like[row].min(), like[row].max()
            start = like[row] - math.pi
            if -math.pi <= low and high <= math.pi:
                start = -math.pi
            elif low >= 0 and high <= math.tau:
                start = 0.0
            points[row] -= math.tau * np.floor((points[row] - start) / math.tau)
        return points

    def cells(self, points: Floats, weights: Floats) -> tuple[Floats, Mask, list[Indices]]:
        """The points with their angles unwrapped, which values are exact, and the columns of each cell."""
        flat, exact = unwrapped(points, weights, self.transition.angles), self.exact(points)
        return flat, exact, partition(flat, weights, groups(points, exact))


def _natural_end(low: float, high: float, sign: float) -> float:
    """The limit beyond a thin tail: what has always had one sign keeps it, and a fraction stays one."""
    if sign > 0:
        return 0.0 if high < 0 else 1.0 if low > 0 and high < 1 else math.inf
    return 0.0 if low > 0 else -math.inf

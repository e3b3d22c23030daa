"""Components as one stochastic differential equation, dx = F x dt + dw, solved exactly over any time.

The state x holds departures from the components' means, so the equation has no constant term.
"""

import math
from collections.abc import Mapping

import numpy as np

from tracker.estimators.kalman.config import Component
from tracker.models.linear import exact_step
from tracker.numerics.types import Floats


class System:
    """The equation's matrices, over n elements: one for each component, and one for each slope."""

    def __init__(self, components: Mapping[str, Component]) -> None:
        self.names: list[str] = []
        """What each element of the state is."""
        self.owners: list[str] = []
        """The component that each belongs to."""
        for name, part in components.items():
            self.names += [name, f"{name} slope"] if part.type in ("trend", "oscillation") else [name]
            self.owners += [name] * (len(self.names) - len(self.owners))
        n = self.size = len(self.names)
        self.drift, self.diffusion = np.zeros((n, n)), np.zeros(n)
        """F, and the variance of each element of dw, both per second."""
        self.means, self.root = np.zeros(n), np.zeros((n, n))
        """The components' means, and a square root of the covariance at the start."""
        self.steady = np.zeros(n)
        """1 where noise does not depend on an entity's volatility."""
        self._shifts = np.eye(n)
        for name, part in components.items():
            self._add(self.names.index(name), part)

    def _add(self, i: int, part: Component) -> None:
        rate = 1 / part.timescale if part.timescale else 0.0
        self.means[i], self.root[i, i] = part.mean, part.sd
        self.steady[i : i + 1 + bool(part.period)] = part.steady or part.type == "bias"
        if part.per:
            self.diffusion[i] = part.wander**2 / part.per
            if part.type == "trend":
                self.drift[i, i + 1], self.root[i + 1, i + 1] = 1 / part.per, part.slope_sd
                self.diffusion[i + 1] = part.slope_wander**2 / part.per
        elif part.period:
            # A damped spring that noise pushes. Its velocity is divided by ω, to have the position's spread.
            omega = 2 * math.pi / part.period
            self.drift[i : i + 2, i : i + 2] = [[0, omega], [-omega, -2 * rate]]
            self.root[i + 1, i + 1], self.diffusion[i + 1] = part.sd, 4 * rate * part.sd**2
        elif part.follows:
            source = self.row(part.follows)
            self.drift[i], self.means[i], self.root[i] = (
                rate * source,
                source @ self.means,
                source @ self.root,
            )
            self.drift[i, i] = -rate
            self._shifts[i] = source @ self._shifts
        else:
            self.drift[i, i], self.diffusion[i] = -rate, 2 * rate * part.sd**2

    def row(self, terms: Mapping[str, float]) -> Floats:
        """The weights (n,) that give a sum of components from the state."""
        row = np.zeros(self.size)
        for name, weight in terms.items():
            row[self.names.index(name)] = weight
        return row

    def shift(self, name: str) -> Floats:
        """How the state (n,) changes if a component is greater by 1, and so is what its followers follow."""
        return self._shifts[:, self.names.index(name)]

    def move(self, elapsed: float) -> Floats:
        """(3, n, n): the transition over this time, then roots of its volatile noise and its steady noise."""
        transition, _, root = exact_step(self.drift, self.diffusion, elapsed)
        # Nothing follows a steady part, so each column belongs wholly to one of the two noises.
        return np.array([transition, root * (1 - self.steady), root * self.steady])

"""Independent Ornstein-Uhlenbeck processes, whose exact step needs no matrix."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracker.models.continuous import Controls, Transition
from tracker.numerics.kernels import jitable
from tracker.numerics.types import Floats


@jitable
def forgetting(elapsed: float, timescale: Any) -> tuple[Any, Any]:
    """How much of the way a reverting process's mean, and its variance, go to their long-run values."""
    forgotten = -np.expm1(-elapsed / timescale)
    return forgotten, forgotten * (2 - forgotten)


class Reverting(Transition):
    """Each row of `dynamics` is one process's long-run mean and variance, and its timescale."""

    def __init__(self, names: Sequence[str], dynamics: Floats) -> None:
        self.names, self._dynamics = names, dynamics

    def start(self, count: int, random: np.random.Generator) -> Floats:
        return self.draw(np.zeros((len(self.names), count)), math.inf, {}, random)

    def draw(self, points: Floats, elapsed: float, controls: Controls, random: np.random.Generator) -> Floats:
        mean, variance, timescale = self._dynamics.T[:, :, None]
        pull, renewed = forgetting(elapsed, timescale)
        noise = np.sqrt(renewed * variance) * random.standard_normal(points.shape)
        return np.asarray(points + pull * (mean - points) + noise)

"""A continuous system apart from any filter: how its state moves, and what is read from it.

Kalman components, vitals, equations and users' Python each build a `ContinuousModel`. Particle filters,
simulation and first passages need nothing else of it.

`points` are states side by side, as (elements, count). No method changes the ones that it is given.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracker.numerics.types import Floats
from tracker.values import Value

Controls = Mapping[str, Value]
"""The controls in force. One that has not been given yet is absent."""

Readout = Callable[[Floats, Controls], Floats]
"""A number (count,) for each of some points. For a categorical variable, it is the index of the state."""


def element(row: int) -> Readout:
    """The `Readout` of one element of the state."""
    return lambda points, controls: points[row]


def stacked(readouts: Sequence[Readout]) -> Readout:
    """Reads several numbers at once, as (readouts, count)."""
    return lambda points, controls: np.array([read(points, controls) for read in readouts])


def wrapped(angle: Any) -> Any:
    """The same direction between -π and π, for a number or an array."""
    return (angle + math.pi) % math.tau - math.pi


class Transition(ABC):
    """A Markov process in continuous time."""

    names: Sequence[str]
    """What each element of the state is."""
    angles: Sequence[int] = ()
    """The elements that are angles in radians."""
    discrete: Sequence[int] = ()
    """The elements that only take whole numbers, such as a mode's index."""
    bounds: Floats | None = None
    """(2, elements): the least and the most that each can be."""

    @abstractmethod
    def start(self, count: int, random: np.random.Generator) -> Floats:
        """Points from the prior."""

    @abstractmethod
    def draw(self, points: Floats, elapsed: float, controls: Controls, random: np.random.Generator) -> Floats:
        """Where each point is after `elapsed` seconds, which may be years."""


class Observation(ABC):
    """A sensor."""

    @abstractmethod
    def log_likelihood(self, points: Floats, controls: Controls, value: Value) -> Floats:
        """(count,) log p(a parsed reading | point)."""

    @abstractmethod
    def draw(self, points: Floats, controls: Controls, random: np.random.Generator) -> Floats | None:
        """(count,) readings, or None if only the likelihood is known."""


@dataclass(frozen=True)
class ContinuousModel:
    """A transition, its sensors by input, and the variables that are believed in."""

    transition: Transition
    observations: Mapping[str, Observation]
    variables: Mapping[str, Readout]

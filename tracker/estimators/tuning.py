"""What the fitter of continuous models needs of a family: the numbers to learn, and a pass over readings."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from tracker.estimators.protocol import Step
from tracker.models.axes import Axis
from tracker.numerics.types import Floats

Place = tuple[str | int, ...]
"""The keys that lead to a number in one model's settings."""

Prepared = TypeVar("Prepared")


@dataclass(frozen=True)
class Tunable:
    """A number that a fit may change."""

    place: Place
    value: float
    kind: Literal["number", "positive", "duration", "noise"] = "number"
    """All but a `number` stay above 0. A larger `noise` makes beliefs wider."""
    unit: float | None = None
    """For a `number`, the size of a large change, where that is not the number's own size."""
    sensors: tuple[str, ...] = ()
    """The inputs whose noise grows with it. With none, a `noise` is the process's."""
    is_sd: bool = False
    """Whether it is their sd itself, in the readings' unit."""
    follows: Place | None = None
    """An earlier number, which it must not cross."""
    bounds: tuple[float, float] = (-math.inf, math.inf)

    @property
    def name(self) -> str:
        return ".".join(map(str, self.place))


@dataclass(frozen=True)
class FilterTrace:
    """What a filter made of one entity's steps. All its numbers are on the sensors' and variables' axes."""

    log_likelihood: Floats
    """(steps,)"""
    errors: Floats
    sds: Floats
    """(sensors, steps): each reading less its forecast, and that forecast's sd, noise included. An error is
    NaN where there is no reading, or it is censored, or the model makes no forecast of it."""
    beliefs: Mapping[str, Floats] = field(default_factory=dict)
    """Variable → (2, steps) of means and sds, or (states, steps) of probabilities."""
    log_slope: float = 0.0
    """What the whole log-likelihood gains in the readings' own units."""


class Tuning(ABC, Generic[Prepared]):
    """One model, as it would be with other numbers."""

    tunables: Sequence[Tunable]
    sensors: Sequence[str]
    """The inputs that are evidence, in the order of a trace's rows."""
    axes: Mapping[str, Axis] = {}
    """Those of the sensors, where they are not lines."""
    unwritten_means: Mapping[str, Place] = {}
    """For each sensor whose readings the model returns to 0, the setting that would say otherwise."""
    most_steps = 200_000
    """How many steps a fit can afford to pass over many times."""
    rough = False
    """Whether the likelihood jitters as the numbers change, so that slopes need wide differences."""

    @abstractmethod
    def prepare(self, steps: Sequence[Step]) -> Prepared:
        """One entity's steps from its start, as `trace` takes them. None has two readings of one input."""

    @abstractmethod
    def trace(
        self, numbers: Mapping[Place, float], entities: Sequence[Prepared], variables: Sequence[str]
    ) -> list[FilterTrace]:
        """Filters each entity with `numbers` in place, and keeps the beliefs about `variables`.

        The same numbers give the same result. Raises ValueError or `TrackerError` if they are not allowed.
        """

    def looking_ahead(self, horizon: float) -> "Tuning[Prepared] | None":
        """One whose log-likelihood adds that of forecasts so many seconds ahead, if the family has it."""
        return None

    def reading_labels(self, sds: Mapping[str, float]) -> "Tuning[Any] | None":
        """One with a sensor for each of these variables, named by `label_input`, if the family has it."""
        return None

    def quicker(self) -> "Tuning[Prepared] | None":
        """A cruder approximation, for the part of a search that is far from the top."""
        return None

    def alternative(self) -> "Tuning[Any] | None":
        """Another approximation of the same model, which is used if it explains the readings better."""
        return None


def label_input(variable: str) -> str:
    """The name of the sensor that stands for a variable's labels."""
    return f"label of {variable}"


def written(settings: Mapping[str, Any], values: Mapping[Place, object]) -> dict[str, Any]:
    """A copy of the settings with these values in their places, whose sections may be new."""
    result = dict(settings)
    for (*keys, last), value in values.items():
        section: Any = result
        for key in keys:
            # Copied on the way down, since an alias may give two places one mapping.
            section[key] = copy.copy(section[key] if isinstance(key, int) else section.get(key, {}))
            section = section[key]
        section[last] = value
    return result


def sample_table(steps: Sequence[Step], sensors: Sequence[str]) -> Floats:
    """(sensors, steps) of the numbers that are read, and NaN where there is none."""
    values, rows = np.full((len(sensors), len(steps)), np.nan), {name: i for i, name in enumerate(sensors)}
    for column, step in enumerate(steps):
        for name, value in step.fresh:
            if name in rows and isinstance(value, float | int):
                values[rows[name], column] = value
    return values

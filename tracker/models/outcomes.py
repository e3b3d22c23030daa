"""The readings that a sensor model can give: all of them with their chances, or one at random."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from tracker.models.emissions import Emission, GaussianMixture, SensorConfig
from tracker.numerics.types import Floats
from tracker.values import Choice

Reader = Callable[[int, np.random.Generator], str | float]
"""One reading, in the state at this position."""

MAX_CELLS = 2_000_000
"""Readings × states in the table of one sensor."""
_TOO_MANY = f"it takes over {MAX_CELLS:,} likelihoods to integrate"


def is_generative(sensor: SensorConfig) -> bool:
    """Whether its model says which readings to expect, and not only how to weigh one."""
    return not (sensor.soft or sensor.words)


def outcome_table(sensor: SensorConfig, emission: Emission) -> Floats | str:
    """P(reading | state) as (readings, states), or why not. The last reading stands for far outliers."""
    size = len(emission.states)
    if not is_generative(sensor):
        return "the model does not say which readings to expect"
    if sensor.evidence:
        return np.asarray((1 - sensor.outliers) * np.eye(size) + sensor.outliers / size)
    if isinstance(emission.parse, Choice):
        readings = np.arange(len(emission.parse.states), dtype=float)
        widths = np.ones(len(readings))
    elif sensor.poisson:
        spans = [(mean, 9 * math.sqrt(mean) + 9) for mean in sensor.poisson.values()]
        if sum(2 * reach for _, reach in spans) * size > MAX_CELLS:
            return _TOO_MANY
        counts = [np.arange(max(0, int(mean - reach)), mean + reach) for mean, reach in spans]
        readings = np.unique(np.concatenate(counts))
        widths = np.ones(len(readings))
    else:
        _, means, sds = np.concatenate([_components(sensor, state) for state in emission.states]).T
        nodes, weights = np.polynomial.legendre.leggauss(6)
        edges = np.unique(means + sds * np.linspace(-8, 8, 65)[:, None])
        if len(edges) * len(nodes) * len(means) > MAX_CELLS:
            return _TOO_MANY
        halves = np.diff(edges)[:, None] / 2
        readings, widths = (edges[:-1, None] + halves * (nodes + 1)).ravel(), (halves * weights).ravel()
        near = (np.abs(readings[:, None] - means) <= 8 * sds).any(axis=1)
        readings, widths = readings[near], widths[near]
    table = np.exp(emission.log_likelihoods(readings)) * widths[:, None]
    return np.vstack([table, np.maximum(0, 1 - table.sum(axis=0))])


def reader(sensor: SensorConfig, emission: Emission) -> Reader:
    """Draws the readings of a generative sensor."""
    if isinstance(emission.parse, Choice):
        choices = emission.parse.states
        rows = list(map(running_totals, np.asarray(outcome_table(sensor, emission))[: len(choices)].T))
        return lambda state, random: choices[draw_index(rows[state], random)]
    if isinstance(emission, GaussianMixture):
        parts = [_components(sensor, state) for state in emission.states]
        shares = [running_totals(own[:, 0]) for own in parts]

        def number(state: int, random: np.random.Generator) -> float:
            if random.random() < sensor.outliers:
                return float(emission.centre + emission.spread * random.standard_cauchy())
            return float(random.normal(*parts[state][draw_index(shares[state], random), 1:]))

        return number
    means = [(sensor.poisson or {})[state] for state in emission.states]

    def count(state: int, random: np.random.Generator) -> int:
        if random.random() < sensor.outliers:
            # P(count ≥ k) = m / (k + m), inverted.
            uniform = random.random()
            return int(sum(means) / len(means) * uniform / (1 - uniform))
        return int(random.poisson(means[state]))

    return count


def running_totals(weights: Floats) -> list[float]:
    """Weights as `draw_index` takes them."""
    return list(accumulate(weights.tolist()))


def draw_index(totals: Sequence[float], random: np.random.Generator) -> int:
    """A position, with a chance in proportion to its weight."""
    return bisect_left(totals, (1 - random.random()) * totals[-1])


def _components(sensor: SensorConfig, state: str) -> Floats:
    """Rows of (weight, mean, sd)."""
    if sensor.gaussian:
        return np.array([(1.0, sensor.gaussian[state].mean, sensor.gaussian[state].sd)])
    return np.array(
        [(part.weight, part.mean, part.sd) for part in (sensor.mixture or {})[state] if part.weight]
    )

"""Smooths by backward simulation, for a model that can only be drawn from.

Tracing each particle's ancestors would soon leave one path, and so no spread. Here each step's filtered
particles are moved once more, and the pairs of before and after are cut into cells that are about normal.
A smoothed particle picks a cell by how well that predicts where it went, and draws where it came from by the
cell's regression. With one cell, that is the ensemble Rauch-Tung-Striebel smoother (Raanes 2016).
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tracker.estimators.lazy import backwards
from tracker.estimators.particle.cells import (
    effective,
    enough,
    factor,
    groups,
    moments,
    partition,
    product,
    unwrapped,
)
from tracker.estimators.particle.model import Cloud, Model, weight_between
from tracker.estimators.particle.noise import branch
from tracker.estimators.particle.weights import parents_of, weights_of
from tracker.estimators.protocol import Condition, Smoothed, Step
from tracker.models.continuous import wrapped
from tracker.models.undefined import finite
from tracker.models.zones.positions import evenly_weighted
from tracker.models.zones.zone import Zone
from tracker.numerics.types import Floats, Indices, Mask

FEWEST = 2000
"""A smaller cloud is repeated up to this many points, each of which moves in its own way."""
JUMP = 5.5
"""A point this many sds beyond the usual distance from every cell's prediction got there by a jump."""
ATOM = 30.0
"""The log density with which a cell predicts an exact value that all its points have."""

Advance = Callable[[Cloud, Step], Cloud]


def smooth(
    model: Model, advance: Advance, start: Cloud, steps: Sequence[Step], spans: Sequence[Condition]
) -> Iterator[Smoothed]:
    """What is believed after each step given all of them, from the last back. `advance` is the filter."""
    for place, filtered in backwards(advance, start, steps):
        random = np.random.default_rng(branch(steps[place].key, -1))
        cloud = _repeated(filtered)
        points, weights = model.points(cloud), weights_of(cloud["log_weights"])
        if place == len(steps) - 1:
            later = points.take(random.permutation(parents_of(weights, len(weights), random)), axis=1)
            chances = [
                it.chance(model.positions(filtered, it.pair))
                if isinstance(it, Zone)
                else model.probability(filtered, *it)
                for it in spans
            ]
            yield model.summarise(filtered)["beliefs"], chances
            continue
        moved = model.onward(cloud, steps[place + 1], int(random.integers(2**63)))
        earlier = points.take(random.permutation(parents_of(weights, later.shape[1], random)), axis=1)
        exact = model.exact(cloud, points), model.exact(cloud, moved)
        for rows in model.independent(len(points)):
            pairs = np.vstack([moved[rows], points[rows]]), np.vstack([exact[1][rows], exact[0][rows]])
            angles = [rows.index(row) for row in model.angles if row in rows]
            earlier[rows] = _step_back(*pairs, weights, angles, later[rows], earlier[rows], random)
        later = model.confine(cloud, earlier)
        even = np.full(later.shape[1], -math.log(later.shape[1]), np.float32)
        controls = steps[place].after
        chances = [
            it.chance(
                evenly_weighted(np.array([finite(model.read(later, name, controls)) for name in it.pair]))
            )
            if isinstance(it, Zone)
            else weight_between(model.read(later, it[0], controls), even, *it[1:])
            for it in spans
        ]
        yield model.beliefs(later, even, controls), chances


def _repeated(cloud: Cloud) -> Cloud:
    times, copy = math.ceil(FEWEST / len(cloud["log_weights"])), cloud.copy()
    copy["particles"] = np.tile(cloud["particles"], times)
    copy["log_weights"] = np.tile(cloud["log_weights"], times) - np.float32(math.log(times))
    return copy


def _step_back(
    pairs: Floats,
    exact: Mask,
    weights: Floats,
    angles: list[int],
    later: Floats,
    filtered: Floats,
    random: np.random.Generator,
) -> Floats:
    """Where each `later` point came from. `pairs` has the rows of after, and then those of before.

    A point that no cell predicts says nothing about the past, and takes its place among the `filtered`.
    """
    size, count = later.shape
    before = unwrapped(pairs[size:], weights, angles)
    strides = unwrapped(pairs[:size] - pairs[size:], weights, angles)
    cells = partition(np.vstack([before, strides]), weights, groups(pairs, exact))
    flat = np.vstack([pairs[:size], before])
    flat[angles] = before[angles] + strides[angles]
    cells.sort(key=lambda cell: -weights[cell].sum())
    fits = [heaviest := _Cell(flat, exact, weights, cells[0], None)]
    fits += [_Cell(flat, exact, weights, cell, heaviest) for cell in cells[1:]]

    scores, log_densities = zip(*(fit.predict(later, angles) for fit in fits), strict=True)
    log_odds = np.array(log_densities)
    reached = log_odds.max(axis=0) > -np.inf
    chosen = (
        (log_odds + random.gumbel(size=log_odds.shape)).argmax(axis=0) if len(fits) > 1 else np.zeros(count)
    )
    earlier = filtered.copy()
    for label, fit in enumerate(fits):
        if len(own := np.flatnonzero(reached & (chosen == label))):
            earlier[:, own] = fit.draw(scores[label].take(own, axis=1), random)
    return earlier


class _Cell:
    """The joint normal of some pairs. If they are too few for one, it borrows from the `heaviest` cell."""

    def __init__(
        self, pairs: Floats, exact: Mask, weights: Floats, cell: Indices, heaviest: "_Cell | None"
    ) -> None:
        self._pairs, self._weights, self._size = pairs.take(cell, axis=1), weights[cell], len(pairs) // 2
        self._mean, covariance = moments(self._pairs, self._weights)
        self._whole: Mask = np.asarray(exact.take(cell, axis=1).all(axis=1))
        self._atoms = self._whole & (covariance.diagonal() == 0)
        self._ample = (count := effective(self._weights)) >= enough(self._size)
        if heaviest and not self._ample:
            covariance += (
                (self._size + 2) / count * heaviest.covariance * np.outer(~self._atoms, ~self._atoms)
            )
        self.covariance: Floats = covariance
        # What is fixed by the rest but for rounding must not count as a prediction.
        floor = 1e-10 * covariance.diagonal() * (np.arange(len(pairs)) < self._size)
        self._root, self._inverse = factor(covariance + np.diag(floor))

    def predict(self, later: Floats, angles: list[int]) -> tuple[Floats, Floats]:
        """The points' scores, and the log of the cell's weight times its density there, or −∞ for a jump."""
        size = self._size
        offsets, atoms, sds = (
            later - self._mean[:size, None],
            self._atoms[:size],
            self._root.diagonal()[:size],
        )
        offsets[angles] = wrapped(offsets[angles])
        scores = product(self._inverse[:size, :size], offsets)
        squares = (scores**2).sum(axis=0)
        peak = math.log(self._weights.sum()) + ATOM * atoms.sum() - np.log(sds[sds > 0]).sum()
        near = (squares < (JUMP + math.sqrt(size)) ** 2) & (offsets[atoms] == 0).all(axis=0)
        return scores, np.where(near, peak - squares / 2, -np.inf)

    def draw(self, scores: Floats, random: np.random.Generator) -> Floats:
        """Points before the move, for these scores after it. Real residuals keep the belief's skew."""
        size, count = scores.shape
        if self._ample:
            lent = self._pairs.take(random.permutation(parents_of(self._weights, count, random)), axis=1)
            residuals = product(self._inverse[size:], lent - self._mean[:, None])
        else:
            residuals = random.standard_normal(scores.shape)
        drawn = self._mean[size:, None] + product(self._root[size:], np.vstack([scores, residuals]))
        counts = self._whole[size:] & (self._pairs[size:] % 1 == 0).all(axis=1)
        drawn[counts] = np.rint(drawn[counts])
        return drawn

"""Finds the numbers that the data cannot pin down, gives them harmless values, and says so."""

import math

import numpy as np
from scipy.special import chdtri

from tracker.estimators.protocol import connected
from tracker.learning.continuous.objective import Objective
from tracker.learning.continuous.search import DECADE, PRIOR, Found, climb
from tracker.learning.continuous.space import Space, as_written
from tracker.numerics.types import Floats, Mask

_LOOSE = 0.7
"""A number is not pinned down if its standard error is this share of its size, or of its logarithm."""
_MOST_PASSES = 100
"""For the slopes on the way back to the start, which gains nothing that the data can show."""
_ALLOWED = 1.35
"""The fall in log-likelihood at a one-sided 95% limit."""


def covariance(found: Found) -> Floats:
    """Of the coordinates."""
    sizes, axes = np.linalg.eigh(found.information)
    result: Floats = axes / (np.maximum(sizes, 0.0) + PRIOR) @ axes.T
    return result


def _errors(space: Space, found: Found, free: Mask) -> tuple[Floats, Floats]:
    """The standard errors of the coordinates, and of the numbers themselves."""
    spread, jacobian = covariance(found) * np.outer(free, free), space.jacobian(found.x)
    return np.sqrt(np.diag(spread)), np.sqrt(np.abs(np.diag(jacobian @ spread @ jacobian.T)))


def loose(space: Space, found: Found, free: Mask) -> Mask:
    """The numbers that are not pinned down, when the others may make up for them."""
    (own, errors), sizes = _errors(space, found, free), space.sizes(found.x)
    # A number near zero is pinned down if its error is small beside its start, whatever its logarithm does.
    flat = (own > 3) & space.signed
    result: Mask = free & (own > _LOOSE) & ((sizes == 0) | (errors > _LOOSE * sizes) | flat)
    return result


def settle(objective: Objective, found: Found, free: Mask, iterations: int) -> tuple[Found, list[str]]:
    """Takes loose numbers back towards their start, and noises that might be 0 up to what the data allow."""
    space = objective.space
    if not (weak := loose(space, found, free)).any():
        return found, []
    own, errors = _errors(space, found, free)
    vague = (own > _LOOSE) | (errors > _LOOSE * np.abs(space.values(found.x)))
    groups = _groups(found, vague & (np.diag(found.information) >= _LOOSE**-2))
    groups = [group for group in groups if weak[group].any()]
    grouped = np.isin(np.arange(space.size), [index for group in groups for index in group])
    alone, weak = weak & ~grouped, weak | grouped
    x, top, notes, idle = found.x, objective.total(found.x), [], []

    def allowed(trial: Floats) -> bool:
        return objective.total(trial) > top - _ALLOWED

    def vanishes(index: int) -> bool:
        """Whether a noise may as well be 0, if need be with the others making up for it."""
        axis = np.arange(space.size) == index
        least = x - 3 * DECADE * axis
        return allowed(least) or allowed(climb(objective, least, 2, free & space.noises & ~axis).x)

    held = np.zeros(space.size, bool)
    for index in np.flatnonzero(alone).tolist():
        tunable, axis = space.tunables[index], np.eye(space.size)[index]
        start = x - x[index] * axis
        limit = _edge(objective, top - _ALLOWED, x, axis) if space.noises[index] else None
        if limit is not None and (tunable.sensors or not allowed(start)) and vanishes(index):
            # Too small a noise gives false certainty, and one that the data allow can do little harm.
            x, held[index] = limit, True
            value = as_written(tunable, space.values(x)[index])
            notes.append(
                f"The data cannot tell {tunable.name} from 0. It is set to the most they allow, {value}."
            )
        elif allowed(start):
            x, held[index] = start, True
            idle.append(tunable.name)
        else:
            x, held[index] = farthest_allowed(objective, x, start - x), True
            notes.append(
                f"The data only bound {tunable.name}. It is left as near to its start as they allow."
            )
        top = objective.total(x)
    if idle:
        notes.append(f"The data cannot pin these down, so they keep their values: {', '.join(idle)}.")
    for group in groups:
        names = ", ".join(space.tunables[index].name for index in group)
        notes.append(f"The data pin these down only in combination, so they stay near their start: {names}.")
    if (weak & ~held).any():
        # The way back may be a curved valley, so the search also sets out afresh from the start.
        starts = [x, np.where(grouped, 0.0, x)] if groups else [x]
        most = min(iterations, max(3, _MOST_PASSES // max(int((free & ~held).sum()), 1)))
        ends = [climb(objective, start, most, free & ~held, anchored=weak) for start in starts]
        x = max(ends, key=lambda end: end.score).x
    return Found(x, objective.total(x), found.information, found.converged), notes


def farthest_allowed(objective: Objective, x: Floats, stride: Floats) -> Floats:
    """As far along a stride from the top as the data allow, at 95%."""
    least = objective.total(x) - chdtri(max(np.count_nonzero(stride), 1), 0.05) / 2
    share = float(objective.total(x + stride) > least)
    for halving in range(1, 0 if share else 7):
        share += 0.5**halving * (objective.total(x + (share + 0.5**halving) * stride) > least)
    return x + share * stride


def _edge(objective: Objective, least: float, x: Floats, axis: Floats) -> Floats | None:
    """The farthest point along an axis that scores above `least`, if the data set such a limit."""
    low = 0.0
    while (total := objective.total(x + (low + DECADE) * axis)) > least:
        if (low := low + DECADE) > 15 * DECADE:
            return None
    if total == -math.inf:  # The model refuses so large a number, whatever the data.
        return None
    for halving in range(1, 7):
        low += DECADE / 2**halving * (objective.total(x + (low + DECADE / 2**halving) * axis) > least)
    return x + low * axis


def _groups(found: Found, entangled: Mask) -> list[list[int]]:
    """The sets of numbers that can make up for one another."""
    spread = covariance(found)
    errors, pairs = np.sqrt(np.diag(spread)), []
    for index in np.flatnonzero(entangled).tolist():
        links = np.abs(spread[index]) / (errors * errors[index]) * entangled
        if len(partners := np.flatnonzero(links >= max(0.3, min(0.8, np.sort(links)[-2:][0])))) > 1:
            pairs.append([str(each) for each in partners.tolist()])
    groups = {tuple(sorted(map(int, connected(pair[0], pairs)))) for pair in pairs}
    return [list(group) for group in sorted(groups)]

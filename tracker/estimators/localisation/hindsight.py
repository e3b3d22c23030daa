"""Beliefs that span two times: the smoother, and paths through a forecast.

Both give each hypothesis passengers, run the filter's own operations, and read off the regression of one time
on the other. For one Gaussian the smoother is that of Rauch, Tung and Striebel.
"""

import math
from collections.abc import Iterable

import numpy as np

from tracker.estimators.localisation.layout import (
    BASE,
    FIXES,
    LOG_WEIGHT,
    MEAN,
    MOVING,
    SCATTER,
    THETA,
    UNIFORM,
    covariances_of,
    hypotheses_of,
    means_of,
)
from tracker.models.continuous import wrapped
from tracker.numerics.types import Floats, Indices

_LEARNING = 30
"""The fixes that it takes to learn their scatter. Before that, hindsight knows it better."""
_FAINT = math.log(1e-4)


def board(hypotheses: Floats) -> Floats:
    """With a copy of each state as a passenger."""
    means, covariances = np.tile(means_of(hypotheses), 2), np.tile(covariances_of(hypotheses), (1, 2, 2))
    return hypotheses_of(hypotheses, means, covariances)


def alight(laden: Floats) -> Floats:
    """Without the passengers."""
    own = means_of(laden).shape[1] // 2
    return hypotheses_of(laden, means_of(laden)[:, :own], covariances_of(laden)[:, :own, :own])


def _scaled(covariances: Floats) -> tuple[Floats, Floats]:
    """Correlations that can be inverted, and the standard deviations."""
    sds = np.sqrt(np.einsum("...ii->...i", covariances).clip(1e-14))
    return covariances / sds[..., None] / sds[..., None, :] + 1e-8 * np.eye(sds.shape[-1]), sds


def _regression(given: Floats, crossed: Floats) -> Floats:
    """The slopes (…, b, a) of some states on others, from the others' covariance and `crossed`, (…, a, b)."""
    correlations, sds = _scaled(given)
    slopes: Floats = np.linalg.solve(correlations, crossed / sds[..., None]) / sds[..., None]
    return slopes.swapaxes(-1, -2)


def _likeliest(smoothed: Floats, filtered: Floats) -> Indices:
    """For each smoothed Gaussian, the place of the filtered one that it most probably lies in."""
    if len(filtered) == 1:
        return np.zeros(len(smoothed), np.intp)
    gaps = means_of(smoothed)[:, None, :MOVING] - means_of(filtered)[:, :MOVING]
    gaps[..., THETA] = wrapped(gaps[..., THETA]) * (covariances_of(filtered)[:, THETA, THETA] < UNIFORM)
    sums = covariances_of(smoothed)[:, None, :MOVING, :MOVING] + covariances_of(filtered)[:, :MOVING, :MOVING]
    correlations, sds = _scaled(sums)
    scores = gaps / sds
    squares = (scores * np.linalg.solve(correlations, scores[..., None])[..., 0]).sum(axis=-1)
    spread = np.linalg.slogdet(correlations)[1] + 2 * np.log(sds).sum(axis=-1)
    return np.asarray((filtered[:, LOG_WEIGHT] - (squares.clip(0) + spread) / 2).argmax(axis=1))


def step_back(smoothed: Floats, laden: Floats, filtered: Floats, track: Floats) -> Floats:
    """The smoothed hypotheses one step earlier, where the filter had `filtered` and this `track`.

    `laden` is what the step made of those with passengers. Each result takes the family and levels of the
    filtered hypothesis that it lies in, so that those which come from one can be merged.
    """
    smoothed = smoothed[smoothed[:, LOG_WEIGHT] > smoothed[:, LOG_WEIGHT].max() + _FAINT]
    own = means_of(smoothed).shape[1]
    joints = laden[_likeliest(smoothed, alight(laden))] if len(laden) > 1 else laden
    means, covariances = means_of(joints), covariances_of(joints)
    gains = _regression(covariances[:, :own, :own], covariances[:, :own, own:])
    gaps = means_of(smoothed) - means[:, :own]
    gaps[:, THETA] = wrapped(gaps[:, THETA])
    earlier = means[:, own:] + (gains @ gaps[..., None])[..., 0]
    earlier[:, THETA] = wrapped(earlier[:, THETA])
    spreads = (
        covariances[:, own:, own:]
        + gains @ (covariances_of(smoothed) - covariances[:, :own, :own]) @ gains.mT
    )
    spreads = (spreads + spreads.mT) / 2
    if np.einsum("kii->ki", spreads).min() <= 0:
        sizes, axes = np.linalg.eigh(spreads)
        spreads = axes * sizes.clip(0)[:, None] @ axes.mT
    result = hypotheses_of(smoothed, earlier, spreads)
    result[:, LOG_WEIGHT + 1 : MEAN] = filtered[_likeliest(result, filtered), LOG_WEIGHT + 1 : MEAN]
    if track[FIXES] < _LEARNING:
        result[:, SCATTER] = smoothed[:, SCATTER]
    return result


def roots(covariances: Floats) -> Floats:
    """Matrices that turn standard normals into draws, and change smoothly with the covariances."""
    correlations, sds = _scaled(covariances)
    sizes, axes = np.linalg.eigh(correlations)
    return np.asarray(sds[..., None] * (axes * np.sqrt(sizes.clip(0))[..., None, :] @ axes.mT))


def draw_paths(
    start: Floats, ladens: Iterable[Floats], counts: list[int], random: np.random.Generator
) -> Floats:
    """(times, `MOVING`, paths): so many paths of each hypothesis, as a Gauss-Markov chain.

    Each of `ladens` holds the same hypotheses a time later, with their former state as passengers.
    """
    joints, own = np.array(list(ladens)), means_of(start).shape[1]
    now, before = slice(BASE), slice(own, own + BASE)
    covariances = covariances_of(joints)
    gains = _regression(covariances[..., before, before], covariances[..., before, now])
    noises = roots(
        (covariances[..., now, now] - gains @ covariances[..., before, now])[..., :MOVING, :MOVING]
    )
    first, paths = roots(covariances_of(start)[:, now, now]), []
    for k, count in enumerate(counts):
        offsets = first[k] @ random.standard_normal((BASE, count))
        moves = noises[:, k] @ random.standard_normal((len(joints), MOVING, count), np.float32)
        path = np.concatenate([offsets[None, :MOVING], moves])
        for time, gain in enumerate(gains[:, k, :MOVING], 1):
            path[time] += gain @ offsets
            offsets[:MOVING] = path[time]
        centres = np.concatenate([means_of(start)[None, k, :MOVING], means_of(joints)[:, k, :MOVING]])
        paths.append(path + centres[..., None])
    return np.concatenate(paths, axis=2)

"""The smoother: filters with passengers, and then hands hindsight back through them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tracker.estimators.protocol import Step
from tracker.estimators.state_space.equations import Equations
from tracker.estimators.state_space.gaussians import gaussian, merge, tame, widen
from tracker.estimators.state_space.machine import (
    COUNT,
    LOG_WEIGHT,
    MEAN,
    MODE,
    PERIOD,
    Machine,
)
from tracker.estimators.state_space.stepping import stepping
from tracker.models.conditioning import shortest
from tracker.numerics.kernels import in_place
from tracker.numerics.roots import NEGLIGIBLE
from tracker.numerics.simd import dot
from tracker.numerics.types import Floats, Indices

_DEPENDENT = 1e-9
"""A state of which the others leave this share of the standard deviation unexplained tells nothing."""


def smoothed(
    equations: Equations, plain: Machine, m: Machine, start: Floats, steps: Sequence[Step]
) -> Iterator[Floats]:
    """The state after each step given all of them, from the last back. `m` is `plain` with passengers.

    For one Gaussian this is the Rauch–Tung–Striebel smoother of the filter's own linearisation. Outliers and
    jumps stay as the filter judged them.
    """
    take, state, kept = stepping(equations, m), start, []
    for step in steps:
        boarded = np.zeros(m.begin + int(state[COUNT]) * m.length)
        _board(m, plain, state, boarded)
        kept.append(take(boarded, step)[0])
        state = _without_passengers(m, plain, kept[-1])
    while kept:
        yield state
        later, filtered = state, kept.pop()
        if kept:
            state = _without_passengers(m, plain, kept[-1])
            _look_back(m, plain, filtered, later)
            _hand_back(m, plain, filtered, state)


def _without_passengers(m: Machine, plain: Machine, laden: Floats) -> Floats:
    state = np.empty(m.begin + int(laden[COUNT]) * plain.length)
    _alight(m, plain, laden, state)
    return state


@in_place()
def _board(m: Machine, plain: Machine, state: Floats, laden: Floats) -> None:
    for at in range(m.begin):
        laden[at] = state[at]
    for index in range(int(state[COUNT])):
        g, into, n = gaussian(plain, state, index), gaussian(m, laden, index), m.own
        into[LOG_WEIGHT], into[MODE], into[m.length - m.keep + index] = g[LOG_WEIGHT], g[MODE], 1.0
        for i in range(m.size):
            into[MEAN + i] = g[MEAN + i % n]
            for j in range(n):
                into[MEAN + m.size * (1 + i) + j] = g[MEAN + n * (1 + i % n) + j]


@in_place()
def _alight(m: Machine, plain: Machine, laden: Floats, state: Floats) -> None:
    for at in range(m.begin):
        state[at] = laden[at]
    for index in range(int(laden[COUNT])):
        g, into, n = gaussian(m, laden, index), gaussian(plain, state, index), m.own
        for at in range(MEAN + n):
            into[at] = g[at]
        for i in range(n):
            for j in range(n):
                into[MEAN + n * (1 + i) + j] = g[MEAN + m.size * (1 + i) + j]


@in_place()
def _look_back(m: Machine, plain: Machine, filtered: Floats, later: Floats) -> None:
    """Puts at the front of each `filtered` Gaussian its passengers' belief, given the hindsight of `later`.

    Its root is [A 0; B C], so the passengers are their mean, plus B A⁻¹ of the states' departure, plus C.
    """
    n, size, whitened, wide = m.own, m.size, m.wide, plain.wide
    for index in range(int(filtered[COUNT])):
        g, hindsight = gaussian(m, filtered, index), gaussian(plain, later, index)
        for i in range(n):
            row = MEAN + size * (1 + i)
            telling = g[row + i] > _DEPENDENT * math.sqrt(dot(g, row, g, row, n)) + 1e-14 * abs(g[MEAN + i])
            gap = shortest(hindsight[MEAN + i] - g[MEAN + i], m.states[PERIOD, i])
            for j in range(n + 1):
                rest = hindsight[MEAN + n * (1 + i) + j] if j < n else gap
                for k in range(i):
                    rest -= g[row + k] * whitened[k, j]
                whitened[i, j] = rest / g[row + i] if telling else 0.0
            whitened[i, n + 1] = not telling
        for i in range(n):
            row = MEAN + size * (1 + n + i)
            for j in range(n + 1):
                total = 0.0
                for k in range(n):
                    total += g[row + k] * whitened[k, j]
                wide[i, j if j < n else 2 * n] = total
            for j in range(n):
                wide[i, n + j] = g[row + j] * whitened[j, n + 1]
            g[MEAN + i] = g[MEAN + n + i] + wide[i, 2 * n]
        for i in range(n):
            for j in range(n):
                g[MEAN + n * (1 + i) + j] = g[MEAN + size * (1 + n + i) + n + j]
        widen(plain, g, 2 * n)
        g[LOG_WEIGHT] = hindsight[LOG_WEIGHT]


def _hand_back(m: Machine, plain: Machine, filtered: Floats, earlier: Floats) -> None:
    """Gives the Gaussians of `earlier` the hindsight that `_look_back` left with their heirs."""
    parents, heirs = earlier[m.begin :].reshape(-1, plain.length), filtered[m.begin :].reshape(-1, m.length)
    shares = heirs[:, m.length - m.keep :][:, : len(parents)]
    heir, parent = shares.nonzero()
    parts = np.ascontiguousarray(heirs[heir, : plain.length])
    if len(parts) > len(heirs):
        _tell_apart(plain, parts, parents[parent], shares[heir, parent], heir)
    _collect(plain, earlier, parts, parent.copy())


def _tell_apart(m: Machine, parts: Floats, parents: Floats, shares: Floats, heir: Indices) -> None:
    """Hindsight about a merged Gaussian may fit one of its parents better than another.

    Divided by their merged belief, it is a likelihood exp(h·u − uᵀΛu / 2), which each parent then takes.
    Kim's smoother (1994) leaves this out, and so finds a switch of mode late. A row is an heir and a parent.
    """
    n, firsts = m.own, np.flatnonzero(np.diff(heir, prepend=-1))
    turn, roots, seen = m.states[PERIOD], *(g[:, MEAN + n :].reshape(-1, n, n) for g in (parents, parts))

    def pooled(values: Floats) -> Floats:
        return np.asarray(np.add.reduceat((values.T * shares).T, firsts)[heir])

    gaps = parents[:, MEAN : MEAN + n] - parts[:, MEAN : MEAN + n]
    gaps = (gaps - turn * np.round(gaps / np.where(turn, turn, 1.0)))[..., None]
    apart = gaps - (centre := pooled(gaps))
    merged = pooled(roots @ roots.mT + apart @ apart.mT)
    # In u the merged belief is a standard normal, and hindsight has a diagonal covariance.
    sds = np.sqrt(merged.diagonal(axis1=1, axis2=2))[..., None] + NEGLIGIBLE
    sizes, axes = np.linalg.eigh(merged / sds / sds.mT)
    lengths = np.sqrt(np.where(sizes > 1e-13, sizes, np.inf))[:, None]
    whiten = (axes / lengths / sds).mT
    variances, turned = np.linalg.eigh((whiten @ seen) @ (whiten @ seen).mT)
    whiten, colour = turned.mT @ whiten, (axes * np.where(lengths < np.inf, lengths, 0) * sds) @ turned
    unused = np.square(whiten @ colour).sum(axis=2) < 0.5
    variances = np.where(unused, 1.0, variances.clip(1e-12))[..., None]
    precision = 1 / variances.clip(max=1) - 1
    b, D = whiten @ apart, whiten @ roots
    pull = (1 + precision) * (whiten @ -centre) - precision * b
    inverse = np.linalg.inv(np.linalg.cholesky(np.eye(n) + D.mT @ (precision * D)))
    narrowed = D @ inverse.mT
    shift = narrowed @ (narrowed.mT @ pull)
    scores = (b * (pull + precision * b / 2) + pull * shift / 2).sum(axis=(1, 2))
    scores += np.log(inverse.diagonal(axis1=1, axis2=2)).sum(axis=1) + np.log(shares)
    parts[:, LOG_WEIGHT] += scores - np.logaddexp.reduceat(scores, firsts)[heir]
    parts[:, MEAN : MEAN + n] += (gaps + colour @ shift)[..., 0]
    wide = np.concatenate([colour @ narrowed, colour * np.sqrt((variances - 1).clip(0)).mT], axis=2)
    parts[:, MEAN + n :] = np.asarray(np.linalg.qr(wide.mT, "r")).mT.reshape(len(parts), -1)


@in_place()
def _collect(m: Machine, state: Floats, parts: Floats, owners: Indices) -> None:
    """Makes each Gaussian the merger of the parts that it owns."""
    for index in range(int(state[COUNT])):
        gaussian(m, state, index)[LOG_WEIGHT] = -1e300
    for k in range(len(parts)):
        merge(m, gaussian(m, state, owners[k]), parts[k], parts[k, LOG_WEIGHT])
    for index in range(int(state[COUNT])):
        tame(m, gaussian(m, state, index))

"""Gibbs sampling: several chains from scattered starts, and the checks that they have mixed."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.networks.sampling.draws import (
    BATCHES,
    CHAINS,
    FEWEST_EFFECTIVE,
    Draws,
    UnreliableSamples,
    batch_frequencies,
)
from tracker.networks.sampling.program import CHILD, PARENT, SIZE
from tracker.networks.sampling.sweeps import sweep
from tracker.networks.sampling.weighting import CHUNK, PILOT, Sampler, normalise
from tracker.numerics.types import Floats

LARGEST_R_HAT = 1.05
LARGEST_GAP = 5
"""From importance sampling's estimate, in standard errors of the difference."""
BURN_IN = 0.1
"""Sweeps thrown away at the start of each chain, as a share of those kept."""
FEWEST_BURNT = 100


def gibbs(sampler: Sampler, samples: int) -> Draws:
    """Keeps `samples` sweeps in all, rounded up to fill the batches.

    Chains run over the findings' ancestors alone. The other nodes are drawn forward from each sweep, so
    that they cannot slow or trap a chain.
    """
    program, rng = sampler.program, sampler.rng
    arrays = program.nodes, program.edges, program.numbers
    active = np.zeros(len(program.rows), bool)
    active[[program.rows[name] for name in sampler.network.ancestry(sampler.findings.names())]] = True
    free = np.isnan(program.observed)
    rows, rest = np.flatnonzero(active & free), np.flatnonzero(~active)
    outgoing = np.flatnonzero(active[program.edges[:, CHILD]])
    outgoing = outgoing[np.argsort(program.edges[outgoing, PARENT], kind="stable")]
    spans = np.searchsorted(program.edges[outgoing, PARENT], np.arange(len(active) + 1))

    chunks = [(x.copy(), part) for x, part in sampler.chunks(PILOT, sampler.guide)]
    pilot = np.concatenate([x for x, _ in chunks], axis=1)
    weights, _, pilot_ess = normalise(np.concatenate([part for _, part in chunks]))
    length = BATCHES * math.ceil(samples / (CHAINS * BATCHES))
    burnt = max(FEWEST_BURNT, int(BURN_IN * length))
    watched = [name for name, row in program.rows.items() if active[row] and free[row]]
    columns = sampler.columns(list(dict.fromkeys([*watched, *sampler.variables])), CHAINS * length)
    kept, offered = 0, np.zeros((len(active), program.nodes[:, SIZE].max(initial=0)))
    for start in _starts(sampler, pilot, weights, pilot_ess):
        state = start[:, None].copy()
        for keep, sweeps in ((False, burnt), (True, length)):
            for done in range(0, sweeps, CHUNK):
                x = np.empty((len(active), min(CHUNK, sweeps - done)))
                sweep(*arrays, rows, outgoing, spans, state, x, offered, rng)
                if keep:
                    sampler.forward(rest, x, np.zeros(x.shape[1]))
                    span = slice(kept, kept := kept + x.shape[1])
                    for name, column in columns.items():
                        column[span] = x[program.rows[name]]

    sizes = {name: int(program.nodes[program.rows[name], SIZE]) for name in watched}
    scores = {name: _mixing(columns[name], sizes[name]) for name in watched}
    for name, (r_hat, ess) in scores.items():
        if r_hat > LARGEST_R_HAT or ess < FEWEST_EFFECTIVE:
            raise _unmixed(name, f"R-hat is {r_hat:.3g} and the effective sample size {ess:.0f}")
    r_hat = max((score[0] for score in scores.values()), default=1.0)
    ess = min([float(kept), *(score[1] for score in scores.values())])
    draws = Draws(columns, np.full(kept, 1 / kept), "gibbs", None, ess, r_hat)

    _compare(sampler, draws, {name: size for name, size in sizes.items() if size}, offered)
    return draws


def _compare(sampler: Sampler, draws: Draws, sizes: dict[str, int], offered: Floats) -> None:
    """Chains all trapped in the same region agree with each other, but not with independent draws."""
    columns, log_weights = sampler.collect(list(sizes), max(PILOT, len(draws.weights)), sampler.guide)
    weights, _, ess = normalise(log_weights)
    if ess < FEWEST_EFFECTIVE:
        return
    second = Draws(columns, weights, "importance", None, ess)
    for name, size in sizes.items():
        p, error = draws.frequencies(draws.columns[name], size)
        q, other = second.frequencies(columns[name], size)
        spread = np.sqrt(error**2 + np.maximum(other**2, p * (1 - p) / ess))
        if ((offered[sampler.program.rows[name], :size] == 0) & (q * ess > 2.5)).any():
            raise _unmixed(name, "one of its possible states was out of their reach")
        if (np.abs(p - q) > LARGEST_GAP * spread).any():
            raise _unmixed(name, "they disagree with independent draws")


def _starts(sampler: Sampler, pilot: Floats, weights: Floats, ess: float) -> list[Floats]:
    """States of positive probability: half from the posterior, and half from the prior where it gives any."""
    if not weights.any():
        raise UnreliableSamples("Gibbs sampling found no state to start from: the evidence may be impossible")
    x, log_weights = next(sampler.chunks(CHUNK, None))
    scattered = np.flatnonzero(log_weights > -np.inf)[: CHAINS // 2]
    if ess < FEWEST_EFFECTIVE and len(scattered) < CHAINS // 2:
        raise UnreliableSamples("Gibbs sampling found too few states to start from to tell whether it mixes")
    likely = sampler.rng.choice(len(weights), CHAINS - len(scattered), p=weights)
    return [*x[:, scattered].T, *pilot[:, likely].T]


def _mixing(column: NDArray[Any], size: int) -> tuple[float, float]:
    """The split R-hat and effective sample size of a number, or of a discrete variable's worst state."""
    if size:
        means = batch_frequencies(column, size)
        total = means.mean(axis=0) * (1 - means.mean(axis=0))
    else:
        means, total = column.reshape(CHAINS * BATCHES, -1, 1).mean(axis=1), column.var(keepdims=True)
    if not (varies := total > 0).any():
        return 1.0, math.inf
    means, total = means[:, varies], total[varies]
    between = means.reshape(2 * CHAINS, BATCHES // 2, -1).mean(axis=1).var(axis=0)
    share = float((between / total).max())
    r_hat = math.sqrt(1 / (1 - share)) if share < 1 - 1e-12 else math.inf
    return r_hat, float(len(means) / max((means.var(axis=0, ddof=1) / total).max(), 1e-300))


def _unmixed(name: str, symptom: str) -> UnreliableSamples:
    return UnreliableSamples(
        f"the Gibbs chains did not mix on {name}: {symptom}. Zeros in a table can trap a chain for good; "
        "use the method 'importance', or if there are none, draw more samples"
    )

"""Approximate inference by sampling. Every estimate comes with its standard error, or is refused."""

from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

from numpy.typing import NDArray

from tracker.errors import TrackerError, excerpt
from tracker.networks.dag import Dag
from tracker.networks.evidence import Findings
from tracker.networks.results import Marginals
from tracker.networks.sampling.draws import FEWEST_EFFECTIVE, Draws, UnreliableSamples
from tracker.networks.sampling.gibbs import gibbs
from tracker.networks.sampling.weighting import Sampler
from tracker.networks.summaries import certain

__all__ = ["Draws", "UnreliableSamples", "draw", "estimate", "weighted"]

MOST_BYTES = 1 << 30
SHORT_CHAINS = 6e7
"""Sweeps × arcs that `auto` tries first, since a large network's chains often need no more."""


def weighted(
    network: Dag, findings: Findings, variables: Sequence[str], method: str, samples: int, seed: int
) -> Draws:
    """Weighted draws of these variables from their posterior.

    The method `auto` means `importance`, and `gibbs` if its weights are degenerate.
    """
    if method == "prior" and findings.names():
        raise TrackerError("prior sampling takes no evidence; use the method 'rejection' or 'importance'")
    _check(network, list(variables), samples, FEWEST_EFFECTIVE, seed)
    sampler = Sampler(network, findings, variables, seed)

    def chains(sweeps: int = samples) -> Draws:
        # The findings' ancestors are kept too, for the chains and for the draws that check them.
        _check(
            network, [*variables, *[*network.ancestry(findings.names())] * 2], samples, FEWEST_EFFECTIVE, seed
        )
        return gibbs(sampler, sweeps)

    if method != "auto":
        return chains() if method == "gibbs" else sampler.draws(method, samples)
    try:
        return sampler.draws("importance" if findings.names() else "prior", samples)
    except UnreliableSamples as error:
        short = max(int(SHORT_CHAINS / (len(sampler.program.edges) + 1)), samples // 10)
        for sweeps in sorted({min(short, samples), samples}):
            with suppress(TrackerError):
                return chains(sweeps)
        raise error from None


def estimate(
    network: Dag, findings: Findings, variables: Sequence[str] | None, method: str, samples: int, seed: int
) -> Marginals:
    """The posterior of each variable, by default of all. `errors["standard_errors"]` has the same shape."""
    names = list(network.nodes) if variables is None else variables
    free = [name for name in names if name not in findings.hard and name not in findings.values]
    draws = weighted(network, findings, free, method, samples, seed)
    posteriors: dict[str, dict[str, Any]] = {}
    errors: dict[str, dict[str, Any]] = {}
    for name in names:
        states = network.nodes[name].states
        if name in findings.hard:
            posteriors[name] = {state: float(at == findings.hard[name]) for at, state in enumerate(states)}
            errors[name] = dict.fromkeys(states, 0.0)
        elif name in findings.values:
            posteriors[name], errors[name] = certain(findings.values[name]), certain(0.0)
        elif states:
            p, error = draws.frequencies(draws.columns[name], len(states))
            posteriors[name] = dict(zip(states, p.tolist(), strict=True))
            errors[name] = dict(zip(states, error.tolist(), strict=True))
        else:
            posteriors[name], errors[name] = draws.summary(draws.columns[name])
    report = {
        "standard_errors": errors,
        "log_evidence": draws.log_evidence_error,
        "samples": len(draws.weights),
        "ess": draws.ess,
        "r_hat": draws.r_hat,
    }
    return Marginals(posteriors, draws.method, draws.log_evidence, report)


def draw(network: Dag, n: int, seed: int = 0) -> dict[str, NDArray[Any]]:
    """`n` cases from the prior. For each variable, shape (n,): positions of states, or numbers."""
    names = list(network.nodes)
    _check(network, names, n, 1, seed)
    return Sampler(network, Findings(), names, seed).collect(names, n, None)[0]


def _check(network: Dag, kept: list[str], samples: object, fewest: int, seed: object) -> None:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise TrackerError(f"the seed must be a whole number, 0 or more, but is {excerpt(seed)}")
    most = MOST_BYTES // (48 + sum(1 if network.nodes[name].states else 8 for name in kept))
    if not isinstance(samples, Integral) or not fewest <= int(samples) <= most:
        raise TrackerError(
            f"samples must be a whole number from {fewest} to {most:,} here, but is {excerpt(samples)}"
        )

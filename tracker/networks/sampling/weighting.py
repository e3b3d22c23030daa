"""Independent samples: prior, rejection, likelihood weighting and importance sampling."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tracker.networks.dag import Dag
from tracker.networks.evidence import Findings
from tracker.networks.exact.factors import Factor
from tracker.networks.exact.ordering import quick_order
from tracker.networks.sampling.draws import FEWEST_EFFECTIVE, Draws, UnreliableSamples
from tracker.networks.sampling.factors import tabulate
from tracker.networks.sampling.forward import forward
from tracker.networks.sampling.program import compile_program
from tracker.networks.sampling.proposal import Proposal
from tracker.numerics.log_tables import log_sum
from tracker.numerics.types import Floats, Ints

CHUNK = 1024
PILOT = 2048
LIMITS = (1 << 10, 1 << 14, 1 << 18, 1 << 21)
"""The sizes of product tried for a proposal, until a pilot run is efficient enough."""
EFFICIENT = 0.5
ASTRAY = 14.0
"""A proposal stuck on one wrong explanation has even weights, but its log-evidence is this far below its own
upper bound, or another's estimate. By Markov's inequality, an estimate is seldom that far too high."""

Guide = tuple[Proposal, set[int]]
"""A proposal, and the rows that it draws."""


class Sampler:
    """Draws for one query."""

    def __init__(self, network: Dag, findings: Findings, variables: Sequence[str], seed: int) -> None:
        self.network, self.findings, self.variables = network, findings, variables
        self.program = compile_program(network, findings, variables)
        self.rng = np.random.default_rng(seed)

    def columns(self, names: Sequence[str], samples: int) -> dict[str, NDArray[Any]]:
        """Room for the draws, in the narrowest type that holds them."""
        sizes = {name: len(self.network.nodes[name].states) for name in names}
        return {
            name: np.empty(samples, np.min_scalar_type(size) if size else float)
            for name, size in sizes.items()
        }

    def forward(self, rows: Ints, x: Floats, log_weights: Floats, reject: bool = False) -> None:
        """Draws these rows of `x`, each after its parents, and adds their findings to the log-weights."""
        arrays = self.program.nodes, self.program.edges, self.program.numbers, self.program.observed
        forward(*arrays, rows, reject, x, log_weights, self.rng)

    def chunks(
        self, samples: int, guide: Guide | None, reject: bool = False
    ) -> Iterator[tuple[Floats, Floats]]:
        """Samples, shape (nodes, some), which the next chunk overwrites, and their log-weights."""
        program = self.program
        proposal, covered = guide or (None, set())
        count = len(program.rows)
        rows = np.array([row for row in range(count) if row not in covered], np.int64)
        seen = np.flatnonzero(~np.isnan(program.observed))
        x = np.empty((len(proposal.sizes) if proposal else count, 0))
        for start in range(0, samples, CHUNK):
            log_weights = np.zeros(min(CHUNK, samples - start))
            if x.shape[1] != len(log_weights):
                x = np.empty((len(x), len(log_weights)))
            x[seen] = program.observed[seen, None]
            if proposal:
                proposal.fill(x, log_weights, self.rng)
            self.forward(rows, x, log_weights, reject)
            yield x[:count], log_weights

    @cached_property
    def guide(self) -> Guide | None:
        """The best proposal worth building, or None if the prior does better.

        Pilot draws are thrown away, so choosing by them adds no bias.
        """
        factors = tabulate(self.network, self.findings, self.program)
        order = cast("list[int]", quick_order([Factor(*table) for table in factors.tables]))
        best: tuple[float, Guide | None] = 0.0, None
        highest = -math.inf
        for limit in LIMITS:
            guide = (proposal := Proposal(factors, order, limit)), factors.covered
            if proposal.log_bound == -math.inf:
                raise self.findings.impossible()
            if proposal.exact:
                return guide
            if limit == LIMITS[0]:
                highest = normalise(self._log_weights(PILOT, None))[1]
            weights, log_evidence, ess = normalise(log_weights := self._log_weights(PILOT, guide))
            loose = proposal.log_bound - log_evidence > ASTRAY
            alike = np.bincount(np.unique(log_weights.round(6), return_inverse=True)[1], weights).max() > 0.9
            if log_evidence < highest - ASTRAY or (loose and alike):
                continue
            # A small pilot flatters a poor proposal, so a larger one may seem somewhat worse.
            if ess >= best[0] / 2 or log_evidence > highest + ASTRAY:
                best = ess, guide
            highest = max(highest, log_evidence)
            if ess >= EFFICIENT * PILOT and not loose:
                break
        return best[1]

    def collect(
        self, names: Sequence[str], samples: int, guide: Guide | None, reject: bool = False
    ) -> tuple[dict[str, NDArray[Any]], Floats]:
        """The draws of these variables, and their log-weights."""
        columns, log_weights, start = self.columns(names, samples), np.empty(samples), 0
        for x, part in self.chunks(samples, guide, reject):
            span = slice(start, start := start + len(part))
            log_weights[span] = part
            for name, column in columns.items():
                column[span] = x[self.program.rows[name]]
        return columns, log_weights

    def draws(self, method: str, samples: int) -> Draws:
        """Raises UnreliableSamples if the weights are too uneven to estimate an error from."""
        guide = self.guide if method == "importance" else None
        columns, log_weights = self.collect(self.variables, samples, guide, method == "rejection")
        log_bound = float(self.program.log_bound.sum())
        if method == "rejection":
            # Soft and continuous findings accept a sample in proportion to their likelihood.
            accepted = self.rng.random(samples) < np.exp(log_weights - log_bound)
            log_weights = np.where(accepted, log_bound, -np.inf)
        weights, log_evidence, ess = normalise(log_weights)
        advice = "draw more samples" + ("" if method == "importance" else ", or use the method 'importance'")
        if ess < FEWEST_EFFECTIVE - 1e-6:
            if ess == 0:
                _ = self.guide  # Raises if it can prove the evidence impossible.
            raise UnreliableSamples(
                f"{method} sampling left an effective sample size of {ess:.0f} from {samples} samples, and a "
                f"trustworthy error needs {FEWEST_EFFECTIVE}: the evidence is too unlikely; {advice}"
            )
        draws = Draws(columns, weights, method, log_evidence, ess)
        # Even weights can hide a rare cause that was never drawn, unless no one draw could have mattered.
        could_matter = log_bound - log_evidence > math.log(samples / FEWEST_EFFECTIVE)
        if method == "likelihood_weighting" and could_matter:
            _, second, second_ess = normalise(self._log_weights(PILOT, self.guide))
            variance = 1 / ess - 1 / samples + 1 / max(second_ess, 1) - 1 / PILOT
            if second - log_evidence > 5 * math.sqrt(max(variance, 0)) + 1 / ess:
                raise UnreliableSamples(
                    f"likelihood weighting missed a rare explanation of the evidence, which holds about "
                    f"{-math.expm1(log_evidence - second):.1%} of the posterior; {advice}"
                )
        return draws

    def _log_weights(self, samples: int, guide: Guide | None) -> Floats:
        return np.concatenate([part for _, part in self.chunks(samples, guide)])


def normalise(log_weights: Floats) -> tuple[Floats, float, float]:
    """Weights that sum to 1, the logarithm of the mean weight, and the effective sample size."""
    total = float(log_sum(log_weights))
    if not math.isfinite(total):
        return np.zeros(len(log_weights)), -math.inf, 0.0
    weights = np.exp(log_weights - total)
    weights /= weights.sum()  # Beside huge logarithms, the total itself is coarsely rounded.
    return weights, total - math.log(len(weights)), float(1 / (weights @ weights))

"""A cluster's posterior for each combination of the discrete variables in its scope.

Each variable is held as mean + loadings @ e, with e independent standard normals. Conditioning in this
square-root form cannot make a variance negative. A regression node is held as its score.
"""

import math
from typing import Any

import numpy as np
from scipy.special import ndtr

from tracker.networks.dag import Dag
from tracker.networks.evidence import Findings
from tracker.networks.hybrid.clusters import POINTS, ContinuousCluster, hidden_parents
from tracker.networks.nodes import Gaussian, Regression
from tracker.networks.summaries import mixture
from tracker.numerics import gaussian
from tracker.numerics.log_tables import log, log_sum
from tracker.numerics.types import Floats


class ClusterPosterior:
    """A conditional Gaussian for each combination, bent by any switches and then found by quadrature."""

    def __init__(self, network: Dag, findings: Findings, cluster: ContinuousCluster) -> None:
        self.network, self.cluster = network, cluster
        self.shape = network.shape(cluster.scope)
        count, size = math.prod(self.shape), len(cluster.members)
        combinations = np.indices(self.shape).reshape(len(self.shape), count)
        states: dict[str, Any] = dict(zip(cluster.scope, combinations, strict=True))
        states.update(findings.hard)
        self._at = {name: at for at, name in enumerate(cluster.members)}
        self._means, self._loadings = np.zeros((count, size)), np.zeros((count, size, size))
        self.log_likelihood = np.zeros(count)
        """Of the observed numbers and the switches' states, for each combination."""
        for at, name in enumerate(cluster.members):
            self._add(at, name, states, findings)
            if name in findings.values:
                self._observe(at, findings.values[name])

        # The switches depend on e along one direction. Its coordinate z is not normal, so it gets a grid.
        self._direction = np.zeros((count, size))
        self._z, self._spacing, self._mass = np.zeros((count, 1)), np.zeros((count, 1)), np.ones((count, 1))
        if cluster.switches:
            self._integrate(states, findings)

    def posterior(self, name: str, probabilities: Floats) -> dict[str, Any]:
        """Of one member, given the posterior of the combinations."""
        node, (weights, means, sds, smoothed) = self.network.nodes[name], self._parts(name, probabilities)
        if not isinstance(node, Regression):
            return mixture(weights, means, sds, np.maximum(smoothed, 1e-150))
        scales, shares = (np.ones(1), np.ones(1)) if node.link == "probit" else _logistic_scales()
        p = np.zeros(2)
        for scale, share in zip(scales, shares, strict=True):
            score = means / np.maximum(np.hypot(scale, sds), smoothed)
            p += share * np.array([weights @ ndtr(-score), weights @ ndtr(score)])
        return dict(zip(node.states, (p / p.sum()).tolist(), strict=True))

    def between(self, name: str, probabilities: Floats, low: float, high: float) -> float:
        """P(low < member < high), given the posterior of the combinations. A bound may be infinite."""
        weights, means, _, smoothed = self._parts(name, probabilities)
        a, b = ((bound - means) / np.maximum(smoothed, 1e-150) for bound in (low, high))
        # Mirrored into the lower tail, where a small probability is not lost in 1 − p.
        return max(float(weights @ np.where(a > -b, ndtr(-a) - ndtr(-b), ndtr(b) - ndtr(a))), 5e-324)

    def _parts(self, name: str, probabilities: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """A member's normals: their weights, means, sds, and sds for a distribution function."""
        loadings = self._loadings[:, self._at[name]]
        along = (loadings * self._direction).sum(axis=1, keepdims=True)
        weights = probabilities.reshape(-1, 1) * self._mass
        held = weights > 0
        means = (self._means[:, self._at[name], None] + along * self._z)[held]
        across = np.linalg.norm(loadings - along * self._direction, axis=1, keepdims=True)
        sds = np.broadcast_to(across, held.shape)[held]
        # A point of the grid stands for its cell. Spread over it, the distribution function has no steps.
        return weights[held], means, sds, np.maximum(sds, (0.55 * np.abs(along) * self._spacing)[held])

    def _add(self, at: int, name: str, states: dict[str, Any], findings: Findings) -> None:
        node, means, loadings = self.network.nodes[name], self._means, self._loadings
        continuous = [parent for parent in node.parents if not self.network.nodes[parent].states]
        if isinstance(node, Gaussian):
            index = tuple(states[parent] for parent in node.parents if parent in states)
            means[:, at], loadings[:, at, at] = node.intercept[index], node.sd[index]
            slopes = node.slopes[index]
        else:
            assert isinstance(node, Regression)
            terms = dict(zip(node.parents, node.terms, strict=True))
            means[:, at] = node.intercept + sum(terms[key][states[key]] for key in terms if key in states)
            slopes = np.array([terms[parent][0] for parent in continuous])
        for k, parent in enumerate(continuous):
            if parent in findings.values:
                means[:, at] += slopes[..., k] * findings.values[parent]
            else:
                means[:, at] += slopes[..., k] * means[:, self._at[parent]]
                loadings[:, at] += slopes[..., k, None] * loadings[:, self._at[parent]]

    def _observe(self, at: int, value: float) -> None:
        sd = np.linalg.norm(self._loadings[:, at], axis=1)
        unit = self._loadings[:, at] / sd[:, None]
        score = (value - self._means[:, at]) / sd
        gain = np.einsum("cij,cj->ci", self._loadings, unit)
        with np.errstate(over="ignore"):
            self.log_likelihood += gaussian.log_density(score, sd)
        self._means += gain * score[:, None]
        self._loadings -= gain[:, :, None] * unit[:, None, :]

    def _integrate(self, states: dict[str, Any], findings: Findings) -> None:
        nodes = [self.network.nodes[name] for name in self.cluster.switches]
        driver = nodes[0].name if len(nodes) == 1 else hidden_parents(self.network, findings, nodes[0])[0]
        row = self._loadings[:, self._at[driver]]
        self._direction = row / np.maximum(np.linalg.norm(row, axis=1, keepdims=True), 1e-300)
        links = []
        for node in nodes:
            assert isinstance(node, Regression)
            sign, at = 2.0 * np.reshape(states[node.name], (-1, 1)) - 1, self._at[node.name]
            slope = (self._loadings[:, at] * self._direction).sum(axis=1, keepdims=True)
            links.append((node.log_link, sign * self._means[:, at, None], sign * slope))

        def log_density(z: Floats) -> Floats:
            return np.asarray(sum(link(a + b * z) for link, a, b in links) + gaussian.log_density(z, 1.0))

        # The density is log-concave, so zooming in on its top cannot lose a second peak.
        high = np.sqrt(60 - 2 * log_density(self._z))
        low = -high
        for _ in range(8):
            z = low + (high - low) * np.linspace(0, 1, 65)
            density = log_density(z)
            inside = density >= density.max(axis=1, keepdims=True) - 25
            step = (high - low) / 64
            low = np.where(inside, z, np.inf).min(axis=1, keepdims=True) - step
            high = np.where(inside, z, -np.inf).max(axis=1, keepdims=True) + step
        borders = [low + (high - low) * np.linspace(0, 1, POINTS // 2)]
        # A steep link gets cells of its own, where it turns.
        for _, a, b in sorted(links, key=lambda link: -np.abs(link[2]).max())[:32]:
            turning = (np.linspace(-20, 20, 161) - a) / np.where(np.abs(b) < 1e-100, 1.0, b)
            borders.append(np.clip(turning, low, high))
        edges = np.sort(np.concatenate(borders, axis=1), axis=1)
        width = np.diff(edges, axis=1)
        gauss_legendre = 0.5 + np.array([-0.5, 0.5]) / math.sqrt(3)
        self._z = np.concatenate([edges[:, :-1] + width * point for point in gauss_legendre], axis=1)
        self._spacing = np.tile(width, 2)
        log_mass = log_density(self._z) + log(self._spacing / 2)
        total = log_sum(log_mass, axis=1)[:, None]
        self._mass = np.exp(log_mass - total)
        self.log_likelihood += total[:, 0]


def _logistic_scales() -> tuple[Floats, Floats]:
    """The logistic distribution as a mixture of normals: their sds, and their shares.

    Half the sd has Kolmogorov's distribution (Andrews and Mallows, 1974).
    """
    half, j = np.geomspace(0.2, 4.5, 32), np.arange(1, 41)[:, None]
    shares = half**2 * ((-1.0) ** (j - 1) * j**2 * np.exp(-2 * (j * half) ** 2)).sum(axis=0)
    return 2 * half, shares / shares.sum()

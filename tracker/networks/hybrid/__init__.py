"""Exact answers for networks with continuous variables.

The continuous variables are integrated out cluster by cluster. What a cluster says about its discrete
neighbours becomes an observed child of them, and the discrete network that remains is solved as any other.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tracker.networks.evidence import Findings, ImpossibleEvidence
from tracker.networks.hybrid.clusters import LARGEST, Cluster, find_clusters
from tracker.networks.network import Network
from tracker.networks.nodes import Floats, Node, Regression, Table
from tracker.networks.results import Marginals
from tracker.networks.summaries import certain

if TYPE_CHECKING:
    from tracker.networks.hybrid.mixture import Mixture

__all__ = ["LARGEST", "Reduction", "cost", "reduce", "solve"]


@dataclass(frozen=True)
class Reduction:
    """A discrete network and evidence that give the discrete variables the same posterior."""

    network: Network
    evidence: dict[str, Any]
    log_scale: float
    """Add it to this network's log-evidence to get the original's."""
    mixtures: list["Mixture"]
    method: str


def cost(
    network: Network, findings: Findings, variables: Collection[str], keep: Collection[str] = ()
) -> float:
    """The numbers in the largest array needed for these variables together. Past LARGEST, sample instead."""
    return max((cluster.cost for cluster in find_clusters(network, findings, variables, keep)), default=0.0)


def solve(network: Network, findings: Findings, variables: Sequence[str] | None) -> Marginals | None:
    """The posterior of each variable, by default of all; None if they can only be sampled."""
    names = list(network.nodes if variables is None else variables)
    groups = _groups(network, findings, names) if cost(network, findings, ()) <= LARGEST else None
    if groups is None:
        return None
    posteriors = {name: certain(value) for name, value in findings.values.items()}
    log_evidence, methods = 0.0, set()
    for group in groups:
        reduction = reduce(network, findings, group)
        discrete, evidence = reduction.network, reduction.evidence
        scopes = [name for mixture in reduction.mixtures for name in mixture.cluster.scope]
        try:
            answer = discrete.query(evidence, [name for name in [*group, *scopes] if name in discrete.nodes])
        except ImpossibleEvidence:
            raise findings.impossible() from None
        if answer.errors is not None or answer.log_evidence is None:
            return None
        posteriors.update({name: answer[name] for name in group if name in discrete.nodes})
        waiting = set(group) - posteriors.keys()
        for mixture in reduction.mixtures:
            if wanted := waiting.intersection(mixture.cluster.members):
                if (probabilities := _combinations(reduction, answer, mixture.cluster)) is None:
                    return None
                posteriors.update({name: mixture.posterior(name, probabilities) for name in wanted})
        log_evidence = answer.log_evidence + reduction.log_scale
        methods.add(reduction.method)
    return Marginals({name: posteriors[name] for name in names}, max(methods), log_evidence)


def reduce(
    network: Network, findings: Findings, variables: Collection[str], keep: Collection[str] = ()
) -> Reduction:
    """Integrates out the continuous variables. Check `cost` first. Discrete variables in `keep` all remain."""
    from tracker.networks.hybrid.mixture import Mixture

    relevant = network.ancestry([*variables, *findings.names()])
    clusters = find_clusters(network, findings, variables, keep)
    absorbed = {name for cluster in clusters for name in cluster.members}
    nodes = [
        _given_numbers(node, findings)
        for name, node in network.nodes.items()
        if name in relevant and name not in absorbed
    ]
    evidence: dict[str, Any] = {name: network.nodes[name].states[at] for name, at in findings.hard.items()}
    for name, likelihood in findings.soft.items():
        evidence[name] = {
            "likelihood": dict(zip(network.nodes[name].states, likelihood.tolist(), strict=True))
        }
    # The added names are longer than any in the network, so they cannot clash.
    prefix = "cluster".ljust(max(map(len, network.nodes)), "_")
    nodes.append(Table(f"{prefix}_", ("one", "other"), (), np.array([1.0, 0.0])))
    mixtures, log_scale = [Mixture(network, findings, cluster) for cluster in clusters], 0.0
    for number, mixture in enumerate(mixtures):
        cluster, top = mixture.cluster, float(mixture.log_likelihood.max())
        if not math.isfinite(top):
            raise findings.impossible()
        # The cluster's table holds each switch's distribution, so the switch itself is left uniform.
        nodes += [Table(name, network.nodes[name].states, (), np.full(2, 0.5)) for name in cluster.switches]
        log_scale += top + len(cluster.switches) * math.log(2)
        if mixture.log_likelihood.min() < top:
            seen = np.exp(mixture.log_likelihood - top).reshape(mixture.shape)
            table = np.stack([seen, 1 - seen], axis=-1)
            nodes.append(Table(f"{prefix}{number}", ("seen", "unseen"), tuple(cluster.scope), table))
            evidence[nodes[-1].name] = "seen"
    curved = any(network.nodes[name].states for name in absorbed)
    method = "quadrature" if curved else "conditional_gaussian"
    return Reduction(Network(nodes), evidence, log_scale, mixtures, method)


def _groups(network: Network, findings: Findings, names: list[str]) -> list[list[str]] | None:
    """Splits a query in parts that are each affordable: fewer variables have fewer discrete ancestors."""
    if cost(network, findings, names) <= LARGEST:
        return [names]
    if len(names) <= 1:
        return None
    first = _groups(network, findings, names[len(names) // 2 :])
    second = first and _groups(network, findings, names[: len(names) // 2])
    return first + second if first and second else None


def _combinations(reduction: Reduction, answer: Marginals, cluster: Cluster) -> Floats | None:
    """The joint posterior of a cluster's scope, unless it had to be sampled."""
    if len(cluster.scope) <= 1:
        return np.array([*answer[cluster.scope[0]].values()] if cluster.scope else [1.0])
    joint = reduction.network.joint(cluster.scope, reduction.evidence)
    return joint.probabilities if joint.standard_errors is None else None


def _given_numbers(node: Node, findings: Findings) -> Node:
    """Moves a regression's observed continuous parents into its intercept."""
    if not isinstance(node, Regression):
        return node
    terms = dict(zip(node.parents, node.terms, strict=True))
    known = sum(
        terms.pop(name)[0] * findings.values[name] for name in node.parents if name in findings.values
    )
    return replace(node, parents=tuple(terms), terms=tuple(terms.values()), intercept=node.intercept + known)

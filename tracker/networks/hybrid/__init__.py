"""Exact answers for networks with continuous variables.

The continuous variables are integrated out cluster by cluster. What a cluster says about its discrete
neighbours becomes an observed child of them, and the discrete network that remains is solved as any other.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tracker.networks.dag import Dag
from tracker.networks.evidence import Findings, ImpossibleEvidence
from tracker.networks.exact.factors import TooDense
from tracker.networks.exact.solver import ExactSolver
from tracker.networks.hybrid.clusters import LARGEST, find_clusters
from tracker.networks.hybrid.mixture import ClusterPosterior
from tracker.networks.nodes import Regression, Table
from tracker.networks.results import Joint, Marginals, MixtureMarginals
from tracker.networks.summaries import certain

LOG_RANGE = 600
"""A table cannot hold likelihoods further apart than this, so wider ones are shared among several."""
MOST_SHARES = 256


@dataclass(frozen=True)
class Reduction:
    """A discrete network and evidence that give the discrete variables the same posterior."""

    network: Dag
    findings: Findings
    log_scale: float
    """Add it to this network's log-evidence to get the original's."""
    mixtures: list[ClusterPosterior]
    method: str


def _cost(network: Dag, findings: Findings, variables: Collection[str], keep: Collection[str] = ()) -> float:
    """The numbers in the largest array needed for these variables together. Past LARGEST, sample instead."""
    return max((cluster.cost for cluster in find_clusters(network, findings, variables, keep)), default=0.0)


def solve(network: Dag, findings: Findings, variables: Sequence[str]) -> Marginals:
    """The posterior of each variable. Raises TooDense if they can only be sampled."""
    _afford(_cost(network, findings, ()))
    posteriors = {name: certain(value) for name, value in findings.values.items()}
    log_evidence, methods = 0.0, set()
    between: dict[str, Callable[[float, float], float]] = {}
    for group in _groups(network, findings, list(variables)):
        reduction = _reduce(network, findings, group)
        discrete, exact = reduction.network.nodes, ExactSolver(reduction.network)
        scopes = [name for mixture in reduction.mixtures for name in mixture.cluster.scope]
        names = [name for name in dict.fromkeys([*group, *scopes]) if name in discrete]
        try:
            answer = exact.marginals(reduction.findings, names, "auto")
        except ImpossibleEvidence:
            raise findings.impossible() from None
        posteriors.update({name: answer[name] for name in group if name in discrete})
        waiting = set(group) - posteriors.keys()
        for mixture in reduction.mixtures:
            if wanted := waiting.intersection(mixture.cluster.members):
                if len(scope := mixture.cluster.scope) > 1:
                    p = exact.joint(reduction.findings, scope, "auto")
                else:
                    p = np.array([*answer[scope[0]].values()] if scope else [1.0])
                posteriors.update({name: mixture.posterior(name, p) for name in wanted})
                continuous = (name for name in wanted if not network.nodes[name].states)
                between.update({name: partial(mixture.between, name, p) for name in continuous})
        assert answer.log_evidence is not None
        log_evidence = answer.log_evidence + reduction.log_scale
        methods.add(reduction.method)
    result = MixtureMarginals({name: posteriors[name] for name in variables}, max(methods), log_evidence)
    result.between = between
    return result


def joint(network: Dag, findings: Findings, variables: Sequence[str]) -> Joint:
    """The posterior of discrete variables together. Raises TooDense if it can only be sampled."""
    _afford(_cost(network, findings, variables, variables))
    reduction = _reduce(network, findings, variables, variables)
    try:
        table = ExactSolver(reduction.network).joint(reduction.findings, variables, "auto")
    except ImpossibleEvidence:
        raise findings.impossible() from None
    states = tuple(network.nodes[name].states for name in variables)
    return Joint(tuple(variables), states, table, reduction.method)


def _reduce(
    network: Dag, findings: Findings, variables: Collection[str], keep: Collection[str] = ()
) -> Reduction:
    """Integrates out the continuous variables. Discrete variables in `keep` all remain."""
    relevant = network.ancestry([*variables, *findings.names()])
    clusters = find_clusters(network, findings, variables, keep)
    absorbed = {name for cluster in clusters for name in cluster.members}
    nodes = [
        node.given({}, findings.values) if isinstance(node, Regression) else node
        for name, node in network.nodes.items()
        if name in relevant and name not in absorbed
    ]
    hard = dict(findings.hard)
    # The added names are longer than any in the network, so they cannot clash.
    prefix = "cluster".ljust(max(map(len, network.nodes)), "_")
    # A network needs a variable, and there may be no discrete one.
    nodes.append(Table(f"{prefix}_", ("one", "other"), (), np.array([1.0, 0.0])))
    mixtures, log_scale = [ClusterPosterior(network, findings, cluster) for cluster in clusters], 0.0
    for number, mixture in enumerate(mixtures):
        cluster, top = mixture.cluster, float(mixture.log_likelihood.max())
        if not math.isfinite(top):
            raise findings.impossible()
        # The cluster's table holds each switch's distribution, so the switch itself is left uniform.
        nodes += [Table(name, network.nodes[name].states, (), np.full(2, 0.5)) for name in cluster.switches]
        log_scale += top + len(cluster.switches) * math.log(2)
        gaps = top - mixture.log_likelihood.reshape(mixture.shape)
        shares = math.ceil(min(gaps.max() / LOG_RANGE, MOST_SHARES, LARGEST / gaps.size))
        for share in range(shares):
            name, seen = f"{prefix}{number}.{share}", np.exp(-gaps / shares)
            nodes.append(
                Table(name, ("seen", "unseen"), tuple(cluster.scope), np.stack([seen, 1 - seen], -1))
            )
            hard[name] = 0
    curved = any(network.nodes[name].states for name in absorbed)
    method = "quadrature" if curved else "conditional_gaussian"
    return Reduction(Dag(nodes), Findings(hard, findings.soft), log_scale, mixtures, method)


def _groups(network: Dag, findings: Findings, names: list[str]) -> list[list[str]]:
    """Splits a query in parts that are each affordable: fewer variables have fewer discrete ancestors."""
    size = _cost(network, findings, names)
    if size <= LARGEST or len(names) <= 1:
        _afford(size)
        return [names]
    half = len(names) // 2
    return _groups(network, findings, names[half:]) + _groups(network, findings, names[:half])


def _afford(size: float) -> None:
    if size > LARGEST:
        raise TooDense(
            "its continuous variables depend on too many discrete ones, "
            "or probit and logit nodes bear on them from several directions"
        )

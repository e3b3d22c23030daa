"""Preposterior analysis: what each possible finding on a node would say about other variables."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracker.errors import TrackerError
from tracker.networks.evidence import Evidence, ImpossibleEvidence
from tracker.networks.network import Network
from tracker.networks.results import Marginals
from tracker.numerics.types import Floats

MAX_QUERIES = 2_000
"""Network queries in one analysis."""
GRID = np.linspace(-8, 8, 161)
"""Readings of a continuous input, in standard deviations from its mean."""


def predict_nodes(
    network: Network, evidence: Evidence, variables: Sequence[str], nodes: Mapping[str, str], **how: Any
) -> dict[str, dict[str, Floats] | str]:
    """By candidate and variable, P(reading, state | evidence) as (readings, states), or else why not.

    `nodes` maps each candidate to the node that it observes; those already known are left out. `how` is
    passed to each query.
    """
    for name in variables:
        if not network.node(name).states:
            raise TrackerError(f"{name} is continuous, and a network ranks readings only about states")
    if not variables:
        raise TrackerError("ranking what to measure next needs a variable to learn about, or utilities")
    found = network.findings(evidence)
    known = {*found.hard, *found.values, *(n for n, w in found.soft.items() if np.count_nonzero(w) == 1)}
    nodes = {name: node for name, node in nodes.items() if network.node(node).name not in known}
    if (queries := sum(len(network.nodes[node].states or GRID) for node in nodes.values())) > MAX_QUERIES:
        raise TrackerError(
            f"ranking {len(nodes):,} inputs takes {queries:,} queries, and the limit is {MAX_QUERIES:,}; "
            "list fewer inputs"
        )
    asked = list(dict.fromkeys(variables))
    now = network.query(evidence, [*asked, *nodes.values()], **how)
    return {name: _joints(network, evidence, asked, node, now, how) for name, node in nodes.items()}


def _joints(
    network: Network,
    evidence: Evidence,
    asked: Sequence[str],
    node: str,
    now: Marginals,
    how: Mapping[str, Any],
) -> dict[str, Floats] | str:
    states, belief = network.nodes[node].states, now[node]
    readings: Any = [s for s in states if belief[s] > 0] if states else belief["mean"] + belief["sd"] * GRID
    weights, answers = [], []
    for reading in readings:
        try:
            answer = network.query({**evidence, node: reading}, asked, **how)
        except ImpossibleEvidence:
            continue
        if states:
            weights.append(belief[reading])
        elif answer.log_evidence is None or now.log_evidence is None:
            return f"the method {answer.method} gives no density for a continuous reading"
        else:
            weights.append(math.exp(answer.log_evidence - now.log_evidence) * (readings[1] - readings[0]))
        answers.append(answer)
    if abs(sum(weights) - 1) > 0.02:
        return "its distribution is too uneven to integrate"
    shares = np.array(weights)[:, None] / sum(weights)
    return {name: shares * np.array([list(answer[name].values()) for answer in answers]) for name in asked}

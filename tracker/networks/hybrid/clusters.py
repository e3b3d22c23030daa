"""Groups the continuous variables of a query into clusters that interact only through discrete ones."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from tracker.networks.dag import Dag
from tracker.networks.evidence import Findings
from tracker.networks.nodes import Node

LARGEST = 1 << 22
"""The most numbers in one array of a cluster."""
POINTS = 1 << 13
"""About how many points one quadrature takes."""


@dataclass(frozen=True)
class ContinuousCluster:
    """Continuous variables that are linked through unobserved ones, and so are integrated out together."""

    members: list[str]
    """Gaussian nodes, and regression nodes with an unobserved continuous parent, in topological order."""
    switches: list[str]
    """The regression nodes among them whose state the discrete network needs. They bend the posterior."""
    scope: list[str]
    """The unobserved discrete variables that the cluster depends on, switches included."""
    cost: float
    """The numbers in its largest array; infinite if the switches need a quadrature in several dimensions."""


def hidden_parents(network: Dag, findings: Findings, node: Node) -> list[str]:
    """Those that are continuous and unobserved."""
    return [name for name in node.parents if not network.nodes[name].states and name not in findings.values]


def find_clusters(
    network: Dag, findings: Findings, variables: Collection[str], keep: Collection[str] = ()
) -> list[ContinuousCluster]:
    """For these variables and findings. A regression node in `keep` is always a switch."""
    relevant = network.ancestry([*variables, *findings.names()])
    needed = {
        *keep,
        *findings.names(),
        *(parent for name in relevant for parent in network.nodes[name].parents),
    }
    leader: dict[str, str] = {}

    def find(name: str) -> str:
        while leader[name] != name:
            leader[name] = leader[leader[name]]
            name = leader[name]
        return name

    for name in filter(relevant.__contains__, network.order):
        hidden = hidden_parents(network, findings, network.nodes[name])
        if hidden or not network.nodes[name].states:
            leader[name] = name
            for parent in hidden:
                leader[find(parent)] = name
    groups: dict[str, list[str]] = {}
    for name in leader:
        groups.setdefault(find(name), []).append(name)

    clusters = []
    for members in groups.values():
        nodes = [network.nodes[name] for name in members]
        switches = [node for node in nodes if node.states and node.name in needed]
        near = [*(parent for node in nodes for parent in node.parents), *(node.name for node in switches)]
        scope = [
            name for name in dict.fromkeys(near) if network.nodes[name].states and name not in findings.hard
        ]
        combinations = math.prod(network.shape(scope))
        size = combinations * max(len(members) ** 2, 4 * POINTS if switches else 0)
        drivers = {parent for node in switches for parent in hidden_parents(network, findings, node)}
        cost = math.inf if (len(switches) > 1 and len(drivers) > 1) or size > 1e300 else float(size)
        clusters.append(ContinuousCluster(members, [node.name for node in switches], scope, cost))
    return clusters

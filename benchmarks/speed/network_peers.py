"""Our networks as pyAgrum and pgmpy hold them, and findings to ask about."""

import logging
import math
import os
import random
import warnings

import pyagrum as gum

import tracker
from benchmarks.speed.measure import public
from tracker.networks.sampling import draw

os.environ["HF_HUB_OFFLINE"] = "1"
THREADS = sorted({1, os.cpu_count() or 1})
"""pyAgrum is timed with each, since more threads slow it down on small jobs."""


def load(data, name):
    folder = public(data, "networks")
    return tracker.load_network(min(folder.glob(f"{name}.bif*"), key=lambda path: len(path.name)))


def arcs_of(network):
    return [(parent, name) for name, node in network.nodes.items() for parent in node.parents]


def in_pyagrum(network):
    """Built from the tables, since pyAgrum's reader refuses some files and rounds to single precision."""
    model = gum.BayesNet()
    for name, node in network.nodes.items():
        model.add(gum.LabelizedVariable(name, "", list(node.states)))
    for name, node in network.nodes.items():
        for parent in reversed(node.parents):
            model.addArc(parent, name)
        model.cpt(name).fillWith(node.probabilities.ravel().tolist())
    return model


def in_pgmpy(network):
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    model = DiscreteBayesianNetwork(arcs_of(network))
    model.add_nodes_from(network.nodes)
    for name, node in network.nodes.items():
        *sizes, size = node.probabilities.shape
        states = {member: list(network.nodes[member].states) for member in (name, *node.parents)}
        rows = node.probabilities.reshape(-1, size).T
        model.add_cpds(TabularCPD(name, size, rows, list(node.parents) or None, sizes or None, states))
    return model


def findings(network, cases, count=None, *, same_leaves=False):
    """For each case drawn from the network, the states of some leaves: by default a random half."""
    leaves = [name for name, children in network.children.items() if not children]
    drawn, rng = draw(network, cases, 0), random.Random(0)
    chosen = [rng.sample(leaves, count or math.ceil(len(leaves) / 2)) for _ in range(cases)]
    return [
        {leaf: network.nodes[leaf].states[drawn[leaf][case]] for leaf in chosen[0 if same_leaves else case]}
        for case in range(cases)
    ]


def fastest(names, times):
    """The name and time of the quickest peer."""
    return min(zip(names, times, strict=True), key=lambda peer: peer[1])

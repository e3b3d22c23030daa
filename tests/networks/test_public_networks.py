"""Published networks give pyAgrum's answers, with evidence on half of their leaves."""

import math

import numpy as np
import pyagrum as gum
import pytest

import tracker
from tracker.networks import sampling

FILES = ["asia.bif", "child.bif", "alarm.bif", "hepar2.bif", "win95pts.bif", "andes.bif"]
FILES += ["pathfinder.bif.gz", "mildew.bif.gz", "munin2.bif.gz", "link.bif.gz", "munin1.bif.gz"]
LARGE = ("link.bif.gz", "munin1.bif.gz")


def peer_model(network, names):
    """From the tables, since pyAgrum's reader refuses `child` and rounds to single precision."""
    model, nodes = gum.BayesNet(), {name: node for name, node in network.nodes.items() if name in names}
    for name, node in nodes.items():
        model.add(gum.LabelizedVariable(name, "", list(node.states)))
    for name, node in nodes.items():
        for parent in reversed(node.parents):
            model.addArc(parent, name)
        model.cpt(name).fillWith(node.probabilities.ravel().tolist())
    return model


@pytest.mark.parametrize("file", FILES)
def test_marginals_match_pyagrum(public_data, file):
    network = tracker.load_network(public_data / "networks" / file)
    case = sampling.draw(network, 1, seed=1)
    leaves = [name for name, children in network.children.items() if not children]
    leaves.sort(key=lambda name: len(network.ancestry([name])))
    # pyAgrum needs gigabytes for the whole of a large network, so it gets a part; our tree is of the whole.
    observed, asked = (leaves[:4], leaves[4:12]) if file in LARGE else (leaves[::2], list(network.nodes))
    evidence = {name: network.nodes[name].states[case[name][0]] for name in observed}
    model = peer_model(network, network.ancestry([*observed, *asked]))
    peer = gum.ShaferShenoyInference(model)
    peer.setEvidence(evidence)
    answer = network.query(evidence, asked, method="junction_tree")
    eliminated = network.query(evidence, asked[:2], method="variable_elimination")
    for found in (answer, eliminated):
        assert found.errors is None
        assert found.log_evidence == pytest.approx(math.log(peer.evidenceProbability()), abs=1e-6)
        for name, posterior in found.items():
            assert np.abs(peer.posterior(name).toarray() - list(posterior.values())).max() < 1e-9

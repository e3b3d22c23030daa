import random
from itertools import combinations, pairwise
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pytest

from tracker.networks import Network
from tracker.networks.drawing import draw_network
from tracker.networks.formats import read_network
from tracker.networks.graph import active_path, d_separated, free_parameters, markov_blanket
from tracker.networks.layout import lay_out
from tracker.networks.nodes import Table


def random_network(rng):
    graph = nx.DiGraph()
    graph.add_nodes_from("abcdefghi")
    graph.add_edges_from(pair for pair in combinations("abcdefghi", 2) if rng.random() < 0.25)
    nodes = [
        Table(v, ("0", "1"), tuple(graph.pred[v]), np.full([2] * (len(graph.pred[v]) + 1), 0.5))
        for v in graph
    ]
    return graph, Network(nodes)


def test_d_separation_agrees_with_networkx_and_each_path_is_active():
    rng = random.Random(0)
    for _ in range(400):
        graph, network = random_network(rng)
        first, second, *given = rng.sample(list(graph), rng.randint(2, 6))
        path = active_path(network, first, second, given)
        assert (path is None) == nx.is_d_separator(graph, first, second, set(given))
        blanket = markov_blanket(network, first)
        assert d_separated(network, first, set(graph) - {first, *blanket}, blanket)
        if path:
            names = path.variables
            assert (names[0], names[-1], len(set(names))) == (first, second, len(names))
            for (a, b), down in zip(pairwise(names), path.forward, strict=True):
                assert graph.has_edge(a, b) if down else graph.has_edge(b, a)
            for name, turn in zip(names[1:-1], pairwise(path.forward), strict=True):
                opened = {name, *nx.descendants(graph, name)} & set(given)
                assert opened if turn == (True, False) else name not in given


@pytest.mark.parametrize(("model", "count"), [("burglary", 10), ("fever", 6), ("harvest", 11)])
def test_free_parameters(scenarios, model, count):
    assert free_parameters(read_network(scenarios / "textbook" / f"{model}.yaml")) == count


def test_boxes_never_overlap_and_parents_stand_above_children():
    rng = random.Random(1)
    for _ in range(20):
        graph, network = random_network(rng)
        layout = lay_out(network, 100, dict.fromkeys(graph, 40))
        assert all(
            0 <= x <= layout.width - 100 and 0 <= y <= layout.height - 40 for x, y in layout.corners.values()
        )
        for (x0, y0), (x1, y1) in combinations(layout.corners.values(), 2):
            assert abs(x0 - x1) > 100 or abs(y0 - y1) > 40
        assert all(layout.corners[parent][1] < layout.corners[child][1] for parent, child in graph.edges)


def test_names_stay_text_in_a_drawing():
    states = ('"><a>&\0', *map(str, range(19)))
    network = Network([Table("<script>x</script>", states, (), np.full(20, 0.05))], "</title><b>")
    elements = list(ElementTree.fromstring(draw_network(network, network.query())).iter())
    assert {element.tag.partition("}")[2] for element in elements} == {"svg", "title", "rect", "g", "text"}
    assert {"<script>x</script>", "5%", "(13 others)", "65%"} <= {element.text for element in elements}

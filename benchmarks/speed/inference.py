"""Exact queries on networks of the bnlearn repository, and reading their files, beside pyAgrum.

A query gives all marginals, with new findings on a random half of the leaves at each call; both sides compile
first, and pyAgrum gets the faster of its two engines, on one thread or all. With fixed sensors the leaves
are the same at each call, and pyAgrum is told that only their values changed, which lets it keep its tree.
Reading a file includes checking it.
"""

import re
from functools import partial
from timeit import timeit

import numpy as np
import pyagrum as gum

import tracker
from benchmarks.speed.measure import Row, public, race
from benchmarks.speed.network_peers import THREADS, findings, in_pyagrum, load

QUERIES = {
    "asia": (2, 20),
    "alarm": (30, 20),
    "hepar2": (30, 20),
    "win95pts": (30, 20),
    "andes": (5, 6),
    "pathfinder": (5, 6),
    "mildew": (2, 2),
    "munin2": (2, 2),
}
"""The target, and the number of cases."""
FILES = ("asia.bif", "hepar2.bif", "alarm.net", "alarm.bifxml")


def each(query, cases):
    for case in cases:
        query(case)


def peer_query(kind, model, threads, fixed):
    engine, nodes = kind(model), sorted(model.nodes())
    engine.setNumberOfThreads(threads)
    observe = engine.updateEvidence if fixed else engine.setEvidence

    def query(evidence):
        observe(evidence)
        engine.makeInference()
        return [engine.posterior(node) for node in nodes]

    return query


def querying(data, name, target, count, fixed):
    network = load(data, name)
    model, cases = in_pyagrum(network), findings(network, count, same_leaves=fixed)
    kinds = (gum.LazyPropagation, gum.ShaferShenoyInference)
    peers = [peer_query(kind, model, threads, fixed) for kind in kinds for threads in THREADS]
    answer = network.query(cases[-1])
    for peer in peers:
        for ours, theirs in zip(answer.values(), peer(cases[-1]), strict=True):
            assert np.allclose(list(ours.values()), theirs.tolist(), rtol=0, atol=1e-9)

    def floor(_):
        return {name: posterior.copy() for name, posterior in answer.items()}

    # A trial picks the peer to race, since some are very slow. Its time still counts if it stays the best.
    trials = [timeit(partial(each, peer, cases), number=1) for peer in peers]
    calls = [partial(each, query, cases) for query in (network.query, floor, peers[np.argmin(trials)])]
    ours, least, *theirs = np.divide([*race(*calls, rounds=3, least=0.03), *trials], count)
    work = f"All marginals, {name}{', fixed sensors' if fixed else ''}"
    return Row(work, ours, "pyAgrum", min(theirs), target, "copying the answer", least)


def reading(path):
    network, model = tracker.load_network(path), gum.loadBN(str(path))
    for name, node in network.nodes.items():
        theirs = model.cpt(name).reorganize([name, *reversed(node.parents)]).toarray()
        assert np.allclose(node.probabilities, theirs, atol=1e-6)
    numbers = re.findall(r"\d\.\d+", path.read_text())

    def floor():
        return path.read_text().split(), list(map(float, numbers))

    ours, theirs, least = race(lambda: tracker.load_network(path), lambda: gum.loadBN(str(path)), floor)
    return Row(f"Reading {path.name}", ours, "pyAgrum", theirs, 2, "words and numbers", least)


def rows(data):
    for name in FILES:
        yield reading(public(data, "networks") / name)
    for fixed in (False, True):
        for name, (target, count) in QUERIES.items():
            yield querying(data, name, target, count, fixed)

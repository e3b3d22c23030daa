"""Times learning alarm's tables and arcs from 20,000 samples, beside pyAgrum, on one thread.

Both engines hold the coded rows before the clock starts. Times are medians of processor time over seeds.
"""

import argparse
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import tracker
from tracker.learning.networks import Cases, learn_parameters, learn_structure
from tracker.networks import Network
from tracker.networks.sampling import draw

ROOT = Path(__file__).parent.parent
gum = import_module("pyagrum")


def arcs_of(network: Network) -> list[tuple[str, str]]:
    return [(parent, name) for name, node in network.nodes.items() for parent in node.parents]


def edges(arcs: Iterable[tuple[str, str]]) -> set[frozenset[str]]:
    return set(map(frozenset, arcs))


def peer(path: Path, search: str | None = None) -> Any:
    learner = gum.BNLearner(str(path))
    learner.setNumberOfThreads(1)
    if search:
        learner.useScoreBIC()
        learner.useNoPrior()
        learner.setMaxIndegree(4)
        getattr(learner, search)()
    return learner


def jobs(alarm: Network, seed: int, path: Path) -> dict[str, Callable[[], Any]]:
    drawn = draw(alarm, 20_000, seed)
    states = {name: node.states for name, node in alarm.nodes.items()}
    # The file lists parents before children, which would break ties the right way.
    names = np.random.default_rng(seed).permutation(list(states)).tolist()
    cases = Cases(states, {name: drawn[name].astype(float) for name in names})
    pl.DataFrame({name: np.array(states[name])[drawn[name]] for name in names}).write_csv(path)
    counter, dag = peer(path), gum.DAG()
    counter.useSmoothingPrior(0.5)
    dag.addNodes(len(names))
    for parent, child in arcs_of(alarm):
        dag.addArc(names.index(parent), names.index(child))

    def theirs(learner: Any) -> list[tuple[str, str]]:
        return [(names[parent], names[child]) for parent, child in learner.learnDAG().arcs()]

    return {
        "tables": lambda: learn_parameters(alarm, cases),
        "tables, pyAgrum": lambda: counter.learnParameters(dag),
        "one climb": lambda: arcs_of(learn_structure(cases, rounds=0)),
        "default search": lambda: arcs_of(learn_structure(cases)),
        "one climb, pyAgrum": partial(theirs, peer(path, "useGreedyHillClimbing")),
        "tabu search, pyAgrum": partial(theirs, peer(path, "useLocalSearchWithTabuList")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared" / "data")
    parser.add_argument("--data", type=Path, default=default)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    alarm = tracker.load_network(options.data / "networks" / "alarm.bif")
    truth, times, errors = edges(arcs_of(alarm)), defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.seeds):
            for name, job in jobs(alarm, seed, Path(folder) / "alarm.csv").items():
                if seed == 0 and "pyAgrum" not in name:
                    job()  # Loads the compiled kernels.
                start = time.process_time()
                result = job()
                times[name].append(time.process_time() - start)
                if isinstance(result, list):
                    errors[name].append(f"{len(edges(result) & truth)}+{len(edges(result) - truth)}")
    print(f"{'':22}{'ms':>8}  true+extra edges")
    for name, seconds in times.items():
        print(f"{name:22}{1000 * np.median(seconds):8.1f}  {' '.join(errors[name])}")


if __name__ == "__main__":
    main()

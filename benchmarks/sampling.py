"""Times the samplers beside pyAgrum's, and checks their standard errors against exact answers."""

import argparse
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyagrum

from tracker import load_network
from tracker.networks import sampling
from tracker.networks.exact.factors import TooDense
from tracker.networks.exact.solver import ELIMINATION
from tracker.networks.network import Network

ROOT = Path(__file__).parent.parent
PEERS = {
    "rejection": pyagrum.MonteCarloSampling,
    "likelihood_weighting": pyagrum.WeightedSampling,
    "importance": pyagrum.ImportanceSampling,
    "gibbs": pyagrum.GibbsSampling,
}


def findings(network: Network, seed: int, count: int | None = None) -> dict[str, str]:
    """Some leaves, by default half, as they are in one case drawn from the network."""
    case = sampling.draw(network, 1, seed)
    leaves = [name for name, children in network.children.items() if not children]
    chosen = np.random.default_rng(seed).permutation(leaves)[: count or len(leaves) // 2].tolist()
    return {name: network.nodes[name].states[case[name][0]] for name in chosen}


def peer_rate(model: Any, method: str, evidence: dict[str, str], seconds: float) -> float:
    """Samples in a second of processor time. For Gibbs a sample is a sweep over all free variables."""
    engine = PEERS[method](model)
    engine.setEvidence(evidence)
    engine.setEpsilon(1e-300)
    engine.setMinEpsilonRate(1e-300)
    engine.setMaxIter(10**9)
    engine.setMaxTime(seconds)
    if method == "gibbs":
        engine.setBurnIn(10)
        engine.setNbrDrawnVar(model.size() - len(evidence))
    start = time.process_time()
    engine.makeInference()
    return float(engine.nbrIterations() / (time.process_time() - start))


def speed(folder: Path, samples: int, seconds: float) -> None:
    print("| Network | Method | Samples/s | pyAgrum | Ratio |\n|---|---|---|---|---|")
    for name in ("alarm", "hepar2", "win95pts"):
        path = folder / f"{name}.bif"
        network, model = load_network(path), pyagrum.loadBN(str(path))
        evidence = findings(network, 1, 3)
        for method in PEERS:
            try:
                for _ in range(2):  # The first run loads the kernels.
                    start = time.process_time()
                    answer = network.query(evidence, method=method, samples=samples)
            except sampling.UnreliableSamples:
                print(f"| {name} | {method} | refused | | |")
                continue
            # pyAgrum counts only the samples that rejection keeps.
            count = answer.errors["ess"] if method == "rejection" else samples
            ours, theirs = count / (time.process_time() - start), peer_rate(model, method, evidence, seconds)
            print(f"| {name} | {method} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.0f}× |", flush=True)


def honesty(folder: Path, samples: int, cases: int) -> None:
    """Compares 20 of the findings' ancestors with variable elimination, where that is affordable."""
    print("\n| Network | Slowest, s | Least ESS | Largest error | Within 1.96 SE |\n|---|---|---|---|---|")
    for name in ("link", "munin1"):
        path = folder / f"{name}.bif.gz"
        network = load_network(path)
        seconds, sizes, errors, scores = [], [], [], []
        for seed in range(cases):
            evidence = findings(network, seed)
            start = time.process_time()
            answer = network.query(evidence, method="importance", samples=samples, seed=seed)
            seconds.append(time.process_time() - start)
            sizes.append(answer.errors["ess"])
            hidden = sorted(network.ancestry(evidence) - evidence.keys())
            for target in np.random.default_rng(seed).permutation(hidden)[:20].tolist():
                try:
                    exact = network.joint([target], evidence, method=ELIMINATION).probabilities
                except TooDense:
                    break
                error = np.abs(exact - list(answer[target].values()))
                errors += error.tolist()
                scores += (error / list(answer.errors["standard_errors"][target].values()))[
                    (exact > 0.001) & (exact < 0.999)
                ].tolist()
        covered = f"{np.mean(np.array(scores) < 1.96):.0%} of {len(scores)}"
        worst = max(errors, default=np.nan)
        print(f"| {name} | {max(seconds):.1f} | {min(sizes):,.0f} | {worst:.4f} | {covered} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared" / "data")
    parser.add_argument("--data", type=Path, default=default)
    parser.add_argument("--samples", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each of pyAgrum's runs")
    parser.add_argument("--cases", type=int, default=5, help="sets of evidence on each hard network")
    arguments = parser.parse_args()
    pyagrum.setNumberOfThreads(1)
    speed(arguments.data / "networks", arguments.samples, arguments.seconds)
    if arguments.cases:
        honesty(arguments.data / "networks", arguments.samples, arguments.cases)


if __name__ == "__main__":
    main()

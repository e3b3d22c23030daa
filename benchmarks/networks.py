"""Times all marginals of public networks, with new evidence on half the leaves at each call, beside pyAgrum.

Each engine runs alone in a process of its own, on the same cases. Both compile before the clock starts,
and the clock stops when the caller holds every marginal. The answers are then compared.
"""

import argparse
import itertools
import json
import math
import os
import random
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
NETWORKS = "asia child alarm hepar2 win95pts andes pathfinder mildew munin2 link munin1"
PEERS = ("LazyPropagation", "ShaferShenoyInference")
CASES = 200

Case = dict[str, str]
Engine = tuple[Callable[[Case], Any], Callable[[Any], list[list[float]]]]
"""What is timed, and how its result becomes plain lists afterwards."""


def ours(path: str) -> Engine:
    import tracker

    return tracker.load_network(path).query, lambda answer: [list(p.values()) for p in answer.values()]


def peer(kind: str, tables: list[Any], threads: int) -> Engine:
    """Built from the tables, since pyAgrum's reader refuses some files and rounds to single precision."""
    import pyagrum as gum

    gum.setNumberOfThreads(threads)
    model = gum.BayesNet()
    ids = {name: model.add(gum.LabelizedVariable(name, "", states)) for name, states, _, _ in tables}
    for name, _, parents, values in tables:
        for parent in reversed(parents):
            model.addArc(parent, name)
        model.cpt(name).fillWith(values)
    engine = getattr(gum, kind)(model)

    def query(evidence: Case) -> Any:
        engine.setEvidence(evidence)
        engine.makeInference()
        return [engine.posterior(node) for node in ids.values()]

    return query, lambda answer: [p.tolist() for p in answer]


def work() -> None:
    """Runs the job on standard input, in the child process."""
    job = json.load(sys.stdin)
    resource.setrlimit(resource.RLIMIT_AS, (job["memory"], job["memory"]))
    started = time.process_time()
    query, read = peer(job["engine"], job["tables"], job["threads"]) if "tables" in job else ours(job["path"])
    first, *cases = job["cases"]
    answer = read(query(first))
    ready = time.process_time() - started
    clock = time.process_time if job["threads"] == 1 else time.perf_counter
    times: list[float] = []
    end = clock() + job["seconds"]
    for case in itertools.cycle(cases):
        started = clock()
        query(case)
        times.append(clock() - started)
        if clock() > end and len(times) >= 3:
            break
    # ru_maxrss would count the parent's memory too.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    print(json.dumps({"time": statistics.fmean(times), "ready": ready, "peak": peak, "answer": answer}))


def run(job: dict[str, Any], timeout: float) -> dict[str, Any]:
    command = [sys.executable, __file__, "--work"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    try:
        done = subprocess.run(
            command, input=json.dumps(job), capture_output=True, text=True, timeout=timeout, env=environment
        )
    except subprocess.TimeoutExpired:
        return {"failure": "timed out"}
    if done.returncode:
        last = done.stderr.strip().splitlines()[-1:] or [f"exit {done.returncode}"]
        return {"failure": "out of memory" if "alloc" in last[0] or "Memory" in last[0] else last[0][:40]}
    return dict(json.loads(done.stdout))


def compare(path: Path, options: argparse.Namespace) -> list[str]:
    import tracker
    from tracker.networks import sampling

    network = tracker.load_network(path)
    nodes: dict[str, Any] = network.nodes
    leaves = [name for name, children in network.children.items() if not children]
    drawn, rng = sampling.draw(network, CASES, 0), random.Random(0)
    cases = [
        {leaf: nodes[leaf].states[drawn[leaf][i]] for leaf in rng.sample(leaves, math.ceil(len(leaves) / 2))}
        for i in range(CASES)
    ]
    job = {
        "cases": cases,
        "seconds": options.seconds,
        "threads": options.threads,
        "memory": options.memory << 30,
    }
    mine = run(job | {"path": str(path)}, 120)
    if "failure" in mine:
        sys.exit(f"{path.name}: {mine['failure']}")
    tables = [(n.name, n.states, n.parents, n.probabilities.ravel().tolist()) for n in nodes.values()]
    theirs = [run(job | {"engine": kind, "tables": tables}, options.timeout) for kind in PEERS]
    row = [shown(result) for result in (mine, *theirs)]
    if solved := [result for result in theirs if "time" in result]:
        best = min(solved, key=lambda result: result["time"])
        pairs = zip(itertools.chain(*mine["answer"]), itertools.chain(*best["answer"]), strict=True)
        row += [f"{best['time'] / mine['time']:.1f}×", f"{max(abs(a - b) for a, b in pairs):.0e}"]
    else:
        row += ["", ""]
    return [*row, f"{mine['ready']:.1f}", f"{mine['peak']:.0f}"]


def shown(result: dict[str, Any]) -> str:
    if "failure" in result:
        return str(result["failure"])
    milliseconds = result["time"] * 1e3
    return f"{milliseconds:.3g}" if milliseconds < 999 else f"{milliseconds:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=NETWORKS.split(), help=f"default: {NETWORKS}")
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared/data")
    )
    parser.add_argument(
        "--seconds", type=float, default=0.5, help="of timed calls, for each engine and network"
    )
    parser.add_argument("--timeout", type=float, default=12, help="seconds that a pyAgrum process may take")
    parser.add_argument("--memory", type=int, default=8, help="GB that a process may take")
    parser.add_argument(
        "--threads", type=int, default=1, help="for pyAgrum; above 1, wall time replaces CPU time"
    )
    parser.add_argument("--work", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work()
    print(
        f"| Network | Ours, ms | {PEERS[0]} | {PEERS[1]} | Ratio | Difference | First answer, s | Peak, MB |"
    )
    print("|---" * 8 + "|")
    for name in options.networks:
        paths = [
            path for end in (".bif", ".bif.gz") if (path := options.data / "networks" / (name + end)).exists()
        ]
        if not paths:
            parser.error(f"{options.data / 'networks'} has no {name}.bif")
        print("|", " | ".join([name, *compare(paths[0], options)]), "|", flush=True)
    return None


if __name__ == "__main__":
    main()

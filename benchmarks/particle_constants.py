"""How a constant's belief holds up in a long run of particles, and what a step and smoothing cost.

A gauge reads a random walk plus a constant bias, so the readings say next to nothing about the bias. The
exact answer is that of the Kalman filter on the same equations.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from tracker.estimators import Estimator, Step, build_estimator

CODE = """
def start(n, rng): return {{"x": rng.normal(0, 1, n), "bias": rng.normal(0, {bias}, n)}}
def move(state, dt, n, rng): return state | {{"x": state["x"] + rng.normal(0, {wander} * dt**0.5, n)}}
def read_gauge(state): return state["x"] + state["bias"]
"""
NOISE = 0.1
CASES = {"no constant": (0.1, 0.0), "slow walk": (0.03, 0.2), "fast walk": (1.0, 0.2)}
"""The walk's sd in a second, and the sd of the bias."""


def models(wander: float, bias: float, folder: Path) -> tuple[Estimator[Any], Estimator[Any]]:
    (file := folder / "walk.py").write_text(CODE.format(wander=wander, bias=bias))
    python = {"family": "particle", "custom": {"file": str(file)}, "inputs": {"gauge": {"sd": NOISE}}}
    exact = {
        "family": "state_space",
        "states": {"x": {"sd": 1, "wander": wander}, "bias": {"sd": bias}},
        "inputs": {"gauge": {"measures": "x + bias", "sd": NOISE}},
    }
    return build_estimator(python), build_estimator(exact)


def last_bias(model: Estimator[Any], steps: list[Step]) -> str:
    state = model.start()
    for step in steps:
        state = model.step(state, step)[0]
    return "{mean:.3f} ± {sd:.3f}".format(**model.summarise(state)["beliefs"]["bias"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readings", type=int, default=5000)
    parser.add_argument("--smoothed", type=int, default=1000, help="how many of them to smooth")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random = np.random.default_rng(options.seed)
    print("| Model | Bias | Exact | Step, ms | Smoothed, ms a step | Peak memory, MB |\n" + "|---" * 6 + "|")
    for title, (wander, bias) in CASES.items():
        walk = random.normal(0, wander, options.readings).cumsum() + random.normal(0, NOISE, options.readings)
        steps = [Step(float(i > 0), [("gauge", value)], key=i) for i, value in enumerate(walk.tolist())]
        with tempfile.TemporaryDirectory() as folder:
            particles, exact = models(wander, bias, Path(folder))
        particles.warm_up()
        began = time.process_time()
        found, filtered = last_bias(particles, steps), time.process_time()
        smoothed = len(particles.smooth(steps[: options.smoothed]))
        costs = (filtered - began) / len(steps), (time.process_time() - filtered) / smoothed
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        cells = title, found, last_bias(exact, steps), *(f"{1e3 * cost:.1f}" for cost in costs), f"{peak:.0f}"
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

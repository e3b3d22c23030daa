"""Error rates of the drift test on seeded synthetic streams."""

import argparse
from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr

from tracker.calibration.drift import Drift, Pair
from tracker.calibration.recalibrator import BATCH

STREAMS = {
    "500 entities, runs of 10": (500, 40, 10.0, 0.02),
    "one entity, runs of 10": (1, 20_000, 10.0, 0.02),
    "3,000 independent labels": (3_000, 1, 1.0, 0.02),
    "one entity, 3,000 independent labels": (1, 3_000, 1.0, 0.02),
    "100 entities that never change": (100, 100, np.inf, 0.2),
}
"""Entities, labels for each, the mean length of a run, and the stated base rate."""


def held(rng: np.random.Generator, entities: int, length: int, run: float) -> np.ndarray:
    """(length, entities) standard normals, each kept for `run` steps on average."""
    fresh = rng.random((length, entities)) < 1 / run
    last = np.maximum.accumulate(np.where(fresh, np.arange(length)[:, None], 0))
    return np.take_along_axis(rng.standard_normal((length, entities)), last, axis=0)


def risks(seed: int, entities: int, length: int, run: float, rate: float, factor: float) -> Iterator[Pair]:
    """Entities in parallel. Each label is `yes` with `factor` times the stated chance."""
    rng = np.random.default_rng(seed)
    stated = np.minimum(rate * np.exp(0.8 * held(rng, entities, length, 4 * run) - 0.32), 0.9)
    happened = ndtr(held(rng, entities, length, run)) < factor * stated
    for index, (p, yes) in enumerate(zip(stated.ravel().tolist(), happened.ravel().tolist(), strict=True)):
        yield str(index % entities), {"probs": {"no": 1 - p, "yes": p}}, "yes" if yes else "no"


def errors(seed: int, entities: int, length: int, run: float, factor: float) -> Iterator[Pair]:
    """Standard normal beliefs, whose true errors are `factor` times as wide."""
    belief = {"mean": 0.0, "sd": 1.0, "quantiles": {"0.05": -1.6449, "0.5": 0.0, "0.95": 1.6449}}
    values = factor * held(np.random.default_rng(seed), entities, length, run)
    for index, value in enumerate(values.ravel().tolist()):
        yield str(index % entities), belief, value


def raises(stream: Iterator[Pair]) -> bool:
    drift, pairs = Drift(), list(stream)
    return any(drift.learn(pairs[start : start + BATCH]) for start in range(0, len(pairs), BATCH))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    seeds = range(parser.parse_args().runs)
    print(f"Runs of {len(seeds)} that raise drift: calibrated, then with a tripled rate or a doubled sd")
    for name, shape in STREAMS.items():
        counts = [sum(raises(risks(seed, *shape, factor)) for seed in seeds) for factor in (1, 3)]
        print(name, *counts, sep="\t", flush=True)
    for name, entities, length in (("100 entities", 100, 50), ("one entity", 1, 5_000)):
        counts = [
            sum(raises(errors(seed, entities, length, 10, factor)) for seed in seeds) for factor in (1, 2)
        ]
        print(f"continuous, {name}, runs of 10", *counts, sep="\t", flush=True)


if __name__ == "__main__":
    main()

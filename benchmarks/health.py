"""Counts false `suspect` notices on healthy simulated vitals, and times the detection of faults."""

import argparse
import csv
import gzip
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.engine import Config, Engine

Readings = NDArray[np.float64]
"""(steps, 2): two sensors of one vital, read every 10 s."""

PERIOD, TIMESCALE, FAULT_AT = 10.0, 1800.0, 200
VITAL = {"mean": 80, "sd": 10, "timescale": TIMESCALE}


def healthy(
    seed: int, steps: int, sd: float = 2, grain: float = 1, calm: float = 1, spikes: float = 0
) -> Readings:
    """`calm` scales the true wander, which the filter takes to be 1."""
    rng, kept = np.random.default_rng(seed), math.exp(-PERIOD / TIMESCALE)
    truth = rng.normal(0, 10 * calm * math.sqrt(1 - kept**2), steps)
    truth[0] = rng.normal(0, 10 * calm)
    for i in range(1, steps):
        truth[i] += kept * truth[i - 1]
    noise = rng.normal(0, sd, (steps, 2)) * np.where(rng.random((steps, 2)) < spikes, 10, 1)
    return np.round((80 + truth[:, None] + noise) / grain) * grain


def watch(readings: Readings, sd: float = 2) -> Iterator[dict[str, Any]]:
    """The health after each step. NaN stands for no reading."""
    inputs = {name: {"measures": "pulse", "sd": sd, "every": "irregular"} for name in "ab"}
    engine = start({"pulse": VITAL}, inputs)
    for i, row in enumerate(readings.tolist()):
        yield read(engine, "e", {"ts": i * PERIOD, **dict(zip("ab", row, strict=True))})


def start(vitals: dict[str, Any], inputs: dict[str, Any]) -> Engine:
    model = {"family": "particle", "particles": 100, "vitals": vitals, "inputs": inputs}
    return Engine(Config.model_validate({"models": {"m": model}}))


def read(engine: Engine, entity: str, reading: dict[str, Any]) -> dict[str, Any]:
    events = engine.read("m", entity, reading)
    return next((event.payload["health"] for event in events if "health" in event.payload), {})


def notices(readings: Readings, sd: float = 2) -> list[tuple[int, str, str]]:
    """The step, source and first word of each notice."""
    found: list[tuple[int, str, str]] = []
    before: dict[str, str] = {}
    for i, health in enumerate(watch(readings, sd)):
        now = health.get("suspect", {})
        found += [(i, source, now[source].split(":")[0]) for source in now if source not in before]
        before = now
    return found


def stuck(readings: Readings) -> None:
    readings[FAULT_AT:, 0], readings[:, 1] = readings[FAULT_AT, 0], math.nan


def drifting(readings: Readings) -> None:
    readings[FAULT_AT:, 1] += 0.1 * np.arange(len(readings) - FAULT_AT)


def lost(readings: Readings) -> None:
    readings[FAULT_AT:] += np.random.default_rng(0).normal(0, 20, readings[FAULT_AT:].shape)


FAULTS: dict[str, Callable[[Readings], None]] = {"stuck": stuck, "drifting": drifting, "lost": lost}
HEALTHY: dict[str, tuple[dict[str, float], float]] = {
    "as modelled": ({}, 2),
    "5% spikes": ({"spikes": 0.05}, 2),
    "noise 1.5 times the model's": ({"sd": 3}, 2),
    "quiet, in steps of 5": ({"sd": 0.2, "grain": 5}, 1.5),
    "quiet, in steps of 10": ({"sd": 0.2, "grain": 10}, 3),
    "quiet, in steps of 5, a third of the wander": ({"sd": 0.2, "grain": 5, "calm": 1 / 3}, 1.5),
}
"""Each healthy stream's settings, and the noise that the filter is told."""


ICU = {"HR": (85, 16, 5), "O2Sat": (97, 3, 1.2), "Temp": (37, 0.7, 0.2), "Resp": (18, 5, 2.5)}
"""Each column's mean, spread and noise: round figures, not fitted."""


def intensive_care(path: Path) -> None:
    """Counts notices on real hourly vitals, among which faults are unlabelled."""
    vitals = {name: {"mean": mean, "sd": sd, "timescale": "12h"} for name, (mean, sd, _) in ICU.items()}
    vitals["O2Sat"]["max"] = 100
    inputs = {name: {"sd": noise, "dof": 4} for name, (*_, noise) in ICU.items()}
    engine = start(vitals, inputs)
    found: Counter[str] = Counter()
    stays = readings = 0
    with gzip.open(path, "rt") as file:
        table = csv.DictReader(file)
        for _, rows in groupby(table, key=lambda row: next(iter(row.values()))):
            stays, before = stays + 1, {}
            for hour, row in enumerate(rows):
                values = {name: row[name] for name in ICU if row[name]}
                readings += len(values)
                now = read(engine, str(stays), {"ts": 3600.0 * hour, **values}).get("suspect", {})
                found.update(f"{source} {now[source].split(':')[0]}" for source in now.keys() - before.keys())
                before = now
    print(f"{path.name}: {found.total()} notices in {stays:,} stays, {readings:,} readings", dict(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(100, 110), metavar=("FIRST", "END"))
    parser.add_argument("--data", type=Path, default=os.environ.get("TRACKER_TEST_DATA", "../shared/data"))
    arguments = parser.parse_args()
    seeds = range(*arguments.seeds)
    for name, (settings, sd) in HEALTHY.items():
        found = [word for seed in seeds for *_, word in notices(healthy(seed, 1000, **settings), sd)]
        print(f"{name}: {len(found)} notices in {2000 * len(seeds):,} readings", *set(found))
    for name, fault in FAULTS.items():
        delays = []
        for seed in seeds:
            fault(readings := healthy(seed, 400))
            delays += [at - FAULT_AT for at, _, word in notices(readings) if word == name][:1]
        print(
            f"{name}: found in {len(delays)} of {len(seeds)}, after a median of {np.median(delays):g} steps"
        )
    intensive_care(arguments.data / "sepsis/hospital_b.csv.gz")


if __name__ == "__main__":
    main()

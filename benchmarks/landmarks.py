"""Scores the `landmarks` scenario on real robots against motion capture, through the engine.

python benchmarks/landmarks.py [--data DATA] [--config CONFIG] [--seeds N] [--misread SHARE]
python benchmarks/landmarks.py --survey robot1 robot2 robot3 > map.csv
"""

import argparse
import gzip
import json
import os
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.engine import Engine, load_config
from tracker.estimators.particle import ParticleFilter
from tracker.tables import read_table

ROOT = Path(__file__).parent.parent
SETTLING = 60.0
"""Seconds after a robot's first sighting that are not scored."""
POSE = ("x", "y", "theta")

Array = NDArray[np.float64]
Readings = list[dict[str, Any]]


class Run:
    """A recording, and where its robots really were."""

    def __init__(self, folder: Path) -> None:
        self.readings: dict[str, Readings] = defaultdict(list)
        with gzip.open(folder / "messages.jsonl.gz") as lines:
            for message in map(json.loads, lines):
                self.readings[message["topic"].rpartition("/")[2]].append(message["payload"])
        self.ids: list[int] = read_table(folder / "landmarks.csv").column("id").to_list()
        self._truth = read_table(folder / "truth.csv.gz").frame

    def poses(self, robot: str, times: Array) -> Array:
        """(times, 3), interpolated."""
        ts, x, y, theta = self._truth.filter(entity=robot).select("ts", *POSE).to_numpy().T
        return np.column_stack([np.interp(times, ts, values) for values in (x, y, np.unwrap(theta))])


def misread(readings: Readings, ids: list[int], share: float, seed: int) -> Readings:
    """Gives a share of the sightings the id of a landmark picked at random."""
    rng = np.random.default_rng(seed)

    def spoil(sighting: dict[str, Any]) -> dict[str, Any]:
        return sighting | {"id": int(rng.choice(ids))} if rng.random() < share else sighting

    return [r | {"landmarks": list(map(spoil, r["landmarks"]))} if "landmarks" in r else r for r in readings]


def score(config: Path, run: Run, robot: str, seed: int = 0, misreads: float = 0.0) -> list[float]:
    """Position RMSE in metres, coverage of each 90% interval, and µs of processor time a message."""
    readings = misread(run.readings[robot], run.ids, misreads, seed)
    scored_from = SETTLING + min(reading["ts"] for reading in readings if "landmarks" in reading)
    loaded = load_config(config)
    loaded.models["landmarks"].warm_up()
    engine, started = Engine(loaded), time.process_time()
    # An entity's name is part of its random key, so each name is another seed.
    events = [event for reading in readings for event in engine.read("landmarks", f"{robot}-{seed}", reading)]
    cost = 1e6 * (time.process_time() - started) / len(readings)
    posteriors = [event.payload for event in events if event.topic.endswith("/posterior")]
    posteriors = [posterior for posterior in posteriors if posterior["ts"] >= scored_from]
    beliefs = [[posterior["beliefs"][name] for name in POSE] for posterior in posteriors]
    mean, low, high = np.transpose(
        [[(b["mean"], b["quantiles"]["0.05"], b["quantiles"]["0.95"]) for b in pose] for pose in beliefs],
        (2, 0, 1),
    )
    truth = run.poses(robot, np.array([posterior["ts"] for posterior in posteriors]))
    truth[:, 2] += 2 * np.pi * np.round((mean[:, 2] - truth[:, 2]) / (2 * np.pi))
    rmse = np.sqrt(((mean - truth)[:, :2] ** 2).sum(axis=1).mean())
    return [rmse, *((low <= truth) & (truth <= high)).mean(axis=0), cost]


def survey(config: Path, run: Run, robots: list[str]) -> None:
    """Prints a map: each landmark's median place, as seen from the true poses of these robots."""
    model = load_config(config).models["landmarks"]
    assert isinstance(model, ParticleFilter) and model.config.robot
    sensor, places = model.config.robot.sightings, defaultdict(list)
    for robot in robots:
        sightings = [(r["ts"], s) for r in run.readings[robot] for s in r.get("landmarks", ())]
        ts, ids, ranges, bearings = np.transpose(
            [(ts, s["id"], s["range"], s["bearing"]) for ts, s in sightings]
        )
        x, y, theta = run.poses(robot, ts).T
        slant = np.cos(bearings) if sensor.range_is == "depth" else 1.0
        distance = (ranges - sensor.range_offset) / (sensor.range_gain * slant)
        seen = np.column_stack(
            [x + distance * np.cos(theta + bearings), y + distance * np.sin(theta + bearings)]
        )
        for landmark in run.ids:
            places[landmark].extend(seen[ids == landmark])
    print("id,x,y")
    for landmark, found in places.items():
        print(landmark, *(f"{value:.3f}" for value in np.median(found, axis=0)), sep=",")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    data = os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared" / "data")
    parser.add_argument("--data", type=Path, default=data)
    parser.add_argument("--config", type=Path, default=ROOT / "scenarios" / "landmarks")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--misread", type=float, default=0.0, help="share of sightings given a random id")
    parser.add_argument("--survey", nargs="+", metavar="ROBOT", help="print a map fitted to these robots")
    arguments = parser.parse_args()
    run = Run(arguments.data / "landmarks")
    if arguments.survey:
        survey(arguments.config, run, arguments.survey)
        return
    scores = {
        robot: np.array(
            [score(arguments.config, run, robot, seed, arguments.misread) for seed in range(arguments.seeds)]
        )
        for robot in sorted(run.readings)
    }
    scores["mean"] = np.mean(list(scores.values()), axis=0)
    print("| Robot | RMSE (m) | Worst seed | x covered | y covered | theta covered | µs a message |")
    print("|---" * 7 + "|")
    for robot, rows in scores.items():
        rmse, x, y, theta, cost = rows.mean(axis=0)
        worst = rows[:, 0].max()
        print(f"| {robot} | {rmse:.3f} | {worst:.3f} | {x:.0%} | {y:.0%} | {theta:.0%} | {cost:.0f} |")


if __name__ == "__main__":
    main()

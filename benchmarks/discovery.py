"""Scores what `fit --family kalman` finds by itself.

On real series, the found design and a plain level are fitted to the first four fifths, and forecast the rest.
On simulated ones, it counts how often a rhythm is found, where there is one and where there is none.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.signal import lfilter

from tracker.base.times import DAY, HOUR
from tracker.engine import Config, Engine
from tracker.learning import fit
from tracker.learning.continuous.rhythms import find_harmonics
from tracker.learning.first_guess import TimeSeries, level, noise
from tracker.learning.kalman import fit_kalman
from tracker.models.axes import LINE
from tracker.tables import read_table

ROOT = Path(__file__).parent.parent
REAL = [("temperature/ambient.csv.gz", "value"), ("occupancy/datatraining.txt", "Light")]
HORIZONS = (HOUR, 6 * HOUR, DAY)
DRAWS = 500


def as_series(times: Any, values: Any) -> TimeSeries:
    return TimeSeries("x", times, values, np.zeros(len(times), np.intp), np.zeros(len(times), bool))


def forecast_scores(model: dict[str, Any], times: Any, values: Any, first: int) -> str:
    """Of the readings from row `first` on, as the engine scores its own forecasts."""
    model = {key: model[key] for key in model.keys() - {"table"}} | {"forget_after": "100d"}
    engine = Engine(Config.model_validate({"models": {"m": model | {"forecast": list(HORIZONS)}}}))
    issued = {}
    for ts, value in zip(times.tolist(), values.tolist(), strict=True):
        for event in engine.read("m", "e", {"ts": ts, "x": value}):
            if event.topic.endswith("/posterior"):
                issued[round(ts / 60)] = event.payload["forecast"]
    words = []
    for horizon in HORIZONS:
        errors = [
            made[f"{horizon:g}"]["x"]["mean"] - value
            for ts, value in zip(times[first:], values[first:], strict=True)
            if (made := issued.get(round((ts - horizon) / 60)))
        ]
        words.append(f"{np.sqrt(np.mean(np.square(errors))):.3g} at {horizon / HOUR:g} h")
    return ", ".join(words)


def real(path: Path, column: str) -> None:
    whole = read_table(path)
    times, values = np.array(whole.times), whole.column(column).to_numpy().astype(float)
    first = len(times) * 4 // 5
    with tempfile.TemporaryDirectory() as folder:
        pl.DataFrame({"ts": times[:first], "x": values[:first]}).write_csv(file := Path(folder) / "t.csv")
        table, series = read_table(file), as_series(times[:first], values[:first])
    plain = {"family": "kalman", "components": {"x": level(series)}, "inputs": {"x": {"sd": noise(series)}}}
    found = fit(table, family="kalman").config
    print(f"{path.name}, {column}: {', '.join(found['components'])}")
    for name, model in (("found", found), ("level", fit_kalman(plain, [table]).config)):
        print(f"  {name}: RMSE {forecast_scores(model, times, values, first)}")


def simulated(days: int) -> None:
    random, times = np.random.default_rng(days), HOUR * np.arange(24 * days)
    shocks = random.normal(size=(DRAWS, len(times)))
    reverting = lfilter([0.436], [1, -0.9], shocks)
    kinds = {
        "noise": shocks,
        "walk": shocks.cumsum(axis=1),
        "jumps": (shocks * (random.random(shocks.shape) < 0.05)).cumsum(axis=1) + 0.05 * shocks[::-1],
        "smooth": lfilter([1], [1, -1.8, 0.81], shocks),
        "reverting": reverting,
        "reverting, with a daily wave of the same sd": reverting + 2**0.5 * np.sin(2 * np.pi * times / DAY),
    }
    shares = {
        name: np.mean([bool(find_harmonics(as_series(times, own), LINE)) for own in draws])
        for name, draws in kinds.items()
    }
    print(f"{days} days, hourly: " + "; ".join(f"{name} {share:.1%}" for name, share in shares.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared" / "data")
    parser.add_argument("--data", type=Path, default=default, help="the folder of the data sets")
    options = parser.parse_args()
    for days in (4, 10, 60):
        simulated(days)
    for file, column in REAL:
        real(options.data / file, column)


if __name__ == "__main__":
    main()

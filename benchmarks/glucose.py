"""Scores the `glucose` scenario through the engine, on people it was not fitted to, beside an AR(8).

Every other person of each data set is for fitting. `--refit` first fits the scenario to them again.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from ruamel.yaml import YAML

from tracker.engine import Engine, load_config
from tracker.learning.kalman import fit_kalman
from tracker.tables import Table, read_table

ROOT = Path(__file__).parent.parent
SCENARIO = ROOT / "scenarios" / "glucose" / "tracker.yaml"
DATA_SETS = {"hall": ("subject", 300), "shanghai": ("recording", 900)}
HORIZON, ORDER = 1800, 8
FIXED = (
    "*_a_day.period",
    "*_a_day.timescale",
    "*.usual.timescale",
    "*.offset.mean",
    "volatility.*",
    "*.mismatch.timescale",
    "*.fingerstick.sd",
)

Floats = NDArray[np.float64]


def for_fitting(table: Table) -> set[str]:
    """A person's recordings share the start of their names, and stay together."""
    names = set(table.entities or ())
    people = sorted({name.split("_")[0] for name in names})[::2]
    return {name for name in names if name.split("_")[0] in people}


def windows(frame: pl.DataFrame, period: int) -> tuple[NDArray[np.intp], Floats, Floats]:
    """Rows with eight unbroken readings and one 30 minutes later; the AR's regressors; and that reading."""
    times, cgm = frame["ts"].to_numpy(), frame["cgm"].cast(pl.Float64, strict=False).to_numpy()
    ahead = HORIZON // period
    rows = np.arange(ORDER - 1, len(times) - ahead)
    past = np.column_stack([np.ones(len(rows)), *(cgm[rows - lag] for lag in range(ORDER))])
    good = np.abs(times[rows + ahead] - times[rows] - HORIZON) < 60
    good &= np.abs(times[rows] - times[rows - ORDER + 1] - (ORDER - 1) * period) < 60
    good &= np.isfinite(past.sum(axis=1) + cgm[rows + ahead])
    return rows[good], past[good], cgm[rows + ahead][good]


def track(engine: Engine, name: str, frame: pl.DataFrame) -> tuple[Floats, int]:
    """For each row, the forecast's mean and interval, then blood glucose's, before the row's finger-stick.

    Also the number of posteriors that found something suspect.
    """
    beliefs, suspect = [], 0
    posterior: dict[str, Any] = {}
    for row in frame.iter_rows(named=True):
        for event in engine.read("glucose", name, {"ts": row["ts"], "cgm": row["cgm"]}):
            if event.topic.endswith("/posterior"):
                posterior = event.payload
        pair = posterior["forecast"][str(HORIZON)]["sensor"], posterior["beliefs"]["glucose"]
        beliefs.append([x for b in pair for x in (b["mean"], b["quantiles"]["0.05"], b["quantiles"]["0.95"])])
        suspect += "suspect" in posterior["health"]
        if row.get("fingerstick") is not None:
            engine.read("glucose", name, {"ts": row["ts"], "fingerstick": row["fingerstick"]})
    return np.array(beliefs), suspect


def score(table: Table, period: int) -> None:
    engine, fitting = Engine(load_config(SCENARIO)), for_fitting(table)
    frame = table.frame.with_columns(ts=pl.Series(table.times)).sort("ts", maintain_order=True)
    people = {key[0]: rows for key, rows in frame.group_by(str(table.entity_column), maintain_order=True)}
    _, pasts, futures = zip(*(windows(people[name], period) for name in sorted(fitting)), strict=True)
    coefficients = np.linalg.lstsq(np.vstack(pasts), np.concatenate(futures))[0]

    forecasts, sticks, suspect, count = [], [], 0, 0
    for name in sorted(people.keys() - fitting):
        beliefs, flagged = track(engine, name, people[name])
        suspect, count = suspect + flagged, count + len(beliefs)
        rows, past, future = windows(people[name], period)
        forecasts.append(np.column_stack([future, past @ coefficients, beliefs[rows, :3]]))
        if "fingerstick" in frame.columns:
            both = np.column_stack([people[name].select("fingerstick", "cgm").to_numpy(), beliefs[:, 3:]])
            sticks.append(both[both[:, 0] < 1000])  # The typo is sent to the model, but is no truth.

    truth, peer, mean, low, high = np.vstack(forecasts).T
    print(f"{table.path.name}: {len(truth):,} forecasts; {suspect} of {count:,} posteriors suspect")
    errors = np.sqrt(np.mean(np.square([mean - truth, peer - truth]), axis=1))
    print(f"  RMSE {errors[0]:.2f}, AR(8) {errors[1]:.2f}")
    print(f"  90% intervals cover {np.mean((low <= truth) & (truth <= high)):.1%}")
    if sticks:
        truth, raw, mean, low, high = np.vstack(sticks).T
        ours, theirs = np.mean(np.abs(mean / truth - 1)), np.mean(np.abs(raw / truth - 1))
        print(f"  {len(truth)} sticks: error {ours:.1%}, monitor {theirs:.1%}, ratio {ours / theirs:.3f}")
        print(f"  90% intervals cover {np.mean((low <= truth) & (truth <= high)):.1%}")


def refit(tables: list[Table]) -> None:
    yaml = YAML()
    yaml.width = 110
    document = yaml.load(SCENARIO)
    document["models"]["glucose"] = fit_kalman(
        document["models"]["glucose"],
        tables,
        fixed=FIXED,
        horizon=HORIZON,
        entities=set().union(*map(for_fitting, tables)),
        iterations=5,
        progress=print,
    ).config
    yaml.dump(document, SCENARIO)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared" / "data")
    parser.add_argument("--data", type=Path, default=default, help="the folder that holds glucose/")
    parser.add_argument("--refit", action="store_true", help="rewrite the scenario's numbers first")
    options = parser.parse_args()
    tables = [
        read_table(options.data / "glucose" / f"{name}.csv.gz", entity=entity)
        for name, (entity, _) in DATA_SETS.items()
    ]
    if options.refit:
        refit(tables)
    for table, (_, period) in zip(tables, DATA_SETS.values(), strict=True):
        score(table, period)


if __name__ == "__main__":
    main()

"""Scores the design of `glucose` through the engine, beside an AR(8), by two-fold cross-validation.

Both are fitted to every other person of each data set and scored on the rest, and then the other way round.
`--refit` fits the shipped scenario to everyone instead.
"""

import argparse
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from ruamel.yaml import YAML

from tracker.engine import Config, Engine
from tracker.learning.kalman import fit_kalman
from tracker.tables import DataTable, read_table

ROOT = Path(__file__).parent.parent
SCENARIO = ROOT / "scenarios" / "glucose"
DATA_SETS = {"shanghai": ("recording", 900, "labile"), "hall": ("subject", 300, "steady")}
"""Each one's entity column, seconds between readings, and the member that is fitted to it."""
HORIZON, ORDER = 1800, 8
PASSES = {"labile": 6, "steady": 12}
FIXED = (
    "*_a_day.period",
    "*_a_day.timescale",
    "*.usual.sd",
    "*.usual.timescale",
    "volatility.*",
    "*.offset.*",
    "*.drift.*",
    "*.mismatch.*",
    "*.fingerstick.sd",
    "*.cgm.sd",
)

Floats = NDArray[np.float64]


def half(table: DataTable, fold: int) -> set[str]:
    """A person's recordings share the start of their names, and stay together."""
    names = set(table.entities or ())
    people = sorted({name.split("_")[0] for name in names})[fold::2]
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


def fit(name: str, table: DataTable, entities: set[str]) -> dict[str, Any]:
    """One member."""
    start, fixed = YAML().load(SCENARIO / "start.yaml")["models"]["glucose"], list(FIXED)
    if name == "labile":  # Readings 15 minutes apart show no ripple.
        start["components"]["ripple"]["sd"] = 0
        fixed.append("*.ripple.*")
    options: dict[str, Any] = {"horizon": HORIZON, "entities": entities, "iterations": PASSES[name]}
    return fit_kalman(start, [table], fixed=fixed, **options).config


def refit(name: str, table: DataTable, member: dict[str, Any]) -> None:
    """Takes a fold's member on to everyone. Its quickest parts, which are slow to fit, stay."""
    fixed = (*FIXED, "*.ripple.*", "*.lagged.*")
    config = fit_kalman(member, [table], fixed=fixed, horizon=HORIZON, iterations=3).config
    yaml = YAML(typ="safe")
    yaml.width, yaml.representer.sort_base_mapping_type_on_output = 130, False
    with (SCENARIO / f"{name}.yaml").open("w") as file:
        file.write("# Fitted from start.yaml; README.md gives the credit and the command.\n")
        yaml.dump(json.loads(json.dumps(config)), file)


def held_out(
    model: dict[str, Any], table: DataTable, period: int, fitting: set[str]
) -> tuple[Floats, Floats, int, int]:
    """Rows of forecasts, rows of finger-sticks, and the counts of suspect and of all posteriors."""
    engine = Engine(Config.model_validate({"models": {"glucose": model}}))
    frame = table.frame.with_columns(ts=pl.Series(table.times)).sort("ts", maintain_order=True)
    people = {key[0]: rows for key, rows in frame.group_by(str(table.entity_column), maintain_order=True)}
    _, pasts, futures = zip(
        *(windows(people[n], period) for n in sorted(fitting & people.keys())), strict=True
    )
    coefficients = np.linalg.lstsq(np.vstack(pasts), np.concatenate(futures))[0]

    forecasts, sticks, suspect, count = [], [np.empty((0, 5))], 0, 0
    for name in sorted(people.keys() - fitting):
        beliefs, flagged = track(engine, name, people[name])
        suspect, count = suspect + flagged, count + len(beliefs)
        rows, past, future = windows(people[name], period)
        forecasts.append(np.column_stack([future, past @ coefficients, beliefs[rows, :3]]))
        if "fingerstick" in frame.columns:
            both = np.column_stack([people[name].select("fingerstick", "cgm").to_numpy(), beliefs[:, 3:]])
            sticks.append(both[both[:, 0] < 1000])  # The typo is sent to the model, but is no truth.
    return np.vstack(forecasts), np.vstack(sticks), suspect, count


def report(title: str, results: list[tuple[Floats, Floats, int, int]]) -> None:
    forecasts, sticks, suspect, count = zip(*results, strict=True)
    truth, peer, mean, low, high = np.vstack(forecasts).T
    print(f"{title}: {len(truth):,} forecasts; {sum(suspect)} of {sum(count):,} posteriors suspect")
    errors = np.sqrt(np.mean(np.square([mean - truth, peer - truth]), axis=1))
    covered = np.mean((low <= truth) & (truth <= high))
    print(f"  RMSE {errors[0]:.2f}, AR(8) {errors[1]:.2f}; 90% intervals cover {covered:.1%}")
    truth, raw, mean, low, high = np.vstack(sticks).T
    if len(truth):
        ours, theirs = np.mean(np.abs(mean / truth - 1)), np.mean(np.abs(raw / truth - 1))
        print(
            f"  {len(truth)} sticks: error {ours:.1%}, monitor {theirs:.1%}, ratio {ours / theirs:.3f}",
            end="",
        )
        print(f"; 90% intervals cover {np.mean((low <= truth) & (truth <= high)):.1%}")


def read_tables(data: Path) -> list[DataTable]:
    return [
        read_table(data / "glucose" / f"{name}.csv.gz", entity=entity)
        for name, (entity, _, _) in DATA_SETS.items()
    ]


def fold_model(tables: list[DataTable], fold: int, cache: Path | None) -> tuple[dict[str, Any], set[str]]:
    """The shipped model with its members fitted to half of the people, and those people."""
    fitting = set().union(*(half(table, fold) for table in tables))
    file = cache and cache / f"members-{fold}.json"
    if file and file.exists():
        members = json.loads(file.read_text())
    else:
        members = {name: fit(name, table, fitting) for name, table in zip(PASSES, tables, strict=True)}
    if file and not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(members))
    return {**YAML().load(SCENARIO / "tracker.yaml")["models"]["glucose"], "members": members}, fitting


def score_fold(
    tables: list[DataTable], fold: int, cache: Path | None
) -> list[tuple[Floats, Floats, int, int]]:
    model, fitting = fold_model(tables, fold, cache)
    return [
        held_out(model | {"events": {}, "alarms": {}}, t, period, fitting)
        for t, (_, period, _) in zip(tables, DATA_SETS.values(), strict=True)
    ]


def option_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    default = os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared" / "data")
    parser.add_argument("--data", type=Path, default=default, help="the folder that holds glucose/")
    parser.add_argument("--cache", type=Path, help="a folder that keeps slow results; empty it after an edit")
    return parser


def main() -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--refit", action="store_true", help="rewrite the scenario's members")
    options = parser.parse_args()
    tables = read_tables(options.data)
    if options.refit:
        members = fold_model(tables, 0, options.cache)[0]["members"]
        for table, (name, member) in zip(tables, members.items(), strict=True):
            refit(name, table, member)
        return
    folds = [score_fold(tables, fold, options.cache) for fold in (0, 1)]
    for name, results in zip(DATA_SETS, zip(*folds, strict=True), strict=True):
        report(name, list(results))
        for fold, result in enumerate(results, 1):
            report(f"{name}, fold {fold} alone", [result])


if __name__ == "__main__":
    main()

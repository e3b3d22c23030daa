"""Scores `tracker fit` with no tuning, through the engine, beside the scripts that a user would write.

Each model is fitted by the command itself, and scored on entities or days that it was not fitted to.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from tracker.calibration import score_categorical
from tracker.tables import read_table

ROOT = Path(__file__).parent.parent
DAY = 86_400


def tracker(*arguments) -> str:
    command = [sys.executable, "-m", "tracker", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def fit(folder: Path, *arguments) -> Path:
    began = time.perf_counter()
    summary = tracker("fit", *arguments, "--out", folder / "tracker.yaml", "--force")
    print(f"  fitted in {time.perf_counter() - began:.0f} s. {summary.split('.')[0]}", flush=True)
    return folder / "tracker.yaml"


def replay(config: Path, rows: pl.DataFrame) -> pl.DataFrame:
    """The beliefs at each of the rows, which are in order of entity and time."""
    rows.write_csv(config.with_name("test.csv"))
    tracker(
        "replay",
        config,
        config.with_name("test.csv"),
        "--out",
        config.with_name("beliefs.parquet"),
        "--force",
    )
    beliefs = pl.read_parquet(config.with_name("beliefs.parquet")).sort("entity", "ts")
    assert beliefs.height == rows.height
    return beliefs


def home(data: Path, folder: Path) -> None:
    """Nine days to fit. Each later minute is scored at its start, by what had been published by then."""
    messages = list(
        map(json.loads, gzip.decompress((data / "home" / "messages.jsonl.gz").read_bytes()).splitlines())
    )
    end = min(each["payload"]["ts"] for each in messages) + 9 * DAY
    (folder / "train.jsonl").write_text(
        "".join(json.dumps(each) + "\n" for each in messages if each["at"] < end)
    )
    config = fit(folder, folder / "train.jsonl", "--label", "activity")
    events = map(json.loads, tracker("replay", config, data / "home" / "messages.jsonl.gz").splitlines())
    posteriors = [each["payload"] for each in events if each["topic"].endswith("/posterior")]
    issued = np.array([each["ts"] for each in posteriors])
    states = list(posteriors[0]["beliefs"]["activity"]["probs"])
    probs = np.array([list(each["beliefs"]["activity"]["probs"].values()) for each in posteriors])

    labels = [each["payload"] for each in messages if each["topic"].startswith("labels")]
    minutes, truth = np.array(
        [
            (ts, states.index(each["activity"]))
            for each in labels
            for ts in range(each["ts"], each["until"], 60)
        ]
    ).T
    readings = pl.DataFrame(
        [each["payload"] for each in messages if each["topic"].startswith("sensors")],
        infer_schema_length=None,
    )
    test = minutes >= end
    for name, times in (("start", minutes), ("end", minutes + 59.9)):
        columns = [times % DAY]
        for sensor in readings.columns[1:]:
            stamps, values = readings.select("ts", pl.col(sensor) == "on").drop_nulls().to_numpy().T
            last = np.searchsorted(stamps, times, side="right") - 1
            columns += [
                np.where(last >= 0, values[last], 0),
                np.where(last >= 0, times - stamps[last], 14 * DAY),
            ]
        features = np.column_stack(columns)
        forest = RandomForestClassifier(random_state=0).fit(features[~test], truth[~test])
        ours = probs[np.searchsorted(issued, times[test], side="right") - 1]
        for who, said in (("tracker", ours), ("random forest", forest.predict_proba(features[test]))):
            scores = score_categorical(
                said.clip(1e-4) / said.clip(1e-4).sum(1, keepdims=True), truth[test], states
            )
            print(
                f"  at each minute's {name}, {who}: {np.mean(said.argmax(1) == truth[test]):.1%} of "
                f"{test.sum():,} right, log loss {scores['log_loss']:.3f}, "
                f"calibration error {scores['calibration_error']:.3f}"
            )


def engines(data: Path, folder: Path) -> None:
    """Every cycle of every third engine, with the remaining life capped at 125."""
    sensors = [f"s{number}" for number in range(1, 25)]
    rows = pl.DataFrame(np.loadtxt(data / "engines" / "train_FD001.txt.gz"), ["unit", "cycle", *sensors])
    rows = rows.with_columns(life=(pl.col("cycle").max().over("unit") - pl.col("cycle")).clip(0, 125))
    test = (rows["unit"] % 3 == 0).to_numpy()
    rows = rows.with_columns(pl.col("unit").cast(int).cast(str).str.zfill(3))
    rows.filter(~test).write_csv(folder / "train.csv")
    config = fit(
        folder,
        folder / "train.csv",
        "--label",
        "life",
        "--entity",
        "unit",
        "--time",
        "cycle",
        "--time-unit",
        "1h",
    )
    beliefs, truth = replay(config, rows.filter(test).drop("life")), rows["life"].to_numpy()
    low, _, high = (
        beliefs.select(pl.selectors.starts_with("life.") - pl.selectors.ends_with("mean", "sd")).to_numpy().T
    )
    covered = (low <= truth[test]) & (truth[test] <= high)
    print(
        f"  tracker: RMSE {np.sqrt(np.mean((beliefs['life.mean'].to_numpy() - truth[test]) ** 2)):.1f}, "
        f"coverage {covered.mean():.1%}, and {covered[truth[test] < 125].mean():.1%} under the cap; "
        f"{(beliefs['status'] == 'ok').mean():.1%} ok"
    )
    for window in (5, 10, 20):
        smoothed = rows.select(
            "cycle", pl.col(sensors).rolling_mean(window, min_samples=1).over("unit")
        ).to_numpy()
        said = (
            HistGradientBoostingRegressor(random_state=0)
            .fit(smoothed[~test], truth[~test])
            .predict(smoothed[test])
        )
        print(
            f"  boosted trees on the cycle and means of {window}: "
            f"RMSE {np.sqrt(np.mean((said - truth[test]) ** 2)):.1f}"
        )


def icu(data: Path, folder: Path, designs: tuple[str, ...] = ("untuned", "scenario"), folds: int = 1) -> None:
    """Fits to four fifths of each hospital's patients, and streams the others; for so many of the fifths."""
    files = [data / "sepsis" / f"hospital_{name}.csv.gz" for name in "ab"]
    tables = [
        pl.read_csv(file, infer_schema_length=None).with_columns(hospital=pl.lit(name))
        for file, name in zip(files, "AB", strict=True)
    ]
    rows = pl.concat(tables, how="vertical_relaxed").sort("patient", "ICULOS")
    hospitals, truth = rows["hospital"].to_numpy(), rows["SepsisLabel"].to_numpy()
    rows, fifths = rows.drop("hospital"), (rows["patient"].rank("dense") % 5).to_numpy()
    latest = pl.exclude("patient", "SepsisLabel").forward_fill().over("patient")
    vitals = pl.col("HR", "O2Sat", "Temp", "SBP", "MAP", "Resp")
    windows = [
        vitals.rolling_mean(size, min_samples=1).over("patient").name.suffix(f" {size}") for size in (6, 24)
    ]
    counts = (
        pl.exclude("patient", "SepsisLabel", "ICULOS")
        .is_not_null()
        .cum_sum()
        .over("patient")
        .name.suffix(" n")
    )
    features = rows.select(latest, *windows, counts).to_numpy()
    options = {
        "untuned": ("--label", "sepsis=SepsisLabel", "--time", "ICULOS", "--time-unit", "1h"),
        "scenario": ("--from", ROOT / "scenarios" / "icu" / "start.yaml"),
    }
    said = {name: np.zeros(len(truth)) for name in (*designs, "boosted trees")}
    for fifth in range(folds):
        test = fifths == fifth
        rows.filter(~test).write_csv(folder / "train.csv")
        for name in designs:
            beliefs = replay(
                fit(folder, folder / "train.csv", *options[name]), rows.filter(test).drop("SepsisLabel")
            )
            said[name][test] = beliefs["sepsis.yes"].to_numpy()
        peer = HistGradientBoostingClassifier(
            learning_rate=0.05,
            max_iter=200,
            max_depth=4,
            min_samples_leaf=500,
            max_features=0.2,
            early_stopping=False,
            random_state=0,
        )
        said["boosted trees"][test] = peer.fit(features[~test], truth[~test]).predict_proba(features[test])[
            :, 1
        ]
    for hospital in "AB":
        own = (hospitals == hospital) & (fifths < folds)
        for name, chances in said.items():
            scores = score_categorical(np.c_[1 - chances[own], chances[own]], truth[own], ["no", "yes"])
            print(
                f"  hospital {hospital}, {name}: AUROC {roc_auc_score(truth[own], chances[own]):.4f}, "
                f"Brier {brier_score_loss(truth[own], chances[own]):.4f}, "
                f"log loss {log_loss(truth[own], chances[own]):.4f}, "
                f"observed over expected {scores['observed_over_expected']:.2f}, slope {scores['slope']:.2f}"
            )


def scores(data: Path, folder: Path) -> None:
    """A random forest learns the office's first three days. Its scores of the next ones are filtered."""
    days, test = (read_table(data / "occupancy" / name) for name in ("datatraining.txt", "datatest.txt"))
    inputs, early = ["Temperature", "Humidity", "Light", "CO2"], days.times < days.times[0] + 3 * DAY
    first = days.frame.filter(early)
    forest = RandomForestClassifier(random_state=0).fit(first[inputs].to_numpy(), first["Occupancy"])

    def scored(table) -> pl.DataFrame:
        chances = forest.predict_proba(table.frame[inputs].to_numpy())[:, 1]
        return pl.DataFrame({"time": table.times, "score": chances, "occupied": table.frame["Occupancy"]})

    scored(days.filter(~early)).write_csv(folder / "train.csv")
    rows = scored(test)
    said = replay(fit(folder, folder / "train.csv", "--label", "occupied"), rows.drop("occupied"))
    for name, chances in (("the score as it is", rows["score"]), ("tracker", said["occupied.yes"])):
        print(
            f"  {name}: Brier {brier_score_loss(rows['occupied'], chances):.4f}, "
            f"log loss {log_loss(rows['occupied'], chances):.3f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=["home", "engines", "scores", "icu"])
    parser.add_argument("--data", type=Path, default=os.environ.get("TRACKER_TEST_DATA", "../shared/data"))
    parser.add_argument("--fifths", type=int, default=5, help="of the icu's patients, to score")
    options = parser.parse_args()
    jobs = {
        "home": home,
        "engines": engines,
        "scores": scores,
        "icu": lambda data, folder: icu(data, folder, folds=options.fifths),
    }
    for name in options.jobs:
        print(name)
        with tempfile.TemporaryDirectory() as folder:
            jobs[name](options.data, Path(folder))


if __name__ == "__main__":
    main()

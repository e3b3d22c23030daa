"""Streams patients that the `icu` model was not fitted to through the engine, and scores its posteriors."""

import argparse
import math
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import brier_score_loss, roc_auc_score

from tracker import learning
from tracker.base.documents import Document
from tracker.base.times import DAY
from tracker.engine import Config, Engine
from tracker.engine.ingest.table_messages import table_rows
from tracker.tables import read_table

ROOT = Path(__file__).parent.parent
SCENARIO = ROOT / "scenarios" / "icu"
START = 1_767_225_600.0


def stream(config: Config, path: Path, days: float, seed: int = 0) -> np.ndarray:
    """Rows of (truth, raw belief, published belief), in time order.

    Patients are admitted at random over `days`, and each hour's label arrives a day after its readings.
    """
    engine, random = Engine(config), np.random.default_rng(seed)
    engine.warm_up()
    admitted: dict[str, float] = {}
    queue = []
    for patient, reading, label in table_rows(path, config.models["icu"]):
        assert label is not None
        ts = reading["ts"] + admitted.setdefault(patient, START + round(random.uniform(0, days * DAY)))
        queue.append((ts, patient, reading | {"ts": ts}, label["sepsis"]))
        queue.append((ts + DAY, patient, label | {"ts": ts}, None))
    queue.sort(key=lambda item: item[0])

    rows, began = [], time.process_time()
    for _, patient, payload, truth in queue:
        if truth is None:
            engine.label("icu", patient, payload)
        else:
            belief = engine.read("icu", patient, payload)[0].payload["beliefs"]["sepsis"]
            raw = belief.get("raw", belief)
            rows.append((truth, raw.get("probs", raw)["yes"], belief["probs"]["yes"]))
    cost = (time.process_time() - began) / len(rows)
    print(f"{len(admitted):,} patients, {len(rows):,} hours, {1e6 * cost:.0f} µs for a reading and its label")
    return np.array(rows)


def report(title: str, rows: np.ndarray) -> None:
    for name, chance in (("raw", rows[:, 1]), ("published", rows[:, 2])):
        truth = rows[:, 0]
        print(
            f"{title}, {name}: AUROC {roc_auc_score(truth, chance):.3f}, "
            f"Brier {brier_score_loss(truth, chance):.4f}, observed/expected {truth.sum() / chance.sum():.2f}"
        )


def hospital_a(path: Path, days: float) -> None:
    """Refits the scenario's design without every fifth patient, and streams those."""
    frame = pl.read_csv(path, infer_schema=False)
    left_out = pl.col("patient").rank("dense") % 5 == 0
    with tempfile.TemporaryDirectory() as folder:
        train, test = Path(folder, "train.csv"), Path(folder, "test.csv")
        frame.filter(~left_out).write_csv(train)
        frame.filter(left_out).write_csv(test)
        start = Document(SCENARIO / "start.yaml").data["models"]["icu"]
        fitted = learning.fit(read_table(train, time="ICULOS", time_unit=3600), start=start)
        report("A, left out", stream(Config.model_validate({"models": {"icu": fitted.config}}), test, days))


def hospital_b(path: Path, days: float) -> None:
    """The shipped model, and then the same with its odds made wrong, for recalibration to mend."""
    model = Document(SCENARIO / "tracker.yaml").data["models"]["icu"]
    for title, factor in (("B", 1), ("B, odds doubled", 2)):
        shifted = model | {"intercept": float(model["intercept"]) + math.log(factor)}
        rows = stream(Config.model_validate({"models": {"icu": shifted}}), path, days)
        report(title, rows)
        report(f"{title}, second half", rows[len(rows) // 2 :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("TRACKER_TEST_DATA", "../shared/data"))
    parser.add_argument("--days", type=float, default=60, help="the time over which patients are admitted")
    parser.add_argument("--only", choices=("a", "b"), help="score one hospital")
    options = parser.parse_args()
    folder = options.data / "sepsis"
    if options.only != "b":
        hospital_a(folder / "hospital_a.csv.gz", options.days)
    if options.only != "a":
        hospital_b(folder / "hospital_b.csv.gz", options.days)


if __name__ == "__main__":
    main()

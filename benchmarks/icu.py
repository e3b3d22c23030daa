"""Fits the `icu` design to one hospital, streams another through the engine, and scores its posteriors."""

import argparse
import math
import os
import time
from pathlib import Path

import numpy as np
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


def another_hospital(folder: Path, days: float) -> None:
    """The fitted model, and then the same with its odds made wrong, for recalibration to mend."""
    start, path = Document(SCENARIO / "start.yaml").data["models"]["icu"], folder / "hospital_b.csv.gz"
    model = learning.fit(
        read_table(folder / "hospital_a.csv.gz", time="ICULOS", time_unit=3600), start=start
    ).config
    for title, factor in (("B", 1), ("B, odds doubled", 2)):
        shifted = model | {"intercept": float(model["intercept"]) + math.log(factor)}
        rows = stream(Config.model_validate({"models": {"icu": shifted}}), path, days)
        report(title, rows)
        report(f"{title}, second half", rows[len(rows) // 2 :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("TRACKER_TEST_DATA", "../shared/data"))
    parser.add_argument("--days", type=float, default=60, help="the time over which patients are admitted")
    options = parser.parse_args()
    another_hospital(options.data / "sepsis", options.days)


if __name__ == "__main__":
    main()

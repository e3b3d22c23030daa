"""Scores the `occupancy` scenario on days it was not fitted to, beside scikit-learn's simple classifiers."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tracker.engine import Engine, load_config
from tracker.tables import DataTable, read_table

ROOT = Path(__file__).parent.parent
INPUTS = ("Temperature", "Humidity", "Light", "CO2")
CLASSIFIERS = {
    "Logistic regression": make_pipeline(StandardScaler(), LogisticRegression()),
    "Linear discriminant": LinearDiscriminantAnalysis(),
    "Gaussian naive Bayes": GaussianNB(),
}


def track(table: DataTable, inputs: Iterable[str] = INPUTS, repeats: int = 1) -> list[float]:
    """P(occupied) just after each row arrives. With `repeats`, it is sent again until the next is due."""
    engine = Engine(load_config(ROOT / "scenarios" / "occupancy"))
    assert table.times is not None
    rows: Iterable[dict[str, Any]] = table.frame.select(inputs).iter_rows(named=True)
    beliefs = []
    for ts, row in zip(table.times.tolist(), rows, strict=True):
        events = [
            engine.read("occupancy", "office", {"ts": ts + 60 * i / repeats, **row}) for i in range(repeats)
        ]
        posterior = next(event.payload for event in events[0] if event.topic.endswith("/posterior"))
        beliefs.append(posterior["beliefs"]["occupied"]["probs"]["yes"])
    return beliefs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared" / "data")
    parser.add_argument("--data", type=Path, default=default, help="the folder that holds occupancy/")
    folder = parser.parse_args().data / "occupancy"
    training, test = read_table(folder / "datatraining.txt"), read_table(folder / "datatest.txt")

    beliefs = {
        "tracker": track(test),
        "tracker, each row sent 10 times": track(test, repeats=10),
        "tracker, without Light": track(test, [name for name in INPUTS if name != "Light"]),
    }
    for name, classifier in CLASSIFIERS.items():
        classifier.fit(training.frame.select(INPUTS).to_numpy(), training.column("Occupancy").to_numpy())
        beliefs[name] = classifier.predict_proba(test.frame.select(INPUTS).to_numpy())[:, 1]
    truth = test.column("Occupancy").to_numpy()
    beliefs["Training base rate"] = list(np.full(len(truth), training.column("Occupancy").mean()))

    print(f"{len(truth):,} rows of datatest.txt\n{'':32} {'Brier':>7} {'log loss':>9}")
    for name, belief in beliefs.items():
        print(f"{name:32} {brier_score_loss(truth, belief):7.4f} {log_loss(truth, belief):9.4f}")


if __name__ == "__main__":
    main()

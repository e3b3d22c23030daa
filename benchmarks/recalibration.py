"""What online recalibration does to seeded synthetic wards whose labels come a day late."""

import argparse

import numpy as np
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.drift import risks
from tracker.calibration.drift import Pair
from tracker.calibration.recalibration import IntervalScaling, Scaling
from tracker.calibration.recalibrator import BATCH

PATIENTS, HOURS = 2_000, 38


def train(correction: Scaling | IntervalScaling, pairs: list[Pair], delay: int = 0) -> list[dict]:
    """The beliefs that would be issued, with each label `delay` batches late."""
    batches = [pairs[start : start + BATCH] for start in range(0, len(pairs), BATCH)]
    issued = []
    for index, batch in enumerate(batches):
        issued += [
            correction.correct(belief) if correction.trial.applied else belief for _, belief, _ in batch
        ]
        if index >= delay:
            correction.learn(batches[index - delay])
    return issued


def ward(seed: int, ratio: float, beds: int = 50) -> tuple[float, float, float, float]:
    """Observed over expected, raw and issued; the change in AUROC; issued over raw log loss."""
    pairs = [
        (f"{wave}/{bed}", belief, truth)
        for wave in range(PATIENTS // beds)
        for bed, belief, truth in risks(seed * PATIENTS + wave, beds, HOURS, 10, 0.02 / ratio, ratio)
    ]
    issued = train(Scaling("logistic", ["no", "yes"]), pairs, delay=24 * beds // BATCH)
    happened = np.array([truth == "yes" for _, _, truth in pairs])
    raw = np.array([belief["probs"]["yes"] for _, belief, _ in pairs])
    new = np.array([belief["probs"]["yes"] for belief in issued])
    return (
        happened.sum() / raw.sum(),
        happened.sum() / new.sum(),
        roc_auc_score(happened, new) - roc_auc_score(happened, raw),
        log_loss(happened, new) / log_loss(happened, raw),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=200)
    options = parser.parse_args()
    np.set_printoptions(precision=4, suppress=True)
    print("Columns: raw O/E, issued O/E, change in AUROC, log loss over raw. Rows: least, median, most")
    for ratio in (0.6, 1.0):
        runs = np.array([ward(options.first_seed + run, ratio) for run in range(options.runs)])
        print(f"True ratio {ratio}: {(abs(runs[:, 1] - 1) <= 0.2).sum()} of {len(runs)} within 0.8 to 1.2")
        print(np.quantile(runs, [0, 0.5, 1], axis=0), flush=True)


if __name__ == "__main__":
    main()

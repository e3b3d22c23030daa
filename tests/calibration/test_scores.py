import math

import numpy as np
import pytest
from pytest import approx
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss, log_loss

from tracker.calibration.categorical import CategoricalScores
from tracker.calibration.continuous import ContinuousScores


@pytest.mark.parametrize("states", ["ab", "abc"])
def test_categorical_scores_agree_with_scikit_learn(states):
    rng = np.random.default_rng(0)
    probs, truths = rng.dirichlet(np.ones(len(states)), 300), rng.integers(len(states), size=300)
    scores = CategoricalScores(list(states), 10)
    for row, truth in zip(probs.tolist(), truths, strict=True):
        scores.add("e", 0, {"probs": dict(zip(states, row, strict=True))}, states[truth], 1)
    report = scores.report()
    assert report["log_loss"] == approx(log_loss(truths, probs))
    assert report["brier"] == approx(brier_score_loss(truths, probs))
    pairs = (truths, probs[:, 1]) if len(states) == 2 else (truths == probs.argmax(1), probs.max(1))
    bins = [(cell["observed"], cell["predicted"]) for cell in report["reliability"] if cell["count"]]
    assert np.transpose(bins) == approx(np.array(calibration_curve(*pairs, n_bins=10)))


def around(mean):
    return {"mean": mean, "quantiles": {"0.05": mean - 1, "0.5": mean, "0.95": mean + 1}}


def test_correcting_a_wild_label_restores_the_continuous_scores():
    scores = ContinuousScores(circular=False)
    for truth, weight in [(0.5, 1), (1e12, 1), (2, 1), (1e12, -1)]:
        scores.add("e", 0, around(0), truth, weight)
    expected = {"count": 2, "level": 0.9, "coverage": 0.5, "width": 2, "rmse": 2.125**0.5}
    assert {key: scores.report()[key] for key in expected} == approx(expected)


def test_angles_are_scored_around_the_circle():
    scores = ContinuousScores(circular=True)
    scores.add("e", 0, around(math.radians(179)), math.radians(-179), 1)
    assert (scores.report()["coverage"], scores.report()["rmse"]) == approx((1, math.radians(2)))

import math

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, stats
from scipy.special import expit, logit
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from tracker.base.packing import pack, unpack
from tracker.calibration import score_categorical, score_continuous
from tracker.calibration.categorical import CategoricalScores
from tracker.calibration.continuous import ContinuousScores


def binary(p, truth, entities=None):
    return score_categorical(np.column_stack((1 - p, p)), truth, ["no", "yes"], entities)


def numbers(report):
    return {key: report[key] for key in ("count", *report["errors"])}


@pytest.mark.parametrize("states", ["ab", "abc"])
def test_categorical_scores_agree_with_scikit_learn(states):
    rng = np.random.default_rng(0)
    probs, truths = rng.dirichlet(np.ones(len(states)), 300), rng.integers(len(states), size=300)
    report = score_categorical(probs, truths, list(states))
    assert report["log_loss"] == approx(log_loss(truths, probs))
    assert report["brier"] == approx(brier_score_loss(truths, probs))
    hit, p = (truths, probs[:, 1]) if len(states) == 2 else (truths == probs.argmax(1), probs.max(1))
    observed, predicted = calibration_curve(hit, p, n_bins=10)
    cells = [cell for cell in report["reliability"] if cell["count"]]
    assert [cell["observed"] for cell in cells] == approx(observed)
    assert [cell["predicted"] for cell in cells] == approx(predicted)
    shares = np.array([cell["count"] for cell in cells]) / 300
    assert report["calibration_error"] == approx(shares @ np.abs(observed - predicted))
    assert report["brier_reliability"] == approx(shares @ (observed - predicted) ** 2)
    assert report["brier_resolution"] == approx(shares @ (observed - hit.mean()) ** 2)
    assert report["brier_uncertainty"] == approx(hit.var())
    assert abs(report["brier_within_bins"]) < 0.01
    assert report["observed_over_expected"] == approx(hit.sum() / p.sum())


@pytest.mark.parametrize(("centre", "spread", "slope"), [(0, 1, 1), (-7, 1, 1), (-4, 1, 2), (0, 8, 0.1)])
def test_auroc_and_slope_hold_for_rare_outcomes_and_wild_beliefs(centre, spread, slope):
    rng = np.random.default_rng(1)
    x = rng.normal(0, spread, 50_000)
    p, truth = expit(centre + x), rng.random(len(x)) < expit(centre + slope * x)
    report = binary(p, truth)
    assert report["auroc"] == approx(roc_auc_score(truth, p), abs=2e-3)
    fit = LogisticRegression(C=1e12, tol=1e-9).fit(logit(p.clip(1e-15, 1 - 1e-15))[:, None], truth)
    assert report["slope"] == approx(fit.coef_[0, 0], rel=0.01)


def test_errors_match_the_spread_over_runs_when_an_entitys_labels_are_correlated():
    rng = np.random.default_rng(2)
    entities, reports = np.repeat(np.arange(200), 10), []
    for _ in range(150):
        p = rng.beta(2, 4, 200)
        reports.append(binary(p[entities], (rng.random(200) < p)[entities], entities))
    for key in ("brier", "log_loss", "auroc", "slope", "observed_over_expected"):
        stated = np.mean([report["errors"][key] for report in reports])
        assert stated == approx(np.std([report[key] for report in reports]), rel=0.2)


def test_one_outcome_alone_is_named_and_leaves_auroc_and_slope_unknown():
    report = binary(np.array([0.2, 0.7]), ["yes", "yes"])
    assert (report["only_outcome"], report["auroc"], report["slope"]) == ("yes", None, None)
    assert binary(np.array([0.2, 0.7]), [0, 1])["only_outcome"] is None
    assert binary(np.zeros(0), [])["brier"] is None


def test_live_scores_match_the_arrays_over_all_time_and_lately_across_corrections_and_storage():
    rng = np.random.default_rng(3)
    p = rng.random(900)
    truth = rng.random(900) < p
    scores = CategoricalScores(["no", "yes"], recent=200)
    for i in range(900):
        pair = (f"e{i % 50}", i, {"probs": {"no": 1 - p[i], "yes": p[i]}})
        right, wrong = ("yes", "no") if truth[i] else ("no", "yes")
        for state, weight in [(wrong, 1), (wrong, -1), (right, 1)]:
            scores.add(*pair, state, weight)
        if i == 800:
            stored, scores = pack(scores.dump()), CategoricalScores(["no", "yes"], bins=3, recent=200)
            scores.load(unpack(stored))
    report = scores.report()
    assert numbers(report) == approx(numbers(binary(p, truth)))
    assert numbers(report["recent"]) == approx(numbers(binary(p[-200:], truth[-200:])))
    assert report["errors_by"] == "entity"


def test_a_single_entity_gets_errors_only_once_it_has_several_days():
    scores = ContinuousScores()
    for day in range(5):
        assert scores.report()["errors"]["rmse"] is None
        scores.add("e", day * 86_400, around(0), day)
    assert scores.report()["errors_by"] == "day"
    assert scores.report()["errors"]["bias"] == approx(stats.sem(range(5)))


def test_pit_and_coverage_agree_with_the_normal_distribution():
    truth = np.random.default_rng(4).normal(1, 3, 1000)
    report = score_continuous(np.zeros(1000), np.full(1000, 2), None, truth)
    pit = stats.norm.cdf(truth, 0, 2)
    assert report["pit"] == approx(np.histogram(pit, 10, (0, 1))[0] / 1000)
    assert report["coverage"] == approx(np.mean(abs(pit - 0.5) < 0.45))


@pytest.mark.parametrize("truth", [-2.0, 0.0, 0.7, 9.0])
def test_crps_is_the_integral_that_defines_it(truth):
    def cdf(x):
        return stats.norm.cdf(x, 0, (1 if x < 0 else 3) / stats.norm.ppf(0.95))

    exact = integrate.quad(lambda x: (cdf(x) - (x >= truth)) ** 2, -30, 30, points=[0, truth])[0]
    assert score_continuous([0.5], [1], [[-1, 0, 3]], [truth])["crps"] == approx(exact)


def around(mean):
    return {"mean": mean, "quantiles": {"0.05": mean - 1, "0.5": mean, "0.95": mean + 1}}


def test_correcting_a_wild_label_restores_the_continuous_scores():
    scores = ContinuousScores()
    for truth, weight in [(0.5, 1), (1e12, 1), (2, 1), (1e12, -1)]:
        scores.add("e", truth, around(0), truth, weight)
    expected = {"count": 2, "level": 0.9, "coverage": 0.5, "width": 2, "rmse": 2.125**0.5}
    assert {key: scores.report()[key] for key in expected} == approx(expected)


def test_angles_are_scored_around_the_circle():
    scores = ContinuousScores(turn=math.tau)
    scores.add("e", 0, around(math.radians(179)), math.radians(-179))
    assert (scores.report()["coverage"], scores.report()["rmse"]) == approx((1, math.radians(2)))

import numpy as np
import pytest
from pytest import approx
from scipy.stats import multivariate_normal, norm

from tracker.estimators import Step, build_estimator

SPREADS = {"calm": 1.0, "wild": 3.0}


def member(sd, name="x"):
    components = {name: {"type": "reverting", "sd": sd, "timescale": 10}}
    return {"family": "kalman", "components": components, "inputs": {name: {"sd": 2}}}


def ensemble(**settings):
    members = {name: member(sd) for name, sd in SPREADS.items()}
    return build_estimator({"family": "ensemble", "members": members, **settings})


def run(model, readings, gap=3.0):
    state, total = model.start(), 0.0
    for i, value in enumerate(readings):
        state, log_likelihood = model.step(state, Step(gap * bool(i), [("x", value)]))
        total += log_likelihood
    return state, total


def test_it_gives_the_mixture_of_the_joint_gaussians():
    readings, times = np.array([1.0, 3.5, 2.0, 3.0]), 3.0 * np.arange(4)
    evidence, means, sds = [], [], []
    for sd in SPREADS.values():
        signal = sd**2 * np.exp(-abs(times[:, None] - times) / 10)
        gain = np.linalg.solve(signal + 4 * np.eye(4), signal[-1])
        evidence.append(multivariate_normal(cov=signal + 4 * np.eye(4)).pdf(readings))
        means.append(gain @ readings)
        sds.append(np.sqrt(sd**2 - gain @ signal[-1]))
    weights = np.array(evidence) / sum(evidence)

    model = ensemble()
    state, total = run(model, readings.tolist())
    summary = model.summarise(state)
    belief = summary["beliefs"]["x"]
    assert total == approx(np.log(np.mean(evidence)))
    assert list(summary["members"].values()) == approx(weights)
    assert belief["mean"] == approx(weights @ means)
    assert belief["sd"] ** 2 == approx(weights @ (np.square(sds) + np.square(means)) - belief["mean"] ** 2)
    for level, value in belief["quantiles"].items():
        assert weights @ norm.cdf(value, means, sds) == approx(float(level), abs=1e-3)
    assert model.probability(state, "x", 2, np.inf) == approx(weights @ norm.sf(2, means, sds))


def test_with_a_memory_the_weights_follow_a_change():
    readings = [9.0, -9.0] * 20 + [0.0] * 12
    model = ensemble(memory=300)
    assert model.summarise(run(model, readings[:40], 100)[0])["members"]["wild"] > 0.99
    assert model.summarise(run(model, readings, 100)[0])["members"]["calm"] > 0.5


def test_members_must_believe_in_the_same_things():
    with pytest.raises(ValueError, match="same variables"):
        build_estimator({"family": "ensemble", "members": {"a": member(1), "b": member(1, "y")}})

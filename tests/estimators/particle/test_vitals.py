import copy
import math

import numpy as np
import pytest
from scipy import stats

from tracker.base.times import YEAR
from tracker.estimators import Conflict, Step, build_estimator
from tracker.estimators.particle.gaussians import JUMPS

HEART = {"mean": 80, "sd": 15, "timescale": "30min"}
MONITOR = {"measures": "heart_rate", "sd": 3, "outliers": 0.02, "min": 20, "max": 300}


def build(particles=500, **monitor):
    settings = {"vitals": {"heart_rate": HEART}, "inputs": {"hr": MONITOR | monitor}}
    return build_estimator({"family": "particle", "particles": particles, **settings})


def follow(estimator, readings, elapsed, seed=0):
    state = estimator.start(seed)
    for place, reading in enumerate(readings):
        state, log_likelihood = estimator.step(
            state, Step(elapsed, [("hr", reading)], key=1000 * seed + place)
        )
        yield estimator.summarise(state)["beliefs"]["heart_rate"], log_likelihood


@pytest.mark.parametrize("sd", [3, 0.01])
def test_without_outliers_it_is_the_kalman_filter_however_sharp_the_sensor(sd):
    readings = np.random.default_rng(0).normal(120, 4, 40)
    mean, variance, decay = 80.0, 225.0, math.exp(-60 / 1800)
    beliefs = follow(build(sd=sd, outliers=0), readings, 60.0)
    for reading, (belief, log_likelihood) in zip(readings, beliefs, strict=True):
        mean, variance = 80 + decay * (mean - 80), decay**2 * variance + 225 * (1 - decay**2)
        predicted = stats.norm(mean, math.sqrt(variance + sd**2))
        gain = variance / predicted.var()
        mean, variance = mean + gain * (reading - mean), (1 - gain) * variance
        assert log_likelihood == pytest.approx(predicted.logpdf(reading), abs=1e-3)
        assert (belief["mean"], belief["sd"]) == pytest.approx((mean, variance**0.5), rel=1e-4)
        exact = stats.norm.ppf([0.05, 0.5, 0.95], mean, variance**0.5)
        assert list(belief["quantiles"].values()) == pytest.approx(exact, abs=0.03 * variance**0.5)


def test_with_outliers_it_agrees_with_a_grid_filter():
    readings = [78.0, 82, 95, 84, 190, 83, 99, 101, 88, 50, 52, 49]
    grid, decay, outlier = np.linspace(0, 250, 1001), math.exp(-30 / 1800), 0.02 / 280
    transition = stats.norm.pdf(grid[:, None], 80 + decay * (grid - 80), 15 * math.sqrt(1 - decay**2)) / 4
    mass = stats.norm.pdf(grid, 80, 15) / 4
    for reading, (belief, log_likelihood) in zip(
        readings, follow(build(50_000), readings, 30.0), strict=True
    ):
        sensor = stats.norm.pdf(reading, grid, 3)
        mass = (transition @ mass) * (0.98 * sensor + outlier * (1 - JUMPS)) + outlier * JUMPS * sensor / 4
        assert log_likelihood == pytest.approx(math.log(mass.sum()), abs=0.08)
        mass /= mass.sum()
        assert belief["mean"] == pytest.approx(mass @ grid, abs=0.5)
        assert belief["sd"] == pytest.approx(math.sqrt(mass @ (grid - mass @ grid) ** 2), rel=0.1)


@pytest.mark.parametrize("elapsed", [0.1, 1.0, 60.0])
def test_a_spike_is_discounted_and_a_sudden_fall_is_followed_within_three_readings(elapsed):
    for seed in range(20):
        readings = [80.0] * 20 + [190.0] + [80.0] * 5 + [40.0] * 3
        means = [belief["mean"] for belief, _ in follow(build(), readings, elapsed, seed)]
        assert means[20:26] == pytest.approx([80] * 6, abs=2)
        assert means[-1] == pytest.approx(40, abs=3)


def test_a_gap_of_years_returns_to_the_prior():
    estimator = build()
    state = estimator.start(beliefs={"heart_rate": {"mean": 150, "sd": 1}})
    assert estimator.summarise(state)["beliefs"]["heart_rate"]["mean"] == pytest.approx(150)
    belief = estimator.summarise(estimator.step(state, Step(9 * YEAR))[0])["beliefs"]["heart_rate"]
    assert (belief["mean"], belief["sd"]) == pytest.approx((80, 15), rel=1e-4)


@pytest.mark.parametrize("outliers", [0, 0.02])
def test_an_absurd_reading_is_a_conflict(outliers):
    estimator = build(min=None, max=None, outliers=outliers)
    with pytest.raises(Conflict, match="hr = 1e"):
        estimator.step(estimator.start(), Step(1.0, [("hr", 1e15)]))


def test_each_sensor_informs_its_own_vital_and_the_given_state_is_unchanged():
    estimator = build_estimator(
        {
            "family": "particle",
            "vitals": {"heart_rate": HEART, "pressure": {"mean": 1e9, "sd": 1, "timescale": "1h"}},
            "inputs": {"pressure": {"sd": 1, "outliers": 0}},
        }
    )
    state = estimator.start()
    before = copy.deepcopy(state)
    beliefs = estimator.summarise(estimator.step(state, Step(0.0, [("pressure", 1e9 + 1)]))[0])["beliefs"]
    assert beliefs["pressure"]["mean"] == pytest.approx(1e9 + 0.5, abs=1e-3)
    assert (beliefs["heart_rate"]["mean"], beliefs["heart_rate"]["sd"]) == pytest.approx((80, 15), rel=1e-4)
    np.testing.assert_equal(state, before)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"measures": "heartrate"}, "did you mean 'heart_rate'"),
        ({"sd": None}, "noise, is missing"),
        ({"kind": "held"}, "a sample or an event"),
        ({"min": 400}, "max must be above min"),
        ({"particles": 10**9}, "less than or equal to 1000000"),
    ],
)
def test_bad_settings_name_their_cause(settings, cause):
    with pytest.raises(ValueError, match=cause):
        build(**settings)


OXYGEN = {"mean": 97, "sd": 3, "timescale": "10min", "min": 0, "max": 100}


def oximeter(particles=30_000, **sensor):
    inputs = {"spo2": {"sd": 1, "outliers": 0} | sensor}
    return build_estimator(
        {"family": "particle", "particles": particles, "vitals": {"spo2": OXYGEN}, "inputs": inputs}
    )


@pytest.mark.parametrize("dof", [None, 1, 4, 200])
@pytest.mark.slow
def test_heavy_tails_censoring_and_bounds_agree_with_a_grid_filter(dof):
    estimator, noise = oximeter(dof=dof, censored={"below": 94}), stats.t(dof) if dof else stats.norm()
    grid, decay = np.arange(75.02, 120, 0.04), math.exp(-60 / 600)
    clipped = grid.clip(max=100)
    transition = stats.norm.pdf(grid[:, None], 97 + decay * (grid - 97), 3 * math.sqrt(1 - decay**2)) * 0.04
    mass, state = stats.norm.pdf(grid, 97, 3) * 0.04, estimator.start()
    for place, raw in enumerate([98, 100, 100, 101, 99, 95, "Low", "<94", 90, 96, 99.5]):
        step = Step(60.0, [("spo2", estimator.inputs["spo2"].parse(raw))], key=place)
        state, log_likelihood = estimator.step(state, step)
        if isinstance(raw, str) or raw < 94:
            likelihood = noise.cdf(94 - grid)
        else:
            likelihood = noise.sf(100 - grid) if raw >= 100 else noise.pdf(raw - grid)
        mass = transition @ mass * likelihood
        assert log_likelihood == pytest.approx(math.log(mass.sum()), abs=0.03)
        mass /= mass.sum()
        belief, mean = estimator.summarise(state)["beliefs"]["spo2"], mass @ clipped
        assert belief["mean"] == pytest.approx(mean, abs=0.05)
        assert belief["sd"] == pytest.approx(math.sqrt(mass @ (clipped - mean) ** 2), abs=0.05)
        exact = clipped[np.searchsorted(mass.cumsum(), [0.05, 0.5, 0.95])]
        assert list(belief["quantiles"].values()) == pytest.approx(exact, abs=0.15)
        for low, high in [(-math.inf, 94), (96, 100), (99, math.inf), (100, math.inf)]:
            inside = mass @ ((low < clipped) & (clipped < high))
            assert estimator.probability(state, "spo2", low, high) == pytest.approx(inside, abs=0.012)


@pytest.mark.parametrize("dof", [1, 2.5, 4])
@pytest.mark.parametrize("error", [0, 2, 10, 60])
def test_the_noise_is_students_t_far_into_its_tails(dof, error):
    estimator = oximeter(10, dof=dof)
    state = estimator.start(beliefs={"spo2": {"mean": 97, "sd": 1e-6}})
    log_likelihood = estimator.step(state, Step(0.0, [("spo2", 97.0 - error)]))[1]
    assert log_likelihood == pytest.approx(stats.t.logpdf(error, dof), abs=0.01)


def test_a_bound_holds_for_beliefs_and_forecasts():
    estimator = oximeter(200)
    state = estimator.start()
    for place in range(100):
        state = estimator.step(state, Step(5.0, [("spo2", 100.0)], key=place))[0]
        for seen in (state, estimator.forecast(state, Step(300.0))):
            belief = estimator.summarise(seen)["beliefs"]["spo2"]
            assert 90 < belief["mean"] <= 100 and belief["quantiles"]["0.95"] == pytest.approx(100, abs=0.1)
            assert max(belief["quantiles"].values()) <= 100
    assert "suspect" not in estimator.summarise(state)["health"]


def test_a_tiny_probability_is_exact():
    estimator = oximeter(10)
    tail = estimator.probability(estimator.start(), "spo2", -math.inf, 67)
    assert tail == pytest.approx(stats.norm.cdf(-10), rel=1e-4, abs=0)


def test_a_sudden_lasting_low_is_followed():
    estimator = build(censored={"below": 30})
    means = [belief["mean"] for belief, _ in follow(estimator, [80.0] * 20 + [29.9] * 5, 1.0)]
    assert means[20] == pytest.approx(80, abs=2) and means[-1] < 33


def test_a_mean_outside_the_bounds_is_refused():
    with pytest.raises(ValueError, match="between min and max"):
        build_estimator({"family": "particle", "vitals": {"spo2": OXYGEN | {"mean": 101}}})

import numpy as np
import pytest
from scipy import linalg, stats

from tracker.engine import Engine, load_config
from tracker.estimators import Step, build_estimator
from tracker.estimators.kalman import filter_sequence, log_likelihood, smooth
from tracker.learning.kalman import fit_kalman
from tracker.tables import read_table

PARTS = {
    "t": {"type": "trend", "mean": 3, "sd": 2, "wander": 0.2, "slope_sd": 0.5, "slope_wander": 0.1, "per": 2},
    "r": {"type": "reverting", "mean": 1, "sd": 1, "timescale": 4},
    "o": {"type": "oscillation", "sd": 1, "period": 5, "timescale": 6},
    "f": {"type": "follower", "follows": {"t": 1, "o": 0.5}, "timescale": 2},
    "b": {"type": "bias", "mean": -1, "sd": 1, "timescale": 50},
}
SENSORS = {"a": {"measures": ["t", "r"], "sd": 0.5}, "z": {"measures": ["f", "b"], "sd": 0.3}}
LEVEL = {"x": {"type": "level", "mean": 80, "sd": 5, "wander": 0.3, "per": 1}}


def kalman(components, inputs):
    return build_estimator({"family": "kalman", "components": components, "inputs": inputs})


@pytest.mark.slow
def test_likelihood_filter_and_smoother_match_the_joint_gaussian():
    model, rng = kalman(PARTS, SENSORS), np.random.default_rng(0)
    system, n, times = model.system, model.system.size, np.cumsum(rng.uniform(0.1, 2, 8))
    joint = np.zeros((8 * n, 8 * n))
    joint[:n, :n] = system.root @ system.root.T
    van_loan = np.block([[-system.drift, np.diag(system.diffusion)], [np.zeros((n, n)), system.drift.T]])
    for t in range(1, 8):
        block = linalg.expm(van_loan * (times[t] - times[t - 1]))
        move, now, last = block[n:, n:].T, slice(t * n, t * n + n), slice(t * n - n, t * n)
        joint[now] = move @ joint[last]
        joint[:, now] = joint[now].T
        joint[now, now] = move @ joint[last, last] @ move.T + move @ block[:n, n:]
    values = rng.normal(3, 2, (8, 2))
    values[::3, 0] = values[1, 1] = np.nan
    seen = ~np.isnan(values.ravel())
    reads = np.kron(np.eye(8), [system.row({"t": 1, "r": 1}), system.row({"f": 1, "b": 1})])[seen]
    spread = reads @ joint @ reads.T + np.diag(np.tile([0.25, 0.09], 8)[seen])
    prior, gain = np.tile(system.means, 8), joint @ reads.T @ np.linalg.inv(spread)
    errors = values.ravel()[seen] - reads @ prior
    means, variances = (prior + gain @ errors).reshape(8, n), np.diag(joint - gain @ reads @ joint)

    readings = {"a": values[:, 0], "z": values[:, 1]}
    smoothed = smooth(model, times, readings)
    assert log_likelihood(model, times, readings) == pytest.approx(
        stats.multivariate_normal(cov=spread).logpdf(errors)
    )
    assert smoothed.state_means == pytest.approx(means)
    assert np.einsum("tii->ti", smoothed.state_covariances).ravel() == pytest.approx(variances)
    assert filter_sequence(model, times, readings).state_means[-1] == pytest.approx(means[-1])


def test_a_gap_of_years_ends_at_the_long_run_spread():
    model = kalman(PARTS, SENSORS)
    state = model.step(model.start(), Step(0.0, [("a", 9.0), ("z", 9.0)]))[0]
    beliefs = model.summarise(model.step(state, Step(3e8))[0])["beliefs"]
    assert [beliefs[name][key] for name in "rob" for key in ("mean", "sd")] == pytest.approx(
        [1, 1, 0, 1, -1, 1]
    )


@pytest.mark.slow
def test_a_million_steps_with_tiny_noise_stay_positive_definite():
    model = kalman({"t": PARTS["t"] | {"sd": 1e4, "wander": 0}}, {"t": {"sd": 1e-9}})
    times = np.arange(1e6)
    covariances = filter_sequence(model, times, {"t": times.tolist()}).state_covariances
    assert (covariances == covariances.transpose(0, 2, 1)).all()
    assert np.isfinite(np.linalg.cholesky(covariances)).all()
    assert covariances[-1, 0, 0] ** 0.5 == pytest.approx(1e-9, rel=1e-3)


@pytest.mark.slow
def test_smoothing_widens_nothing_when_one_element_all_but_fixes_another():
    trend = PARTS["t"] | {"sd": 1e7, "wander": 0, "slope_sd": 1e-6, "slope_wander": 1e-6}
    parts = {"a": LEVEL["x"] | {"sd": 1e7, "wander": 0}, "t": trend}
    given = kalman(parts, {"y": {"measures": ["a", "t"], "sd": 1e-6}}), range(25), {"y": [83.0] * 25}
    filtered, smoothed = (
        np.einsum("tii->ti", f(*given).state_covariances) for f in (filter_sequence, smooth)
    )
    assert (smoothed > 0).all() and (smoothed <= 1.001 * filtered).all()


def test_a_censored_reading_gives_the_moments_of_the_true_posterior():
    track = filter_sequence(kalman(LEVEL, {"x": {"sd": 2, "censored": {"below": 75}}}), [0], {"x": ["Low"]})
    grid = np.linspace(30, 130, 10_001)
    mass = stats.norm.pdf(grid, 80, 5) * stats.norm.cdf(75, grid, 2) * 0.01
    mean = np.average(grid, weights=mass)
    expected = mean, np.average((grid - mean) ** 2, weights=mass) ** 0.5, np.log(mass.sum())
    assert (track.mean["x"][0], track.sd["x"][0], track.log_likelihood) == pytest.approx(expected)


def test_a_spike_is_discounted_and_a_fall_followed():
    values = [80] * 10 + [160] + [80] * 5 + [45, 46, 45]
    mean = filter_sequence(kalman(LEVEL, {"x": {"sd": 1, "gate": 5}}), range(19), {"x": values}).mean["x"]
    assert mean[:16] == pytest.approx(80)
    assert mean[-2:] == pytest.approx(45.5, abs=1)


def test_a_starting_belief_replaces_the_prior():
    model = kalman(PARTS, SENSORS)
    belief = model.summarise(model.start(0, {"f": {"mean": 7, "sd": 0.1}}))["beliefs"]["f"]
    assert (belief["mean"], belief["sd"]) == pytest.approx((7, 0.1))


def test_fitting_the_nile_gives_the_textbook_answer(public_data):
    table = read_table(public_data / "classic" / "nile.csv", time_unit=1.0)
    level = {"type": "level", "mean": 1000, "sd": 1e5, "wander": 10, "per": 1}
    start = {"family": "kalman", "components": {"value": level}, "inputs": {"value": {"sd": 50}}}
    fitted = fit_kalman(start, [table]).config
    assert fitted["inputs"]["value"]["sd"] ** 2 == pytest.approx(15_099, rel=0.01)
    assert fitted["components"]["value"]["wander"] ** 2 == pytest.approx(1469, rel=0.02)
    track = filter_sequence(build_estimator(fitted), table.times, {"value": table.column("value")})
    assert track.mean["value"][-1] == pytest.approx(798.4, abs=0.5)


def test_glucose_ignores_a_typo_and_error_codes_and_warns_of_a_low(scenarios):
    engine = Engine(load_config(scenarios / "glucose"))

    def last(entity, readings):
        stamped = [{"ts": 1.7e9 + 300 * i, **reading} for i, reading in enumerate(readings)]
        events = [event for reading in stamped for event in engine.read("glucose", entity, reading)]
        return [event.payload for event in events if "beliefs" in event.payload][-1]

    calm = [{"cgm": 120 + i % 3} for i in range(12)]
    clean = last("a", [*calm, {"cgm": 121}])
    mistyped = last("b", [*calm, {"cgm": 121, "fingerstick": 2044.8}])["beliefs"]["glucose"]
    assert mistyped["quantiles"] == pytest.approx(clean["beliefs"]["glucose"]["quantiles"], abs=0.2)
    assert last("c", [*calm, {"cgm": 5}, {"cgm": 5}])["beliefs"]["sensor"]["mean"] > 110
    low = last("d", [{"cgm": value} for value in (70, 62, 55, 48, 42, "Low", 39)])
    assert low["beliefs"]["sensor"]["mean"] < 40
    assert low["events"]["low"] > 0.3 > 0.05 > clean["events"]["low"]

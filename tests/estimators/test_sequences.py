"""Whole sequences give what a stream or a plain recursion gives, on each of their fast paths."""

import numpy as np
import pytest
from scipy.special import logsumexp

from tracker.errors import TrackerError
from tracker.estimators import Step, build_estimator
from tracker.estimators.hmm import Trellis
from tracker.estimators.kalman import filter_sequence, log_likelihood, smooth

NORMAL = {"gaussian": {"a": {"mean": 0, "sd": 1}, "b": {"mean": 2, "sd": 0.5}}}
TREND = {"x": {"type": "trend", "sd": 10, "slope_sd": 1, "slope_wander": 0.1, "per": 1}}


def chain(**inputs):
    rates = {"a": {"b": 0.1}, "b": {"a": 0.3}}
    return build_estimator(
        {"family": "hmm", "variable": "v", "states": ["a", "b"], "rates": rates, "inputs": inputs}
    )


def stream(model, times, readings):
    """Each row's state and log-likelihood."""
    state = model.start()
    for row, ts in enumerate(times):
        atoms = [(name, model.inputs[name].parse(readings[name][row])) for name in sorted(readings)]
        fresh = [atom for atom in atoms if atom[1] is not None]
        state, score = model.step(state, Step(ts - times[max(row - 1, 0)], fresh, ts=ts))
        yield state, score


@pytest.mark.parametrize("size", [5, 17])
@pytest.mark.slow
def test_a_trellis_matches_the_recursions_in_logarithms(size):
    random = np.random.default_rng(size)
    prior, matrices = random.dirichlet(np.ones(size)), random.dirichlet(np.ones(size), (2, size))
    evidence, moves = random.normal(0, 5, (4000, size)), random.integers(2, size=3999)
    logs, sums, best = np.log(matrices), np.log(prior) + evidence[0], np.log(prior) + evidence[0]
    for move, row in zip(moves, evidence[1:], strict=True):
        sums = np.logaddexp.reduce(sums[:, None] + logs[move]) + row
        best = (best[:, None] + logs[move]).max(axis=0) + row
    trellis = Trellis(prior, matrices, evidence, moves)
    assert trellis.log_likelihood() == pytest.approx(logsumexp(sums), rel=1e-12)
    path, score = trellis.viterbi()
    along = (
        np.log(prior[path[0]]) + logs[moves, path[:-1], path[1:]].sum() + evidence[range(4000), path].sum()
    )
    assert [score, along] == pytest.approx([best.max()] * 2, rel=1e-12)


@pytest.mark.parametrize("form", [np.array, list, lambda values: [str(value) for value in values]])
def test_a_chain_weighs_columns_as_it_weighs_a_stream(form):
    model = chain(
        plain=NORMAL | {"weight": 0.7},
        slow=NORMAL | {"correlation_time": 5},
        robust=NORMAL | {"outliers": 0.1},
        named={"bernoulli": {"a": 0.2, "b": 0.7}},
        score={"evidence": "likelihood", "correlation_time": 3},
    )
    random = np.random.default_rng(0)
    columns = np.where(random.random((5, 600)) < 0.2, np.nan, random.uniform(0.1, 3, (5, 600)))
    columns[3] = np.round(columns[3] / 3)
    readings = dict(zip(model.inputs, map(form, columns), strict=True))
    times = np.cumsum(random.choice([0.0, 1.0, 2.5, 400.0], 600))
    states, scores = zip(*stream(model, times, readings), strict=True)
    trellis = model.sequence(times, readings)
    np.testing.assert_allclose(trellis.filter(), np.exp(np.array(states)[:, :2]), rtol=1e-9)
    assert trellis.log_likelihood() == pytest.approx(sum(scores))


@pytest.mark.parametrize(("value", "problem"), [(150.0, "standard deviations"), (np.inf, "valid range")])
def test_a_bad_number_in_an_array_is_named_by_its_row(value, problem):
    values = np.zeros(700)
    values[[300, 650]] = value
    with pytest.raises(TrackerError, match=f"x, row 300: .*{problem}"):
        chain(x=NORMAL).sequence(np.arange(700), {"x": values})


@pytest.mark.parametrize("times", [[0, 2, 1], [0, np.nan, 2], [0, 1, np.inf], [[0, 1, 2]], 3])
def test_times_must_ascend(times):
    with pytest.raises(TrackerError, match="ascending"):
        chain(x=NORMAL).sequence(times, {"x": [0, 0, 0]})


def interrupted():
    """Long regular stretches, between a gap, a hole, a spike, a jump, a bound and a second sensor."""
    inputs = {"x": {"sd": 1, "gate": 6, "censored": {"above": 500}}, "y": {"measures": "x", "sd": 2}}
    times, values, rare = np.arange(1600.0), np.random.default_rng(1).normal(size=1600), np.full(1600, np.nan)
    times[200:] += 7
    values[400], values[600], values[1000], rare[1200] = np.nan, 50, 600, 40
    values[800:] += 40
    model = build_estimator({"family": "kalman", "components": TREND, "inputs": inputs})
    return model, times, {"x": values, "y": rare}


def test_a_converged_filter_still_follows_the_stream():
    model, times, readings = interrupted()
    states, scores = zip(*stream(model, times, readings), strict=True)
    means, covariances = zip(*map(model.moments, states), strict=True)
    track = filter_sequence(model, times, readings)
    np.testing.assert_allclose(track.state_means, means, atol=1e-10)
    np.testing.assert_allclose(track.state_covariances, covariances, rtol=1e-12)
    np.testing.assert_allclose(track.sd["x"] ** 2, np.array(covariances)[:, 0, 0], rtol=1e-12)
    assert log_likelihood(model, times, readings) == pytest.approx(sum(scores), rel=1e-12)


@pytest.mark.slow
def test_a_converged_smoother_matches_the_textbook_recursion():
    model, times, readings = interrupted()
    times, readings = times[:780], {name: column[:780] for name, column in readings.items()}
    filtered, smoothed = filter_sequence(model, times, readings), smooth(model, times, readings)
    means, covariances = filtered.state_means, filtered.state_covariances
    for t in range(len(times) - 2, -1, -1):
        transition, root, _ = model.system.move(times[t + 1] - times[t])
        ahead = transition @ covariances[t] @ transition.T + root @ root.T
        gain = covariances[t] @ transition.T @ np.linalg.inv(ahead)
        means[t] += gain @ (means[t + 1] - transition @ means[t])
        covariances[t] += gain @ (covariances[t + 1] - ahead) @ gain.T
    np.testing.assert_allclose(smoothed.state_means, means, atol=1e-9)
    np.testing.assert_allclose(smoothed.state_covariances, covariances, atol=1e-9)


def test_a_smoother_takes_a_confirmed_jump_as_noise_in_that_step():
    model = build_estimator({"family": "kalman", "components": TREND, "inputs": {"x": {"sd": 1, "gate": 4}}})
    given = model, range(20), {"x": [0.0] * 10 + [50.0] * 10}
    filtered, smoothed = filter_sequence(*given), smooth(*given)
    means, covariances = filtered.state_means, filtered.state_covariances
    transition, root, _ = model.system.move(1.0)
    for t in range(18, -1, -1):
        # The first reading of 50 is set aside, and the second confirms a jump of its own error.
        jump = np.diag([(50 - (transition @ means[t])[0]) ** 2 * (t == 10), 0])
        ahead = transition @ covariances[t] @ transition.T + root @ root.T + jump
        gain = covariances[t] @ transition.T @ np.linalg.inv(ahead)
        means[t] += gain @ (means[t + 1] - transition @ means[t])
        covariances[t] += gain @ (covariances[t + 1] - ahead) @ gain.T
    np.testing.assert_allclose(smoothed.state_means, means, atol=1e-9)
    np.testing.assert_allclose(smoothed.state_covariances, covariances, atol=1e-9)


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_the_shortest_sequences_can_be_smoothed(rows):
    model = interrupted()[0]
    given = model, range(rows), {"x": [1.0] * rows}
    assert smooth(*given).mean["x"][-1:] == pytest.approx(filter_sequence(*given).mean["x"][-1:])

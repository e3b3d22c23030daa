import math

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.stats import binom, poisson

from tracker.base.times import YEAR
from tracker.estimators import Step, build_estimator
from tracker.numerics import matrix_powers
from tracker.numerics.log_tables import log, log_sum
from tracker.numerics.markov_chain import stationary
from tracker.numerics.matrix_powers import Exponential, Powers, Recent

pytestmark = pytest.mark.slow
SIZE = 40
SHAPES = {
    "dense": lambda rates: rates,
    "chain": lambda rates: np.triu(np.tril(rates, 1), -1),
    "one way": np.triu,
    "stiff": lambda rates: rates**8,
}


def generator_of(rates):
    return rates - np.diag(rates.sum(axis=1))


def drawn(shape, size=SIZE):
    return generator_of(SHAPES[shape](np.random.default_rng(0).uniform(size=(size, size))))


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize("pulled", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_any_gap_matches_the_matrix_exponential(shape, pulled, once):
    generator = drawn(shape) - pulled * np.diag(np.linspace(0, 0.1, SIZE))
    start = np.random.default_rng(1).dirichlet(np.ones(SIZE))
    exponential = Exponential(generator, once=once, stochastic=not pulled)
    for seconds in (0.0, 1e-6, 0.37, 5.1, 777.7):
        expected = start @ expm(generator * seconds)
        found = np.exp(exponential.apply(log(start), seconds))
        assert found == pytest.approx(expected, rel=1e-9, abs=1e-14 * expected.max())


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize("seconds", [1e-5, 0.9, 33.3, 5000.0])
def test_probabilities_far_below_the_smallest_float_are_accurate(seconds, once):
    """Jumps along a line at one rate are a Poisson count."""
    births = Exponential(generator_of(np.eye(128, k=1)), once=once, stochastic=True)
    found = births.apply(log(np.eye(128)[0]), seconds)[:-1]
    assert found == pytest.approx(poisson.logpmf(np.arange(127), seconds), rel=1e-12, abs=1e-10)


def test_a_state_that_is_all_but_ruled_out_keeps_its_weight_and_one_that_is_stays_so():
    generator, start = drawn("one way"), np.r_[-np.inf, -5000.0, np.zeros(SIZE - 2)]
    found = Exponential(generator, stochastic=True).apply(start, 123.4)
    assert found[:2] == pytest.approx([-np.inf, -5000 + 123.4 * generator[1, 1]], rel=1e-12)


def test_years_at_stiff_rates_give_the_stationary_distribution():
    generator = 1e4 * drawn("stiff")
    found = Exponential(generator, stochastic=True).apply(log(np.eye(SIZE)[0]), 10 * YEAR)
    assert np.exp(found) == pytest.approx(stationary(generator), rel=1e-11)


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize("count", [0, 1, 37, 12_345])
def test_steps_along_a_line_are_a_binomial_count(count, once):
    matrix = 0.75 * np.eye(SIZE) + 0.25 * np.eye(SIZE, k=1)
    found = Powers(log(matrix), once=once).apply(log(np.eye(SIZE)[0]), count)
    assert found == pytest.approx(binom.logpmf(np.arange(SIZE), count, 0.25), rel=1e-11, abs=1e-11)


def test_what_is_kept_is_bounded(monkeypatch):
    monkeypatch.setattr(matrix_powers, "KEPT_BYTES", 3 * 2 * 8 * SIZE**2)
    recent, made = Recent(), []
    for key in (*range(10), 9, 8, 7, 0):
        recent.get(key, lambda key=key: made.append(key) or Powers(np.zeros((SIZE, SIZE))))
    assert made == [*range(10), 0]


def test_what_is_kept_stays_bounded_as_longer_gaps_add_squares(monkeypatch):
    monkeypatch.setattr(matrix_powers, "KEPT_BYTES", most := 12 * 2 * 8 * SIZE**2)
    recent, stay = Recent(), log(np.eye(SIZE))
    for count in (1, 1000):
        for key in range(10):
            recent.get(key, lambda: Powers(stay)).apply(stay[0], count)
    assert sum(each.nbytes for each in recent._kept.values()) <= 2 * most


def test_a_sparse_matrix_that_is_used_once_is_not_squared_for_a_few_thousand_jumps(monkeypatch):
    monkeypatch.delattr(matrix_powers._Matrix, "squared")
    births = Exponential(generator_of(np.eye(256, k=1)), once=True)
    found = births.apply(log(np.eye(256)[0]), 3000.0)[:-1]
    assert found == pytest.approx(poisson.logpmf(np.arange(255), 3000.0), rel=1e-12)


def hmm(size, period, held):
    states, rates = [f"s{n}" for n in range(size)], np.maximum(drawn("dense", size), 0) / size

    def rows(matrix):
        return {
            a: {b: p for b, p in zip(states, row, strict=True) if p}
            for a, row in zip(states, matrix, strict=True)
        }

    sensors = {
        "number": {"gaussian": {state: {"mean": n / size, "sd": 1} for n, state in enumerate(states)}},
        "flag": {
            "categorical": {s: {"a": (n + 1) / 300, "b": 1 - (n + 1) / 300} for n, s in enumerate(states)}
        },
    }
    config = {
        "family": "hmm",
        "variable": "v",
        "states": states,
        "inputs": {"x": sensors[held] | {"kind": "held"}},
        "controls": {"load": {"values": ["light", "heavy"]}},
        "when": {"load=heavy": rows(rates.T)},
        **({"transition": rows(rates), "period": period} if period else {"rates": rows(rates)}),
    }
    return build_estimator(config)


@pytest.mark.parametrize("period", [None, 2])
@pytest.mark.parametrize(("held", "value"), [("number", 0.3), ("flag", "a")])
def test_an_hmm_of_many_states_agrees_with_the_method_for_few(monkeypatch, period, held, value):
    def run():
        model, ts, found = hmm(20, period, held), 0.0, []
        state = model.start()
        for gap, during in (
            (0.7, {}),
            (31.0, {"load": "heavy"}),
            (9000.1, {"x": value}),
            (3.0, {"x": value}),
        ):
            state, log_likelihood = model.step(state, Step(gap, (), during, during, ts := ts + gap))
            found += [*state[:20], log_likelihood, *model.forecast(state, Step(60.0, ts=ts + 60))[:20]]
        return found

    found = run()
    monkeypatch.setattr("tracker.estimators.hmm.dynamics.MANY_STATES", 256)
    assert found == pytest.approx(run(), rel=1e-9, abs=1e-9)


def test_irregular_gaps_share_their_squarings_and_what_was_kept_changes_no_bit(monkeypatch):
    squarings, squared = [], matrix_powers._Matrix.squared
    monkeypatch.setattr(matrix_powers._Matrix, "squared", lambda self: squarings.append(1) or squared(self))
    model, gaps = hmm(70, None, "flag"), np.random.default_rng(0).uniform(0, 1000, 100).tolist()
    states = [model.step(model.start(), Step(gap))[0] for gap in gaps]
    assert 0 < len(squarings) <= math.log2(1000) + 3
    fresh = hmm(70, None, "flag")
    assert fresh.step(fresh.start(), Step(gaps[-1]))[0].tolist() == states[-1].tolist()
    assert log_sum(states[-1][:70]) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("held", [{}, {"seen": "yes"}])
def test_a_dynamic_network_of_many_states_agrees_with_the_method_for_few(monkeypatch, held):
    bits = {f"b{n}": {"table": {f"previous.b{n}=yes": 0.99, "else": 0.01 * n}} for n in range(5)}
    config = {
        "family": "dynamic_network",
        "period": 1,
        "variables": bits | {"seen": {"table": {"b1=yes": 0.8, "else": 0.79}}},
        "first": {name: {"probs": 0.5} for name in bits},
        "inputs": {"seen": {"kind": "held"}},
    }

    def run():
        model = build_estimator(config)
        steps = [model.step(model.start(), Step(gap, (), held, held, gap)) for gap in (2.0, 45.0, 1e5)]
        return [number for state, total in steps for number in (*state[0][0].ravel(), total)]

    found = run()
    monkeypatch.setattr("tracker.estimators.dynamic.model.MANY_STATES", 256)
    assert found == pytest.approx(run(), rel=1e-9, abs=1e-9)

"""The fit, the sample of cases and the trials, each against a known truth."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit, softmax
from scipy.stats import norm

from benchmarks.online import episodes, risks, track
from tracker.calibration.online.cases import CaseStore, LabelledCases
from tracker.calibration.online.learner import Challenger
from tracker.calibration.online.responses import OfNumber, OfStates
from tracker.calibration.online.training import train
from tracker.calibration.online.trial import LabelOutcome, Trial
from tracker.estimators import Variable
from tracker.estimators.protocol import normal_belief
from tracker.models.axes import DEGREES, LOGARITHM

BINARY, NUMBER = OfStates(Variable(("no", "yes"))), OfNumber(Variable())


def cases_of(numbers, own, truth):
    count = len(truth)
    own = np.broadcast_to(own, (count, np.shape(own)[-1])).astype(float)
    return LabelledCases(
        numbers.astype(np.float32), [b""] * count, own, truth.astype(float), np.arange(count)
    )


def revised(response, cases):
    count, width = cases.numbers.shape
    revision = train(response, cases, np.ones(count), np.arange(count), np.full(width, -1), math.inf)
    return revision.revise(response, cases.numbers, cases.words, cases.own)


@pytest.mark.parametrize(
    "odds",
    [
        lambda x: 2 * x[:, 0],
        lambda x: 3 * abs(x[:, 1]) - 2.4,
        lambda x: 2 * x[:, 0] * x[:, 2],
        lambda x: 3.0 * np.isnan(x[:, 3]) - 1,
    ],
    ids=["line", "bend", "product", "missing"],
)
def test_the_true_chances_are_found(odds):
    random = np.random.default_rng(0)
    numbers = random.normal(size=(2000, 6))
    numbers[::3, 3] = np.nan
    chances = expit(odds(numbers))
    found = revised(BINARY, cases_of(numbers, [0.3, 0.7], random.random(2000) < chances))
    assert abs(found[:, 1] - chances).mean() < 0.05


def test_three_states_are_revised_on_top_of_the_models_own_belief():
    random = np.random.default_rng(0)
    numbers, logs = random.normal(size=(2000, 2)), random.normal(size=(2000, 3))
    truth = logs / 2 + numbers[:, :1] * [0, 1, -1]
    cases = cases_of(numbers, softmax(logs, axis=1), (truth + random.gumbel(size=logs.shape)).argmax(axis=1))
    assert abs(revised(OfStates(Variable(tuple("abc"))), cases) - softmax(truth, axis=1)).mean() < 0.025


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_bias_and_a_spread_that_follow_inputs_are_found_despite_a_wild_label(unit):
    random = np.random.default_rng(0)
    numbers = random.uniform(-1, 1, size=(2000, 3))
    mean, sd = unit * (50 + 20 * numbers[:, 0]), unit * np.exp(numbers[:, 1])
    truth = random.normal(mean, sd)
    truth[5] = 1e6 * unit
    found = revised(NUMBER, cases_of(numbers, NUMBER.encode(normal_belief(0, unit / 10)), truth))
    assert abs((found[:, 0] - mean) / sd).mean() < 0.15
    assert abs(np.log((found[:, 3] - found[:, 1]) / 3.29 / sd)).mean() < 0.1


def test_labels_at_a_bound_are_censored_there():
    response, effects = OfNumber(Variable(stops=(0, 5))), np.random.default_rng(0).normal(size=(2, 1, 3)) / 4
    own, truth = np.array([response.encode(normal_belief(2.5, 2))] * 3), np.array([0.0, 2.0, 5.0])

    def exact(effects):
        below, within, above = map(norm, 2.5 + effects[0, 0], 2 * np.exp(effects[1, 0]))
        return -np.array([below.logcdf(0), within.logpdf(2) + math.log(2 * math.tau**0.5), above.logsf(5)])

    loss, gradient = response.objective(effects, own, truth)
    assert loss[0] == approx(exact(effects))
    for effect, step in enumerate(np.eye(2)[:, :, None, None] * 1e-6):
        assert gradient[effect, 0] == approx((exact(effects + step) - exact(effects - step)) / 2e-6)


@pytest.mark.parametrize(("axis", "mean", "truth", "shifted"), [(DEGREES, 350, 10, 10), (LOGARITHM, 0, 3, 3)])
def test_a_number_moves_on_its_own_axis(axis, mean, truth, shifted):
    response, belief = OfNumber(Variable(axis=axis)), axis.belief(mean, 0.5)
    own = response.encode(belief)
    labels = response.observe(own, truth) + np.random.default_rng(0).normal(0, 0.5, 500)
    found = revised(response, cases_of(np.zeros((500, 1)), own, labels))
    assert response.decode(found[0].tolist(), belief)["quantiles"]["0.5"] == approx(shifted, rel=0.05)


@pytest.mark.parametrize("response", [BINARY, NUMBER])
def test_labels_that_all_agree_give_a_sound_belief(response):
    own = [1.0, 0.0] if response is BINARY else NUMBER.encode(normal_belief(0, 1))
    found = revised(response, cases_of(np.full((128, 2), np.nan), own, np.ones(128)))
    assert np.isfinite(found).all() and found[0, 1] == approx(1, abs=0.05)


def test_the_store_is_bounded_keeps_rare_outcomes_and_stays_unbiased():
    store, truth = CaseStore(), np.random.default_rng(0).random(20_000) < 0.01
    for batch in truth.reshape(-1, 100):
        store.add(cases_of(np.zeros((100, 1)), [0.5, 0.5], batch), batch.astype(int).tolist(), 2000)
        assert len(store.cases) <= 2000
    cases, weights, _ = store.recent(10**9)
    assert cases.truth.sum() == truth.sum()
    assert weights.sum() == approx(20_000, rel=0.1)


def test_a_challenger_is_not_scored_on_posteriors_that_came_before_it_of_entities_that_it_knows():
    cases = cases_of(np.zeros((3, 1)), [0.5, 0.5], np.zeros(3))
    challenger = Challenger(None, generation=5, learnt_from=128, entities=np.array([0, 1]))
    assert challenger.unseen(cases, np.array([4, 5, 4])).tolist() == [False, True, True]


@pytest.mark.parametrize("memory", [0, 0.97])
def test_equal_beliefs_seldom_win_however_often_the_trial_is_looked_at(memory):
    random, wins = np.random.default_rng(0), 0
    for _ in range(100):
        changes = random.random(960) < (1 - memory) / 2
        signs, trial = np.cumsum(changes) % 2 * 2.0 - 1, Trial()
        for batch in signs.reshape(-1, 32):
            trial.add([LabelOutcome("e", sign > 0, 0.5) for sign in batch], batch, batch, batch)
            if trial.evidence(1 / (1 - memory), of_states=False) > math.log(20):
                wins += 1
                break
    assert wins <= 5


@pytest.mark.parametrize("memory", [0, 0.97])
def test_a_right_belief_seldom_loses_by_the_likelihood_ratio(memory):
    random, wins = np.random.default_rng(0), 0
    for _ in range(100):
        happened = (random.random(961) < 0.3)[np.cumsum(random.random(960) >= memory)]
        trial = Trial()
        for batch in happened.reshape(-1, 32):
            gains = np.where(batch, math.log(0.5 / 0.3), math.log(0.5 / 0.7))
            trial.add([LabelOutcome("e", it, 0.42) for it in batch], gains, gains, gains)
            if trial.evidence(1 / (1 - memory), of_states=True) > math.log(20):
                wins += 1
                break
    assert wins <= 5


def test_a_few_long_and_confident_errors_are_proof():
    happened, trial = np.repeat([False, True] * 2, [800, 40, 800, 360]), Trial()
    gains = happened * math.log(0.95 / 0.05)
    trial.add([LabelOutcome("e", it, 0.32) for it in happened], gains, gains, gains)
    assert trial.evidence(80, of_states=True) > math.log(40) > trial.evidence(80, of_states=False)


def test_a_quiet_spell_is_no_proof_that_a_rare_event_is_rarer():
    trial, gains = Trial(), np.full(2000, -math.log(0.98))
    trial.add([LabelOutcome("e", 0, 0.04)] * 2000, gains, gains, gains)
    # At 2% of the time in runs of 50, 2,000 labels pass without the event more than two times in five.
    assert trial.evidence(50, of_states=True) < math.log(2.5)


@pytest.mark.slow
def test_a_right_model_stays_and_a_wrong_one_is_replaced():
    assert not track(episodes(0, 1500), learn=True)[1]
    assert 600 < track(risks(0, 1200, "an input misleads", 600), learn=True)[1][0] < 1100

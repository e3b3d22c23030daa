"""What our families and wrappers offer beyond filtering, against independent oracles."""

from collections import Counter
from itertools import pairwise, product

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import expm

from tests.estimators.test_conformance import EXAMPLES, FLIPS, NETWORK, VITALS, T, start
from tracker.decisions.information import rank_inputs
from tracker.estimators import Estimator, Step, Unsupported, build_estimator
from tracker.estimators.stepper import steps_of
from tracker.estimators.wrapper import Wrapper
from tracker.networks import Gaussian, Network

CHAIN = {"variable": "ill", "states": ["no", "yes"]}
NORMALS = {"no": {"mean": 0, "sd": 1}, "yes": {"mean": 3, "sd": 2}}
FLAG = {"bernoulli": {"no": 0.2, "yes": 0.7}}
GAUGE = Gaussian("y", ("ill",), np.array([0.0, 1.0]), np.zeros((2, 0)), np.ones(2))
LEVEL = {"family": "kalman", "components": {"x": {"type": "level", "sd": 2, "wander": 1, "per": 1}}}


def drawn(model, length, seed=0, every=1.0, controls=None):
    steps = [Step(every * bool(i), (), controls or {}, controls or {}, T + i * every) for i in range(length)]
    return list(model.sample(steps, np.random.default_rng(seed)))


def assert_drawn_from(counts, chances):
    total = sum(counts.values())
    assert counts.keys() <= chances.keys()
    assert stats.chisquare([counts[key] for key in chances], [total * p for p in chances.values()])[1] > 1e-3


@pytest.mark.parametrize(
    ("name", "capabilities"),
    {
        "bayes": "fit smooth sample rank",
        "hmm": "fit smooth sample rank",
        "smoothed hmm": "fit smooth sample rank",
        "room": "fit smooth sample",
        "network": "fit smooth sample rank",
        "kalman": "fit smooth sample rank position",
        "ensemble": "fit smooth sample position",
        "derived samples": "fit smooth sample rank",
        "vitals": "fit smooth sample position",
        "robot": "fit smooth sample draw position",
    }.items(),
)
def test_a_model_has_these_capabilities_and_names_its_family_for_the_rest(name, capabilities):
    model = build_estimator(EXAMPLES[name].model)
    assert model.capabilities == set(capabilities.split())
    for capability in model.lacks():
        with pytest.raises(Unsupported, match=f"the {model.config.family} family cannot"):
            model.require(capability)


def test_a_wrapper_delegates_every_method_of_the_protocol():
    own = {
        "Config",
        "fitter",
        "renewable",
        "no_forecast",
        "input_parsers",
        "units",
        "version",
        "fingerprint",
        "capabilities",
        "zones",
        "require",
        "start",
        "step",
    }
    assert {name for name in vars(Estimator) if name[0] != "_"} - own <= vars(Wrapper).keys()


def test_an_ensemble_costs_what_its_members_do():
    member = {"family": "particle", "particles": 100_000, **VITALS}
    alone, both = map(
        build_estimator, (member, {"family": "ensemble", "members": {"a": member, "b": member}})
    )
    assert both.scratch_bytes() == 2 * alone.scratch_bytes() > 0


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: {"family": "ensemble", "members": {"a": model, "b": model}},
        lambda model: model | {"derived": {"x": {"latest": "raw"}}},
    ],
)
def test_a_wrapped_belief_survives_a_new_sensor(wrap):
    sensors = {"x": {"sd": 1}}, {"x": {"sd": 1}, "spare": {"sd": 1, "measures": "x"}}
    old, new = (build_estimator(wrap(LEVEL | {"inputs": inputs})) for inputs in sensors)
    assert {key for key, text in old.layout().items() if new.layout()[key] != text} <= new.renewable
    state = old.step(old.start(), Step(fresh=[(next(iter(old.inputs)), 5.0)]))[0]
    after = new.summarise(new.step(new.renew(state), Step(fresh=[("spare", 2.0)]))[0])["beliefs"]["x"]
    assert (after["mean"], after["sd"] ** 2) == pytest.approx((7 / 2.25, 1 / 2.25))


def test_a_robot_with_derived_inputs_is_still_drawn():
    settings = EXAMPLES["robot"].model
    plain, wrapped = (
        build_estimator(settings),
        build_estimator(settings | {"derived": {"v": {"mean": "raw"}}}),
    )
    assert wrapped.site_maps()[""]().landmarks == plain.site_maps()[""]().landmarks != {}
    assert (wrapped.locate(wrapped.start()).points == plain.locate(plain.start()).points).all()


@pytest.mark.parametrize("name", ["scored hmm", "room", "network", "derived logit"])
def test_steps_without_an_engine_give_the_engines_beliefs(name):
    engine, readings = start(EXAMPLES[name]), [(T + i, EXAMPLES[name].reading(i)) for i in range(30)]
    model = engine.config.models["m"]
    state = model.start()
    for (ts, values), steps in zip(readings, steps_of(model, readings), strict=True):
        for step in steps:
            state = model.step(state, step)[0]
        (event,) = engine.read("m", "e", {"ts": ts, **values})
        assert model.summarise(state)["beliefs"] == event.payload["beliefs"]


@pytest.mark.parametrize("derived", [{}, {"x": {"latest": "raw"}}])
def test_smoothing_a_chain_matches_enumeration(derived):
    inputs = {"x": {"gaussian": NORMALS}, "flag": FLAG}
    model = build_estimator({"family": "hmm", "rates": FLIPS, **CHAIN, "inputs": inputs, "derived": derived})
    values = [0.5, 2.5, -1.0, 4.0]
    readings = [(T + 2 * i, {"raw" if derived else "x": x, "flag": 1}) for i, x in enumerate(values)]
    move, joint = expm(2 * np.array([[-0.1, 0.1], [0.2, -0.2]])), np.zeros((2,) * 4)
    for path in product((0, 1), repeat=4):
        seen = stats.norm.pdf(values, 3 * np.array(path), 1 + np.array(path)) * np.take([0.2, 0.7], path)
        joint[path] = [2 / 3, 1 / 3][path[0]] * move[path[:-1], path[1:]].prod() * seen.prod()
    smoothed = model.smooth([steps[0] for steps in steps_of(model, readings)])
    expected = [joint.take(1, axis).sum() / joint.sum() for axis in range(4)]
    assert [beliefs["ill"]["probs"]["yes"] for beliefs in smoothed] == pytest.approx(expected)


@pytest.mark.slow
def test_smoothing_a_level_matches_the_joint_gaussian():
    model = build_estimator(LEVEL | {"inputs": {"x": {"sd": 1}}})
    smoothed = model.smooth(
        [Step(fresh=[("x", 1.0), ("x", 2.0)]), Step(1, ts=1), Step(1, [("x", 5.0)], ts=2)]
    )
    prior, seen = 4 + np.minimum.outer(range(3), range(3)), np.eye(3)[[0, 0, 2]]
    covariance = np.linalg.inv(np.linalg.inv(prior) + seen.T @ seen)
    assert [b["x"]["mean"] for b in smoothed] == pytest.approx(covariance @ seen.T @ [1, 2, 5])
    assert [b["x"]["sd"] ** 2 for b in smoothed] == pytest.approx(covariance.diagonal())


@pytest.mark.parametrize("family", ["bayes", "naive_bayes"])
def test_a_classifier_draws_its_prior_and_its_sensors(family):
    inputs = {"flag": FLAG | {"outliers": 0.2}, "score": {"evidence": "classifier"}}
    model = build_estimator({"family": family, **CHAIN, "prior": {"no": 0.7, "yes": 0.3}, "inputs": inputs})
    pairs = [drawn(model, 2, seed) for seed in range(1000)]
    assert all(a.truth == b.truth and a.readings.keys() == {"flag"} for a, b in pairs)
    chances = {
        ("no", "no"): 0.7 * 0.74,
        ("no", "yes"): 0.7 * 0.26,
        ("yes", "no"): 0.102,
        ("yes", "yes"): 0.198,
    }
    assert_drawn_from(Counter((a.truth["ill"], a.readings["flag"]) for a, _ in pairs), chances)


def test_numbers_and_counts_follow_their_sensors_with_outliers():
    parts = [{"weight": 0.25, "mean": -3, "sd": 1}, {"weight": 0.75, "mean": 1, "sd": 1}]
    inputs = {
        "x": {"mixture": {"no": parts, "yes": parts}, "outliers": 0.3},
        "n": {"poisson": {"no": 2, "yes": 6}, "outliers": 0.3},
    }
    model = build_estimator({"family": "bayes", **CHAIN, "prior": {"no": 1, "yes": 0}, "inputs": inputs})
    readings = [sample.readings for sample in drawn(model, 3000)]

    def cdf(x):
        return 0.7 * (stats.norm.cdf(x, -3) / 4 + 0.75 * stats.norm.cdf(x, 1)) + 0.3 * stats.cauchy.cdf(
            x, 0, 2
        )

    assert stats.kstest([reading["x"] for reading in readings], cdf).pvalue > 1e-3
    chances = {k: 0.7 * stats.poisson.pmf(k, 2) + 0.3 * 4 / ((k + 4) * (k + 5)) for k in range(8)}
    assert_drawn_from(Counter(min(r["n"], 8) for r in readings), chances | {8: 1 - sum(chances.values())})


@pytest.mark.parametrize(
    ("dynamics", "controls", "move"),
    [
        ({"rates": FLIPS}, None, expm(3 * np.array([[-0.1, 0.1], [0.2, -0.2]]))),
        ({"transition": FLIPS, "period": 1}, None, np.linalg.matrix_power([[0.9, 0.1], [0.2, 0.8]], 3)),
        (
            {
                "rates": FLIPS,
                "controls": {"dose": {"values": [*"ab"]}},
                "when": {"dose=b": {"no": {"yes": 1}}},
            },
            {"dose": "b"},
            expm(3 * np.array([[-1, 1], [0.2, -0.2]])),
        ),
    ],
)
@pytest.mark.slow
def test_a_chain_moves_by_its_transitions(dynamics, controls, move):
    model = build_estimator({"family": "hmm", **CHAIN, **dynamics, "inputs": {"flag": FLAG}})
    path = [sample.truth["ill"] for sample in drawn(model, 3000, every=3.0, controls=controls)]
    for before, row in zip(CHAIN["states"], move, strict=True):
        following = Counter(b for a, b in pairwise(path) if a == before)
        assert_drawn_from(following, dict(zip(CHAIN["states"], row, strict=True)))


def test_a_correlated_input_is_read_once_in_its_correlation_time():
    model = build_estimator({"family": "bayes", **CHAIN, "inputs": {"flag": FLAG | {"correlation_time": 3}}})
    assert [bool(sample.readings) for sample in drawn(model, 7)] == [True, False, False] * 2 + [True]


def test_a_network_draws_its_joint_and_hides_its_causes():
    model = build_estimator({"family": "network", **NETWORK})
    samples = [drawn(model, 1, seed)[0] for seed in range(600)]
    for truth, readings, _ in samples:
        assert readings.keys() == {"x", "flag"}
        assert (model.inputs["x"].parse(readings["x"]), readings["flag"]) == (truth["level"], truth["flag"])
    chances = {("no", "low"): 0.63, ("no", "high"): 0.07, ("yes", "low"): 0.12, ("yes", "high"): 0.18}
    assert_drawn_from(Counter((truth["ill"], truth["level"]) for truth, *_ in samples), chances)


@pytest.mark.parametrize(
    ("settings", "derived", "utility"),
    [
        (
            {"family": "network", "network": Network([*NETWORK["network"].nodes.values(), GAUGE])},
            {"y": {"mean": "raw", "over": 5}},
            {"ill": {"no": 0, "yes": 2}},
        ),
        (
            LEVEL | {"inputs": {"x": {"sd": 1}, "y": {"sd": 1, "measures": "x"}}},
            {"y": {"mean": "x", "over": 5}},
            {"x": {"0": 0, "1": 1}},
        ),
    ],
)
def test_derived_inputs_leave_the_worth_of_the_others_alone(settings, derived, utility):
    decision = {"actions": {"act": utility, "wait": {"always": 0.6}}}
    plain = build_estimator(settings | {"decision": decision})
    later = decision if plain.temporal else decision | {"in": 10}
    wrapped = build_estimator(settings | {"decision": later, "derived": derived})
    expected = [row for row in rank_inputs(plain, plain.start(), {}) if row["input"] != "y"]
    assert rank_inputs(wrapped, wrapped.start(), {}) == expected
    assert expected[0]["value"] > 0


@pytest.mark.parametrize(
    "settings",
    [
        LEVEL | {"inputs": {"x": {"sd": 1}}},
        LEVEL
        | {"inputs": {"x": {"sd": 1, "censored": {"below": 0, "above": 2}, "missing_below": 0, "max": 2}}},
        {"family": "hmm", "rates": FLIPS, "prior": {"no": 1, "yes": 0}, **CHAIN, "inputs": {"x": FLAG}},
    ],
)
def test_smoothing_ends_at_the_filter_for_bounds_and_for_steps_without_stamps(settings):
    model = build_estimator(settings)
    values = ["Low", "High"] if "censored" in settings["inputs"]["x"] else [0, 1]
    steps = [Step(4.0, [("x", model.inputs["x"].parse(value))]) for value in values]
    state = model.step(model.step(model.start(), steps[0])[0], steps[1])[0]
    (smoothed,), (filtered,) = model.smooth(steps)[-1].values(), model.summarise(state)["beliefs"].values()
    assert smoothed == {key: pytest.approx(value) for key, value in filtered.items()}
    assert model.smooth([]) == []


def test_a_model_does_not_claim_what_it_would_always_refuse(monkeypatch):
    monkeypatch.setattr("tracker.estimators.hmm.HiddenMarkov.fitter", None)
    chain, network = EXAMPLES["hmm"].model, Network([*NETWORK["network"].nodes.values(), GAUGE])
    assert "fit" in build_estimator({"family": "ensemble", "members": {"a": chain, "b": chain}}).lacks()
    assert "rank" in build_estimator({"family": "network", "network": network, "publish": ["y"]}).lacks()

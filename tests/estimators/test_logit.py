import pytest
from scipy.special import expit

from tracker.estimators import Step, build_estimator

MODEL = {
    "family": "logit",
    "variable": "ill",
    "intercept": -2,
    "inputs": {
        "x": {"at": [0, 1, 3], "adds": [0, 1, -1], "unseen": 0.25},
        "flag": {"kind": "held", "states": ["no", "yes"], "adds": [-0.5, 2]},
    },
}


def chance(model, state):
    return model.summarise(state)["beliefs"]["ill"]["probs"]["yes"]


@pytest.mark.parametrize(("x", "adds"), [(-9.0, 0), (0.5, 0.5), (1.0, 1), (2.5, -0.5), (9.0, -1)])
def test_a_curve_is_straight_between_its_points_and_level_beyond(x, adds):
    model = build_estimator(MODEL)
    assert chance(model, model.step(model.start(), Step(fresh=[("x", x)]))[0]) == pytest.approx(
        expit(adds - 2)
    )


def test_a_sample_stands_and_a_held_finding_lapses():
    model = build_estimator(MODEL)
    assert chance(model, model.start()) == pytest.approx(expit(-1.75))
    state = model.step(model.start(), Step(fresh=[("x", 1.0)], after={"flag": "yes"}))[0]
    assert chance(model, state) == pytest.approx(expit(1))
    assert chance(model, model.step(state, Step(5.0))[0]) == pytest.approx(expit(-1))


def test_a_given_prior_is_the_starting_belief():
    model = build_estimator(MODEL)
    assert chance(model, model.start(0, {"ill": {"probs": {"no": 0.3, "yes": 0.7}}})) == pytest.approx(0.7)

"""Scores and recalibration start afresh only when an edit changes what the model believes."""

import pytest

from tests.engine.rig import T, on
from tests.service.edits.rig import ALARM, belief
from tests.service.edits.test_units import MODELS, bayes

LEARNING = {"calibration": {"recalibrate": True}}


def with_input(model, **settings):
    if members := model.get("members"):
        return model | {"members": {name: with_input(each, **settings) for name, each in members.items()}}
    inputs = model.get("inputs", {})
    return model | {"inputs": inputs | {"x": inputs.get("x", {}) | settings}}


def teach(folder, truth, entities):
    for n in entities:
        folder.read((0, {"x": 38.5}), entity=f"e{n}")
        folder.engine.label("m", f"e{n}", {"ts": T, **truth})


def scores(folder):
    return folder.engine.runtimes["m"].scorer.report()


@pytest.mark.parametrize(
    ("family", "edit"),
    [
        *((family, {"min": 0}) for family in ("bayes", "hmm", "network", "dynamic_network", "vitals")),
        ("ensemble", {"max": 50}),
        ("kalman", {"missing_below": -100}),
        ("logit", {"lateness": 600}),
    ],
)
def test_an_edit_of_what_is_admitted_keeps_the_scores(folder, family, edit):
    old = MODELS[family]() | LEARNING
    truth = {"x": 38} if family in ("vitals", "kalman", "ensemble") else {"ill": "no"}
    folder.start(old)
    teach(folder, truth, range(40))
    folder.read((0, {"x": 38.5}), (1, {"x": 38.5}))
    before, version = scores(folder), folder.engine.config.models["m"].version
    events = folder.start(with_input(old, **edit))
    assert scores(folder) == before
    assert on("calibration", events)[0]["version"] == folder.engine.config.models["m"].version != version
    folder.start(with_input(old, **edit) | {"publishing": {"min_interval": 5}, "window": 9})
    folder.engine.label("m", "e", {"ts": T, **truth})
    assert scores(folder)["variables"][next(iter(truth))]["count"] == 41 and not scores(folder)["earlier"]


def test_a_correction_stays_applied_until_the_model_believes_otherwise(folder):
    folder.start(bayes() | LEARNING)
    teach(folder, {"ill": "no"}, range(200))
    corrected = belief(folder.read((0, {"x": 38.5})))
    assert corrected < 0.5
    assert belief(folder.start(with_input(bayes(), min=0) | LEARNING | ALARM)) == pytest.approx(corrected)
    events = folder.start(bayes(sd=0.9) | LEARNING)
    assert belief(events) > 0.7 and on("calibration", events)[0]["variables"]["ill"]["count"] == 0


def test_a_forecast_made_before_a_harmless_edit_is_scored(folder):
    model = MODELS["kalman"]() | {"forecast": 10}
    folder.start(model)
    folder.read((0, {"x": 38}))
    folder.start(with_input(model, min=0))
    folder.read((10, {"x": 38}))
    assert scores(folder)["forecasts"]["10"]["x"]["count"] == 1


def test_labels_score_an_edited_model_only_from_the_edit_on(folder):
    folder.start(bayes())
    folder.engine.read("m", "e", {"ts": T, "x": 38}, T)
    folder.start(bayes() | {"prior": {"no": 0.1, "yes": 0.9}}, at=T + 600)
    for seconds in (0, 599, 601):
        folder.engine.label("m", "e", {"ts": T + seconds, "ill": "yes"}, T + 700)
    (old,), new = scores(folder)["earlier"].values(), scores(folder)["variables"]
    assert [(each["ill"]["count"], each["ill"]["brier"]) for each in (old, new)] == [
        (2, pytest.approx(0.25)),
        (1, pytest.approx(0.01)),
    ]

"""Stored values after an edit of what an input's numbers mean."""

import math

import pytest
from pytest import approx

from tests.engine.rig import HMM, T, on
from tests.rig import message
from tests.service.edits.rig import ALARM, BAYES, afresh, alarms, belief

FAHRENHEIT = {"scale": 1.8, "offset": 32}
READINGS = [(i, {"x": 37.5 + 0.5 * math.sin(i)}) for i in range(6)]
LATE = (2.5, {"x": 38.2})


def normals(scale=1.0, offset=0.0, sd=0.8):
    means = {"no": 37, "yes": 39}
    return {state: {"mean": mean * scale + offset, "sd": sd * scale} for state, mean in means.items()}


def bayes(kind="sample", **units):
    return BAYES | {"inputs": {"x": {"gaussian": normals(**units), "kind": kind}}}


def nodes(**units):
    return {"ill": {"probs": 0.5}, "x": {"normal": {f"ill={s}": it for s, it in normals(**units).items()}}}


def dynamic(**units):
    variables = nodes(**units) | {"ill": {"table": {"previous.ill=yes": 0.9, "else": 0.1}}}
    own = {"period": 10, "first": {"ill": {"probs": 0.5}}, "variables": variables, "inputs": {"x": {}}}
    return {"family": "dynamic_network", **own}


def logit(scale=1.0, offset=0.0):
    at = [37 * scale + offset, 39 * scale + offset]
    return {"family": "logit", "variable": "ill", "inputs": {"x": {"at": at, "adds": [-2, 2]}}}


def derived(**units):
    inputs = {"usual": bayes("held", **units)["inputs"]["x"]}
    return BAYES | {"inputs": inputs, "derived": {"usual": {"mean": "x", "over": 1000}}}


def kalman(scale=1.0, offset=0.0):
    x = {"type": "reverting", "mean": 37 * scale + offset, "sd": scale, "timescale": 100}
    return {"family": "kalman", "components": {"x": x}, "inputs": {"x": {"sd": 0.3 * scale}}}


def vitals(scale=1.0, offset=0.0):
    x = {"mean": 37 * scale + offset, "sd": scale, "timescale": 100}
    return {"family": "particle", "particles": 50, "vitals": {"x": x}, "inputs": {"x": {"sd": 0.3 * scale}}}


MODELS = {
    "bayes": bayes,
    "held": lambda **units: bayes("held", **units),
    "hmm": lambda **units: bayes(**units) | HMM,
    "hmm held": lambda **units: bayes("held", **units) | HMM,
    "network": lambda **units: {"family": "network", "network": {"variables": nodes(**units)}},
    "dynamic_network": dynamic,
    "logit": logit,
    "derived": derived,
    "kalman": kalman,
    "vitals": vitals,
    "ensemble": lambda **units: {"family": "ensemble", "members": dict.fromkeys("ab", kalman(**units))},
}


def routes(**conversion):
    return [{"topic": "t/{entity}", "model": "m", "time": "ts", "read": {"x": {"path": "x", **conversion}}}]


def send(folder, *readings):
    sent = [message("t/e", {"ts": T + ts, **values}) for ts, values in readings]
    return [event for each in sent for event in folder.engine.handle(each)]


def fahrenheit(*readings):
    return [(ts, {"x": values["x"] * 1.8 + 32}) for ts, values in readings]


@pytest.mark.parametrize("family", MODELS)
def test_readings_follow_a_route_and_a_model_into_new_units(folder, family):
    folder.start(MODELS[family](), routes=routes())
    send(folder, *READINGS)
    new = MODELS[family](**FAHRENHEIT)
    assert belief(folder.start(new, routes=routes(**FAHRENHEIT))) == approx(
        afresh(new, *fahrenheit(*READINGS))
    )
    assert belief(send(folder, LATE)) == approx(afresh(new, *fahrenheit(*READINGS, LATE)))


@pytest.mark.parametrize("family", ["held", "network", "dynamic_network", "logit", "derived"])
def test_values_from_before_the_window_follow_too(folder, family):
    short, quiet = {"window": 1, "window_time": 0}, [(6 + i / 10, {}) for i in range(30)]
    folder.start(MODELS[family]() | short, routes=routes())
    before = belief(folder.read(*READINGS, *quiet))
    new = MODELS[family](**FAHRENHEIT) | short
    assert belief(folder.start(new, routes=routes(**FAHRENHEIT))) == approx(before)


@pytest.mark.parametrize("family", ["bayes", "hmm"])
@pytest.mark.parametrize("units", [FAHRENHEIT, {"offset": 273.15}, {"scale": 0.1}])
def test_samples_in_unknown_units_keep_their_say_and_are_not_run_again(folder, family, units):
    folder.start(MODELS[family]())
    before = belief(folder.read(*READINGS))
    assert belief(folder.start(MODELS[family](**units))) == approx(before)
    x = 38.2 * units.get("scale", 1) + units.get("offset", 0)
    assert on("rejected", folder.read((2.5, {"x": x})))[0]["cause"] == "too_late"
    (reply,) = on("reply", folder.engine.command("m", "e", {"command": "query", "without": ["x"]}))
    assert reply["what_if"]["beliefs"]["ill"]["probs"]["yes"] == approx(before)
    expected = afresh(MODELS[family](), *READINGS, (7, {"x": 38.2}), (6.5, {"x": 38.2}))
    assert belief(folder.read((7, {"x": x}), (6.5, {"x": x}))) == approx(expected)


@pytest.mark.parametrize("family", ["held", "network", "logit", "derived"])
@pytest.mark.parametrize("by_route", [False, True])
def test_a_held_value_in_unknown_units_is_forgotten_but_its_alarm_stays(folder, family, by_route):
    folder.start(MODELS[family]() | ALARM, routes=routes())
    assert belief(send(folder, (0, {"x": 39}))) > 0.8
    model, conversion = ({}, FAHRENHEIT) if by_route else (FAHRENHEIT, {})
    rule = {"alarms": {"call": {"of": "ill.yes", "raise": 0.7, "clear": 0.6}}}
    events = folder.start(MODELS[family](**model) | rule, routes=routes(**conversion))
    assert belief(events) == approx(0.5) and not alarms(events)
    reading = (1, {"x": 37.0})
    events = folder.read(*([reading] if by_route else fahrenheit(reading)))
    assert belief(events) == approx(afresh(MODELS[family](), reading))


@pytest.mark.parametrize("family", ["kalman", "vitals", "ensemble"])
def test_a_filter_in_unknown_units_starts_from_its_prior(folder, family):
    folder.start(MODELS[family]())
    folder.read(*READINGS)
    assert belief(folder.start(MODELS[family](**FAHRENHEIT))) == approx((98.6, 1.8), rel=0.01)


def test_facts_do_not_run_sealed_readings_again(folder):
    def model(**units):
        inputs = bayes(**units)["inputs"] | {"f": {"kind": "held", "bernoulli": {"no": 0.2, "yes": 0.4}}}
        return BAYES | {"inputs": inputs}

    folder.start(model())
    before = belief(folder.read(*READINGS))
    folder.start(model(**FAHRENHEIT))
    after = belief(folder.engine.command("m", "e", {"command": "facts", "facts": {"f": "yes"}}))
    assert after / (1 - after) == approx(2 * before / (1 - before))


@pytest.mark.parametrize("kind", ["sample", "held"])
@pytest.mark.parametrize("edit", [{"sd": 3}, {"sd": 0.1}, {"offset": 0.5}, {"offset": 0.3, "sd": 1.5}])
def test_a_corrected_likelihood_is_applied_to_the_window_and_late_readings_still_count(folder, kind, edit):
    folder.start(bayes(kind))
    folder.read(*READINGS)
    assert belief(folder.start(new := bayes(kind, **edit))) == approx(afresh(new, *READINGS))
    assert belief(folder.read(LATE)) == approx(afresh(new, *READINGS, LATE))


def test_a_slight_recalibration_or_a_further_route_changes_nothing(folder):
    folder.start(model := bayes("held"), routes=routes())
    send(folder, *READINGS)
    further = {**routes(scale=0.1)[0], "topic": "u/{entity}"}
    assert folder.start(model, routes=routes(offset=0.1)) == []
    assert folder.start(model, routes=[further, *routes(offset=0.1)]) == []


def test_a_state_from_a_map_that_was_the_wrong_way_round_is_forgotten(folder):
    model = BAYES | {"inputs": {"x": {"kind": "held", "bernoulli": {"no": 0.2, "yes": 0.8}}}}
    folder.start(model, routes=routes(map={"a": "yes"}))
    assert belief(send(folder, (0, {"x": "a"}))) == approx(0.8)
    assert folder.start(model, routes=routes(map={"a": "yes", "b": "no"})) == []
    assert belief(folder.start(model, routes=routes(map={"a": "no", "b": "yes"}))) == approx(0.5)

"""Stored values after an edit of what an input's numbers mean."""

import math

import pytest
from pytest import approx

from tests.engine.rig import HMM, T, on
from tests.rig import message
from tests.service.edits.rig import ALARM, BAYES, afresh, alarms, belief, config, read
from tracker.engine import Engine
from tracker.engine.edits.edit import Edit
from tracker.engine.edits.layouts import layouts, settings_in
from tracker.engine.partition.ownership import Partition

FAHRENHEIT = {"scale": 1.8, "offset": 32}
READINGS = [(i, {"x": 37.5 + 0.5 * math.sin(i)}) for i in range(6)]
LATE = (2.5, {"x": 38.2})
MANY = [(i, {"x": 37.5 + 0.5 * math.sin(i)}) for i in range(40)]
SHORT = {"window": 2, "window_time": 0}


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
    model, conversion = ({}, {"offset": -2}) if by_route else (FAHRENHEIT, {})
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


def noise_left(model):
    """As converted by someone who leaves the sensor's own sd as it was."""
    return model | {"inputs": {"x": {"sd": 0.3}}}


def only_the_mean(family, **limits):
    model, section = MODELS[family](), "components" if family == "kalman" else "vitals"
    return model | {
        section: {"x": model[section]["x"] | {"mean": 98.6}},
        "inputs": {"x": {"sd": 0.3, **limits}},
    }


def level(scale=1.0):
    x = {"type": "level", "sd": 100, "wander": 0.01 * scale, "per": 1}
    return {"family": "kalman", "components": {"x": x}, "inputs": {"x": {"sd": 0.3 * scale}}}


@pytest.mark.parametrize("family", ["kalman", "vitals"])
@pytest.mark.parametrize("units", [FAHRENHEIT, {"scale": 18}, {"scale": 1 / 18}, {"offset": 273.15}, None])
def test_a_filter_that_is_converted_in_part_keeps_no_belief_in_the_old_unit(folder, family, units, caplog):
    folder.start(MODELS[family]() | SHORT)
    folder.read(*MANY)
    new = noise_left(MODELS[family](**units)) if units else only_the_mean(family)
    start = (new.get("components") or new["vitals"])["x"]
    assert belief(folder.start(new | SHORT)) == approx((start["mean"], start["sd"]), rel=0.01)
    assert "values of x are set aside (1 entities)" in caplog.text and "starts again" in caplog.text


def test_a_filter_whose_prior_hides_its_unit_restarts_with_its_route(folder):
    folder.start(level() | SHORT, routes=routes())
    send(folder, *MANY)
    assert belief(folder.start(level(1.8) | SHORT, routes=routes(**FAHRENHEIT)))[1] == approx(100, rel=0.01)


@pytest.mark.parametrize("family", ["bayes", "held", "hmm", "network", "kalman", "vitals"])
@pytest.mark.parametrize("by_route", [False, True])
def test_a_config_is_corrected_to_the_unit_that_the_device_has_always_sent(folder, family, by_route):
    folder.start(MODELS[family](), routes=routes())
    send(folder, *fahrenheit(*READINGS))
    if by_route:
        events = folder.start(new := MODELS[family](), routes=routes(scale=1 / 1.8, offset=-32 / 1.8))
    else:
        events = folder.start(new := MODELS[family](**FAHRENHEIT), routes=routes())
    assert belief(events) == approx(afresh(new, *(READINGS if by_route else fahrenheit(*READINGS))))


@pytest.mark.parametrize("family", ["held", "kalman"])
def test_a_route_that_makes_up_for_a_new_device_leaves_what_the_old_one_sent(folder, family):
    folder.start(MODELS[family](), routes=routes())
    send(folder, *READINGS)
    assert folder.start(MODELS[family](), routes=routes(scale=1 / 1.8, offset=-32 / 1.8)) == []


@pytest.mark.parametrize("by_route", [False, True])
def test_an_extreme_value_is_not_taken_for_a_normal_one_in_the_new_unit(folder, by_route):
    def lactate(scale):
        given = {
            "no": {"mean": 1.4 * scale, "sd": 0.5 * scale},
            "yes": {"mean": 3 * scale, "sd": 0.75 * scale},
        }
        return BAYES | ALARM | {"inputs": {"x": {"gaussian": given, "kind": "held"}}}

    folder.start(lactate(1), routes=routes())
    send(folder, (0, {"x": 13.0}))
    events = folder.start(lactate(1 if by_route else 9), routes=routes(scale=1 / 9 if by_route else 1))
    assert belief(events) == approx(0.5) and not alarms(events)


def test_one_stray_reading_does_not_make_a_corrected_mean_a_new_unit(folder):
    readings = [*READINGS, (6, {"x": 20.0}), (7, {"x": 37.0})]
    folder.start(bayes(offset=-17))
    folder.read(*readings)
    assert belief(folder.start(bayes())) == approx(afresh(bayes(), *readings), abs=0)


def test_a_value_that_its_source_has_forgotten_clears_no_chained_alarm(folder):
    def models(**units):
        p = {"from": "m.ill.yes", "kind": "sample", "at": [0.5, 1], "adds": [-3, 3]}
        return {"m": bayes("held", **units), "fed": logit() | ALARM | {"inputs": {"p": p}}}

    folder.start(models=models())
    assert alarms(folder.read((0, {"x": 40}))) == [("beliefs/fed/e/alarm", "call", True)]
    events = folder.start(models=models(**FAHRENHEIT))
    assert not alarms(events) and on("posterior", events)[-1]["alarms"] == {"call": "warning"}


def test_a_door_that_was_read_the_wrong_way_round_is_forgotten(folder):
    folder.start({"family": "room"})
    folder.read((0, {"door": True, "motion": True}))
    folder.start({"family": "room", "door_true_means": "closed"})
    assert folder.engine.runtimes["m"].entities["e"].timeline.estimate.held.in_force == {"motion": "yes"}


def test_a_score_that_was_taken_for_the_wrong_state_is_forgotten(folder):
    def model(positive):
        return BAYES | {"inputs": {"x": {"evidence": "classifier", "kind": "held", "positive": positive}}}

    folder.start(model("yes"))
    assert belief(folder.read((0, {"x": 0.9}))) == approx(0.9)
    assert belief(folder.start(model("no"))) == approx(0.5)


@pytest.mark.parametrize("family", ["bayes", "hmm"])
def test_new_units_do_not_make_correlated_readings_count_in_full(folder, family):
    def model(**units):
        slow = {"y": {"gaussian": normals(), "correlation_time": 100}}
        return MODELS[family](**units) | SHORT | {"inputs": bayes(**units)["inputs"] | slow}

    folder.start(model())
    before = belief(folder.read((-1, {"x": 38, "y": 38}), *((ts, {"y": 38.5}) for ts in range(5))))
    assert belief(folder.start(model(**FAHRENHEIT))) == approx(before)


def test_a_restart_for_one_vitals_unit_clears_no_alarm_on_another(folder):
    def model(**units):
        own, y = vitals(**units), {"mean": 0, "sd": 1, "timescale": 1e4}
        both = {"vitals": own["vitals"] | {"y": y}, "inputs": own["inputs"] | {"y": {"sd": 0.1}}}
        rules = {
            "events": {"high": {"variable": "y", "above": 2}},
            "alarms": {"call": {"of": "high", "raise": 0.7}},
        }
        return own | both | rules | SHORT

    folder.start(model(), routes=routes())
    assert alarms(folder.read((-1, {"y": 3}), *MANY)) == [("beliefs/m/e/alarm", "call", True)]
    events = folder.start(model(**FAHRENHEIT), routes=routes(**FAHRENHEIT))
    assert not alarms(events) and on("posterior", events)[-1]["alarms"] == {"call": "warning"}


def test_a_partition_recalls_no_reading_in_the_old_unit():
    def engine(**conversion):
        return Engine(config(bayes() | SHORT, routes=routes(**conversion)), partition=Partition(0, 1))

    old, new = engine(), engine(offset=-2)
    read(old, *MANY)
    runtime = new.runtimes["m"]
    runtime.load("e", old.runtimes["m"].dump("e"))
    assert runtime.entities["e"].timeline.reserve
    layout = layouts(old.config)["m"]
    list(Edit(runtime, "m", layout, settings_in(layout)).apply(None))
    assert on("rejected", read(new, (30.5, {"x": 38})))[0]["cause"] == "too_late"


def test_a_level_that_has_wandered_off_outlasts_a_corrected_start(folder):
    def model(**start):
        return level() | SHORT | {"components": {"x": level()["components"]["x"] | start}}

    folder.start(model(mean=50, sd=30))
    before = belief(folder.read(*MANY))
    assert belief(folder.start(model(mean=100, sd=2))) == approx(before)


def test_a_value_far_past_a_threshold_is_not_taken_to_be_in_the_new_unit(folder):
    def bilirubin(scale):
        return logit() | {"inputs": {"x": {"at": [scale, 2 * scale], "adds": [-2, 2]}}}

    folder.start(bilirubin(1))
    folder.read((0, {"x": 20}))
    assert belief(folder.start(bilirubin(17))) == approx(0.5)


def outdoors(mean, sd, noise, kind="reverting"):
    """Its values are spread so widely that they are no stranger in one temperature scale than in another."""
    x = {"type": kind, "mean": mean, "sd": sd}
    x |= {"timescale": 1e4} if kind == "reverting" else {"wander": 1, "per": 60}
    return {"family": "kalman", "components": {"x": x}, "inputs": {"x": {"sd": noise}}} | SHORT


@pytest.mark.parametrize("kind", ["reverting", "level"])
@pytest.mark.parametrize(
    ("old", "new", "value"),
    [
        ((0, 11, 0.5), (32, 19.8, 0.9), 4),
        ((0, 10, 0.5), (50, 25, 1.25), 4),  # Per cent of a gauge's range
        ((13, 11, 0.5), (55, 20, 0.5), 4),
        ((13, 11, 0.5), (55, 20, 0.5), 38),
        ((55, 20, 0.5), (13, 11, 0.5), 30),
        ((13, 1000, 0.5), (55.4, 1000, 0.5), 4),
        ((13, 100, 0.5), (286, 100, 0.5), 4),
    ],
)
def test_a_unit_with_another_zero_is_seen_although_old_values_fit_it(folder, kind, old, new, value):
    folder.start(outdoors(*old, kind))
    folder.read(*((ts, {"x": value + ts / 10}) for ts in range(5)))
    prior = new[0], math.sqrt(new[1] ** 2 + (4 / 60 if kind == "level" else 0))
    assert belief(folder.start(outdoors(*new, kind))) == approx(prior)


@pytest.mark.parametrize(("old", "new"), [(50, 10), (0, 13), (13, 0), (13, 40), (13, 52)])
def test_a_corrected_mean_is_no_other_temperature_scale(folder, old, new):
    folder.start(outdoors(old, 11, 0.5))
    before = belief(folder.read(*((ts, {"x": 12 + ts / 10}) for ts in range(5))))
    assert belief(folder.start(outdoors(new, 11, 0.5))) == approx(before, abs=0.05)


@pytest.mark.parametrize("kind", ["reverting", "level"])
@pytest.mark.parametrize("offset", [-0.5, -5])
def test_a_filter_is_not_left_sure_of_a_value_that_its_route_now_corrects(folder, kind, offset):
    folder.start(model := outdoors(13, 11, 0.5, kind), routes=routes())
    before = belief(send(folder, *((ts, {"x": 4 + ts / 10}) for ts in range(5))))
    mean, sd = belief(folder.start(model, routes=routes(offset=offset)))
    assert abs(before[0] + offset - mean) < 3 * sd
    assert (sd < 1) == (offset == -0.5)


def glucose(family, scale=1.0, **censored):
    x = {"mean": 120 * scale, "sd": 50 * scale, "timescale": 100}
    own = {"components": {"x": x | {"type": "reverting"}}} if family == "kalman" else {"vitals": {"x": x}}
    model = MODELS[family if family == "kalman" else "vitals"]() | own
    model |= {"inputs": {"x": {"sd": 5 * scale, "censored": censored or None}}}
    if family == "ensemble":
        return {"family": family, "members": dict.fromkeys("ab", glucose("kalman", scale, **censored))}
    return model


@pytest.mark.parametrize("family", ["kalman", "vitals", "ensemble"])
@pytest.mark.parametrize("bound", ["Low", "High"])
@pytest.mark.parametrize(
    ("scale", "below", "above"), [(1 / 18, 2.2, 22.25), (1 / 18, 40 / 18, 400 / 18), (1, 39, 401)]
)
def test_a_censored_reading_stays_one_under_a_rounded_limit(folder, family, bound, scale, below, above):
    readings = [(ts, {"x": bound}) for ts in range(3)]
    folder.start(glucose(family, below=40, above=400), routes=routes())
    folder.read(*readings)
    new = glucose(family, scale, below=below, above=above)
    assert belief(folder.start(new, routes=routes(scale=scale))) == approx(afresh(new, *readings))


@pytest.mark.parametrize("censored", [{}, {"below": 20}])
def test_a_bound_that_is_now_well_within_range_is_not_run_again_as_a_measurement(folder, censored):
    folder.start(glucose("kalman", below=40))
    before = belief(folder.read((0, {"x": "Low"})))
    folder.read((0, {"x": 45}), entity="measured")
    events = folder.start(new := glucose("kalman", **censored))
    assert belief([each for each in events if "/e/" in each.topic]) == approx(before)
    assert belief(folder.read((-1, {"x": 50}), entity="measured")) == approx(
        afresh(new, (-1, {"x": 50}), (0, {"x": 45}))
    )


def test_a_measurement_that_a_new_limit_leaves_outside_says_only_that(folder):
    readings = [(ts, {"x": 45}) for ts in range(3)]
    folder.start(glucose("kalman", below=40))
    folder.read(*readings)
    assert belief(folder.start(new := glucose("kalman", below=60))) == approx(afresh(new, *readings))


def in_unit(model, unit):
    return model | {"units": {"x": unit}}


@pytest.mark.parametrize("family", ["hmm", "logit", "kalman"])
def test_declaring_a_unit_or_respelling_it_changes_nothing(folder, family):
    model = MODELS[family]() | SHORT
    folder.start(model)
    folder.read(*MANY[:-1])
    for unit in ("°C", "degC"):
        assert on("posterior", folder.start(in_unit(model, unit))) == []
    assert belief(folder.read(MANY[-1])) == approx(afresh(model, *MANY))


@pytest.mark.parametrize("family", ["hmm", "logit", "derived", "kalman"])
def test_readings_follow_a_model_into_its_new_unit(folder, family):
    folder.start(in_unit(MODELS[family](), "°C"))
    folder.read(*READINGS)
    new = in_unit(MODELS[family](**FAHRENHEIT), "°F")
    assert belief(folder.start(new)) == approx(afresh(new, *fahrenheit(*READINGS)))


def test_a_new_unit_with_the_old_numbers_sets_readings_aside(folder):
    folder.start(in_unit(kalman(), "°C"))
    assert belief(folder.read((0, {"x": 39})))[0] > 38
    assert belief(folder.start(in_unit(kalman(), "°F"))) == approx((37, 1))


def test_readings_that_named_their_unit_are_converted_once_one_is_declared(folder):
    folder.start(kalman(**FAHRENHEIT))
    folder.read(*((ts, {"x": f"{values['x']} °F"}) for ts, values in fahrenheit(*READINGS)))
    folder.start(kalman(**FAHRENHEIT))
    assert "not that of earlier" in on("rejected", folder.read((7, {"x": "37 °C"})))[0]["reason"]
    events = folder.start(in_unit(kalman(), "°C"))
    assert belief(events) == approx(afresh(kalman(), *READINGS, (7, {})))

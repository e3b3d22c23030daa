"""Readings and labels that carry a unit, by the tracker's own topics and by routes."""

import pytest
from pydantic import ValidationError
from pytest import approx

from tests.engine.rig import T
from tests.rig import message
from tracker.cli.board import Board
from tracker.engine import Config, Engine, load_config
from tracker.estimators import build_estimator

LEVEL = {"type": "level", "mean": 20, "sd": 1000, "wander": 100, "per": "1s"}


def gauge(**settings):
    """A filter whose belief is its last reading."""
    inputs = {"t": {"measures": "x", "sd": 0.001, **settings}}
    return {"family": "kalman", "components": {"x": LEVEL}, "inputs": inputs}


def engine(model, read=None, **route):
    routes = [{"topic": "d/{entity}", "model": "m", "read": {"t": read}, **route}] if read else []
    return Engine(Config.model_validate({"models": {"m": model}, "routes": routes}))


def outcomes(tracker, *payloads, topic="sensors/m/e"):
    """For each payload, the belief's mean or else the reason for its refusal."""
    found = []
    for step, payload in enumerate(payloads):
        events = [event.payload for event in tracker.handle(message(topic, payload, at=T + 100 * step))]
        refusals = [each["reason"] for each in events if "reason" in each]
        means = [round(each["beliefs"]["x"]["mean"], 3) for each in events if "beliefs" in each]
        found.append(refusals[0] if refusals else means[-1])
    return found


FHIR = {"value": 77, "unit": "degrees", "code": "[degF]", "system": "http://unitsofmeasure.org"}


@pytest.mark.parametrize(
    "payload",
    [
        {"t": 25},
        {"t": "25 °C"},
        {"t": "77,0 °F"},
        {"t": {"value": 298.15, "unit": "K"}},
        {"t": {"value": "77", "unit": "F"}},
        {"t": FHIR},
        {"t": 77, "unit": "°F"},
        {"t": 77, "unit_of_measurement": "°F"},
        {"t": 77, "rssi": -60, "unit": "°F"},
        {"t": 25, "power": 3, "unit": "kW"},
        {"t": 25, "unit": "ICU"},
    ],
    ids=str,
)
def test_a_reading_is_put_into_the_inputs_unit(payload):
    assert outcomes(engine(gauge(unit="°C")), payload) == [25]


@pytest.mark.parametrize(
    "payload", [{"t": "3 kW"}, {"t": {"value": 3, "unit": "kW"}}, {"t": 3, "unit": "kW"}]
)
def test_another_kind_of_unit_is_refused_by_name(payload):
    assert outcomes(engine(gauge(unit="°C")), payload) == ["t: the unit 'kW' cannot be converted to '°C'"]


def test_with_no_unit_declared_an_entity_keeps_to_its_first():
    first, same, other, junk = outcomes(
        engine(gauge()), {"t": "950 W"}, {"t": 900, "unit": "watts"}, {"t": "1.2 kW"}, {"t": "3rd"}
    )
    assert (first, same) == (950, 900)
    assert "'kW' is not that of earlier values, 'W'" in other
    assert "is not a number" in junk


def test_an_error_code_is_known_before_it_is_converted():
    parse = build_estimator(gauge(unit="°C") | {"missing": {"t": -999}}).input_parsers["t"]
    assert [parse("-999 °F"), parse("212 °F")] == [None, 100]


@pytest.mark.slow
def test_glucose_in_moles_gives_the_belief_of_the_same_in_milligrams():
    def last(*values):
        tracker = Engine(load_config("glucose"))
        for step, value in enumerate(values):
            events = tracker.handle(message("sensors/glucose/e", {"cgm": value}, at=T + 300 * step))
        return [event.payload for event in events if "beliefs" in event.payload][-1]

    molar, mass = last("6 mmol/L", "4 mmol/l", "<2.2 mmol/L"), last(108.096, 72.064, "Low")
    assert molar["beliefs"] == mass["beliefs"] and molar["beliefs"]["sensor"]["mean"] < 45
    assert molar["units"] == {"glucose": "mg/dL", "sensor": "mg/dL"}
    assert last(">22.2 mmol/L")["beliefs"] == last("High")["beliefs"]


def test_moles_with_no_molar_mass_are_refused_with_that_hint():
    for payload in ({"t": "5 mmol/L"}, {"t": 5, "rssi": -60, "unit": "mmol/L"}):
        assert "molar_mass" in outcomes(engine(gauge(unit="mg/dL")), payload)[0]


NORMALS = {"no": {"mean": 37, "sd": 1}, "yes": {"mean": 39, "sd": 1}}
ILL = {"variable": "ill", "states": ["no", "yes"]}
FAMILIES = {
    "naive_bayes": {**ILL, "inputs": {"t": {"gaussian": NORMALS, "unit": "°C"}}},
    "logit": {"variable": "ill", "inputs": {"t": {"at": [37, 39], "adds": [-2, 2], "unit": "°C"}}},
    "anomaly": {"inputs": {"t": {"unit": "°C"}}},
    "particle": {
        "vitals": {"t": {"mean": 37, "sd": 1, "timescale": 9, "unit": "°C"}},
        "inputs": {"t": {"sd": 1}},
    },
    "state_space": {"states": {"t": {"sd": 1, "unit": "°C"}}, "inputs": {"t": {"sd": 1}}},
    "kalman": {"components": {"t": LEVEL | {"unit": "°C"}}, "inputs": {"t": {"sd": 1}}},
    "regression": {"variable": "x", "prior": {"mean": 37, "sd": 1}, "inputs": {"t": {"unit": "°C"}}},
    "network": {
        "network": {"variables": {"fever": {"probs": 0.5}}},
        "inputs": {"t": {"node": "fever", "edges": [38], "unit": "°C"}},
    },
    "network units": {
        "network": {"variables": {"t": {"normal": {"mean": 37, "sd": 1}}}},
        "units": {"t": "°C"},
    },
    "logit derived": {
        "variable": "ill",
        "derived": {"usual": {"mean": "t"}},
        "inputs": {"usual": {"at": [37, 39], "adds": [-2, 2], "unit": "°C"}},
    },
}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_converts(family):
    parse = build_estimator({"family": family.split()[0], **FAMILIES[family]}).input_parsers["t"]
    assert parse("98.6 °F") == parse(37.0) != parse("104 °F") == parse(40.0)


def test_an_estimates_spread_is_converted_without_the_offset():
    parse = build_estimator({"family": "regression", **FAMILIES["regression"]}).input_parsers["t"]
    assert parse({"mean": 98.6, "sd": 1.8, "unit": "°F"}) == approx([37, 1])


def test_a_robot_has_units_of_its_own():
    robot = build_estimator({"family": "particle", "robot": {}})
    assert robot.input_parsers["v"]("3.6 km/h") == 1
    assert robot.units.shown == {"x": "m", "y": "m", "theta": "rad"}


@pytest.mark.parametrize(
    ("read", "route", "payload"),
    [
        ({"path": "$", "min": -40, "max": 50}, {}, "77 °F"),
        ({"path": "a", "unit": "°F", "max": 50}, {}, {"a": 77}),
        ({"path": "a", "scale": 0.1, "unit": "°F"}, {}, {"a": 770}),
        ({"path": "s.a", "unit": {"path": "TempUnit"}}, {}, {"s": {"a": 77}, "TempUnit": "F"}),
        ({"path": "a", "unit": {"path": "TempUnit", "default": "C"}}, {}, {"a": 25}),
        ("valueQuantity", {}, {"valueQuantity": FHIR}),
        ("valueQuantity.value", {}, {"valueQuantity": FHIR}),
        ("q.value", {}, {"q": {"value": 77, "unit": "°F"}}),
        ({"path": "q.value", "offset": -273.15}, {}, {"q": {"value": 298.15, "unit": "K"}}),
        ("temp", {"format": "senml"}, [{"bu": "K", "n": "temp", "v": 298.15}]),
    ],
    ids=str,
)
def test_a_route_converts(read, route, payload):
    assert outcomes(engine(gauge(unit="°C"), read, **route), payload, topic="d/e") == [25]


def test_a_route_refuses_a_value_whose_unit_is_not_where_it_should_be():
    tracker = engine(gauge(unit="°C"), {"path": "a", "unit": {"path": "TempUnit"}})
    assert "no unit at TempUnit" in outcomes(tracker, {"a": 77}, topic="d/e")[0]


def test_a_routes_units_are_not_mixed_where_none_is_declared():
    tracker = engine(gauge(), {"path": "a", "unit": {"path": "u"}})
    first, second = outcomes(tracker, {"a": 25, "u": "C"}, {"a": 77, "u": "F"}, topic="d/e")
    assert first == 25 and "'F' is not that of earlier values" in second


def test_a_routes_bound_is_converted():
    model = gauge(unit="mg/dL", molar_mass=180.16, censored={"above": 400})
    routed = engine(model, {"path": "v", "comparator": "c", "unit": "mmol/L"})
    assert outcomes(routed, {"v": 22.2, "c": ">"}, topic="d/e") == outcomes(engine(model), {"t": "High"})


def test_a_label_is_converted():
    tracker = engine(gauge(unit="°C"))
    tracker.handle(message("sensors/m/e", {"ts": T, "t": 25}, at=T))
    tracker.handle(message("labels/m/e", {"ts": T, "x": "78.8 °F"}, at=T))
    assert tracker.runtimes["m"].scorer.report()["variables"]["x"]["rmse"] == approx(1, abs=1e-3)


CHAINED = {"a": gauge(unit="°C"), "m": gauge(unit="K", kind="sample", **{"from": "a.x"})}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"models": {"m": gauge(unit="°F") | {"units": {"x": "°C"}}}}, "are in '°C', not '°F'"),
        ({"models": {"m": gauge() | {"units": {"y": "°C"}}}}, "unknown number 'y'"),
        ({"models": {"m": gauge(molar_mass=3)}}, "give the input's 'unit' too"),
        (
            {"models": {"m": {"family": "anomaly", "inputs": {"t": {"states": ["a", "b"], "unit": "V"}}}}},
            "only a number",
        ),
        (
            {
                "models": {
                    "m": {
                        "family": "particle",
                        "robot": {},
                        "inputs": {"v": {"kind": "control", "unit": "km/h"}},
                    }
                }
            },
            "always in m/s",
        ),
        ({"models": CHAINED}, "a.x is in '°C', and this input is in 'K'"),
        (
            {
                "models": {"m": gauge(unit="°C")},
                "routes": [
                    {"topic": "d/{entity}", "model": "m", "read": {"t": {"path": "a", "unit": "TempUnit"}}}
                ],
            },
            "write {path: TempUnit}",
        ),
    ],
)
def test_units_that_contradict_each_other_stop_the_config(config, cause):
    with pytest.raises(ValidationError) as error:
        Config.model_validate(config)
    assert cause in str(error.value)


def test_a_unit_is_no_part_of_a_models_identity():
    plain, declared = map(
        build_estimator, (gauge(), gauge(unit="mg/dL", molar_mass=180) | {"units": {"x": "mg/dL"}})
    )
    assert (plain.version, plain.fingerprint, plain.layout()) == (
        declared.version,
        declared.fingerprint,
        declared.layout(),
    )


def test_the_unit_is_shown_in_the_terminal_and_to_home_assistant(capsys):
    config = Config.model_validate({"models": {"m": gauge(unit="°C")}, "home_assistant": True})
    events, board = Engine(config).handle(message("sensors/m/e", {"t": 25}, at=T)), Board(config.topics)
    for event in events:
        board.note(event.topic, event.payload)
    board._print()
    assert "x 25 ± 0.001 °C" in capsys.readouterr().out
    (device,) = (event.payload for event in events if "components" in event.payload)
    assert [each["unit_of_measurement"] for each in device["components"].values()] == ["°C", "°C"]

"""Frozen, absurd and off-scale values, and programming errors, in every family."""

import math
from random import Random

import pytest
from typer.testing import CliRunner

from tests.engine.ingest.test_freshness import notices, suspects
from tests.engine.rig import HMM, T, make, on, send
from tests.estimators.test_conformance import EXAMPLES, each_example, last_belief, run, start
from tracker.cli import app
from tracker.engine import Config, Engine
from tracker.estimators import FAMILIES
from tracker.estimators.bayes.model import Bayes

SIGNAL = [name for name, example in EXAMPLES.items() if "x" in example.reading(0) and "network" not in name]
LEVEL = {
    "family": "kalman",
    "components": {"x": {"type": "level", "mean": 20, "sd": 10, "wander": 0.05, "per": "1min"}},
    "inputs": {"x": {"sd": 0.1}},
}


def feed(engine, values, name="x", start=0):
    readings = [{"ts": T + 60 * i, name: value} for i, value in enumerate(values, start)]
    return [event for reading in readings for event in engine.read("m", "e", reading)]


def noise(count, mean=0.0, sd=0.5):
    random = Random(0)
    return [round(random.gauss(mean, sd), 2) for _ in range(count)]


def model(settings):
    return Engine(Config.model_validate({"models": {"m": settings}}))


@pytest.mark.parametrize("frozen", [0.0, 0.37])
@pytest.mark.parametrize("name", [*SIGNAL, "dynamic_network"])
def test_a_sensor_that_freezes_is_stuck_within_ten_readings(name, frozen):
    engine = start(EXAMPLES[name])
    assert notices(feed(engine, noise(30))) == []
    assert suspects(feed(engine, [frozen] * 10, start=30))["x"].startswith("stuck")
    assert suspects(feed(engine, [0.2], start=40)) == {}


@pytest.mark.parametrize("frozen", [0.0, 0.1])
def test_a_noisy_sensor_that_never_changes_is_stuck(frozen):
    assert suspects(feed(make(**HMM), [frozen] * 100))["x"].startswith("stuck")


def test_a_sensor_may_rest_where_its_model_or_config_says_so():
    dark = {"gaussian": {"no": {"mean": 0, "sd": 2}, "yes": {"mean": 450, "sd": 50}}}
    wide = {"gaussian": {"no": {"mean": 0, "sd": 50}, "yes": {"mean": 450, "sd": 50}}}
    day = [*noise(30, 450, 30), *[0.0] * 500]
    found = [
        notices(feed(make(**HMM, inputs={"x": each}), day)) for each in (dark, wide | {"rests_at": 0}, wide)
    ]
    assert found == [[], [], [("x", True)]]


def test_a_constant_of_a_risk_score_is_not_stuck():
    assert notices(feed(start(EXAMPLES["derived logit"]), [0.5] * 500)) == []


@each_example
@pytest.mark.parametrize("absurd", [1e15, -1e12])
@pytest.mark.slow
def test_an_absurd_value_moves_no_filter_however_often_it_comes(example, absurd):
    sound = example.reading(4)
    inputs = start(example).config.models["m"].inputs
    numbers = [name for name in sound if name in inputs and type(sound[name]) in (int, float)]
    if not numbers:
        pytest.skip("the model reads no plain number")
    for name in numbers:
        beliefs = []
        for value in (absurd, None):
            engine = start(example)
            events = run(engine, example, range(5))
            for i in range(5, 12):
                events += engine.read("m", "e", {"ts": T + i, **example.reading(i), name: value})
            beliefs.append(on("posterior", events)[-1]["beliefs"])
            assert value is None or name in suspects(events)
        assert beliefs[0] == beliefs[1], name


def test_a_level_refuses_a_code_for_ever_but_follows_a_real_move():
    engine = model(LEVEL)
    feed(engine, noise(10, 20, 0.1))
    events = feed(engine, [65535] * 20, start=10)
    assert on("posterior", events)[-1]["beliefs"]["x"]["mean"] == pytest.approx(20, abs=0.3)
    events = feed(engine, noise(60, 5000, 0.1), start=30)
    assert on("posterior", events)[-1]["beliefs"]["x"]["mean"] == pytest.approx(5000, abs=0.3)


def test_a_level_that_changes_its_unit_is_suspect():
    engine = model(LEVEL)
    assert notices(feed(engine, noise(10, 20, 0.1))) == []
    assert suspects(feed(engine, noise(2, 68, 0.1), start=10))["x"].startswith("off scale")


def test_a_true_extreme_is_not_off_scale():
    vitals = {"vitals": {"x": {"mean": 97, "sd": 2.5, "timescale": "20min"}}, "inputs": {"x": {"sd": 1}}}
    engine = model({"family": "particle", **vitals})
    assert "x" not in suspects(feed(engine, noise(8, 70, 1)))
    assert "x" in suspects(feed(engine, noise(3, 0.97, 0.01), start=8))


def test_a_declared_range_allows_what_would_be_absurd():
    engine = model(LEVEL | {"inputs": {"x": {"sd": 0.1, "max": 1e6}}})
    assert last_belief(feed(engine, [20, *[65535] * 50]))["x"]["mean"] == pytest.approx(65535, abs=1)


class Broken(Bayes):
    """Fails in `step` on a reading of 7, and in `summarise` once it is sure."""

    def step(self, state, step):
        if ("x", 7) in step.fresh:
            return self.misspelt
        return super().step(state, step)

    def summarise(self, state):
        return super().summarise(state) if state[0] > math.log(1e-3) else 1 / 0


@pytest.fixture
def broken(monkeypatch):
    monkeypatch.setitem(FAMILIES, "broken", f"{__name__}:Broken")
    return make(family="broken")


def test_a_failing_step_is_an_error_and_no_conflict(broken):
    events = send(broken, {"x": 7, "s": "hi"})
    (posterior,), (notice,) = on("posterior", events), on("alarm", events)
    assert posterior["status"] == "error" and posterior["beliefs"]["ill"]["probs"]["yes"] == pytest.approx(
        0.8
    )
    assert (notice["kind"], notice["inputs"]) == ("error", ["x"]) and "AttributeError" in notice["message"]
    assert (broken.runtimes["m"].counts["errors"], broken.runtimes["m"].counts["conflicts"]) == (1, 0)
    assert on("posterior", send(broken, {"x": 0}))[-1]["status"] == "ok"


def test_a_failing_summary_replaces_the_retained_posterior(broken):
    send(broken, {"s": "hi"})
    events = send(broken, [{"s": "hi"}] * 9)
    assert [(each["status"], each["beliefs"], each["seq"]) for each in on("posterior", events)] == [
        ("error", {}, 2)
    ]
    assert on("alarm", events)[0]["kind"] == "error" and on("rejected", events)[0]["cause"] == "internal"


@pytest.mark.parametrize("command", ["replay", "report"])
def test_a_replay_that_met_an_error_fails(broken, tmp_path, command):
    config, table = tmp_path / "tracker.yaml", tmp_path / "in.csv"
    config.write_text(
        "models:\n  m:\n    family: broken\n    variable: ill\n    states: [no, yes]\n"
        "    inputs: {x: {gaussian: {no: {mean: 0, sd: 1}, yes: {mean: 1, sd: 1}}}}\n"
    )
    table.write_text("x,ill\n0,no\n7,no\n1,yes\n")
    result = CliRunner().invoke(app, [command, str(config), str(table)])
    assert result.exit_code and "programming error" in str(result.exception)


RESTLESS = LEVEL | {"components": {"x": {"type": "level", "mean": 200, "sd": 200, "wander": 50, "per": 60}}}


@pytest.mark.parametrize("fault", [lambda x: -200, lambda x: x / 1000], ids=["a code", "another unit"])
def test_a_restless_level_is_suspect_for_just_as_long_as_it_is_far_from_all_that_it_has_read(fault):
    engine, sound = model(RESTLESS), [300 + 250 * math.sin(i / 5) for i in range(150)]
    assert notices(feed(engine, sound)) == []
    for first, length in ((150, 1), (301, 150)):
        events = feed(engine, map(fault, sound[:length]), start=first)
        assert {posterior["status"] for posterior in on("posterior", events)} == {"suspect"}
        events = feed(engine, sound, start=first + length)
        assert not any("x" in suspects([event]) for event in events if "beliefs" in event.payload)


def test_a_machine_that_keeps_switching_between_two_levels_becomes_ordinary():
    engine, cycle = model(LEVEL), [*noise(20, 20, 0.1), *noise(20, 90, 0.1)]
    feed(engine, cycle * 2 + cycle[:20])
    assert ("x", True) not in notices(feed(engine, cycle * 3, start=100))


def test_a_rain_gauge_is_stuck_at_0_only_until_it_has_rained():
    engine = model(RESTLESS)
    feed(engine, [0] * 100)
    assert notices(feed(engine, [1, 3, 2, *[0] * 2000], start=100)) == [("x", False)]


def test_a_level_that_is_back_at_rest_is_not_off_scale():
    engine = model(LEVEL | {"inputs": {"x": {"sd": 0.1, "rests_at": 0}}})
    shower = [1, 2, 3, 12, *[0] * 20]
    assert "x" not in suspects(feed(engine, [0] * 20 + shower * 2 + [1] + [0] * 3))


def test_a_code_among_the_first_readings_does_not_become_ordinary():
    engine = model(RESTLESS)
    feed(engine, [300, -200, *(300 + 250 * math.sin(i / 5) for i in range(35))])
    assert suspects(feed(engine, [-200], start=40))["x"].startswith("off scale")


def risk_score(points):
    return model({"family": "logit", "variable": "ill", "inputs": {"x": {"at": points, "adds": [0, 1]}}})


@pytest.mark.parametrize(
    ("points", "values"),
    [([-1, 1], [0.3, -0.8, 1.6, 0.1, 0.7] * 10), ([3, 15], [15, 14, 13, 15, 14] * 3 + [3, 14, 15, 3, 14, 3])],
    ids=["a cycle", "a coma scale"],
)
def test_an_extreme_that_recurs_is_no_error_code_if_the_models_curve_is_about_such_values(points, values):
    assert notices(feed(risk_score(points), values)) == []


@pytest.mark.parametrize("code", [-1, 99])
def test_an_extreme_that_recurs_far_from_the_models_curve_is_an_error_code(code):
    events = feed(risk_score([0, 10]), [*noise(15, 5), code, 5.1, 4.9, code])
    assert suspects(events)["x"].startswith("off scale")


@pytest.mark.parametrize(("points", "usual", "code"), [([-10, 40], 20, 85), ([60, 140], 75, 255)])
def test_a_code_that_recurs_a_curves_width_beyond_it_is_an_error_code(points, usual, code):
    events = feed(risk_score(points), [*noise(15, usual), code, usual + 0.1, usual - 0.1, code])
    assert suspects(events)["x"].startswith("off scale")


def test_a_wide_prior_makes_no_code_ordinary_in_the_source_of_a_derived_input():
    vague = {"x": LEVEL["components"]["x"] | {"sd": 1000}}
    engine = model(LEVEL | {"components": vague, "derived": {"x": {"mean": "raw", "over": "5min"}}})
    events = feed(engine, [*noise(15, 20, 0.1), -127, *noise(15, 20, 0.1), -127], name="raw")
    assert suspects(events)["raw"].startswith("off scale")

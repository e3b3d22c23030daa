import math

import pytest
from pydantic import ValidationError
from pytest import approx
from scipy.stats import norm

from tests.engine.rig import HMM, INPUTS, RATE, T, chance, make, on, report_availability, send
from tracker.engine import Config, Engine
from tracker.numerics.gaussian import normal_between

PULSE = {
    "family": "particle",
    "vitals": {"rate": {"mean": 80, "sd": 15, "timescale": 600}},
    "inputs": {"hr": {"measures": "rate", "sd": 3, "outliers": 0}},
}
STATIC = {"family": "bayes", "variable": "ill", "states": ["no", "yes"]}
FAST = {"gaussian": {"no": {"mean": 80, "sd": 10}, "yes": {"mean": 100, "sd": 10}}}


def engine_of(**models):
    return Engine(Config.model_validate({"models": models}))


def test_a_forecast_follows_the_dynamics_and_takes_no_held_finding_for_granted():
    engine = make(**HMM, forecast=["5min"], events={"later": {"variable": "ill", "is": "yes", "in": 300}})
    events = send(engine, {"ts": T, "s": "hi", "held": "hi"})
    (posterior,) = on("posterior", events)
    expected = 0.5 + (chance(events) - 0.5) * math.exp(-2 * RATE * 300)
    assert posterior["forecast"]["300"]["ill"]["probs"]["yes"] == approx(expected)
    assert posterior["events"] == {"later": approx(expected)}


def test_looking_ahead_changes_no_belief():
    plain, looking = engine_of(m=PULSE), engine_of(m={**PULSE, "forecast": 60})
    for second in range(20):
        first, second = (engine.read("m", "e", {"ts": T + second, "hr": 90}) for engine in (plain, looking))
        assert first[0].payload["beliefs"] == second[0].payload["beliefs"]


def test_the_chance_of_a_range_matches_the_closed_form():
    engine = engine_of(m={**PULSE, "events": {"racing": {"variable": "rate", "above": 110, "in": 300}}})
    gain, decay = 225 / 234, math.exp(-0.5)
    sd = math.sqrt(9 * gain * decay**2 + 225 * (1 - decay**2))
    posterior = engine.read("m", "e", {"hr": 120})[0].payload
    assert posterior["events"]["racing"] == approx(norm.sf(110, 80 + 40 * gain * decay, sd), rel=0.02)


def test_a_small_chance_is_kept_in_either_tail():
    assert normal_between(0, 1, 20, math.inf) == approx(norm.sf(20), rel=1e-9, abs=0)
    assert normal_between(0, 1, -math.inf, -20) == approx(norm.sf(20), rel=1e-9, abs=0)
    assert normal_between(0, 1, -1, 2) == approx(norm.cdf(2) - norm.cdf(-1))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"forecast": 60}, "does not change with time"),
        ({"events": {"e": {"variable": "il", "is": "yes"}}}, "did you mean 'ill'"),
        ({"events": {"e": {"variable": "ill", "below": 1}}}, "has states"),
        ({"events": {"e": {"variable": "ill", "is": "maybe"}}}, "unknown state"),
    ],
)
def test_an_impossible_forecast_or_event_is_refused(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        make(**settings)


def test_a_belief_feeds_another_model_and_a_late_reading_corrects_it():
    engine = engine_of(
        pulse=PULSE, m={**STATIC, "inputs": {"x": {**FAST, "from": "pulse.rate", "kind": "held"}}}
    )
    for reading in ({"ts": T + 5, "hr": 95}, {"ts": T, "hr": 105}):
        source, fed = on("posterior", engine.read("pulse", "e", reading))
        mean = source["beliefs"]["rate"]["mean"]
        assert (fed["model"], fed["entity"], fed["ts"]) == ("m", "e", T + 5)
        assert fed["beliefs"]["ill"]["probs"]["yes"] == approx(1 / (1 + math.exp((90 - mean) / 5)))


def test_a_late_reading_after_its_device_went_offline_does_not_fail_the_model():
    fed = {**STATIC, "inputs": {"score": {"evidence": "classifier", "from": "m.ill"}}}
    engine = engine_of(m={**STATIC, **HMM, "inputs": INPUTS}, fed=fed)
    engine.read("m", "e", {"ts": T, "held": "hi"}, T)
    report_availability(engine, {"online": False, "inputs": ["held"], "device": False}, T + 10)
    events = engine.read("m", "e", {"ts": T + 5}, T + 11) + engine.read(
        "m", "e", {"ts": T + 6, "x": 1}, T + 12
    )
    assert not on("rejected", events) and on("posterior", events)[-1]["model"] == "fed"


def test_probabilities_feed_a_classifier_input_without_piling_up():
    fed = {**STATIC, "inputs": {"score": {"evidence": "classifier", "from": "m.ill"}}}
    engine = engine_of(m={**STATIC, "inputs": INPUTS}, fed=fed)
    for second in range(3):
        source, downstream = on("posterior", engine.read("m", "e", {"ts": T + second, "s": "hi"}))
        assert downstream["beliefs"]["ill"]["probs"] == approx(source["beliefs"]["ill"]["probs"])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"evidence": "classifier", "from": "b.ill"}, "cycle.*(a → b → a|b → a → b)"),
        ({"evidence": "classifier", "from": "a.ill"}, "cycle"),
        ({"evidence": "classifier", "from": "pulse.rat"}, "did you mean 'pulse.rate'"),
        ({**FAST, "from": "pulse.rate"}, "say how this input counts"),
        ({**FAST, "kind": "held", "from": "b.ill"}, "cannot take this belief"),
    ],
)
def test_a_chain_that_cannot_work_is_refused(source, cause):
    downstream = {**STATIC, "inputs": {"x": {"evidence": "classifier", "from": "a.ill"}}}
    with pytest.raises(ValidationError, match=cause):
        engine_of(a={**STATIC, "inputs": {"x": source}}, b=downstream, pulse=PULSE)


def test_a_chained_belief_stays_with_its_entity_when_a_device_has_the_same_id():
    fed = {**STATIC, "inputs": {"score": {"evidence": "classifier", "from": "m.ill"}}}
    engine = engine_of(m={**STATIC, "inputs": INPUTS}, fed=fed)
    engine.command("fed", "other", {"command": "bind", "device": "7", "ts": T - 1})
    assert [p["entity"] for p in on("posterior", engine.read("m", "7", {"ts": T, "s": "hi"}))] == ["7", "7"]

import json

import pytest
from pytest import approx

from tests.engine.rig import HMM, INPUTS, T, make, odds, on, send
from tests.estimators.test_conformance import each_example, start
from tracker.engine import Config, Engine, load_config


def ask(engine, at=None, entity="e", **query):
    events = send(engine, {"command": "query", "id": 7, **query}, at, kind="commands", entity=entity)
    (reply,) = on("reply", events)
    assert reply["id"] == 7 and not any(event.retain for event in events)
    return reply


def odds_in(part):
    probs = part["beliefs"]["ill"]["probs"]
    return probs["yes"] / probs["no"]


def rows(part):
    return {row["input"]: row for row in part["findings"]}


def test_a_query_adds_and_leaves_out_readings_beside_the_present():
    engine = make()
    send(engine, [{"ts": T, "held": "hi"}, {"ts": T + 1, "s": "hi"}])
    reply = ask(engine, readings={"lab": "hi"})
    assert (odds_in(reply["present"]), odds_in(reply["what_if"])) == approx((16, 64))
    assert odds_in(ask(engine, readings={"held": "lo"})["what_if"]) == approx(1)
    assert odds_in(ask(engine, without=["s"])["what_if"]) == approx(4)
    assert odds_in(ask(engine, without=["s", "held"], readings={"s": "lo"})["what_if"]) == approx(1 / 4)


def test_a_query_creates_no_entity():
    engine = make()
    reply = ask(engine, T, readings={"s": "hi"}, explain=True, next=True)
    assert odds_in(reply["what_if"]) == approx(4) and not reply["known"]
    assert {"s", "x"} <= {row["input"] for row in reply["next"]}
    assert not engine.runtimes["m"].entities and not engine.runtimes["m"].changed


def test_a_query_counts_the_idle_time_and_looks_ahead():
    engine = make(**HMM, forecast=[100, 1900])
    (posterior,) = on("posterior", send(engine, {"ts": T, "s": "hi"}, T))
    events = send(engine, {"command": "query", "in": "30min"}, T + 100, kind="commands")
    (reply,) = on("reply", events)
    for key, horizon in (("present", "100"), ("what_if", "1900")):
        assert reply[key]["beliefs"]["ill"]["probs"] == approx(posterior["forecast"][horizon]["ill"]["probs"])


@each_example
def test_every_family_answers_truly_and_changes_nothing(example):
    asked, control, deprived = start(example), start(example), start(example)
    dropped = next(
        name for name in reversed(example.reading(0)) if name in asked.runtimes["m"].estimator.inputs
    )
    deprived.command("m", "e", {"command": "reset"})  # Readings with no value would create no entity.
    for i in range(6):
        for engine in (asked, control):
            engine.read("m", "e", {"ts": T + i, **example.reading(i)})
        expected = deprived.read("m", "e", {"ts": T + i, **example.reading(i), dropped: None})
    before = asked.runtimes["m"].dump("e")
    readings = {k: v for k, v in example.reading(6).items() if k in asked.runtimes["m"].estimator.inputs}
    reply = ask(asked, ts=T + 6, readings=readings, explain=True)
    json.dumps(reply, allow_nan=False)
    assert all(part["text"] for part in reply["explanation"].values()) and reply["explanation"]
    less = ask(asked, without=[dropped])["what_if"]["beliefs"]
    if not example.random or asked.runtimes["m"].estimator.temporal:
        for name, belief in on("posterior", expected)[0]["beliefs"].items():
            key = "probs" if "probs" in belief else "mean"
            assert less[name][key] == approx(belief[key])
    assert asked.runtimes["m"].dump("e") == before
    later, untouched = (e.read("m", "e", {"ts": T + 6, **readings}) for e in (asked, control))
    assert later == untouched
    assert reply["what_if"]["beliefs"] == on("posterior", later)[0]["beliefs"]


def test_evidence_older_than_the_window_is_one_stated_lump():
    engine = make(window=2, inputs={name: INPUTS[name] for name in ("s", "held")})
    send(engine, {"ts": T, "held": "hi"})
    for i in range(1, 31):
        send(engine, {"ts": T + i, "s": "hi"})
    reply = ask(engine, explain=True)
    found = rows(reply["explanation"]["ill"])
    recent = found["s"]["readings"]
    assert recent < 30 and reply["explanation"]["ill"]["prior"] == approx(0.5)
    for name, ratio in (("held", 4), ("s", 4**recent), (None, 4 ** (30 - recent))):
        assert found[name]["given_others"]["likelihood_ratio"] == approx(ratio)
        assert found[name]["alone"]["likelihood_ratio"] == approx(ratio)
    assert "older than the rewind window" in ask(engine, without=["s"])["warning"]


def test_a_live_network_shows_explaining_away_and_ages():
    engine = Engine(load_config("textbook"))
    engine.read("burglary", "e", [{"ts": T, "alarm": "yes"}, {"ts": T + 600, "earthquake": "yes"}])
    (reply,) = on("reply", engine.command("burglary", "e", {"command": "query", "explain": True}))
    alarm = rows(reply["explanation"]["burglary"])["alarm"]
    assert "alarm" not in reply["explanation"]
    assert (alarm["age"], alarm["interaction"]) == (600, "weakened")
    assert alarm["given_others"]["likelihood_ratio"] == approx(0.95 / 0.29)


def test_a_continuous_belief_is_explained_by_its_mean_and_spread():
    components = {"x": {"type": "reverting", "sd": 2, "timescale": 30}}
    model = {"family": "kalman", "components": components, "inputs": {"x": {"sd": 1}}}
    model["events"] = {"high": {"variable": "x", "above": 0}}
    engine = Engine(Config.model_validate({"models": {"m": model}}))
    explanation = ask(engine, readings={"x": 1}, explain=True)["explanation"]
    shift = explanation["x"]["findings"][0]["given_others"]
    assert shift == approx({"mean_shift": 0.8, "sd_before": 2, "sd_after": 0.8**0.5})
    assert (explanation["high"]["prior"], explanation["high"]["posterior"]) == approx(
        (0.5, 0.81445), abs=1e-5
    )


def test_extras_are_in_posteriors_only_when_configured():
    assert not {"explanation", "next"} & on("posterior", send(make(), {"s": "hi"}))[0].keys()
    (posterior,) = on("posterior", send(make(explain="ill.no", next=True), {"s": "hi"}))
    assert posterior["explanation"]["ill.no"]["likelihood_ratio"] == approx(1 / 4) and posterior["next"]
    with pytest.raises(ValueError, match="did you mean 'ill'"):
        make(explain=["il"])


def test_a_costly_explanation_is_refused_by_name_and_holds_no_posterior_back():
    engine = make({"query_steps": 20}, explain=True)
    events = send(engine, [{"ts": T + i, "s": "hi"} for i in range(5)])
    assert odds(events) == approx(4**5)
    assert "limits.query_steps" in on("posterior", events)[0]["explanation_error"]
    reply = ask(engine, explain=True)
    assert reply["cause"] == "limit" and "limits.query_steps" in reply["error"]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"readings": {"hled": "hi"}}, "did you mean 'held'"),
        ({"readings": {"s": "purple"}}, "query.readings.s"),
        ({"readings": {"sure": "lo"}}, "impossible"),
        ({"readings": {"held": "lo"}}, "fact"),
        ({"without": ["nothing"]}, "query.without"),
        ({"in": "1h"}, "cannot look ahead"),
        ({"explain": ["ill.maybe"]}, "query.explain"),
        ({"explain": 3}, "list of names"),
        ({"ts": T - 1}, "before"),
        ({"reading": {}}, "reading"),
    ],
)
def test_a_refused_query_is_answered_with_the_cause(query, words):
    engine = make()
    send(engine, {"command": "facts", "facts": {"held": "hi"}}, kind="commands")
    send(engine, {"ts": T, "sure": "hi"})
    assert words in ask(engine, **query)["error"]


def test_a_reading_can_change_the_supposed_decision():
    actions = {"wait": {"ill": {"no": 0, "yes": -10}}, "treat": {"ill": {"no": -20, "yes": 0}}}
    reply = ask(make(decision={"actions": actions}), readings={"s": "hi"})
    assert (reply["present"]["decision"]["best"], reply["what_if"]["decision"]["best"]) == ("wait", "treat")

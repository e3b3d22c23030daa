import json

import pytest
from pydantic import ValidationError
from pytest import approx

from tests.engine.rig import HMM, TABLE, T, cause, make, on, send
from tracker.engine import Engine, load_config
from tracker.engine.config import check_config
from tracker.service.metrics import EngineCollector

LEVEL = {
    "p": {
        "evidence": "classifier",
        "trained_prior": {"no": 0.5, "yes": 0.5},
        "positive": "yes",
        "kind": "held",
    }
}
RULE = {"of": "ill.yes", "raise": 0.7}


def direct(rules=None, settings=None, **rule):
    """A model whose belief is the last `p` that it read."""
    return make(inputs=LEVEL, alarms={"a": RULE | rule} if rules is None else rules, **settings or {})


def feed(engine, *chances, start=0):
    return [
        e for i, p in enumerate(chances, start) for e in send(engine, {"ts": T + 10 * i, "p": p}, T + 10 * i)
    ]


def heard(events):
    """Each alarm event as its rule, its severity or None if it cleared, and its time."""
    alarms = [event for event in on("alarm", events) if event["kind"] == "alarm"]
    return [(a["rule"], a["severity"] if a["active"] else None, a["ts"] - T) for a in alarms]


def command(engine, at, name, **fields):
    return send(engine, {"command": name, **fields}, at, kind="commands")


def snooze(engine, at, seconds=100, rule="a"):
    return command(engine, at, "snooze", rule=rule, **{"for": seconds})


def restarted(old, new):
    new.runtimes["m"].load("e", old.runtimes["m"].dump("e"))
    return new


def test_a_hovering_probability_gives_one_alarm():
    events = feed(direct(dwell=20), *[0.71, 0.69] * 10, 0.55, 0.53)
    assert heard(events) == [("a", "warning", 20), ("a", None, 210)]
    assert on("alarm", events)[0]["probability"] == approx(0.71)
    assert [p["alarms"] for p in on("posterior", events)[-2:]] == [{"a": "warning"}, {}]


def test_a_spike_shorter_than_the_dwell_raises_nothing():
    engine = direct(dwell=15)
    assert heard(feed(engine, 0.8, 0.2, 0.8, 0.2) + engine.tick(T + 999)) == []


def test_the_urgent_tier_skips_the_dwell_and_has_its_own_gap():
    events = feed(direct(dwell=60, urgent=0.9), 0.75, 0.95, 0.88, 0.8, 0.1)
    assert heard(events) == [("a", "urgent", 10), ("a", "warning", 30), ("a", None, 40)]


def test_a_dwell_elapses_while_idle_on_the_entitys_clock():
    engine = direct(dwell=60)
    send(engine, {"ts": T, "p": 0.8}, T + 5000)
    assert engine.tick(T + 5059) == []
    events = engine.tick(T + 5060)
    assert heard(events) == [("a", "warning", 60)] and on("posterior", events)[0]["alarms"] == {
        "a": "warning"
    }


def test_a_dwell_elapses_between_readings_that_have_no_arrival_time():
    engine = direct(dwell=60)
    send(engine, {"ts": T, "p": 0.8})
    assert heard(send(engine, {"ts": T + 600, "p": 0.1})) == [("a", "warning", 60), ("a", None, 600)]


@pytest.mark.parametrize("ids", [False, True])
def test_a_dip_inside_a_list_is_seen_once(ids):
    engine = direct()
    backlog = [{"ts": T + i, "p": p} | ({"id": str(i)} if ids else {}) for i, p in enumerate([0.1, 0.9, 0.1])]
    events = send(engine, backlog[::-1])
    assert heard(events) == [("a", "warning", 1), ("a", None, 2)] and len(on("posterior", events)) == 1
    assert heard(send(engine, {"ts": T + 0.5, "p": 0.2})) == []


def test_a_silent_patient_goes_stale_and_stays_in_alarm():
    engine = make(**HMM, alarms={"a": RULE}, forget_after="1d")
    assert heard(send(engine, {"ts": T, "s": "hi"}, T)) == [("a", "warning", 0)]
    events = list(engine.wait_until(T + 200_000))
    last = on("posterior", events)[-1]
    assert [notice["kind"] for notice in on("alarm", events)] == ["stale"]
    assert last["beliefs"]["ill"]["probs"]["yes"] < 0.51 and last["alarms"] == {"a": "warning"}
    assert heard(send(engine, {"ts": T + 200_000, "s": None}, T + 200_000)) == []
    assert heard(send(engine, {"ts": T + 200_001, "s": "lo"}, T + 200_001)) == [("a", None, 200_001)]
    assert on("posterior", engine.wait_until(T + 300_000))[-1] is None


def test_an_entity_whose_alarm_cleared_is_evicted_again():
    engine = direct(settings={"stale_after": None, "forget_after": 100})
    feed(engine, 0.9)
    assert engine.tick(T + 500) == []
    feed(engine, 0.1, start=60)
    assert on("posterior", engine.tick(T + 700)) == [None]


def test_a_prediction_while_idle_may_raise_a_forecast_alarm():
    events = {"soon": {"variable": "ill", "is": "yes", "in": 60}}
    engine = make(**HMM, events=events, alarms={"a": {"of": "soon", "raise": 0.3}})
    assert heard(send(engine, {"ts": T, "s": "lo"}, T)) == []
    # 0.5 - 0.3 exp(-0.002 (t + 60)) passes 0.3 at t = 143.
    assert heard(engine.wait_until(T + 600)) == [("a", "warning", 180)]


def test_other_rules_and_escalations_fire_while_one_is_snoozed():
    engine = direct({"a": RULE | {"urgent": 0.95}, "b": RULE})
    feed(engine, 0.1)
    assert on("posterior", snooze(engine, T + 1))[0]["snoozed"] == {"a": T + 101}
    assert heard(feed(engine, 0.8, 0.99, start=1)) == [("b", "warning", 10), ("a", "urgent", 20)]


def test_a_still_raised_alarm_is_announced_when_its_snooze_ends():
    engine = direct()
    feed(engine, 0.9)
    snooze(engine, T + 1)
    assert heard(feed(engine, 0.1, 0.9, 0.1, 0.9, start=1)) == [("a", None, 10)]
    events = restarted(engine, direct()).tick(T + 101)
    assert heard(events) == [("a", "warning", 40)] and "snoozed" not in on("posterior", events)[0]
    assert heard(snooze(engine, T + 50, 0)) == [("a", "warning", 40)]


def test_a_snooze_with_no_arrival_time_runs_on_the_entitys_clock():
    engine = direct()
    send(engine, {"ts": T, "p": 0.9})
    snooze(engine, None)
    assert heard(send(engine, [{"ts": T + t, "p": 0.9} for t in (99, 100)])) == [("a", "warning", 100)]


def test_a_snooze_needs_a_known_rule_and_entity():
    engine = direct()
    assert cause(snooze(engine, T)) == "bad_command"
    feed(engine, 0.9)
    assert cause(snooze(engine, T, rule="b")) == cause(snooze(engine, T, "8d")) == "bad_command"


@pytest.mark.parametrize("name", ["reset", "remove"])
def test_reset_and_remove_clear_aloud(name):
    engine = direct()
    feed(engine, 0.9)
    assert heard(command(engine, T + 1, name)) == [("a", None, 0)]
    assert not +engine.runtimes["m"].alarms.raised


def test_alarms_and_dwells_survive_a_restart_and_an_edit():
    old = direct({"kept": RULE, "gone": RULE, "slow": RULE | {"dwell": 60}})
    feed(old, 0.8)
    new = restarted(old, direct({"new": RULE | {"raise": 0.9}, "slow": RULE | {"dwell": 30}, "kept": RULE}))
    events = list(new.wait_until(T + 100))
    assert heard(events) == [("gone", None, 0), ("slow", "warning", 30)]
    assert on("posterior", events)[-1]["alarms"] == {"kept": "warning", "slow": "warning"}
    assert heard(restarted(old, direct({})).tick(T + 1)) == [("gone", None, 0), ("kept", None, 0)]


def test_metrics_count_alarms_by_rule_and_severity():
    engine = direct(urgent=0.9)
    feed(engine, 0.8, 0.1, 0.8, 0.95)
    samples = [
        s
        for metric in EngineCollector(lambda: [engine]).collect()
        for s in metric.samples
        if "alarms" in s.name
    ]
    assert {(s.name, *s.labels.values()): s.value for s in samples} == {
        ("tracker_alarms_active", "m", "a", "warning"): 0,
        ("tracker_alarms_active", "m", "a", "urgent"): 1,
        ("tracker_alarms_total", "m", "a", "warning"): 2,
        ("tracker_alarms_total", "m", "a", "urgent"): 1,
    }


@pytest.mark.parametrize(
    ("rule", "words"),
    [({"of": "ill"}, "neither an event"), ({"clear": 0.8}, "above"), ({"urgent": 0.6}, "below")],
)
def test_a_senseless_rule_is_refused(rule, words):
    with pytest.raises(ValidationError, match=words):
        direct(**rule)


HELD = {"inputs": {name: {"categorical": TABLE, "kind": "held"} for name in "xy"}}
FAR = {**HMM, "events": {"far": {"variable": "ill", "is": "yes", "in": 500}}}


@pytest.mark.parametrize(
    ("model", "rule", "words"),
    [
        ({}, {"raise": 0.4}, "the prior of ill.yes, 0.5, already"),
        ({}, {"raise": 0.999}, None),
        ({"prior": {"no": 1, "yes": 0}}, {}, "at most 0"),
        (HELD, {"raise": 0.94}, None),
        (HELD, {"urgent": 0.95}, "at most 0.941"),  # 16/17
        (FAR, {"of": "far"}, "at most 0.684"),  # (1 + 1/e) / 2
        (FAR, {"raise": 0.999}, None),
    ],
)
def test_check_warns_of_levels_passed_by_the_prior_or_out_of_reach(tmp_path, model, rule, words):
    base = {
        "family": "bayes",
        "variable": "ill",
        "states": ["no", "yes"],
        "inputs": {"s": {"categorical": TABLE}},
    }
    path = tmp_path / "tracker.yaml"
    path.write_text(json.dumps({"models": {"m": base | model | {"alarms": {"a": RULE | rule}}}}))
    assert [words in warning for warning in check_config(path)[1] if "alarms" in warning] == [True] * bool(
        words
    )


def test_the_shipped_glucose_alarm_comes_before_a_steady_fall_reaches_70():
    engine = Engine(load_config("glucose"))
    levels = [120] * 12 + list(range(115, 50, -5))
    events = engine.read("glucose", "p", [{"ts": T + 300 * i, "cgm": cgm} for i, cgm in enumerate(levels)])
    (_, first, ts), (_, second, _) = heard(events)
    assert (first, second) == ("warning", "urgent") and 70 < levels[int(ts / 300)] < 100

"""An alarm ends only on evidence about what raised it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.rig import T, on, report_availability, send
from tracker.engine import Config, Engine

LOW = {"events": {"low": {"variable": "spo2", "below": 90}}, "alarms": {"desat": {"of": "low", "raise": 0.8}}}
VITALS = {"hr": {"mean": 80, "sd": 15, "timescale": 1800}, "spo2": {"mean": 97, "sd": 2.5, "timescale": 1200}}
SENSORS = {"hr": {"sd": 3}, "spo2": {"sd": 1, "missing_below": 50}}
KALMAN = {
    "family": "kalman",
    "components": {name: {"type": "reverting", **vital} for name, vital in VITALS.items()},
    "inputs": SENSORS,
}
DISCRETE = {"variable": "low", "states": ["no", "yes"], "alarms": {"desat": {"of": "low.yes", "raise": 0.8}}}
SPO2 = {"gaussian": {"no": {"mean": 97, "sd": 2}, "yes": {"mean": 85, "sd": 3}}}
HR = {"gaussian": {"no": {"mean": 80, "sd": 15}, "yes": {"mean": 85, "sd": 15}}}
RATES = {"family": "hmm", "rates": {"no": {"yes": 1e-4}, "yes": {"no": 1e-2}}, **DISCRETE}
NODES = {
    "low": {"probs": 0.01},
    "spo2": {"normal": {"low=yes": {"mean": 85, "sd": 3}, "else": {"mean": 97, "sd": 2}}},
    "hr": {"normal": {"mean": 80, "sd": 15}},
}
MODELS = {
    "vitals": {"family": "particle", "particles": 100, "vitals": VITALS, "inputs": SENSORS, **LOW},
    "kalman": KALMAN | LOW,
    "ensemble": {"family": "ensemble", "members": {"a": KALMAN, "b": KALMAN}, **LOW},
    "hmm": RATES | {"inputs": {"spo2": SPO2, "hr": HR | {"weight": 0}}},
    "derived hmm": RATES
    | {"inputs": {"usual": SPO2, "hr": HR | {"weight": 0}}, "derived": {"usual": {"latest": "spo2"}}},
    "logit": {
        "family": "logit",
        **DISCRETE,
        "derived": {"least": {"min": "spo2", "over": 300}},
        "inputs": {"least": {"at": [85, 95], "adds": [4, -4], "unseen": -4}, "hr": {"at": [0], "adds": [0]}},
    },
    "network": {
        "family": "network",
        "network": {"variables": NODES},
        "expires": 300,
        "alarms": DISCRETE["alarms"],
    },
    "dynamic_network": {
        "family": "dynamic_network",
        "period": 60,
        "first": {"low": {"probs": 0.01}},
        "variables": NODES | {"low": {"table": {"previous.low=yes": 0.8, "else": 0.01}}},
        "inputs": {"spo2": {}, "hr": {}},
        "alarms": DISCRETE["alarms"],
    },
}


def desaturated(settings, minutes=10):
    engine = Engine(Config.model_validate({"models": {"m": settings}}))
    for i in range(minutes):
        events = send(engine, {"ts": T + 60 * i, "hr": 80 + i % 3, "spo2": 84 + i % 2}, T + 60 * i)
    assert on("posterior", events)[-1]["alarms"]
    return engine


def raised(engine):
    return bool(engine.runtimes["m"].entities["e"].alarm_state.raised)


UNUSABLE = st.sampled_from([None, "nan", "probe off", 1e15, [], -1e9])
PULSES = st.fixed_dictionaries(
    {}, optional={"hr": st.integers(40, 140) | UNUSABLE, "spo2": UNUSABLE, "SpO2": st.just(99)}
)
ACTS = st.sampled_from(
    ["now", "late", "unstamped", "list", "amended", "wait", "offline", "garbage", "retained"]
)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@settings(max_examples=60, deadline=None, database=None)
@given(
    st.integers(2, 10), st.lists(st.tuples(ACTS, st.sampled_from([0, 1, 60, 900, 9e4]), PULSES), max_size=15)
)
@pytest.mark.slow
def test_no_message_that_says_nothing_about_an_alarms_variable_clears_it(model, minutes, script):
    engine, now, events = desaturated(model, minutes), T + 60 * minutes, []
    for act, wait, values in script:
        now += wait
        payload = {
            "late": {"ts": now - 90.5, **values},
            "unstamped": values,
            "list": [{"ts": now - i - 0.25, **values} for i in range(3)],
            "amended": {"ts": now, "id": "pulse", **values},
            "garbage": b"{",
        }.get(act, {"ts": now, **values})
        if act == "wait":
            events += engine.tick(now)
        elif act == "offline":
            notice = {"online": False, "inputs": ["spo2"], "device": False}
            events += report_availability(engine, notice, now)
        else:
            events += send(engine, payload, now, retain=act == "retained")
    assert all(posterior["alarms"] for posterior in on("posterior", events))
    assert not [notice for notice in on("alarm", events) if notice["kind"] in ("alarm", "error")]


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_it_stays_while_the_probe_is_off_and_ends_when_the_probe_says_so(model):
    engine = desaturated(model)
    for i in range(10, 130):
        events = send(engine, {"ts": T + 60 * i, "hr": 80 + i % 3}, T + 60 * i)
    assert raised(engine) and on("posterior", events)[-1]["status"] == "suspect"
    send(engine, {"ts": T + 60 * 130, "spo2": 98}, T + 60 * 130)
    assert not raised(engine)


def test_a_weak_sign_does_not_end_what_a_strong_one_raised():
    engine = desaturated(RATES | {"inputs": {"spo2": SPO2, "hr": HR, "second": SPO2}})
    for i in range(10, 60):
        send(engine, {"ts": T + 60 * i, "hr": 70 + i % 3}, T + 60 * i)
    assert raised(engine)
    send(engine, {"ts": T + 3600, "second": 98}, T + 3600)
    assert not raised(engine)


def test_losing_an_input_that_did_not_raise_it_does_not_keep_it():
    engine = desaturated(RATES | {"inputs": {"spo2": SPO2, "hr": HR}})
    for i in range(10, 30):
        send(engine, {"ts": T + 60 * i, "spo2": 84 + i % 2 if i < 27 else 98}, T + 60 * i)
    assert not raised(engine)


def test_a_late_reading_is_judged_at_its_own_time_too():
    engine = desaturated(MODELS["kalman"])
    for i in range(10, 35):
        send(engine, {"ts": T + 60 * i, "hr": 80 + i % 3}, T + 60 * i)
    send(engine, {"ts": T + 60 * 10, "spo2": 84}, T + 60 * 35)
    assert raised(engine)
    send(engine, {"ts": T + 60 * 33, "spo2": 97}, T + 60 * 35)
    assert not raised(engine)


def test_retracting_the_reading_that_raised_it_ends_it():
    engine = Engine(Config.model_validate({"models": {"m": MODELS["kalman"]}}))
    send(engine, {"ts": T, "id": 1, "spo2": 80}, T)
    assert raised(engine)
    send(engine, {"ts": T, "id": 1}, T + 1)
    assert not raised(engine)


@pytest.mark.parametrize("minutes", [1, 3, 10])
@pytest.mark.parametrize("spo2", [SPO2, SPO2 | {"every": "irregular"}], ids=["learnt", "irregular"])
def test_an_easing_pulse_does_not_end_it_however_briefly_the_probe_was_on(minutes, spo2):
    engine = Engine(Config.model_validate({"models": {"m": RATES | {"inputs": {"spo2": spo2, "hr": HR}}}}))
    for i in range(minutes + 25):
        probe = {"spo2": 84 + i % 2} if i < minutes else {}
        send(engine, {"ts": T + 60 * i, "hr": 120 - 2 * i, **probe}, T + 60 * i)
    assert raised(engine)


def test_an_old_lab_result_does_not_keep_it_for_ever():
    engine = desaturated(RATES | {"inputs": {"spo2": SPO2, "hr": HR}}, minutes=1)
    for i in range(1, 40):
        send(engine, {"ts": T + 60 * i, "hr": 70 + i % 3}, T + 60 * i)
    assert not raised(engine)


def test_a_change_of_unit_does_not_end_it():
    level = {"type": "level", "mean": 98, "sd": 3, "wander": 0.05, "per": 60}
    fever = {"events": {"hot": {"variable": "t", "above": 101}}, "alarms": {"a": {"of": "hot", "raise": 0.8}}}
    model = {"family": "kalman", "components": {"t": level}, "inputs": {"t": {"sd": 0.1}}, **fever}
    engine = Engine(Config.model_validate({"models": {"m": model}}))
    for i in range(20):
        send(engine, {"ts": T + 60 * i, "t": (103 if i < 10 else 39.4) + i % 2 / 10})
    assert raised(engine)


def test_a_monitor_whose_clock_steps_back_does_not_speak_for_its_last_patient():
    engine = Engine(Config.model_validate({"models": {"m": RATES | {"inputs": {"spo2": SPO2}}}}))
    for who, minutes, spo2 in (("e", range(60), 84), ("next", range(60, 78), 98)):
        bind = {"command": "bind", "device": "monitor", "ts": T + 60 * minutes[0]}
        send(engine, bind, bind["ts"], kind="commands", entity=who)
        for i in minutes:
            reading = {"ts": T + 60 * i - 1830 * (i >= 70), "spo2": spo2 + i % 2}
            send(engine, reading, T + 60 * i, entity="monitor")
    assert raised(engine) and engine.runtimes["m"].entities["e"].timeline.estimate.ts == T + 60 * 59


def test_one_borderline_reading_before_the_probe_falls_off_does_not_let_the_pulse_end_it():
    slow = RATES | {"rates": {"no": {"yes": 1e-5}, "yes": {"no": 3e-3}}, "inputs": {"spo2": SPO2, "hr": HR}}
    engine = desaturated(slow, minutes=20)
    for i in range(20, 60):
        send(engine, {"ts": T + 60 * i, "hr": 84 + i % 3} | ({"spo2": 92} if i == 20 else {}), T + 60 * i)
    assert raised(engine)


def test_a_few_lab_results_hours_apart_do_not_keep_it_for_ever():
    engine = desaturated(RATES | {"inputs": {"spo2": SPO2, "hr": HR}}, minutes=1)
    for i in range(1, 800):
        lab = {} if i % 360 else {"spo2": 84}
        send(engine, {"ts": T + 60 * i, "hr": 70 + i % 3, **lab}, T + 60 * i)
    assert not raised(engine)


@pytest.mark.parametrize("glitch", [[-1], [0] * 30, [-1, -2]])
def test_a_belief_that_an_error_code_has_pulled_away_does_not_end_it(glitch):
    level = {"type": "level", "mean": 50, "sd": 5, "wander": 0.2, "per": 60}
    high = {"events": {"high": {"variable": "x", "above": 45}}, "alarms": {"a": {"of": "high", "raise": 0.8}}}
    model = {"family": "kalman", "components": {"x": level}, "inputs": {"x": {"sd": 0.5}}, **high}
    engine, sound = Engine(Config.model_validate({"models": {"m": model}})), [50.1, 49.8, 50.3] * 10
    for i, value in enumerate(sound + (glitch + sound) * 3):
        (posterior,) = on("posterior", send(engine, {"ts": T + 60 * i, "x": value}))
        assert posterior["alarms"]
        assert posterior["status"] != "ok" or posterior["beliefs"]["x"]["mean"] == pytest.approx(50, abs=2.5)
    assert posterior["status"] == "ok"


def test_two_sensors_that_take_turns_do_not_wait_for_each_other():
    vital = {"type": "reverting", "mean": 36.8, "sd": 0.3, "timescale": "1h"}
    fever = {"events": {"hot": {"variable": "t", "above": 38}}, "alarms": {"a": {"of": "hot", "raise": 0.8}}}
    sensors = {name: {"measures": "t", "sd": 0.2} for name in "ab"}
    model = {"family": "kalman", "components": {"t": vital}, "inputs": sensors, **fever}
    engine = Engine(Config.model_validate({"models": {"m": model}}))
    for i in range(80):
        send(engine, {"ts": T + 30 * i, "ab"[i % 2]: (39 if i < 20 else 37.7) + i % 3 / 50}, T + 30 * i)
        assert raised(engine) or i != 19
    assert not raised(engine)

"""Each fault of a clock is compared with the same readings from a sound one."""

import math

import pytest
from pytest import approx

from tests.engine.rig import HMM, TABLE, T, chance, make, odds, on, send

YEAR_2000 = 946_684_800.0
COUNT, FAULT_AT = 60, 40


def value(i):
    return round(math.sin(i) + (i > FAULT_AT), 3)


def play(stamp, gap=60.0, timed=True, count=COUNT, engine=None):
    """`stamp` takes a reading's number and its true time."""
    engine, events = engine or make(**HMM), []
    for i in range(count):
        ts = stamp(i, at := T + gap * i)
        events += send(engine, {"x": value(i)} | ({} if ts is None else {"ts": ts}), at if timed else None)
    return events


def kinds(events):
    return [notice["kind"] for notice in on("alarm", events) if notice["kind"] != "rejected"]


def after_fault(change):
    return lambda i, ts: change(ts) if i >= FAULT_AT else ts


FAULTS = {
    "steps back within the window": after_fault(lambda ts: ts - 630),
    "steps back onto its old stamps": after_fault(lambda ts: ts - 1200),
    "steps back past the window": after_fault(lambda ts: ts - 86_400),
    "steps ahead": after_fault(lambda ts: ts + 7200),
    "restarts in 2000": after_fault(lambda ts: ts - T + YEAR_2000),
    "restarts in 1970": after_fault(lambda ts: ts - T),
    "sticks": after_fault(lambda ts: T + 60 * (FAULT_AT - 1)),
    "sticks at 0": after_fault(lambda ts: 0),
    "starts in 2000": lambda i, ts: ts if i >= FAULT_AT else ts - T + YEAR_2000,
    "starts in 1970": lambda i, ts: ts if i >= FAULT_AT else ts - T,
}


@pytest.mark.parametrize("stamp", FAULTS.values(), ids=FAULTS)
def test_a_faulty_clock_is_followed_with_a_notice_and_no_reading_is_lost(stamp):
    sound = play(lambda i, ts: ts, count=FAULT_AT + 4)
    events = play(stamp, count=FAULT_AT + 4)
    last = on("posterior", events)[-1]
    assert kinds(events) == ["clock"] and last["status"] == "ok"
    assert last["ts"] == approx(T + 60 * (FAULT_AT + 3), abs=1e-3)
    assert chance(events) == approx(chance(sound))


@pytest.mark.parametrize("name", ["steps back past the window", "steps ahead", "restarts in 2000", "sticks"])
def test_a_clock_that_comes_right_is_used_again(name):
    events = play(lambda i, ts: FAULTS[name](i, ts) if i < 50 else ts)
    assert kinds(events) == ["clock", "clock"]
    assert chance(events) == approx(chance(play(lambda i, ts: ts)))


def test_a_fast_clock_that_is_put_right_is_met_again_without_going_back():
    posteriors = on("posterior", play(lambda i, ts: ts + 300 * (i < FAULT_AT), count=120))
    stamps = [posterior["ts"] for posterior in posteriors]
    assert stamps == sorted(stamps) and stamps[-1] == T + 60 * 119


@pytest.mark.parametrize("name", ["starts in 2000", "restarts in 2000"])
def test_an_unset_clock_needs_no_arrival_times(name):
    assert chance(play(FAULTS[name], timed=False)) == approx(chance(play(lambda i, ts: ts)))


@pytest.mark.parametrize("name", ["steps back onto its old stamps", "steps back past the window", "sticks"])
def test_what_only_arrival_times_could_explain_is_suspect(name):
    assert on("posterior", play(FAULTS[name], timed=False, count=FAULT_AT + 8))[-1]["status"] == "suspect"


@pytest.mark.parametrize("timed", [True, False])
def test_a_clock_that_counts_whole_minutes_is_sound(timed):
    assert kinds(play(lambda i, ts: ts // 60 * 60, gap=5, timed=timed, count=200)) == []


def test_a_backlog_after_live_readings_is_not_taken_for_the_present():
    engine, ordered = make(**HMM), make(**HMM)
    readings = [{"ts": T + 60 * i, "x": value(i)} for i in range(30)]
    order = [*readings[:5], *readings[25:], *readings[5:25]]
    arrivals = [max(reading["ts"], T + 60 * 29) + i / 100 for i, reading in enumerate(order)]
    events = [event for each, at in zip(order, arrivals, strict=True) for event in send(engine, each, at)]
    assert kinds(events) == [] and chance(events) == chance(send(ordered, readings))


def test_only_the_device_whose_clock_failed_is_corrected():
    engines = make(**HMM), make(**HMM)
    for engine, step in zip(engines, (0, 86_400), strict=True):
        for i in range(COUNT):
            send(engine, {"ts": T + 60 * i - step * (i >= FAULT_AT), "x": value(i)}, T + 60 * i)
            send(engine, {"ts": T + 60 * i + 30, "s": ("lo", "hi")[i % 2]}, T + 60 * i + 30)
    sound, healed = (chance(send(engine, {"ts": T + 60 * COUNT, "s": "hi"})) for engine in engines)
    assert healed == approx(sound)


@pytest.mark.parametrize("unstamped", [1, 20])
@pytest.mark.parametrize("offset", [-3600, 300, YEAR_2000 - T])
def test_an_unstamped_message_takes_its_place_on_the_entitys_clock(offset, unstamped):
    events = play(lambda i, ts: None if i == unstamped else ts + offset)
    assert not on("alarm", events) and not on("rejected", events)
    assert on("posterior", events)[-1]["ts"] == T + offset + 60 * (COUNT - 1)
    assert chance(events) == approx(chance(play(lambda i, ts: ts)))


def test_a_late_lab_result_does_not_set_the_clock_of_unstamped_readings():
    engine = make(**HMM)
    send(engine, {"ts": T - 18_000, "lab": "hi"}, T)
    assert on("posterior", send(engine, {"x": 1}, T + 1))[-1]["ts"] == T + 1


def test_readings_that_keep_being_refused_make_their_input_suspect():
    engine = make(**HMM)
    play(lambda i, ts: ts, engine=engine)
    events = [send(engine, {"ts": T + i, "s": "hi"}, T + 60 * COUNT) for i in range(5)]
    assert [[notice["kind"] for notice in on("alarm", each)] for each in events] == [
        ["rejected"],
        ["rejected"],
        ["suspect", "rejected"],
        [],
        [],
    ]
    assert "too late" in on("posterior", events[2])[-1]["health"]["suspect"]["s"]


def test_a_late_reading_while_idle_does_not_take_the_prediction_back():
    engine = make(**HMM)
    send(engine, [{"ts": T - 600, "held": "lo"}, {"ts": T, "held": "hi"}], T)
    assert chance(list(engine.wait_until(T + 600))) > 0.9
    assert chance(send(engine, {"ts": T - 300, "x": 0.5}, T + 601)) > 0.9


@pytest.mark.parametrize("stamped", [True, False])
@pytest.mark.parametrize("as_list", [True, False])
@pytest.mark.parametrize("address", ["AA:BB:CC:00:00:01", "e", 4711, "Acurite-3"])
def test_a_devices_address_replaces_no_reading(address, as_list, stamped):
    engine = make(**HMM)
    readings = [{"x": value(i)} | ({"ts": T + i} if stamped else {}) for i in range(6)]

    def run(engine, readings):
        payloads = [readings] if as_list else readings
        return [event for i, each in enumerate(payloads) for event in send(engine, each, T + i)]

    addressed = run(engine, [reading | {"id": address} for reading in readings])
    assert chance(addressed) == approx(chance(run(make(**HMM), readings)))


def test_a_result_may_be_amended_any_number_of_times_under_its_stamp():
    engine = make()
    for i, level in enumerate(["hi", "lo", "hi", "lo", "hi"]):
        events = send(engine, {"ts": T, "id": "lab-7", "lab": level}, T + 600 * i)
    assert odds(events) == approx(4) and "clock" not in kinds(events)


def test_an_unstamped_result_may_be_amended():
    engine = make()
    send(engine, {"id": "lab-7", "lab": "hi"}, T)
    assert odds(send(engine, {"id": "lab-7", "lab": "lo"}, T + 600)) == approx(1 / 4)


@pytest.mark.parametrize("second", [{"s": "hi"}, {"battery": 90}])
def test_an_address_is_recognised_among_several_messages_to_a_stamp(second):
    chances = []
    for identity in ({}, {"id": 4711}):
        engine = make(**HMM)
        for i in range(5):
            for values in ({"x": value(i)}, second):
                events = send(engine, {"ts": T + 60 * i, **identity, **values}, T + 60 * i)
                chances += [chance(events)] if events and i == 4 and "x" in values else []
    assert chances[0] == approx(chances[1])


def test_a_panel_that_is_sent_again_as_it_fills_is_no_stuck_clock():
    engine, panel = make(inputs={name: {"categorical": TABLE} for name in "abcde"}), {"ts": T}
    for i, name in enumerate("abcde"):
        panel[name] = ("hi", "lo")[i % 2]
        events = send(engine, panel, T + 600 * i)
    assert odds(events) == approx(4) and send(engine, panel, T + 3000) == []


def test_a_result_that_was_amended_may_still_be_retracted():
    engine = make()
    for i, values in enumerate([{"lab": "hi"}, {"lab": "hi"}, {}]):
        events = send(engine, {"ts": T + 60 * i, "id": "r1", **values}, T + 60 * i)
    assert odds(events) == approx(1)

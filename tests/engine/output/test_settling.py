"""Late and crowded readings cost steps in proportion to their number, and change no result."""

import asyncio
import json
import math
import random

import pytest
from pytest import approx

from tests.engine.rig import HMM, INPUTS, T, chance, make, on, report_availability, send
from tests.rig import eventually, message, payloads, publish, subscribed
from tracker.engine import Config, Engine, Message
from tracker.engine.output import settling
from tracker.engine.set_aside import suspend_timers
from tracker.engine.state import stamps
from tracker.service.app import Service
from tracker.service.tasks import in_background, until

LATE = {"x": INPUTS["x"] | {"lateness": "1d"}, "s": INPUTS["s"], "sure": INPUTS["sure"] | {"lateness": "1d"}}
NOW = T + 5000


@pytest.fixture(autouse=True)
def no_allowance(monkeypatch):
    """So that a few hundred readings show what thousands would."""
    monkeypatch.setattr(settling, "ALLOWANCE", 0.0)


def build(**settings):
    return make(**HMM | {"inputs": LATE} | settings)


def series(start, count):
    return [{"ts": T + n, "x": math.sin(n * n) - 0.5} for n in range(start, start + count)]


def count_readings(engine):
    """A list that gains, for each step of the filter, the number of readings in it."""
    stepper, counts = engine.runtimes["m"].stepper, []
    advance = stepper.advance
    stepper.advance = lambda *arguments: counts.append(len(arguments[2])) or advance(*arguments)
    return counts


def backlog(order, count):
    old, live, coming = (series(part * count, count) for part in range(3))
    if order == "between live ones":
        return live, [reading for pair in zip(old, coming, strict=True) for reading in pair]
    shuffled = random.Random(0).sample(old, count)
    return live, {"in order": old, "newest first": old[::-1], "shuffled": shuffled}[order]


def waiting(**settings):
    """An engine that has rewound for one late reading and filed the next, and all that it was sent."""
    engine, readings = build(**settings), series(0, 400)
    for part in (readings[2:], readings[0]):
        assert on("posterior", send(engine, part, NOW))
    assert send(engine, readings[1], NOW) == []
    return engine, readings


def in_order(readings, **settings):
    return on("posterior", send(build(**settings), readings))[-1]["beliefs"]


@pytest.mark.parametrize("order", ["in order", "newest first", "shuffled", "between live ones"])
def test_a_backlog_costs_a_few_steps_a_message_and_each_posterior_has_all_that_came(order):
    engine, (live, late) = build(), backlog(order, 300)
    send(engine, live, NOW)
    counts, published = count_readings(engine), []
    for number, reading in enumerate(late, 1):
        published += [(number, each) for each in on("posterior", send(engine, reading, NOW))]
    published += [(len(late), each) for each in on("posterior", engine.tick(NOW + 1))]
    assert sum(counts) < 20 * len(late)
    assert [each["seq"] for _, each in published] == list(range(2, len(published) + 2))
    assert published[-1][0] == len(late)
    for number, posterior in (*published[::6], published[-1]):
        assert posterior["beliefs"] == in_order(live + late[:number])


def test_short_rewinds_and_well_spaced_long_ones_each_give_a_posterior():
    engine = build()
    send(engine, series(0, 400), NOW)
    late = [({"ts": T + n + 0.5, "x": 1}, NOW + n * n) for n in range(5)]
    late += [({"ts": T + 360.5 + n, "x": 1}, NOW + 16) for n in range(30)]
    assert [len(on("posterior", send(engine, *each))) for each in late] == [1] * len(late)


@pytest.mark.parametrize(
    "ask",
    [
        lambda engine: engine.tick(NOW + 1),
        lambda engine: list(engine.flush()),
        lambda engine: send(engine, {"command": "query"}, NOW, kind="commands"),
        lambda engine: send(engine, {"ts": T + 399, "ill": "yes"}, NOW, kind="labels"),
        lambda engine: report_availability(engine, {"device": False, "inputs": [], "online": False}, NOW),
    ],
    ids=["timer", "flush", "query", "label", "offline"],
)
def test_whatever_reads_the_belief_has_the_filed_readings_taken_in_first(ask):
    engine, readings = waiting()
    first = ask(engine)[0].payload
    assert (first["seq"], first["beliefs"]) == (3, in_order(readings))
    assert not on("posterior", engine.flush())


def test_a_wait_ends_before_another_timer_publishes():
    engine, readings = waiting(stale_after=0.01)
    settled, stale = on("posterior", engine.tick(NOW + 0.01))
    assert (settled["beliefs"], stale["status"]) == (in_order(readings), "stale")


def test_a_wait_ends_even_if_the_timers_were_set_aside_before_it():
    engine, readings = build(), series(0, 400)
    for part in (readings[2:], readings[0]):
        send(engine, part, NOW)
    suspend_timers(runtime := engine.runtimes["m"], "e", "one brought the process down", NOW)
    assert on("posterior", runtime.lane.take())[0]["status"] == "error"
    assert send(engine, readings[1], NOW) == []
    assert [each["beliefs"] for each in on("posterior", engine.tick(NOW + 1))] == [in_order(readings)]


def test_a_newer_reading_with_no_arrival_time_does_not_wait():
    engine, readings = waiting()
    (newer,) = series(400, 1)
    assert on("posterior", send(engine, newer))[0]["beliefs"] == in_order([*readings, newer])


def test_an_alarm_that_comes_and_goes_during_a_wait_is_announced():
    engine, _ = waiting(alarms={"sick": {"of": "ill.yes", "raise": 0.9}})
    for ts, x in ((400, 7), (401, 7), (402, 7), (403, -6), (404, -6), (405, -6)):
        assert send(engine, {"ts": T + ts, "x": x}, NOW) == []
    notices = [each for each in on("alarm", engine.tick(NOW + 1)) if each["kind"] == "alarm"]
    assert [notice["active"] for notice in notices] == [True, False]


def test_a_filed_reading_that_is_impossible_is_announced_and_one_too_late_is_refused_at_once():
    engine, _ = waiting()
    for value in ("hi", "lo"):
        assert send(engine, {"ts": T + 0.5, "sure": value}, NOW) == []
    assert on("rejected", send(engine, {"ts": T + 0.5, "s": "hi"}, NOW))[0]["cause"] == "too_late"
    events = engine.tick(NOW + 1)
    assert on("posterior", events)[0]["status"] == "conflict" and on("alarm", events)[0]["inputs"] == ["sure"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_restarts_and_ticks_change_no_event_and_the_end_is_that_of_the_sorted_order(seed):
    draw, settings = random.Random(seed), {"alarms": {"a": {"of": "ill.yes", "raise": 0.5, "dwell": 3}}}
    settings |= {"refresh": 0.05, "forecast": [10]}
    steady, restarted, final = build(**settings), build(**settings), {}
    expected, events, at = [], [], NOW
    for n in range(300):
        id = draw.randrange(150)
        ts = final[id]["ts"] - draw.randrange(2) if id in final else T + draw.choice([400 + n, n // 4])
        payload = final[id] = {"id": id, "ts": ts, "x": draw.gauss(0.5, 1)}
        payload, at = payload if n else [*series(0, 400), payload], at + draw.expovariate(100)
        expected += [*steady.wait_until(at), *send(steady, payload, at)]
        events += [*restarted.wait_until(at), *send(restarted, payload, at)]
        old, restarted = restarted.runtimes["m"], build(**settings) if n % 7 == 0 else restarted
        if n % 7 == 0:
            restarted.runtimes["m"].load_shared(old.dump_shared())
            restarted.runtimes["m"].load("e", old.dump("e"))
    assert len(on("posterior", expected)) < 200
    assert [each.encode() for each in events] == [each.encode() for each in expected]
    list(steady.flush())
    send(ordered := build(), [*series(0, 400), *final.values()])
    states = [each.runtimes["m"].entities["e"].timeline.estimate.state.tolist() for each in (steady, ordered)]
    assert states[0] == states[1]


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("twins", [False, True])
def test_a_crowded_stamp_is_neither_unpacked_nor_stepped_for_each_reading(monkeypatch, ids, alone, twins):
    unpacked, unpack = [], stamps.unpack
    monkeypatch.setattr(stamps, "unpack", lambda data: unpacked.extend(found := unpack(data)) or found)
    values = [0.4 if twins else 0.5 + math.sin(n) / 10 for n in range(1000)]
    readings = [{"ts": T, "x": x} | ({"id": n} if ids else {}) for n, x in enumerate(values)]
    counts, events = count_readings(engine := make()), []
    for payload in readings if alone else [readings]:
        events += send(engine, payload, T)
    assert chance([*events, *engine.flush()]) == approx(1 / (1 + math.exp(sum(0.5 - x for x in set(values)))))
    assert max(sum(counts), len(unpacked) / 2) < (25 if alone else 2) * len(readings)
    assert not on("rejected", events)


def test_readings_of_one_stamp_in_a_list_each_count_once_in_the_log_likelihood():
    apart = send(make(), [{"ts": T, "s": "hi"}, {"ts": T, "x": 1}])
    together = send(make(), {"ts": T, "s": "hi", "x": 1})
    assert apart[0].payload["evidence"] == together[0].payload["evidence"]


def test_a_backlog_that_holds_back_an_overdue_timer_is_still_settled_together():
    engine, _ = waiting(alarms={"a": {"of": "ill.no", "raise": 0.1, "dwell": 400}})
    late = [json.dumps({"ts": T + n + 0.5, "x": 0.1}).encode() for n in range(200)]
    counts = count_readings(engine)
    for payload in late:
        engine.handle(Message("sensors/m/e", payload, NOW + 30, waited=True))
    assert engine.next_due < NOW + 30 and sum(counts) < 25 * len(late)


def test_a_flush_reaches_the_end_of_a_chain():
    model = {"variable": "ill", "states": ["no", "yes"], "family": "bayes", "inputs": LATE}
    fed = model | {
        "inputs": LATE | {"y": INPUTS["x"] | {"from": "m.ill.yes", "kind": "sample", "lateness": "1d"}}
    }
    engine = Engine(Config.model_validate({"models": {"fed": fed, "m": model}}))
    engine.read("fed", "e", series(0, 800))
    for part in (series(2, 398), *series(0, 2)):
        engine.read("m", "e", part)
    assert [each["model"] for each in on("posterior", engine.flush())][-2:] == ["m", "fed"]


@pytest.mark.slow
async def test_the_service_publishes_a_backlogs_last_posterior_unasked(mosquitto, tmp_path):
    live, late = backlog("newest first", 600)
    broker, stop, expected = mosquitto.broker, asyncio.Event(), in_order(live + late)
    service = Service(build().config, broker, tmp_path / "state")
    async with in_background(service.run(stop)) as task:
        await asyncio.wait_for(until(service.started, task), 60)
        async with subscribed(broker, "beliefs/m/e/posterior") as heard:
            await publish(broker, *[message("sensors/m/e", each) for each in (live, *late)])
            await eventually(lambda: heard and payloads(heard)[-1]["beliefs"] == expected)
        stop.set()
        await task
    assert len(heard) < len(late) and not service.runner.engine.rejections

"""Messages that waited out an outage fire no timer, so those behind them can still refute one."""

import json

import pytest

from tests.engine.partition.test_channel import bound
from tests.engine.rig import HMM, TABLE, T, make, on, send
from tracker.engine import Message


def late(entity, payload, *, waited, at=T + 1000):
    return Message(f"sensors/m/{entity}", json.dumps(payload).encode(), at, waited=waited)


def raised(events):
    return [(each["entity"], each["kind"]) for each in on("alarm", events) if each.get("active")]


@pytest.mark.parametrize("waited", [True, False])
@pytest.mark.parametrize("stamp", [{"ts": T + 30}, {}])
def test_only_a_silence_that_the_backlog_does_not_refute_counts(waited, stamp):
    engine = make(stale_after=100, alarms={"ill": {"of": "ill.yes", "raise": 0.7, "dwell": 60}})
    for entity in ("e", "silent"):
        send(engine, {"ts": T, "s": "hi"}, T, entity=entity)
    events = engine.handle(late("other", {"s": "lo"}, waited=waited))
    events += engine.handle(late("e", {"s": "lo", **stamp}, waited=waited))
    events += engine.tick(T + 1001)
    troubled = ("silent",) if waited else ("e", "silent")
    assert sorted(raised(events)) == [(entity, kind) for entity in troubled for kind in ("alarm", "stale")]


def test_a_late_result_at_the_head_of_a_backlog_makes_no_input_missing():
    engine = make(**HMM, inputs={"s": {"categorical": TABLE, "every": 10}, "lab": {"categorical": TABLE}})
    for n in range(5):
        send(engine, {"ts": T + 10 * n, "s": ("hi", "lo")[n % 2]}, T + 10 * n)
    events = engine.handle(late("e", {"ts": T + 35, "lab": "hi"}, waited=True))
    assert [each["status"] for each in on("posterior", events)] == ["ok"]


@pytest.mark.parametrize("waited", [True, False])
def test_a_forwarded_reading_has_waited_if_its_message_has(waited):
    first, second, device, entity = bound(make(stale_after=100).config)
    send(second, {"ts": T, "s": "hi"}, T, entity=entity)
    first.handle(late(device, {"ts": T + 50, "s": "lo"}, waited=waited))
    events = [event for _, batch in first.take_forwards() for event in second.handle(batch)]
    assert on("posterior", events)[-1]["ts"] == T + 50
    assert raised(events) == ([] if waited else [(entity, "stale")])

import asyncio
import json
import time
from dataclasses import replace
from unittest.mock import patch

import pytest

from tests.engine.rig import TABLE, T
from tests.rig import eventually, message, payloads, publish, subscribed
from tracker.service.mqtt import hearing, watch
from tracker.service.mqtt.hearing import LONGEST_HOLD, Hearing

WAIT = 1.0
"""The model's `stale_after`, and its alarm's dwell."""


def without_ticks():
    """For the run before an outage, which a busy machine might not stop before the timers are due."""
    return patch.object(Hearing, "is_current", return_value=False)


def write_config(folder):
    model = {
        "family": "bayes",
        "variable": "ill",
        "states": ["no", "yes"],
        "inputs": {"s": {"categorical": TABLE, "every": "irregular"}},
        "stale_after": WAIT,
        "alarms": {"ill": {"of": "ill.yes", "raise": 0.7, "dwell": WAIT}},
    }
    (config := folder / "tracker.yaml").write_text(json.dumps({"models": {"m": model}}))
    return config


def reading(entity, value, ts):
    return message(f"sensors/m/{entity}", {"s": value, **({} if ts is None else {"ts": ts})})


def first_readings(ts):
    """Each starts a dwell."""
    return [reading("stamped", "hi", ts), reading("unstamped", "hi", None), reading("silent", "hi", ts)]


def refutations(ts):
    """They wait behind more than one window of another entity's readings."""
    others = [reading("other", "lo", ts + n / 1e4) for n in range(100)]
    return [*others, reading("stamped", "lo", ts + WAIT / 2), reading("unstamped", "lo", None)]


def troubles(events, entities=("stamped", "unstamped", "silent")):
    found = [each for each in payloads(events) if each.get("active") and each["entity"] in entities]
    return [(each["entity"], each["kind"]) for each in found]


async def require_only_the_silent_one_in_trouble(events):
    """The others go stale in their turn, but only after the last reading has had its posterior."""
    await eventually(lambda: {("stamped", "stale"), ("unstamped", "stale")} <= set(troubles(events)))
    assert sorted(troubles(events)[:2]) == [("silent", "alarm"), ("silent", "stale")]
    assert sorted(troubles(events)[2:]) == [("stamped", "stale"), ("unstamped", "stale")]
    assert not [each for each in payloads(events) if each.get("active") is False]


@pytest.mark.slow
async def test_the_backlog_of_a_restart_is_read_before_timers_fire(serving, broker, tmp_path):
    config, now = write_config(tmp_path), time.time()
    async with subscribed(broker, "beliefs/m/+/alarm") as events:
        with without_ticks():
            async with serving(config, broker) as service:
                await publish(broker, *first_readings(now))
                await eventually(lambda: service.runner.engine.runtimes["m"].counts["readings"] == 3)
        await publish(broker, *refutations(now))
        await asyncio.sleep(WAIT)
        async with serving(config, broker):
            await require_only_the_silent_one_in_trouble(events)


def shorten_silence(monkeypatch):
    for module in (hearing, watch):
        monkeypatch.setattr(module, "SILENCE", WAIT / 2)
    monkeypatch.setattr(watch, "PING_EVERY", WAIT / 4)


@pytest.mark.slow
async def test_silence_means_nothing_while_an_open_connection_is_not_read(
    serving, mosquitto, tmp_path, monkeypatch
):
    shorten_silence(monkeypatch)
    broker, config = mosquitto.broker, write_config(tmp_path)
    async with subscribed(broker, "beliefs/m/+/alarm") as events, serving(config, broker) as service:
        await eventually(lambda: service.subscriber.current)
        await publish(broker, *first_readings(now := time.time()))
        await eventually(lambda: service.traffic.messages_received == 3)
        service.subscriber.link.pause()
        await publish(broker, *refutations(now))
        await asyncio.sleep(1.5 * WAIT)
        service.subscriber.link.resume()
        await require_only_the_silent_one_in_trouble(events)
    assert service.traffic.connections == 1


@pytest.mark.slow
async def test_silence_means_nothing_while_a_full_disk_keeps_the_brokers_window_shut(
    serving, mosquitto, tmp_path, monkeypatch
):
    """With MQTT 3.1.1 only 20 messages come, so the connection is still read and pings are answered."""
    shorten_silence(monkeypatch)
    broker, config = replace(mosquitto.broker, version="3.1.1"), write_config(tmp_path)
    async with subscribed(broker, "beliefs/m/+/alarm") as events, serving(config, broker) as service:
        await eventually(lambda: service.subscriber.current)
        await publish(broker, *first_readings(now := time.time()))
        await eventually(lambda: service.runner.engine.runtimes["m"].counts["readings"] == 3)
        with patch.object(service.database, "attempt", return_value=False):
            await publish(broker, *refutations(now))
            await asyncio.sleep(1.5 * WAIT)
        await require_only_the_silent_one_in_trouble(events)


@pytest.mark.parametrize("pace", [0.01, 30.0])
def test_a_hold_ends_even_if_the_backlog_does_not(pace):
    heard, now = Hearing(), T
    while heard.holding:
        heard.hear(now := now + pace)
        assert now - T <= LONGEST_HOLD * max(1, pace)
    assert heard.is_current(now) and not heard.is_current(now + 3)


def test_an_outage_does_not_use_up_the_hold_that_it_interrupts():
    heard = Hearing()
    heard.hear(T)
    heard.caught_up()
    for now in (T + 3, T + 3600, T + 3601, T + 3602):
        heard.hear(now)
        assert heard.holding

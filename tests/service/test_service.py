import json
import math

import pytest

from tests.rig import eventually, message, payloads, publish, subscribed
from tracker.errors import TrackerError

POSTERIORS = "beliefs/+/+/posterior"
HEADS = math.log(0.501 / 0.5)


def heads_counted(posterior):
    probs = posterior["beliefs"]["bias"]["probs"]
    return round(math.log(probs["heavy"] / probs["fair"]) / HEADS)


def toss(entity="a", **fields):
    return message(f"sensors/coin/{entity}", {"toss": "heads", **fields})


async def test_each_reading_gives_a_posterior_and_the_last_is_retained(serving, coin_config, broker):
    async with serving(coin_config, broker):
        async with subscribed(broker, POSTERIORS) as received:
            await publish(broker, *[toss()] * 50)
            await eventually(lambda: len(received) == 50)
        assert [(p["seq"], heads_counted(p)) for p in payloads(received)] == [(n, n) for n in range(1, 51)]
        async with subscribed(broker, POSTERIORS) as later:
            await eventually(lambda: later)
        assert later[0].retain and json.loads(later[0].payload)["seq"] == 50


async def test_status_goes_online_and_then_offline(serving, coin_config, broker):
    async with subscribed(broker, "beliefs/status") as received:
        async with serving(coin_config, broker):
            await eventually(lambda: received)
        await eventually(lambda: len(received) == 2)
    assert [item.payload for item in received] == [b"online", b"offline"]


async def test_a_bad_message_is_counted_and_reported_and_changes_no_belief(serving, coin_config, broker):
    async with (
        serving(coin_config, broker) as service,
        subscribed(broker, "beliefs/coin/#", "beliefs/rejected") as got,
    ):
        await publish(broker, toss(), message("sensors/coin/a", b"\xff{"), toss(toss="edge"), toss())
        await eventually(lambda: len(got) == 6)
        count = service.registry.get_sample_value("tracker_rejected_total", {"cause": "not_json"})
    first, notice, not_json, moved, unknown, last = payloads(got)
    assert (notice["cause"], list(moved["evidence"]["unusable"])) == ("not_json", ["toss"])
    assert (not_json["topic"], count) == ("sensors/coin/a", 1)
    assert "edge" in unknown["reason"]
    assert (heads_counted(first), heads_counted(last), last["seq"]) == (1, 2, 3)


@pytest.mark.slow
async def test_a_flood_of_bad_payloads_is_throttled_and_good_ones_flow(
    serving, coin_config, mosquitto, caplog
):
    broker = mosquitto.broker
    async with (
        serving(coin_config, broker) as service,
        subscribed(broker, POSTERIORS, "beliefs/rejected") as got,
    ):
        await publish(broker, *[message("sensors/coin/a", b"oops")] * 10_000, toss())
        await eventually(lambda: got and got[-1].topic.endswith("posterior"))
        assert service.runner.engine.rejections["not_json"] == 10_000
    assert len(got) < 1000 and len(caplog.records) < 50


async def test_a_label_four_days_late_is_scored_once_after_a_restart(serving, coin_config, broker):
    start, label = 1_700_000_000, message("labels/coin/a", {"ts": 1_700_000_005, "bias": "heavy"})
    async with serving(coin_config, broker), subscribed(broker, POSTERIORS) as received:
        await publish(broker, toss(ts=start), toss(ts=start + 10), toss(ts=start + 4 * 86400))
        await eventually(lambda: len(received) == 3)
    issued = payloads(received)[0]["beliefs"]["bias"]["probs"]["heavy"]
    async with serving(coin_config, broker), subscribed(broker, "beliefs/coin/calibration") as scores:
        await publish(broker, label)
        await eventually(lambda: scores)
    correction = message("labels/coin/a", {"ts": start + 5, "bias": "fair"})
    async with serving(coin_config, broker), subscribed(broker, "beliefs/coin/calibration") as corrected:
        await publish(broker, label, correction)
        await eventually(lambda: corrected and not corrected[-1].retain)
    before, after = (payloads(events)[-1]["variables"]["bias"] for events in (scores, corrected))
    assert (before["count"], before["brier"]) == (1, pytest.approx((1 - issued) ** 2))
    assert (after["count"], after["brier"]) == (1, pytest.approx(issued**2))


async def test_retained_samples_are_not_counted_again_at_each_start(serving, coin_config, broker):
    async with serving(coin_config, broker) as service:
        await publish(broker, message("sensors/coin/a", {"toss": "heads"}, retain=True))
        await eventually(lambda: service.traffic.messages_received)
    for _ in range(3):
        async with serving(coin_config, broker):
            pass
    async with serving(coin_config, broker), subscribed(broker, POSTERIORS) as received:
        await publish(broker, toss())
        await eventually(lambda: received and not received[-1].retain)
    assert heads_counted(payloads(received)[-1]) == 2


@pytest.mark.slow
async def test_silence_brings_a_stale_notice(serving, coin_config, broker):
    coin_config.write_text(coin_config.read_text() + "    stale_after: 0.3s\n")
    async with serving(coin_config, broker), subscribed(broker, "beliefs/coin/a/alarm") as notices:
        await publish(broker, toss())
        await eventually(lambda: notices)
    assert payloads(notices)[0]["kind"] == "stale"


async def test_a_model_that_no_longer_fits_its_state_needs_a_flag(serving, coin_config, mosquitto):
    async with serving(coin_config, mosquitto.broker) as service:
        await publish(mosquitto.broker, toss())
        await eventually(lambda: service.traffic.events_published > 1)
    coin_config.write_text(coin_config.read_text().replace("0.501", "0.6").replace("0.499", "0.4"))
    async with serving(coin_config, mosquitto.broker) as service:
        assert list(service.runner.engine.runtimes["coin"].entities) == ["a"]
    coin_config.write_text(coin_config.read_text().replace("heavy", "bent"))
    with pytest.raises(TrackerError, match=r"1 entities.*\n.*--discard-state"):
        async with serving(coin_config, mosquitto.broker):
            pass
    async with serving(coin_config, mosquitto.broker, discard_state=True) as service:
        assert not service.runner.engine.runtimes["coin"].entities

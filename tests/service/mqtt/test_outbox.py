"""Refusals, against real brokers. Mosquitto has no quota, so a relay in front of it answers for one."""

import asyncio
import json
import random
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import pytest

from tests.engine.rig import TABLE
from tests.rig import Mosquitto, eventually, message, payloads, publish, subscribed
from tracker.service.mqtt import outbox as outboxes
from tracker.service.mqtt import reconnect, refusals
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions, Traffic
from tracker.service.mqtt.outbox import HIGH_WATER, Outbox
from tracker.service.notices import Notices
from tracker.service.tasks import in_background

QUOTA, SILENCE = 0x97, -1


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    for module in (reconnect, refusals):
        monkeypatch.setattr(module, "LONGEST_WAIT", 0.02)


@asynccontextmanager
async def refusing(broker, verdict):
    """An address at which `verdict(topic)` may give a reason code for a message, in the broker's place."""

    async def packet(reader):
        head, length, shift = await reader.readexactly(1), 0, 0
        while len(head) == 1 or head[-1] & 0x80:
            head += await reader.readexactly(1)
            length, shift = length | (head[-1] & 0x7F) << shift, shift + 7
        return head, await reader.readexactly(length)

    async def carry(reader, onward, back=None):
        with suppress(OSError, EOFError):
            while True:
                head, body = await packet(reader)
                end = 2 + int.from_bytes(body[:2])
                if not (back and head[0] >> 4 == 3 and (code := verdict(body[2:end].decode()))):
                    onward.write(head + body)
                elif code != SILENCE:
                    back.write(b"\x40\x03" + body[end : end + 2] + bytes([code]))
        onward.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(broker.host, broker.port)
        await asyncio.gather(carry(reader, far_writer, writer), carry(far_reader, writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield Broker("127.0.0.1", server.sockets[0].getsockname()[1])


class Publisher:
    """An outbox whose notices go out through itself, as the service's do."""

    def __init__(self):
        self.traffic, self.told = Traffic(), []
        self.outbox = Outbox(self.traffic, notices=Notices(self._tell))

    def put(self, topic, *payloads, retain=True):
        self.outbox.waiting.extend((topic, str(each).encode(), retain, None) for each in payloads)
        self.outbox.send()

    def dropped(self):
        return [each for each in self.told if each["kind"] == "event_dropped"]

    async def drain(self):
        await asyncio.wait_for(self.outbox.drain(), 30)

    def _tell(self, notice):
        self.told.append(notice)
        self.put("notices", notice["kind"], retain=False)


@asynccontextmanager
async def publishing(broker):
    async def attach(link):
        publisher.outbox.attach(link)

    publisher = Publisher()
    options = ConnectionOptions(on_published=publisher.outbox.on_published)
    async with in_background(reconnect.stay_connected(broker, options, attach, advice="")):
        await eventually(lambda: not publisher.outbox.problem)
        yield publisher


async def retained(broker):
    async with subscribed(broker, "t/#") as received:
        await asyncio.sleep(0.1)
    return {each.topic: each.payload for each in received if each.retain}


async def test_a_quota_loses_nothing_and_each_topic_ends_with_its_newest(mosquitto):
    chance, topics = random.Random(1), [f"t/{n}" for n in range(5)]
    async with (
        refusing(mosquitto.broker, lambda topic: chance.random() < 0.2 and QUOTA) as address,
        subscribed(mosquitto.broker, "t/#") as received,
        publishing(address) as publisher,
    ):
        for number in range(30):
            for topic in topics:
                publisher.put(topic, number)
        await eventually(lambda: not len(publisher.outbox))
        await eventually(lambda: len({(each.topic, each.payload) for each in received}) == 150)
    assert await retained(mosquitto.broker) == dict.fromkeys(topics, b"29")
    assert not publisher.dropped() and publisher.outbox.settled == publisher.outbox.added


async def test_an_alarm_over_the_quota_outlasts_a_restart_and_arrives(serving, mosquitto, tmp_path):
    model = {"family": "bayes", "variable": "ill", "states": ["no", "yes"]}
    model |= {"inputs": {"s": {"categorical": TABLE}}, "alarms": {"a": {"of": "ill.yes", "raise": 0.7}}}
    (config := tmp_path / "tracker.yaml").write_text(json.dumps({"models": {"m": model}}))
    topic = "beliefs/m/e/alarm"
    async with subscribed(mosquitto.broker, topic) as alarms:
        async with (
            refusing(mosquitto.broker, lambda it: it == topic and QUOTA) as address,
            serving(config, address) as service,
        ):
            await publish(mosquitto.broker, message("sensors/m/e", {"s": "hi"}))
            await eventually(lambda: service.notices.counts["event_delayed"])
        assert not alarms and not service.traffic.events_refused
        async with serving(config, mosquitto.broker):
            await eventually(lambda: alarms)
    assert payloads(alarms)[0]["active"] and "repeat" not in payloads(alarms)[0]


async def test_a_broker_that_refuses_everything_fills_the_outbox_and_gets_it_all_later(mosquitto):
    attempts, code = [], QUOTA
    async with (
        refusing(mosquitto.broker, lambda topic: attempts.append(topic) or code) as address,
        subscribed(mosquitto.broker, "t/#") as received,
        publishing(address) as publisher,
    ):
        publisher.put("t/alarm", *range(HIGH_WATER + 100), retain=False)
        await eventually(lambda: attempts.count("t/alarm") > 30)
        assert publisher.outbox.full and publisher.outbox.settled == 0
        assert [each[1] for each in publisher.outbox.unsettled()[:3]] == [b"0", b"1", b"2"]
        code = 0
        await eventually(lambda: len(received) == HIGH_WATER + 100)
    assert [int(each.payload) for each in received] == list(range(HIGH_WATER + 100))


async def test_a_topic_that_is_always_refused_holds_up_no_other_and_is_bounded(mosquitto, monkeypatch):
    monkeypatch.setattr(outboxes, "HIGH_WATER", 50)
    bad = {"t/bad"}
    async with (
        refusing(mosquitto.broker, lambda topic: topic in bad and QUOTA) as address,
        publishing(address) as publisher,
    ):
        publisher.put("t/bad", *range(100))
        await publisher.drain()
        publisher.put("t/bad", *range(100, 500))
        publisher.put("t/good", "fine")
        await publisher.drain()
        assert len(publisher.outbox) <= 51 and not publisher.outbox.full
        assert {each["topic"] for each in publisher.dropped()} == bad
        assert await retained(mosquitto.broker) == {"t/good": b"fine"}
        bad.clear()
        await eventually(lambda: not len(publisher.outbox))
    assert await retained(mosquitto.broker) == {"t/good": b"fine", "t/bad": b"499"}


async def test_a_message_that_gets_no_answer_is_sent_again_before_its_successor(mosquitto, monkeypatch):
    monkeypatch.setattr(outboxes, "ANSWER_SECONDS", 0.2)
    verdicts = defaultdict(int, {"t/a": SILENCE})
    async with (
        refusing(mosquitto.broker, lambda topic: verdicts.pop(topic, 0)) as address,
        subscribed(mosquitto.broker, "t/#") as received,
        publishing(replace(address, version="3.1.1")) as publisher,
    ):
        publisher.put("t/a", "old", "new")
        await publisher.drain()
        await eventually(lambda: [each.payload for each in received[-2:]] == [b"old", b"new"])


@pytest.mark.usefixtures("mosquitto")
@pytest.mark.parametrize(
    ("setting", "version"),
    [("message_size_limit", "5"), ("max_packet_size", "5"), ("max_packet_size", "3.1.1")],
)
async def test_a_message_too_large_is_told_of_and_its_predecessor_is_cleared(tmp_path, setting, version):
    (folder := tmp_path / "strict").mkdir()
    with Mosquitto(folder, ["allow_anonymous true", f"{setting} 300"]) as server:
        async with publishing(replace(server.broker, version=version)) as publisher:
            publisher.put("t/a", "outdated", "x" * 400)
            publisher.put("t/b", "outdated", "x" * 400, "current")
            publisher.put("t/c", "other")
            await publisher.drain()
            connections = publisher.outbox.connections
            publisher.put("t/d", "outdated", "x" * 500)
            await publisher.drain()
        assert await retained(server.broker) == {"t/b": b"current", "t/c": b"other"}
    assert sorted(each["topic"] for each in publisher.dropped()) == ["t/a", "t/b", "t/d"]
    assert publisher.traffic.events_refused == 3 and publisher.outbox.connections == connections


async def test_hanging_up_after_a_refusal_is_not_held_against_the_next_message(tmp_path):
    """Debian's Mosquitto 2.0.11 does so if its queues have no limit."""
    (acl := tmp_path / "acl").write_text("topic readwrite t/#\ntopic write notices\n")
    with Mosquitto(tmp_path, ["allow_anonymous true", f"acl_file {acl}"]) as server:
        async with publishing(server.broker) as publisher:
            for number in range(10):
                publisher.put(f"forbidden/{number}", number)
                publisher.put("t/a", number)
            await publisher.drain()
        assert await retained(server.broker) == {"t/a": b"9"}
    assert sorted(each["topic"] for each in publisher.told) == [f"forbidden/{n}" for n in range(10)]


async def test_a_topic_that_the_broker_hangs_up_on_is_given_up_and_the_rest_goes(nats_mqtt):
    async with publishing(nats_mqtt.broker) as publisher:
        publisher.put("t/before", 1)
        publisher.put("t/with space", *range(3))
        publisher.put("t/after", 2)
        await publisher.drain()
    assert await retained(nats_mqtt.broker) == {"t/before": b"1", "t/after": b"2"}
    assert [each["topic"] for each in publisher.dropped()] == ["t/with space"] * 3
    assert "hangs up" in publisher.dropped()[0]["message"]

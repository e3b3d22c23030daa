"""The embedded broker, met by Mosquitto's clients. Where a test takes `broker`, Mosquitto is the oracle."""

import asyncio
import itertools
import shutil
from contextlib import asynccontextmanager, suppress
from subprocess import DEVNULL, PIPE

import pytest
from paho.mqtt.client import topic_matches_sub

from tests.conftest import skip_or_fail
from tests.rig import eventually, message, publish, subscribed
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection
from tracker.service.mqtt.embedded import embedded_broker

LOGIN = b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01c"
ACCEPTED = b"\x20\x02\x00\x00"
QOS = pytest.mark.parametrize("qos", [0, 1, 2])


@pytest.fixture
async def embedded():
    async with embedded_broker(0) as address:
        yield address


@pytest.fixture(params=["embedded", "mosquitto"])
def broker(request, embedded):
    return embedded if request.param == "embedded" else request.getfixturevalue("mosquitto").broker


async def start(program, broker, *options, before=(), **streams):
    path = shutil.which(program) or skip_or_fail(f"{program} is not installed")
    command = [*before, path, "-h", broker.host, "-p", broker.port, *options]
    return await asyncio.create_subprocess_exec(*map(str, command), **streams)


async def pub(broker, topic, *options, lines=None):
    process = await start("mosquitto_pub", broker, "-t", topic, *options, stdin=PIPE if lines else DEVNULL)
    await asyncio.wait_for(process.communicate(lines and "".join(f"{line}\n" for line in lines).encode()), 30)
    assert process.returncode == 0


@asynccontextmanager
async def sub(broker, *options):
    """Gives a function that returns what `mosquitto_sub` has had so far, as "topic qos retain payload"."""
    shown = ["-t", "mark", "-d", "-F", "> %t %q %r %p"]
    # Into a pipe, it would hold back the line that says it has subscribed.
    process = await start("mosquitto_sub", broker, *options, *shown, before=["stdbuf", "-oL"], stdout=PIPE)
    lines, marks = [], itertools.count()

    async def read_until(text):
        while text not in (line := (await asyncio.wait_for(process.stdout.readline(), 30)).decode()):
            assert line, "mosquitto_sub ended"
            if line.startswith("> ") and not line.startswith("> mark"):
                lines.append(line[2:].rstrip())

    async def so_far():
        """Messages keep their order, so nothing sent before the mark comes after it."""
        await pub(broker, "mark", "-q", 2, "-m", mark := f"mark-{id(process)}-{next(marks)}")
        await read_until(mark)
        return lines

    try:
        await read_until("Subscribed")
        yield so_far
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


@asynccontextmanager
async def raw(broker, data):
    reader, writer = await asyncio.open_connection(broker.host, broker.port)
    writer.write(data)
    try:
        yield reader
    finally:
        writer.close()


@QOS
@pytest.mark.parametrize("retained", [False, True])
@pytest.mark.slow
async def test_clients_that_publish_and_hang_up_lose_nothing(broker, qos, retained):
    if retained:
        await publish(broker, *(message(f"beliefs/{n}", n, retain=True) for n in range(50)))
    async with sub(broker, "-t", "beliefs/#"), sub(broker, "-t", "sensors/#", "-q", 2) as so_far:
        for n in range(40):
            await pub(broker, "sensors/a", "-q", qos, "-m", n)
        assert await so_far() == [f"sensors/a {qos} 0 {n}" for n in range(40)]


@QOS
@pytest.mark.slow
async def test_a_burst_longer_than_the_window_arrives_once_and_in_order(embedded, qos):
    async with sub(embedded, "-t", "a/#", "-t", "a/+", "-q", 2) as so_far:
        await pub(embedded, "a/b", "-q", qos, "-l", lines=range(3000))
        assert await so_far() == [f"a/b {qos} 0 {n}" for n in range(3000)]


@QOS
async def test_with_no_subscriber_only_the_last_retained_message_is_kept(broker, qos):
    await pub(broker, "a/passing", "-q", qos, "-m", "x")
    for topic, payload in [("a/kept", "old"), ("a/kept", "new"), ("a/cleared", "x"), ("a/cleared", "")]:
        await pub(broker, topic, "-q", qos, "-r", "-m", payload)
    async with sub(broker, "-t", "a/#", "-q", 2) as so_far:
        assert await so_far() == [f"a/kept {qos} 1 new"]


@QOS
async def test_a_client_gets_only_what_it_subscribed_to_and_at_no_higher_qos(broker, qos):
    await pub(broker, "beliefs/a", "-q", 1, "-r", "-m", "before")
    async with (
        sub(broker, "-t", "beliefs/#", "-q", qos) as watcher,
        sub(broker, "-t", "other", "-q", qos) as stranger,
    ):
        await pub(broker, "beliefs/a", "-q", 1, "-r", "-m", "after")
        assert await stranger() == []
        assert await watcher() == [f"beliefs/a {min(qos, 1)} 1 before", f"beliefs/a {min(qos, 1)} 0 after"]


@pytest.mark.parametrize("wanted", ["#", "+", "+/+", "a/#", "a/+", "a/+/#", "+/b/c", "/#", "a//c", "$a/#"])
async def test_filters_match_as_pahos_do(embedded, wanted):
    topics = ["a", "A", "a/", "/a", "a/b", "a//c", "a/b/c", "ab/c", "$a/b", "a/$b"]
    async with subscribed(embedded, wanted, "mark") as received:
        await publish(embedded, *(message(topic, 1) for topic in [*topics, "mark"]))
        await eventually(lambda: received and received[-1].topic == "mark")
    assert [each.topic for each in received[:-1]] == [t for t in topics if topic_matches_sub(wanted, t)]


async def test_a_persistent_session_gets_what_it_missed_until_it_unsubscribes(broker):
    session = ("-c", "-i", "pager", "-q", 2)
    leaver = await start("mosquitto_sub", broker, *session, "-t", "a", "-E")
    assert await leaver.wait() == 0
    for qos in (0, 1, 2):
        await pub(broker, "a", "-q", qos, "-m", "missed")
    async with sub(broker, *session, "-U", "a") as so_far:
        await so_far()
        await pub(broker, "a", "-q", 2, "-m", "unwanted")
        assert await so_far() == ["a 1 0 missed", "a 2 0 missed"]


async def test_a_connection_that_takes_over_a_session_gets_what_was_not_acknowledged(broker):
    received = []
    client = ConnectionOptions(lambda link, delivery: received.append(delivery), session="by-hand")
    async with MqttConnection(broker, client, version5=False) as first:
        await first.subscribe(["t"])
        await publish(broker, message("t", 0), message("t", 1))
        await eventually(lambda: len(received) == 2)
        first.acknowledge(received[0].mid)
        first.flush()
        await first.unsubscribe(["t"])
        async with MqttConnection(broker, client, version5=False) as second:
            await eventually(lambda: len(received) > 2 and first.lost.done())
            assert second.session_present
    assert [(each.payload, each.dup) for each in received[2:]] == [(b"1", True)]


async def test_a_will_is_sent_only_for_a_client_that_vanishes(broker):
    async with subscribed(broker, "will") as received:
        await pub(broker, "a", "-m", "x", "--will-topic", "will", "--will-payload", "polite")
        async with sub(broker, "--will-topic", "will", "--will-payload", "killed"):
            pass
        await eventually(lambda: received)
    assert [each.payload for each in received] == [b"killed"]


@pytest.mark.slow
async def test_a_client_that_outstays_its_keepalive_or_never_logs_in_is_dropped(embedded, monkeypatch):
    monkeypatch.setattr("tracker.service.mqtt.embedded.connection.LOGIN_SECONDS", 0.2)
    for sent, answer in [(b"", b""), (LOGIN.replace(b"\x02\x00\x00", b"\x02\x00\x01"), ACCEPTED)]:
        async with raw(embedded, sent) as reader:
            assert await asyncio.wait_for(reader.read(), 10) == answer


async def test_a_resend_at_qos_2_is_passed_on_once(broker):
    first, again, release = b"\x34\x06\x00\x01t\x00\x07a", b"\x3c\x06\x00\x01t\x00\x07a", b"\x62\x02\x00\x07"
    reused = first.replace(b"a", b"b")
    async with (
        sub(broker, "-t", "t") as so_far,
        raw(broker, LOGIN + first + again + release + reused + release) as reader,
    ):
        await asyncio.wait_for(reader.readexactly(24), 10)
        assert await so_far() == ["t 0 0 a", "t 0 0 b"]


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", b""),
        (b"\x10\xff\xff\xff\x7f", b""),
        (LOGIN.replace(b"MQTT\x04", b"MQTT\x05"), b"\x20\x02\x00\x01"),
        (LOGIN + LOGIN, ACCEPTED),
        (LOGIN + b"\x30\x03\x00\x01#", ACCEPTED),
        (LOGIN + b"\x30\x03\x00\x01\xff", ACCEPTED),
        (LOGIN + b"\x30\x03\x00\x09t", ACCEPTED),
        (LOGIN + b"\x36\x05\x00\x01t\x00\x01", ACCEPTED),
        (LOGIN + b"\x30\xff\xff\xff\xff", ACCEPTED),
        (LOGIN + b"\x82\x08\x00\x01\x00\x03#/a\x00\xe0\x00", ACCEPTED + b"\x90\x03\x00\x01\x80"),
    ],
    ids=["http", "huge", "mqtt 5", "two logins", "wildcard", "utf-8", "short", "qos 3", "length", "filter"],
)
async def test_a_faulty_client_is_refused_and_harms_no_other(embedded, sent, answer, caplog):
    async with subscribed(embedded, "#") as received, raw(embedded, sent) as reader:
        assert await asyncio.wait_for(reader.read(), 5) == answer
        await publish(embedded, message("t", 1))
        await eventually(lambda: received)
    assert [each.payload for each in received] == [b"1"]
    assert "Traceback" not in caplog.text


async def test_a_stalled_subscriber_costs_only_its_own_messages_and_is_named(embedded, monkeypatch, caplog):
    monkeypatch.setattr("tracker.service.mqtt.embedded.sessions.QUEUE_BYTES", 2**22)
    async with (
        subscribed(embedded, "t") as received,
        MqttConnection(embedded, ConnectionOptions(), version5=False) as stalled,
    ):
        await stalled.subscribe(["t"])
        stalled.pause()
        for n in range(40):
            await publish(embedded, message("t", bytes([n]) * 2**20))
            await eventually(lambda n=n: len(received) > n)
        stalled.resume()
    assert [each.payload for each in received] == [bytes([n]) * 2**20 for n in range(40)]
    assert caplog.text.count("drops messages") == 1

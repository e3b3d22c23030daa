"""A reload on one machine, through a real broker."""

import asyncio
import signal
import time
from contextlib import closing
from functools import partial

import pytest

import tracker.service.runner
from tests.rig import TrackerProcess, eventually, message, payloads, publish, subscribed
from tests.service.reloading import chance, counter, latest, readings, reload, route, write
from tracker.engine import Message, load_config
from tracker.errors import TrackerError
from tracker.service.app import Service
from tracker.service.storage.backlog import Batch, append
from tracker.service.tasks import in_background


@pytest.fixture
def config(tmp_path):
    return write(tmp_path / "tracker.yaml")


def notices(received, kind):
    told = payloads(each for each in received if each.topic.endswith("/notices"))
    return [each for each in told if each["kind"] == kind]


async def believes(received, value, **whose):
    await eventually(lambda: latest(received, **whose) == pytest.approx(value, abs=1e-6), 20)


@pytest.mark.slow
async def test_sighup_applies_an_edit_and_refuses_a_broken_one(mosquitto, config, tmp_path):
    broker = mosquitto.broker
    async with subscribed(broker, "beliefs/#") as received:
        with TrackerProcess(config, broker, tmp_path) as service:
            await publish(broker, *readings(10))
            await believes(received, chance(10))
            write(config, {"m": counter(0.1)})
            service.process.send_signal(signal.SIGHUP)
            await believes(received, chance(10, 0.1))
            await eventually(lambda: notices(received, "reloaded"))

            config.write_text("models: {m: {family: nonesuch}}")
            service.process.send_signal(signal.SIGHUP)
            await eventually(lambda: notices(received, "reload_refused"))
            assert "tracker.yaml:1" in notices(received, "reload_refused")[0]["message"]
            await publish(broker, *readings(5, first=10))
            await believes(received, chance(15, 0.1))
            assert service.ready() and service.metric('tracker_readings_total{model="m"}') == 15


async def test_a_config_that_would_lose_state_is_refused(mosquitto, serving, config):
    async with subscribed(mosquitto.broker, "beliefs/#") as received, serving(config, mosquitto.broker) as it:
        await publish(mosquitto.broker, *readings(3))
        await believes(received, chance(3))
        write(config, {"m": counter() | {"variable": "other"}})
        assert not await reload(it)
        await eventually(lambda: notices(received, "reload_refused"))
        assert "1 entities" in notices(received, "reload_refused")[0]["message"]

        # The state of a model that has left is guarded too.
        write(config, {"n": counter()})
        assert await reload(it)
        write(config, {"m": counter() | {"variable": "other"}})
        assert not await reload(it)
        write(config)
        assert await reload(it)
        await publish(mosquitto.broker, *readings(1, first=3))
        await believes(received, chance(4))


async def test_no_reading_is_lost_or_doubled_while_filters_widen_and_narrow(broker, serving, config):
    await widen_and_narrow(broker, serving, config)


@pytest.mark.slow
async def test_equal_readings_are_not_taken_for_copies_on_rabbitmq(rabbitmq, serving, config):
    await widen_and_narrow(rabbitmq.broker, serving, config)


async def widen_and_narrow(broker, serving, config):
    narrow, wide = [route("site/a/{id}")], [route("site/+/{id}")]
    write(config, routes=narrow)
    sent = 0

    async def after_traffic(request, filters):
        nonlocal sent
        if any(each.startswith("site/") for each in filters):
            # With no `ts`, only the transport can tell a copy from a reading that is like the last.
            await publish(broker, *[message("site/a/e", {"s": "a", "n": sent})] * 5)
            sent += 5
        return await request(filters)

    async with serving(config, broker) as service:
        await eventually(lambda: service.subscriber.current)
        link = service.subscriber.link
        link.unsubscribe = partial(after_traffic, link.unsubscribe)
        for routes in (wide, narrow):
            write(config, routes=routes)
            assert await reload(service)
        await publish(broker, message("site/a/last", {"s": "a"}))
        await eventually(lambda: "last" in service.runner.engine.runtimes["m"].entities)
        assert sent == 10
        assert service.registry.get_sample_value("tracker_readings_total", {"model": "m"}) == sent + 1


async def test_no_reading_is_doubled_after_a_death_with_both_filters(mosquitto, serving, config, tmp_path):
    broker = mosquitto.broker
    service = Service(load_config(write(config, routes=[route("site/a/{id}")])), broker, tmp_path / "state")
    reached = asyncio.Event()

    async def unsubscribe(filters):
        if "site/a/+" in filters:
            reached.set()
            await asyncio.Event().wait()

    async with in_background(service.run(asyncio.Event())):
        await eventually(lambda: service.subscriber.current)
        service.subscriber.link.unsubscribe = unsubscribe
        write(config, routes=[route("site/+/{id}")])
        service.reloader.ask()
        await eventually(reached.is_set)
    await publish(broker, *[message("site/a/e", {"s": "a"})] * 5, message("site/b/last", {"s": "a"}))
    async with serving(config, broker) as service:
        await eventually(lambda: "last" in service.runner.engine.runtimes["m"].entities)
        assert service.registry.get_sample_value("tracker_readings_total", {"model": "m"}) == 6


async def test_new_models_and_topics_are_served_and_old_ones_cleared(mosquitto, serving, config):
    broker = mosquitto.broker
    async with subscribed(broker, "beliefs/#", "up") as received, serving(config, broker) as service:
        await publish(broker, *readings(2))
        await believes(received, chance(2))
        write(config, {"n": counter(renamed_from="m"), "o": counter(0.2)}, topics={"status": "up"})
        assert await reload(service)
        await publish(broker, *readings(1, "sensors/n/e", 2), *readings(1, "sensors/o/e"))
        await believes(received, chance(3), model="n")
        await believes(received, chance(1, 0.2), model="o")
        await eventually(lambda: any(each.topic == "up" for each in received))
        last = {each.topic: each.payload for each in received}
        assert (last["up"], last["beliefs/status"], last["beliefs/m/e/posterior"]) == (b"online", b"", b"")
        assert not any("/m/" in each for each in await service.subscribed())


async def test_an_edit_of_metrics_alone_keeps_the_engine(mosquitto, serving, config):
    async with serving(config, mosquitto.broker) as service:
        engine = service.runner.engine
        write(config, metrics={"entities": ["m"]})
        assert await reload(service)
        assert service.runner.engine is engine and service.metrics_name_entities


async def test_an_entitys_gauges_outlast_a_reload(mosquitto, serving, config):
    def gauge():
        labels = {"model": "m", "entity": "e", "variable": "ill", "state": "yes"}
        return service.registry.get_sample_value("tracker_entity_probability", labels)

    shown = {"metrics": {"entities": ["m"]}}
    async with serving(write(config, **shown), mosquitto.broker) as service:
        await publish(mosquitto.broker, *readings(1))
        await eventually(gauge)
        for prior in (0.5, 0.1):
            write(config, {"m": counter(prior)}, **shown)
            assert await reload(service)
            assert gauge() == pytest.approx(chance(1, prior), abs=1e-6)


async def crash_with(config, mosquitto, folder, messages):
    """Leaves a folder whose journal has these, as a process would that died after acknowledging them."""
    with closing((service := Service(load_config(config), mosquitto.broker, folder)).database):
        await service.recover()
        stamped = [Message(each.topic, each.payload, time.time()) for each in messages]
        append(service.database, service.journal.backlog.end + 1, Batch(stamped))


async def test_the_journal_is_replayed_under_the_config_of_its_time(mosquitto, serving, config, tmp_path):
    write(config, routes=[route("old/{id}")])
    await crash_with(config, mosquitto, tmp_path / "state", [message("old/e", {"s": "a"})] * 3)
    write(config, {"m": counter(0.1)}, routes=[route("new/{id}")])
    async with subscribed(mosquitto.broker, "beliefs/#") as received, serving(config, mosquitto.broker):
        await believes(received, chance(3, 0.1))
        first = [latest(received[: end + 1]) for end in range(len(received))]
        assert next(filter(None, first)) == pytest.approx(chance(1))


async def test_a_journal_whose_config_was_not_stored_must_be_readable(
    mosquitto, config, tmp_path, monkeypatch
):
    monkeypatch.setattr("tracker.base.bundle.MAX_BYTES", 0)
    await crash_with(config, mosquitto, tmp_path / "state", readings(1))
    write(config, topics={"sensors": "in/{model}/{entity}"})
    with pytest.raises(TrackerError, match="sensors/m/e"):
        await crash_with(config, mosquitto, tmp_path / "state", [])


async def test_a_start_that_would_lose_state_is_refused_at_once(mosquitto, serving, config, tmp_path):
    await crash_with(config, mosquitto, tmp_path / "state", readings(3))
    write(config, {"m": counter() | {"variable": "other"}})
    with pytest.raises(TrackerError, match="--discard-state"):
        async with serving(config, mosquitto.broker):
            pass
    async with serving(config, mosquitto.broker, discard_state=True) as service:
        await eventually(lambda: service.runner.up_to_date)
        assert not service.runner.engine.runtimes["m"].entities


@pytest.mark.parametrize("checkpoints", [0, 1])
async def test_a_crash_in_mid_reload_loses_nothing(mosquitto, serving, config, tmp_path, checkpoints):
    """It dies before the old config's last checkpoint, or between that and the new one's first."""
    broker = mosquitto.broker
    service = Service(load_config(config), broker, tmp_path / "state")
    checkpoint, written = service.runner.checkpoint, 0

    async def fatal():
        nonlocal written
        if (written := written + 1) > checkpoints:
            raise ConnectionAbortedError
        await checkpoint()

    async with subscribed(broker, "beliefs/#") as received:
        with pytest.raises(ConnectionAbortedError):
            async with in_background(service.run(asyncio.Event())) as running:
                await service.started.wait()
                await publish(broker, *readings(4))
                await believes(received, chance(4))
                service.runner.checkpoint = fatal
                write(config, {"m": counter(0.1)})
                service.reloader.ask()
                await asyncio.wait_for(running, 30)
        await publish(broker, *readings(2, first=4))
        async with serving(config, broker):
            await believes(received, chance(6, 0.1))
    by_seq = {}
    for each in payloads(it for it in received if it.topic.endswith("/posterior")):
        assert by_seq.setdefault(each["seq"], each) == each
    assert list(by_seq) == list(range(1, 8))


async def test_other_deaths_move_no_edit_ahead_of_its_readings(mosquitto, serving, config, tmp_path):
    for number in range(4):
        await crash_with(config, mosquitto, tmp_path / "state", readings(1, first=number))
    write(config, {"m": counter(0.1)})
    async with subscribed(mosquitto.broker, "beliefs/m/#") as received, serving(config, mosquitto.broker):
        await believes(received, chance(4, 0.1))
    by_seq = {each["seq"]: each["beliefs"]["ill"]["probs"]["yes"] for each in payloads(received)}
    assert by_seq == pytest.approx({**{n: chance(n) for n in range(1, 5)}, 5: chance(4, 0.1)})


async def test_a_config_that_keeps_killing_the_process_can_be_taken_back(
    mosquitto, serving, config, tmp_path, monkeypatch
):
    broker, good = mosquitto.broker, config.read_text()
    await crash_with(config, mosquitto, tmp_path / "state", readings(2))
    fatal = load_config(write(config, {"m": counter(0.1)})).fingerprint
    restore = tracker.service.runner.restore

    async def dying(engine, *arguments, **options):
        if engine.config.fingerprint == fatal:
            raise MemoryError
        return await restore(engine, *arguments, **options)

    monkeypatch.setattr("tracker.service.runner.restore", dying)
    for _ in range(tracker.service.runner.DOUBTED_AFTER):
        with pytest.raises(MemoryError):
            await Service(load_config(config), broker, tmp_path / "state").run(asyncio.Event())
    config.write_text(good)
    async with subscribed(broker, "beliefs/#") as received, serving(config, broker):
        await publish(broker, *readings(1, first=2))
        await believes(received, chance(3))

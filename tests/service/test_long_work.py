"""Long work holds up no other model, no checkpoint, no stop and no restart, and none of it is lost."""

import asyncio
import time

import pytest

from tests.rig import TrackerProcess, eventually, message, payloads, publish, subscribed
from tests.service import fragile
from tests.service.fragile import HANG, HELD, SLOW, Fragile, FragileConfig
from tests.service.test_lanes import lanes_for, running
from tracker.engine import Config, Engine
from tracker.service import app, queries
from tracker.service.lanes import Entry

T = time.time() - 1000


@pytest.fixture(autouse=True)
def gate():
    fragile.gate.clear()
    fragile.reached.clear()
    yield fragile.gate
    fragile.gate.set()


def two_models(**settings):
    models = {name: Fragile(FragileConfig(family="fragile", **settings)) for name in ("slow", "light")}
    return Config(models=models)


def reading(model, step, x, entity="a", **options):
    return message(f"sensors/{model}/{entity}", {"ts": T + step, "x": x}, **options)


def query(x, id, model="slow", **options):
    return message(f"commands/{model}/a", {"command": "query", "id": id, "readings": {"x": x}}, **options)


def sums(received, model):
    """Each posterior's `seq` and sum, without the exact repeats that a crash may bring."""
    found = payloads(each for each in received if each.topic.endswith("/posterior"))
    return [*{(it["seq"], it["beliefs"]["sum"]["mean"]): None for it in found if it["model"] == model}]


@pytest.mark.slow
@pytest.mark.parametrize("end", ["stop", "crash"])
async def test_checkpoints_a_stop_and_a_restart_go_on_beside_a_step(
    mosquitto, tmp_path, gate, monkeypatch, end
):
    broker, state = mosquitto.broker, tmp_path / "state"
    monkeypatch.setattr(app, "CHECKPOINT_AFTER", 0.0)
    async with subscribed(broker, "beliefs/+/+/posterior") as received:
        async with running(two_models(), broker, state) as service:
            await publish(broker, *(reading("slow", step, x) for step, x in enumerate([1, 2, HELD, 4])))
            await eventually(fragile.reached.is_set)
            await publish(broker, *(reading("light", step, 1) for step in range(3)))
            await eventually(lambda: len(received) == 5 and not service.runner.unsaved)
            assert not service.database.db.execute("SELECT * FROM journal").fetchall()
            if end == "crash":
                monkeypatch.setattr(service.runner, "checkpoint", lambda: asyncio.sleep(0))
        async with running(two_models(), broker, state):
            await publish(broker, reading("light", 3, 1), reading("slow", 4, 8))
            await eventually(lambda: len(sums(received, "light")) == 4, 20)
            gate.set()
            await eventually(lambda: len(sums(received, "slow")) == 5, 20)
    assert end == "crash" or len(received) == 9
    assert sums(received, "light") == [(1, 1), (2, 2), (3, 3), (4, 4)]
    assert sums(received, "slow") == [(1, 1), (2, 3), (3, HELD + 3), (4, HELD + 7), (5, HELD + 15)]


async def test_a_reload_goes_on_beside_the_step_of_a_model_that_it_leaves_alone(mosquitto, tmp_path, gate):
    broker = mosquitto.broker
    async with (
        subscribed(broker, "beliefs/+/+/posterior") as received,
        running(two_models(), broker, tmp_path) as service,
    ):
        await publish(broker, *(reading("slow", step, x) for step, x in enumerate([1, HELD, 4])))
        await eventually(fragile.reached.is_set)
        edited = Config(models=two_models().models | {"new": Fragile(FragileConfig(family="fragile"))})
        await service.context.configs.keep(edited)
        await service.introduce(edited)
        await eventually(lambda: service.notices.counts["reloaded"], 20)
        await publish(broker, reading("new", 0, 1), reading("slow", 3, 8))
        await eventually(lambda: sums(received, "new"), 20)
        gate.set()
        await eventually(lambda: len(sums(received, "slow")) == 4, 20)
    assert sums(received, "slow") == [(1, 1), (2, HELD + 1), (3, HELD + 5), (4, HELD + 13)]
    assert len({each.payload for each in received}) == 5  # Delivery is at least once.


@pytest.mark.slow
async def test_a_long_query_reads_its_place_in_the_log_and_outlives_a_stop(mosquitto, tmp_path, gate):
    broker, state = mosquitto.broker, tmp_path / "state"
    async with subscribed(broker, "beliefs/+/+/posterior", "beliefs/+/+/reply") as received:
        async with running(two_models(), broker, state):
            await publish(broker, reading("slow", 0, 1), query(HELD, "long"))
            await publish(broker, reading("slow", 1, 2), query(5, "short"))
            await eventually(lambda: len(received) == 3)
        async with running(two_models(), broker, state):
            await publish(broker, reading("slow", 2, 4))
            await eventually(lambda: len(received) == 4)
            gate.set()
            await eventually(lambda: len(received) == 5)
    replies = [(it["id"], it["what_if"]["beliefs"]["sum"]["mean"]) for it in payloads(received) if "id" in it]
    assert replies == [("short", 8), ("long", HELD + 1)]


async def test_queries_beyond_the_bound_are_refused_and_the_rest_get_a_plain_engines_replies(
    gate, monkeypatch
):
    monkeypatch.setattr(queries, "MOST_WAITING", 5)
    room = queries.MOST_RUNNING + 5
    messages = []
    for step in range(room + 2):
        options = {"at": T + step, "response_topic": "asker", "correlation": bytes([step])}
        messages += [reading("slow", step, 1, at=T + step), query(HELD, f"q{step}", **options)]
    lanes = lanes_for(two_models(), events := [])
    lanes.add(Entry(1, messages))
    await lanes.drain()
    refused = [event.payload for event in events if event.topic == "asker"]
    assert [(each["id"], each["cause"]) for each in refused] == [(f"q{room + n}", "limit") for n in (0, 1)]
    assert lanes.completed(1) == 0
    events.clear()
    gate.set()
    await eventually(lambda: lanes.collect() or not lanes.busy)
    plain = Engine(two_models())
    expected = [event for each in messages for event in plain.handle(each) if event.topic == "asker"]
    assert sorted(events, key=lambda event: event.correlation) == expected[:room]
    assert lanes.completed(1) == 1


async def test_a_burst_of_queries_that_keeps_moving_is_answered_whole(monkeypatch):
    monkeypatch.setattr(queries, "MOST_WAITING", 4)
    monkeypatch.setattr(queries, "LONG", 20)
    lanes = lanes_for(two_models(seconds=0.1), events := [])
    lanes.add(Entry(1, [query(SLOW, f"q{n}", at=T) for n in range(12)]))
    await lanes.drain()
    await eventually(lambda: lanes.collect() or not lanes.busy)
    assert [event.payload.get("cause") for event in events] == [None] * 12


@pytest.mark.slow
async def test_sigterm_ends_a_process_whose_step_does_not_end(mosquitto, tmp_path):
    (config := tmp_path / "tracker.yaml").write_text(
        "models: {slow: {family: fragile}, light: {family: fragile}}"
    )
    service = TrackerProcess(config, mosquitto.broker, tmp_path).start(env=fragile.install(tmp_path))
    try:
        async with subscribed(mosquitto.broker, "beliefs/+/+/posterior") as received:
            await publish(mosquitto.broker, reading("slow", 0, HANG), reading("light", 0, 1))
            await eventually(lambda: received)
        assert service.stop() == 0
    finally:
        service.kill()

import asyncio
import json
import random
from collections import deque
from contextlib import AsyncExitStack, aclosing
from functools import partial

import pytest

from tests.cluster.rig import Holder, Nats
from tests.rig import message
from tests.web.rig import Held
from tracker.base.packing import pack
from tracker.calibration import History
from tracker.engine import load_config
from tracker.errors import TrackerError
from tracker.service.cluster import checkpoints, history
from tracker.service.cluster.history import ArchivedHistory
from tracker.service.cluster.jetstream import JetStream
from tracker.service.cluster.log import Producer, Reader, Record, Writer
from tracker.service.cluster.node import open_streams
from tracker.service.cluster.roster import Membership, Replaced
from tracker.service.mqtt.connection import Traffic
from tracker.service.mqtt.redelivery import GENERATION
from tracker.service.threads import run_locked
from tracker.web.entity_view import describe_entity
from tracker.web.history import HistoryCache
from tracker.web.pacing import Pacer

pytestmark = pytest.mark.cluster


@pytest.fixture
async def claim(nats, coin_config):
    await open_streams(nats, load_config(coin_config))

    async def claim(epoch, discard=False):
        holder = Holder(nats, load_config(coin_config), epoch)
        await holder.load(discard)
        return holder

    return claim


def toss(holder, *names, model="coin"):
    for name in names:
        holder.engine.read(model, str(name), {"toss": "heads"})


def states(holder, model="coin"):
    runtime = holder.engine.runtimes[model]
    return {name: (entity.seq, pack(entity.timeline)) for name, entity in runtime.entities.items()}


async def test_of_rivals_for_one_revision_exactly_one_wins(servers, name, nats):
    async with AsyncExitStack() as stack:
        rivals = [await stack.enter_async_context(JetStream(servers.cluster(name))) for _ in range(4)]
        revision = 0
        for turn in range(30):
            values = [f"{turn} {number}".encode() for number in range(len(rivals))]
            results = await asyncio.gather(*map(JetStream.swap, rivals, ["key"] * 4, values, [revision] * 4))
            (revision,) = filter(None, results)
            assert await nats.get("key") == (values[results.index(revision)], revision)


async def test_of_nodes_that_evict_one_together_exactly_one_counts_it(servers, name, nats):
    silent, *others = members = [Membership(nats, servers.cluster(name), "config") for _ in range(3)]
    for member in members:
        await member.join()
    evictions = [member.amend(lambda roster: roster.evict(silent.node)) for member in others]
    assert sorted(await asyncio.gather(*evictions)) == [False, True]


async def test_a_replaced_worker_is_fenced_off_from_checkpoints(claim):
    old = await claim(epoch=1)
    toss(old, "a")
    await old.save(5, {})
    saved = states(old)
    await claim(epoch=2)
    toss(old, "a", "b")
    with pytest.raises(Replaced):
        await old.save(9, {})
    with pytest.raises(Replaced):
        await claim(epoch=1)
    new = await claim(epoch=3)
    assert (new.store.head.position, states(new)) == (5, saved)


async def test_checkpoints_cost_what_changed_and_their_garbage_goes(claim, nats, monkeypatch):
    monkeypatch.setattr(checkpoints, "PIECE_BYTES", 20_000)
    monkeypatch.setattr(checkpoints, "SLACK", 0)
    monkeypatch.setattr(checkpoints, "LEAST_COST", 1)
    holder, chance = await claim(epoch=1), random.Random(0)
    toss(holder, *range(600))
    await holder.save(0, {})
    whole = holder.store.written
    toss(holder, 7)
    await holder.save(0, {})
    assert holder.store.written - whole < whole / 10
    for turn in range(40):
        toss(holder, *chance.sample(range(600), 150))
        holder.engine.command("coin", str(chance.randrange(600)), {"command": "remove"})
        await holder.save(0, {})
        await holder.store.collect(deque())
        if turn % 13 == 0:
            before, holder = states(holder), await claim(epoch=2 + turn)
            assert states(holder) == before
    used = sum(piece.used for piece in holder.store._pieces)
    assert await nats.size("state") < 3 * used


async def test_an_edited_model_is_refused_discarded_or_set_aside(claim, coin_config):
    original, holder = coin_config.read_text(), await claim(epoch=1)
    toss(holder, "a", "b")
    await holder.save(0, {})
    saved = states(holder)

    coin_config.write_text(original.replace("coin:", "die:"))
    holder = await claim(epoch=2)
    for _ in range(30):
        toss(holder, "c", model="die")
        await holder.save(0, {})
    coin_config.write_text(original.replace("heavy", "loaded"))
    with pytest.raises(TrackerError, match=r"no longer fits.* 2 entities in partition 0"):
        await claim(epoch=3)
    coin_config.write_text(original)
    published_again = {name: (seq + 1, timeline) for name, (seq, timeline) in saved.items()}
    assert states(await claim(epoch=4)) == published_again

    coin_config.write_text(original.replace("heavy", "loaded"))
    await (await claim(epoch=5, discard=True)).save(0, {})
    assert states(await claim(epoch=6)) == {}


async def test_a_checkpoint_with_a_missing_piece_is_reported(claim, nats):
    holder = await claim(epoch=1)
    toss(holder, "a")
    await holder.save(0, {})
    await nats.trim("state.0", holder.store.head.pieces[0].chunks[0] + 1)
    with pytest.raises(TrackerError, match=r"partition 0 .* is damaged"):
        await claim(epoch=2)


async def test_archived_history_answers_as_plain_history_does(claim, nats, monkeypatch):
    monkeypatch.setattr(history, "FAN_OUT", 3)
    plain, archived, chance = History(), ArchivedHistory(nats), random.Random(0)
    for step in range(1500):
        ts, value = float(step - chance.choice([0, 0, 0, 1, 200])), chance.randbytes(4)
        labelled = chance.random() < 0.2
        for each in (plain, archived):
            each.put_label("a", ts, value) if labelled else each.record("a", ts, value, 1e9)
        if step % 25 == 0:
            await archived.archive(["a"])
    packed, archived = archived.dump("a"), ArchivedHistory(nats)
    assert len(packed) < 2000
    archived.load("a", packed)
    for ts in chance.sample(range(-250, 1550), 100):
        assert await run_locked(partial(archived.latest, "a", ts)) == plain.latest("a", ts)
        assert await run_locked(partial(archived.label, "a", ts)) == plain.label("a", ts)


async def test_the_page_charts_posteriors_that_have_been_archived(claim):
    holder = await claim(epoch=1)
    for second in range(100):
        holder.engine.read("coin", "a", {"ts": second, "toss": "heads"})
    await holder.store.history("coin").archive(["a"])
    work = partial(describe_entity, Held([holder.engine]), HistoryCache(), "coin", "a", 0, 240)
    assert json.loads(await Pacer().answer("a", work, 0))["past"]["times"] == list(range(100))


async def test_the_log_drops_repeats_and_replaced_writers_and_is_trimmed(claim, nats):
    a, b, c, d = (message(topic, b"1") for topic in "abcd")
    old, new = Writer(nats, "slot 0", 1), Writer(nats, "slot 0", 2)
    await old.append({0: Record([a], [11], 1), 1: Record([d], [14], 1)})
    # As if the append were repeated once the server had forgotten its id.
    await Writer(nats, "slot 0", 1).append({0: Record([a], [11], 1)})
    await new.append({0: Record([a, b], [-11, -12], 2)})
    await old.append({0: Record([b], [12], 1)})
    await new.append({0: Record([c], [13], 1)})
    reader, taken = Reader({}, Traffic()), []
    async with aclosing(nats.follow("log.0", 0)) as records:
        while c not in taken:
            place, data, _ = await anext(records)
            taken += (reader.read(data) or Record()).messages
    assert taken == [a, b, c]
    holder = await claim(epoch=1)
    await holder.save(place, reader.sources)
    await holder.store.collect(deque([place]))
    assert (await claim(epoch=2)).store.head.sources == reader.sources
    assert (await nats._state("log")).state.messages == 1


async def test_what_is_trimmed_from_one_subject_is_not_from_others_when_the_servers_restart(
    nats_server, tmp_path
):
    with Nats(tmp_path) as servers:
        async with JetStream(servers.cluster("restart")) as nats:
            await nats.open_stream("state")
            kept, trimmed = await nats.put_blob("state.0", b"kept"), await nats.put_blob("state.1", b"old")
            await nats.trim("state.1", trimmed.chunks[0] + 1)
            await nats.append("state.1", b"later")
            await asyncio.sleep(0.2)
            for number in range(3):
                servers.kill(number)
            await asyncio.to_thread(servers.start)
            await nats.append("state.1", b"new")
            assert await nats.get_blob("state", kept) == b"kept"


def test_marks_are_forgotten_before_packet_ids_wrap():
    source, reading = Producer(), message("a", b"1")
    assert source.sift(Record([reading], [7], 1)) == [reading]
    assert source.sift(Record([reading], [-7], 32_000)) == []
    for _ in range(10):
        source.sift(Record(passed=GENERATION))
    assert source.sift(Record([reading], [-7], 1)) == [reading]

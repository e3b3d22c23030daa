"""What passes between partitions, and what a partition does that a single engine does not."""

import json
from itertools import count
from random import Random

import pytest
from pytest import approx
from scipy.stats import binom

from tests.calibration.test_forecast_scores import make as make_kalman
from tests.engine.partitioned import Cluster
from tests.engine.rig import HMM, INPUTS, T, cause, make, odds, on, send
from tests.estimators.test_conformance import EXAMPLES
from tracker.engine import Config, Engine, Message
from tracker.engine.partition.dispatcher import Dispatcher, split
from tracker.engine.partition.ownership import Partition, partition_of

PROMPT = {**HMM, "inputs": {name: INPUTS[name] for name in ("s", "x", "held")}}
"""No input has a `lateness`, so the window is short."""
RECALIBRATE = {"calibration": {"recalibrate": True}}


def named(index, among, prefix="e"):
    return next(f"{prefix}{i}" for i in count() if partition_of(f"{prefix}{i}", among) == index)


def bound(config):
    """Two partitions, with a device of the first bound to an entity of the second."""
    first, second = (Engine(config, partition=Partition(index, 2)) for index in range(2))
    device, entity = named(0, 2, "bed"), named(1, 2)
    send(first, {"command": "bind", "device": device, "ts": T - 1}, T, kind="commands", entity=entity)
    return first, second, device, entity


def label(engine, numbers):
    """Each `hi` is given 80%, and comes true one time in four."""
    events = []
    for i in numbers:
        events += send(engine, {"ts": T, "s": "hi"}, T + i / 10, entity=f"e{i}")
        events += send(
            engine, {"ts": T, "ill": "no" if i % 4 else "yes"}, T + i / 10, kind="labels", entity=f"e{i}"
        )
    return events


def test_the_hash_is_fixed_and_even():
    assert [partition_of(id, 64) for id in ("ann", "bed-3", "é")] == [37, 4, 47]
    sizes = [0] * 64
    for i in range(20_000):
        sizes[partition_of(f"bed-{i}", 64)] += 1
    assert max(sizes) <= Partition(0, 64).room(20_000) < 1.35 * 20_000 / 64
    assert sum(Partition(index, 64).part(1000) for index in range(64)) == 1000


@pytest.mark.parametrize("among", [1, 2, 8, 64, 1024])
def test_a_partition_all_but_always_has_room_for_its_part_of_max_entities(among):
    for total in (1, 5, 100, 3000, 150_000):
        assert binom.sf(Partition(0, among).room(total), total, 1 / among) < 1e-4


def test_a_partition_refuses_entities_only_past_its_share_and_some_slack():
    cluster = Cluster(make(max_entities=400).config, 4)
    events = [send(cluster, {"s": "hi"}, T, entity=f"e{i}") for i in range(800)]
    assert not any(on("rejected", each) for each in events[:400])
    assert [len(engine.runtimes["m"].entities) for engine in cluster.engines] == [142] * 4
    assert "this partition's share of its max_entities of 400" in on("rejected", events[-1])[0]["reason"]


def test_the_lateness_floor_takes_what_the_window_alone_would_refuse():
    plain = make(window=4, window_time=0, inputs=PROMPT["inputs"])
    partition = Engine(plain.config, partition=Partition(0, 1))
    for engine in (plain, partition):
        for second in range(200):
            send(engine, {"ts": T + second, "s": "hi" if second % 2 else "lo"})
    assert cause(send(plain, {"ts": T + 140.5, "s": "hi"})) == "too_late"
    assert odds(send(partition, {"ts": T + 140.5, "s": "hi"})) == approx(4)
    assert cause(send(partition, {"ts": T + 130.5, "s": "hi"})) == "too_late"


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"window": 4, "window_time": 0}])
def test_explanations_and_facts_reach_back_as_far_as_in_one_process(settings):
    plain, random = make(**PROMPT, explain=True, **settings), Random(0)
    partition = Engine(plain.config, partition=Partition(0, 1))
    facts = {"command": "facts", "facts": {"held": "hi"}}
    for step in range(260):
        now = T + step / 2
        kind, payload = ("sensors", {"ts": now, "x": random.random()}) if step % 125 else ("commands", facts)
        assert send(partition, payload, now, kind=kind) == send(plain, payload, now, kind=kind)


def test_a_reading_within_the_floor_keeps_the_facts_and_ids_of_the_readings_that_it_precedes():
    short = Engine(make(**PROMPT, window=4, window_time=0).config, partition=Partition(0, 1))
    long = make(**PROMPT, window=200)
    for engine in (short, long):
        for second in range(50):
            send(engine, {"ts": T + second, "id": f"r{second}", "x": second % 3})
        send(engine, {"command": "facts", "facts": {"held": "hi"}}, kind="commands")
        engine.runtimes["m"].load("e", engine.runtimes["m"].dump("e"))
    for late in ({"ts": T + 0.5, "s": "hi"}, {"ts": T + 20, "id": "r20", "x": -3}):
        assert odds(send(short, late)) == approx(odds(send(long, late)))


@pytest.mark.parametrize("lagging", [0, 1])
def test_an_hour_from_two_devices_is_all_taken_however_one_partition_lags(lagging):
    config = make(**PROMPT, refresh=None).config
    plain, cluster, entity = Engine(config), Cluster(config, 3), named(2, 3)
    devices = [named(index, 3, "bed") for index in range(2)]
    sent = [(f"commands/m/{entity}", {"command": "bind", "device": it, "ts": T - 1}) for it in devices]
    for n in range(0, 3600, 10):
        sent += [(f"sensors/m/{it}", {"ts": T + n + i, "x": n % 7 / 6}) for i, it in enumerate(devices)]
    for number, (topic, payload) in enumerate(sent):
        plain.handle(message := Message(topic, json.dumps(payload).encode(), T + 3600 + number / 1000))
        cluster.append(message)
    for index in (1 - lagging, 2):
        cluster.run(index)
        cluster.forward(index)
    cluster.settle()
    cluster.handle(T + 3610)
    assert not on("rejected", cluster.events)
    ours, theirs = (each.runtimes["m"].entities[entity] for each in (cluster.engines[2], plain))
    assert ours.timeline.estimate.steps == theirs.timeline.estimate.steps == 720
    assert ours.timeline.estimate.state == approx(theirs.timeline.estimate.state)


def test_what_a_partition_keeps_beyond_the_window_is_bounded_and_let_go():
    engine = Engine(make({"window_bytes": 4000}, **PROMPT).config, partition=Partition(0, 1))
    for step in range(2000):
        send(engine, {"ts": T + 10 * step, "s": "hi"}, T + 20_000 + step / 1000)
    reserve = engine.runtimes["m"].entities["e"].timeline.reserve
    assert 2000 < sum(len(each.readings.data) for each in reserve.segments) <= 4000
    assert len(reserve.segments) <= 4
    for now in (T + 20_100, T + 20_200):
        send(engine, {"ts": now, "s": "hi"}, now)
    assert not reserve.segments


def test_a_message_that_was_held_up_does_not_make_its_entity_stale():
    engine = Engine(make(**HMM, stale_after=30).config, partition=Partition(0, 1))
    send(engine, {"ts": T, "s": "hi"}, T)
    engine.tick(T + 20)
    send(engine, {"ts": T + 25, "s": "hi"}, T + 25)
    send(engine, {"ts": T + 1, "s": "hi"}, T + 1)
    assert not on("alarm", engine.tick(T + 54))
    assert on("alarm", engine.tick(T + 55))


def test_batches_are_bounded_and_count_once_however_they_are_cut():
    config = make().config
    (first, second, device, entity), (again, *_) = bound(config), bound(config)
    lists = [[{"ts": T + 1000 * i + j, "x": 0.5} for j in range(1000)] for i in range(30)]
    early = []
    for readings in lists:
        send(again, readings, entity=device)
        if readings in lists[:3]:
            send(first, readings, entity=device)
            early += first.take_forwards()
    batches = again.take_forwards()
    assert 1 < len(batches) < 5 and all(len(forward.payload) < 512_000 for _, forward in batches)
    for _, forward in [*early, *batches, *early]:
        second.handle(forward)
    assert +second.runtimes["m"].counts == {"readings": 30_000}
    assert list(second.runtimes["m"].entities) == [entity] and not first.runtimes["m"].entities


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_familys_readings_survive_being_forwarded(name):
    config = Config.model_validate({"models": {"m": EXAMPLES[name].model}})
    first, second, device, entity = bound(config)
    readings = [{"ts": T + i, **EXAMPLES[name].reading(i)} for i in range(3)]
    send(first, readings, entity=device)
    ((_, forward),) = first.take_forwards()
    expected = send(Engine(config), readings, entity=entity)
    assert on("posterior", expected)
    assert [event.encode() for event in second.handle(forward)] == [event.encode() for event in expected]


def test_the_owner_reports_a_refusal_under_the_devices_own_message():
    first, second, device, _ = bound(make().config)
    assert send(first, reading := {"ts": T + 1e6, "s": "hi"}, T, entity=device) == []
    with pytest.raises(RuntimeError, match="forwards must be taken"):
        first.runtimes["m"].dump_shared()
    ((_, forward),) = first.take_forwards()
    (refusal,) = on("rejected", second.handle(forward))
    assert (refusal["topic"], refusal["cause"]) == (f"sensors/m/{device}", "future")
    assert json.loads(refusal["excerpt"]) == reading


def test_a_forward_is_never_dispatched_and_keeps_its_models_lane():
    estimator, light = make().config.models["m"], make(**HMM).config.models["m"]
    route = {"topic": "{entity}/{rest}", "model": "light", "read": {"s": "s"}}
    config = Config.model_validate({"models": {"m": estimator, "light": light}, "routes": [route]})
    first, second, device, _ = bound(config)
    for step in range(3):
        send(first, {"ts": T + step, "s": "hi"}, T, entity=device)
    ((_, forward),) = first.take_forwards()
    assert not Dispatcher(config, 2).partitions(Message(forward.topic, forward.payload, T))
    assert (lane := second.lane_for(forward.topic)).models == ("m",)
    assert [odds(events) for events in second.steps(lane, forward) if events] == approx([4, 16, 64])


def test_discarded_state_keeps_its_numbering_and_voids_what_the_old_model_sent():
    first, second, device, entity = bound(make().config)
    send(first, {"ts": T, "s": "hi"}, T, entity=device)
    second.handle(first.take_forwards()[0][1])
    send(first, {"ts": T + 1, "s": "hi"}, T, entity=device)
    ((_, old),) = first.take_forwards()
    renewed = [Engine(make(**HMM).config, partition=engine.partition) for engine in (first, second)]
    for before, after in zip((first, second), renewed, strict=True):
        after.runtimes["m"].load_numbering(before.runtimes["m"].dump_shared())
    assert renewed[1].handle(old) == []
    send(renewed[0], {"command": "bind", "device": device}, T, kind="commands", entity=entity)
    send(renewed[0], {"ts": T + 2, "s": "hi"}, T, entity=device)
    assert odds(renewed[1].handle(renewed[0].take_forwards()[0][1])) == approx(4)


def test_calibration_and_drift_events_are_a_single_engines():
    plain, ours, theirs = make(), [], []
    cluster = Cluster(plain.config, 4)
    for i in range(400):
        ours += cluster.handle(T + i / 10) + label(cluster, [i])
        theirs += label(plain, [i])
    assert on("drift", ours) == on("drift", theirs) != []
    assert on("calibration", ours) == on("calibration", theirs)


def corrected(engines):
    posteriors = [
        on("posterior", send(engine, {"s": "hi"}, entity=named(index, len(engines), "new")))[0]
        for index, engine in enumerate(engines)
    ]
    return [posterior["beliefs"]["ill"]["probs"]["yes"] for posterior in posteriors]


@pytest.mark.slow
def test_a_correction_that_no_partition_could_learn_alone_corrects_them_all():
    plain, random = make(**RECALIBRATE), Random(0)
    cluster = Cluster(plain.config, 8)
    for i in range(608):
        label(cluster, [i])
        cluster.stir(random)
    label(plain, range(608))
    cluster.handle(T + 100)
    assert max(len(engine.runtimes["m"].entities) for engine in cluster.engines) < 100
    for index, partition in enumerate(cluster.partitions):
        cluster.forward(index)
        partition.save()
        partition.crash()
    split(plain, (fresh := Cluster(plain.config, 3)).engines)
    (expected,) = corrected([plain])
    assert corrected(cluster.engines) == [expected] * 8 and expected == approx(0.25, abs=0.05)
    assert corrected(fresh.engines) == [expected] * 3


def test_corrections_go_out_no_more_often_than_the_scores():
    cluster = Cluster(make(**RECALIBRATE).config, 2)
    for i in range(2000):
        for kind, payload in (("sensors", {"s": "hi"}), ("labels", {"ill": "no" if i % 4 else "yes"})):
            cluster.handle(Message(f"{kind}/m/e{i}", json.dumps(payload).encode(), T + i / 500))
    (other,) = (each for each in cluster.partitions if not each.engine.runtimes["m"].keeps_scores)
    assert 1 <= sum(record.at is None for record in other.stream) <= 3


def test_forecasts_of_all_entities_widen_every_partitions():
    cluster, random = Cluster(make_kalman(**RECALIBRATE).config, 3), Random(0)
    names = [f"e{i}" for i in range(30)]
    for now in (T + 60 * step for step in range(25)):
        cluster.handle(now)
        last = [send(cluster, {"ts": now, "hr": random.gauss(80, 12)}, now, entity=name) for name in names]
    forecasts = [on("posterior", events)[-1]["forecast"]["60"]["rate"] for events in last]
    assert {partition_of(name, 3) for name in names} == {0, 1, 2}
    stretches = [forecast["sd"] / forecast["raw"]["sd"] for forecast in forecasts]
    assert stretches == approx([stretches[0]] * 30, rel=0.05) and stretches[0] > 2

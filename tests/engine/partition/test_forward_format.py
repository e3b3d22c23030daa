"""Forwards wait in a cluster's log, so those that earlier code wrote must still be read.

Each file in `forwards/` holds, by model, the batches that `TRAFFIC` caused between two partitions, and the
shared state of their receiver. `1` is format 1 as released; in `1-with-notes` a reading has two more fields.
Never write one again.
"""

import json
from pathlib import Path

import pytest
from pytest import approx

from tests.engine.partitioned import Cluster
from tests.engine.rig import INPUTS, T, odds, on
from tracker.base.packing import unpack
from tracker.engine import Config, Engine, Message
from tracker.engine.partition.channel import PartitionChannel
from tracker.engine.partition.forwards import KINDS, Corrections, DeviceLeft, DeviceRebound, LabelsScored
from tracker.engine.partition.ownership import Partition

stored = pytest.mark.parametrize(
    "path", sorted((Path(__file__).parent / "forwards").iterdir()), ids=lambda path: path.stem
)
SETTINGS = {
    "models": {
        "b": {
            "family": "bayes",
            "variable": "ill",
            "states": ["no", "yes"],
            "inputs": INPUTS,
            "calibration": {"recalibrate": True},
        },
        "k": {
            "family": "kalman",
            "components": {"rate": {"type": "reverting", "mean": 80, "sd": 5, "timescale": 600}},
            "inputs": {"hr": {"measures": "rate", "sd": 4}},
            "forecast": 60,
        },
    },
    "routes": [
        {"topic": "beds/{device}", "model": "b", "read": {"s": "s"}, "availability": "links/{device}"}
    ],
}
# Partition 0 has cot and bob. Partition 1 has ann, and the scores of both models.
TRAFFIC = [
    ("commands/b/ann", {"command": "bind", "device": "cot", "ts": T - 1}, T),
    ("sensors/b/cot", [{"ts": T, "s": "hi"}, {"ts": T + 1, "s": "hi", "id": 7}], T + 1),
    ("links/cot", "offline", T + 2),
    ("commands/b/ann", {"command": "unbind", "device": "cot", "ts": T + 0.5}, T + 3),
    ("sensors/b/bob", {"ts": T, "s": "hi"}, T + 4),
    ("labels/b/bob", {"ts": T, "ill": "no"}, T + 5),
    ("labels/b/bob", {"ts": T, "ill": "yes"}, T + 6),
    ("sensors/k/bob", {"ts": T + 10, "hr": 80}, T + 10),
    ("sensors/k/bob", {"ts": T + 70, "hr": 82}, T + 70),
]


def received(batches, model):
    channel = PartitionChannel(model, "", Partition(1, 2))
    return [message for batch in batches for message, _ in channel.receive(batch)]


@stored
def test_stored_forwards_are_those_that_the_same_traffic_causes_now(path):
    old, cluster = unpack(path.read_bytes()), Cluster(Config.model_validate(SETTINGS), 2)
    for topic, payload, at in TRAFFIC:
        cluster.handle(Message(topic, json.dumps(payload).encode(), at))
    stream = cluster.partitions[1].stream
    now = {
        model: received([it.payload for it in stream if it.topic == f"#/{model}"], model) for model in "bk"
    }
    then = {model: received(old["batches"][model], model) for model in "bk"}
    assert {type(message) for model in "bk" for message in then[model]} == KINDS.keys() - {Corrections}
    assert [type(it) for model in "bk" for it in then[model]] == [type(it) for m in "bk" for it in now[m]]
    assert then["b"][:4] == now["b"][:4]
    assert then["b"][2:4] == [
        DeviceRebound("ann", "cot", T + 0.5, float("inf")),
        DeviceLeft("ann", "cot", T + 3),
    ]
    assert then["b"][-1] == LabelsScored(T + 6)


@stored
def test_stored_forwards_are_applied_once(path):
    old, config = unpack(path.read_bytes()), Config.model_validate(SETTINGS)
    batches = [Message(f"#/{model}", batch) for model in "bk" for batch in old["batches"][model]]
    engine = Engine(config, partition=Partition(1, 2))
    events = [event for batch in batches for event in engine.handle(batch)]
    assert odds(events) == approx(16)
    assert [notice["kind"] for notice in on("alarm", events)] == ["stale", "binding"]
    scores = engine.runtimes["b"].scorer.report()["variables"]["ill"]
    assert (scores["count"], scores["brier"]) == (1, approx(0.04))
    assert engine.runtimes["k"].scorer.report()["forecasts"]["60"]["hr"]["count"] == 1

    restored = Engine(config, partition=Partition(1, 2))
    for model in "bk":
        restored.runtimes[model].load_shared(old["shared"][model])
    assert [restored.handle(batch) for batch in batches] == [[]] * len(batches)


@stored
def test_stored_corrections_are_applied(path):
    """They were learnt from 608 labels, of which one in four came true after a `hi`."""
    engine = Engine(Config.model_validate(SETTINGS), partition=Partition(0, 2))
    engine.handle(Message("#/b", unpack(path.read_bytes())["corrections"]))
    assert odds(engine.read("b", "bob", {"s": "hi"})) == approx(1 / 3, abs=0.1)

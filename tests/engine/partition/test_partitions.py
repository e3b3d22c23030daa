"""Partitions against one plain engine, whatever their interleaving and their crashes."""

import json
from collections import Counter
from random import Random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pytest import approx

from tests.calibration.test_forecast_scores import KALMAN
from tests.engine.partitioned import Cluster
from tests.engine.rig import HMM, INPUTS, T, on
from tracker.engine import Config, Engine, Message
from tracker.engine.partition.dispatcher import split
from tracker.engine.partition.ownership import partition_of

ILL = {**HMM, "variable": "ill", "states": ["no", "yes"], "inputs": INPUTS, "refresh": 15, "stale_after": 40}
CHAINED = {"from": "m.ill.yes", "kind": "held", **INPUTS["x"]}
CONFIG = Config.model_validate(
    {
        "models": {
            "m": {**ILL, "alarms": {"ill": {"of": "ill.yes", "raise": 0.9}}},
            "after": {**ILL, "inputs": {"c": CHAINED}},
            "pulse": {**KALMAN, "forecast": [20], "refresh": 15},
        },
        "routes": [
            {"topic": "hub", "model": "m", "each": "$", "entity": "{who}", "time": "ts", "read": {"s": "s"}},
            {
                "topic": "hub",
                "model": "pulse",
                "each": "$",
                "entity": "{who}",
                "time": "ts",
                "read": {"hr": "hr"},
            },
            {
                "topic": "beds/{device}",
                "model": "m",
                "each": "$",
                "time": "ts",
                "read": {"s": "s", "held": "held"},
                "availability": "links/{device}",
            },
        ],
    }
)
PEOPLE, BEDS = [f"p{i}" for i in range(5)], [f"bed-{i}" for i in range(3)]


def message(topic, payload, at):
    return Message(topic, payload if isinstance(payload, bytes) else json.dumps(payload).encode(), at)


def direct(random, now):
    """A message that goes straight to the entities that it concerns."""
    who, level = random.choice(PEOPLE), random.choice(["lo", "hi"])
    ts = now - random.choice([0, 0, 0, 7, 21])
    hub = [
        {
            "who": name,
            "ts": random.choice([ts, ts, ts, "never", now + 1e6]),
            "s": level,
            "hr": random.gauss(80, 6),
        }
        for name in random.sample(PEOPLE, 3)
    ]
    label = {"ts": now + random.randint(-3, 1) * 4, "ill": random.choice(["no", "yes"])}
    command = random.choice(
        [{"command": name} for name in ("reset", "remove", "query", "bind", "dance")]
        + [{"command": "facts", "facts": {"held": level}}]
    )
    return random.choice(
        [
            (f"sensors/m/{who}", {"ts": ts, "s": level}),
            (f"sensors/m/{who}", {"x": random.random()}),
            (f"sensors/pulse/{who}", {"ts": now, "hr": random.gauss(80, 6)}),
            *[("hub", hub)] * 3,
            (f"labels/m/{who}", label),
            (f"labels/m/{who}", {**label, "ts": now - 12, "until": now}),
            (f"labels/after/{who}", label),
            (f"labels/pulse/{who}", {"ts": now, "rate": random.gauss(80, 5)}),
            (f"commands/m/{who}", command),
            (random.choice(["hub", f"sensors/m/{who}", "elsewhere"]), random.choice([b"{", b"[]", b""])),
        ]
    )


def from_beds(random, now, *, links=True):
    """A binding, or what a device says. Readings are late by up to five steps, and may span bindings."""
    bed, who = random.choice(BEDS), random.choice(PEOPLE)
    readings = [
        {
            "ts": now - random.choice([0, 3, 18, -random.uniform(1e6, 2e6)]),
            random.choice(["s", "held"]): random.choice(["lo", "hi"]),
        }
        for _ in range(random.randint(1, 3))
    ]
    binding = {
        "command": random.choice(["bind"] * 4 + ["unbind"]),
        "device": bed,
        "ts": now - random.choice([0, 9]),
    }
    return random.choice(
        [
            *[(f"commands/m/{who}", binding)] * 2,
            (f"commands/m/{who}", {**binding, "command": "unbind", "forget": random.random() < 0.2}),
            *[(f"beds/{bed}", readings)] * 3,
            (f"sensors/m/{bed}", readings),
            *[(f"links/{bed}", random.choice([b"online", b"offline"]))] * 2 * links,
        ]
    )


def script(random, *sources, length=70, start=T):
    """Messages four seconds apart, each after a tick."""
    for now in (start + 4 * step for step in range(length)):
        yield now
        yield message(*random.choice(sources)(random, now), now)


def play(engine, records):
    steps = (engine.handle(each) if isinstance(each, Message) else engine.tick(each) for each in records)
    return [event for events in steps for event in events]


def raw_beliefs(engines):
    return {
        (model, name): runtime.estimator.summarise(entity.timeline.estimate.state)["beliefs"]
        for engine in engines
        for model, runtime in engine.runtimes.items()
        for name, entity in runtime.entities.items()
    }


def leaves(tree, path=()):
    if not isinstance(tree, dict | list):
        return {path: tree}
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {key: leaf for name, part in branches for key, leaf in leaves(part, (*path, name)).items()}


def scores(engines):
    """All but drift, which depends on the order of pairs."""
    reports = [event.payload for engine in engines for event in engine.calibration_events()]
    assert sorted(report["model"] for report in reports) == sorted(CONFIG.models)
    found = leaves({report["model"]: report for report in reports})
    return {path: value for path, value in found.items() if "drift" not in path}


def refusals(events):
    counts = Counter()
    for refusal in on("rejected", events):
        counts[refusal["topic"], refusal["excerpt"]] += refusal["count"]
    return counts


def by_topic(events):
    topics = {}
    for event in events:
        if event.topic.endswith(("posterior", "alarm", "reply")):
            topics.setdefault(event.topic, []).append(json.loads(event.encode() or "null"))
    return topics


def assert_same(cluster, plain, events):
    assert raw_beliefs(cluster.engines) == raw_beliefs([plain])
    ours, theirs = scores(cluster.engines), scores([plain])
    assert ours.keys() == theirs.keys()
    for path, value in theirs.items():
        assert ours[path] == value or ours[path] == approx(value, rel=1e-6, abs=1e-6), path
    assert by_topic(cluster.events) == by_topic(events)
    assert refusals(cluster.events) == refusals(events)


def shaken(test):
    """A smaller seed is no simpler, so failures are not shrunk."""
    return settings(max_examples=12, deadline=None, phases=[Phase.reuse, Phase.generate])(
        given(st.integers(0, 2**32), st.integers(1, 5))(test)
    )


@shaken
@pytest.mark.slow
def test_direct_messages_give_one_engines_events_and_scores_under_any_interleaving(seed, count):
    random, plain, cluster = Random(seed), Engine(CONFIG), Cluster(CONFIG, count)
    records = list(script(random, direct))
    cluster.scramble(records, random)
    assert_same(cluster, plain, play(plain, records))


@shaken
@pytest.mark.slow
def test_devices_give_them_too_if_forwards_keep_up(seed, count):
    random, plain, cluster = Random(seed), Engine(CONFIG), Cluster(CONFIG, count)
    records = list(script(random, direct, from_beds))
    for record in records:
        cluster.append(record)
        cluster.stir(random)
        cluster.settle()
    assert_same(cluster, plain, play(plain, records))


@shaken
@pytest.mark.slow
def test_forwards_that_lag_change_no_raw_belief_label_count_or_refusal(seed, count):
    def stamped(random, now):
        who = random.choice(PEOPLE)
        label = f"labels/m/{who}", {"ts": now - 4, "ill": random.choice(["no", "yes"])}
        return random.choice([label, (f"sensors/m/{who}", {"ts": now, "x": random.random()})])

    def beds(random, now):
        return from_beds(random, now, links=False)

    config = Config.model_validate({"models": {"m": ILL}, "routes": CONFIG.routes[2:]})
    random, plain, cluster = Random(seed), Engine(config), Cluster(config, count)
    records = list(script(random, stamped, beds, beds))
    cluster.scramble(records, random)
    assert refusals(cluster.events) == refusals(play(plain, records))
    assert raw_beliefs(cluster.engines) == raw_beliefs([plain])
    (pooled,), (whole,) = (
        [event.payload["variables"]["ill"] for engine in engines for event in engine.calibration_events()]
        for engines in (cluster.engines, [plain])
    )
    assert pooled["count"] + pooled["unmatched"] == whole["count"] + whole["unmatched"]


@shaken
@pytest.mark.slow
def test_one_devices_readings_and_availability_keep_their_order_however_they_lag(seed, count):
    def one_bed_each(random, now):
        topic, payload = from_beds(random, now)
        return f"{topic}@{payload['device']}" if topic.startswith("commands") else topic, payload

    random, plain, cluster = Random(seed), Engine(CONFIG), Cluster(CONFIG, count)
    records = list(script(random, one_bed_each))
    cluster.scramble(records, random)
    assert refusals(cluster.events) == refusals(play(plain, records))
    assert raw_beliefs(cluster.engines) == raw_beliefs([plain])


@shaken
@pytest.mark.slow
def test_a_split_engine_goes_on_as_it_would_have(seed, count):
    random, plain, cluster = Random(seed), Engine(CONFIG), Cluster(CONFIG, count)
    play(plain, script(random, direct, from_beds, length=40))
    split(plain, cluster.engines)
    for model, runtime in plain.runtimes.items():
        for name in runtime.entities:
            partition = cluster.partitions[partition_of(name, count)]
            assert name in partition.engine.runtimes[model].changed
            history, run = partition.histories[model], runtime.scorer.history.runs.get(name)
            for ts, beliefs in zip(run.times, run.beliefs, strict=True) if run else ():
                history.record(name, ts, beliefs, 1e9)
            history.labels[name] = dict(runtime.scorer.history.labels.get(name, {}))
    records = list(script(random, direct, from_beds, length=30, start=T + 160))
    for record in records:
        cluster.handle(record)
    assert_same(cluster, plain, play(plain, records))


@pytest.mark.slow
def test_the_scripts_reach_what_they_are_meant_to():
    plain, cluster = Engine(CONFIG), Cluster(CONFIG, 4)
    records = list(script(Random(0), direct, from_beds, length=600))
    for record in records:
        cluster.handle(record)
    events = play(plain, records)
    assert_same(cluster, plain, events)
    assert {"binding", "stale", "alarm"} <= {notice["kind"] for notice in on("alarm", events)}
    assert {"unbound", "future", "bad_time", "bad_command", "not_json"} <= plain.rejections.keys()
    assert any("predicted_for" in posterior for posterior in filter(None, on("posterior", events)))
    found = scores([plain])
    assert found["pulse", "forecasts", "20", "hr", "count"] and found["after", "variables", "ill", "count"]
    engines = cluster.engines
    assert sum((engine.rejections for engine in engines), Counter()) == plain.rejections
    assert sum(engine.router.ignored for engine in engines) == plain.router.ignored > 0
    assert cluster.dispatcher.unrouted == plain.unrouted > 0
    for model, runtime in plain.runtimes.items():
        assert sum((engine.runtimes[model].counts for engine in engines), Counter()) == +runtime.counts

"""What every family must do, alone and in an engine. A new one puts `examples.yaml` in its own folder."""

import json
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from tests.conftest import ROOT
from tracker.engine import Config, Engine
from tracker.estimators import FAMILIES
from tracker.estimators.checks import check_estimator
from tracker.networks import Network, Table

T = 1_772_442_900.0


class Example(NamedTuple):
    model: dict
    reading: Callable[[int], dict]
    """The values of the i-th reading."""
    random: bool = False
    """Whether it draws random numbers. If not, two half steps must equal a whole one."""
    cautious: bool = False
    """Whether it tempers its evidence, and so may be less sure than it could be."""


DISCRETE = {
    "variable": "ill",
    "states": ["no", "yes"],
    "inputs": {
        "x": {"gaussian": {"no": {"mean": 0, "sd": 1}, "yes": {"mean": 1, "sd": 2}}, "correlation_time": 2},
        "flag": {
            "kind": "held",
            "expires": 2.5,
            "categorical": {"no": {"0": 0.8, "1": 0.2}, "yes": {"0": 0.3, "1": 0.7}},
        },
    },
}
VITALS = {"vitals": {"x": {"mean": 0, "sd": 2, "timescale": 30}}, "inputs": {"x": {"sd": 0.5}}}
SCORED = DISCRETE | {"inputs": DISCRETE["inputs"] | {"score": {"evidence": "classifier", "expires": 4}}}
FEATURES = {
    "x": {"gaussian": DISCRETE["inputs"]["x"]["gaussian"]},
    "flag": {"bernoulli": {"no": 0.2, "yes": 0.7}, "expires": 2.5},
}
NETWORK = {
    "network": Network(
        [
            Table("ill", ("no", "yes"), (), np.array([0.7, 0.3])),
            Table("level", ("low", "high"), ("ill",), np.array([[0.9, 0.1], [0.4, 0.6]])),
            Table("flag", ("0", "1"), ("ill",), np.array([[0.8, 0.2], [0.3, 0.7]])),
        ]
    ),
    "expires": 2.5,
    "inputs": {"x": {"node": "level", "edges": [0]}, "score": {"node": "ill", "evidence": "classifier"}},
}
FLIPS = {"no": {"yes": 0.1}, "yes": {"no": 0.2}}
SLICES = {
    "period": 1.5,
    "first": {"ill": {"probs": 0.3}},
    "variables": {
        "ill": {"table": {"previous.ill=yes": 0.8, "else": 0.1}},
        "x": {"normal": {"ill=yes": {"mean": 1, "sd": 2}, "else": {"sd": 1}}},
    },
    "inputs": {"x": {}},
}
LASER = {"robot": {"map": ROOT / "scenarios/laser/map.yaml"}, "stale_after": "30min"}
ROBOT = {"robot": {"landmarks": ROOT / "scenarios/robots/landmarks.csv"}, "stale_after": "30min"}

BOUNDED = {
    "vitals": {"x": {"mean": 0, "sd": 2, "timescale": 30, "max": 1.5}},
    "inputs": {"x": {"sd": 0.5, "dof": 4, "censored": {"below": -1.5}}},
}
TANK = {
    "custom": {
        "file": ROOT / "docs/examples/tank/tank.py",
        "parameters": {"height": 2, "litres_per_metre": 500, "drain": 2, "slosh": 0.005},
    },
    "inputs": {"pump": {"kind": "control"}, "outflow": {"sd": 0.1}, "float_switch": {}},
}


def cycled(readings, i):
    return readings[i % len(readings)]


def flows(i):
    return {"pump": i % 3, "outflow": 2 + 0.1 * math.sin(i), "float_switch": 0}


def signs(i):
    return {"x": 2 * math.sin(i), "flag": i % 3 % 2 if i % 4 == 0 else None}


def scores(i):
    return signs(i) | {"score": 0.5 + 0.4 * math.cos(i) if i % 7 > 4 else None}


def sweep(i):
    ranges = [1 / math.sin(0.5 + 0.1 * beam) for beam in range(10)]
    scan = {"angle_min": 0.5, "angle_increment": 0.1, "ranges": ranges}
    return {"odom": {"x": 0.01 * (i % 3), "y": 0, "theta": 0}, "scan": scan}


def drive(i):
    return {"v": 0.01 * (i % 3), "omega": 0.01, "landmarks": [{"id": 1, "range": 2, "bearing": -0.01 * i}]}


KALMAN = {
    "components": {"x": {"type": "oscillation", "sd": 2, "period": 6, "timescale": 10}},
    "inputs": {"x": {"sd": 0.5, "gate": 4, "censored": {"above": 1.9}}},
    "volatility": {"input": "x", "memory": 20},
}
EXAMPLES = {
    "ensemble": Example(
        {
            "family": "ensemble",
            "members": {
                str(sd): {
                    "family": "kalman",
                    "components": {"x": {"type": "reverting", "sd": sd, "timescale": 30}},
                    "inputs": {"x": {"sd": 0.5}},
                }
                for sd in (1, 3)
            },
        },
        lambda i: {"x": math.sin(i)},
    ),
    "derived logit": Example(
        {
            "family": "logit",
            "variable": "ill",
            "derived": {"trend": {"slope": "x", "over": 5}, "wait": {"since": "flag"}, "top": {"max": "x"}},
            "inputs": {
                "x": {"at": [-1, 1], "adds": [0, 1]},
                **{
                    name: {"kind": "held", "at": [-2, 9], "adds": [-1, 2], "unseen": 0.3}
                    for name in ("trend", "wait", "top")
                },
            },
        },
        signs,
    ),
    "derived samples": Example(
        {"family": "bayes", **DISCRETE, "derived": {"x": {"mean": "raw", "over": 4}}},
        lambda i: {"raw": math.sin(i), "flag": signs(i)["flag"]},
    ),
    "kalman": Example({"family": "kalman", **KALMAN}, signs),
    "bayes": Example({"family": "bayes", **DISCRETE}, signs),
    "hmm": Example({"family": "hmm", "rates": {"no": {"yes": 0.1}, "yes": {"no": 0.2}}, **DISCRETE}, signs),
    "scored hmm": Example(
        {"family": "hmm", "rates": {"no": {"yes": 0.1}, "yes": {"no": 0.2}}, **SCORED}, scores
    ),
    "periodic hmm": Example(
        {"family": "hmm", "transition": FLIPS, "period": 0.5, "viterbi_lag": 3, **SCORED}, scores
    ),
    "room": Example({"family": "room"}, lambda i: {"door": i % 11 < 3, "motion": i % 2}),
    "dynamic_network": Example({"family": "dynamic_network", **SLICES}, signs),
    "naive_bayes": Example({"family": "naive_bayes", **DISCRETE, "inputs": FEATURES}, signs),
    "network": Example({"family": "network", **NETWORK}, scores),
    "sampled network": Example(
        {"family": "network", "method": "likelihood_weighting", "samples": 200, **NETWORK},
        scores,
        random=True,
    ),
    "vitals": Example({"family": "particle", "particles": 100, **VITALS}, signs, random=True),
    "bounded vitals": Example({"family": "particle", "particles": 100, **BOUNDED}, signs, random=True),
    "custom": Example({"family": "particle", "particles": 100, **TANK}, flows, random=True),
    "laser": Example({"family": "particle", "particles": 100, **LASER}, sweep, random=True, cautious=True),
    "robot": Example({"family": "particle", "particles": 100, **ROBOT}, drive),
}
for path in sorted(ROOT.glob("tracker/estimators/*/examples.yaml")):
    for name, found in YAML(typ="safe").load(path).items():
        EXAMPLES[name] = Example(
            found["model"],
            partial(cycled, found["readings"]),
            found.get("random", False),
            found.get("cautious", False),
        )
each_example = pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)


def start(example, seed=0):
    return Engine(Config.model_validate({"models": {"m": example.model}, "seed": seed}))


def run(engine, example, indices):
    """The events of readings a second apart, two of them to a stamp now and then."""
    readings = [{"ts": T + i - (i % 7 == 6), **example.reading(i)} for i in indices]
    return [event for reading in readings for event in engine.read("m", "e", reading)]


def last_belief(events):
    assert all(event.topic != "beliefs/rejected" for event in events)
    return [event.payload["beliefs"] for event in events if "beliefs" in event.payload][-1]


def test_every_family_has_an_example():
    assert {example.model["family"] for example in EXAMPLES.values()} == set(FAMILIES)


@each_example
def test_the_shipped_checks_pass(example):
    readings = [example.reading(i) for i in range(400)]
    assert "unchanged_states" in check_estimator(example.model, readings, cautious=example.cautious)


@each_example
def test_posteriors_are_ok_and_strict_json_even_after_years(example):
    engine = start(example)
    events = run(engine, example, range(40)) + engine.read("m", "e", {"ts": T + 2e8, **example.reading(0)})
    assert len(events) >= 41
    for event in events:
        assert json.loads(json.dumps(event.payload, allow_nan=False)) == json.loads(event.encode())
        assert event.payload["status"] == (
            "learning" if "learning" in event.payload.get("health", ()) else "ok"
        )
        assert event.payload["beliefs"].keys() == engine.config.models["m"].variables.keys()


@each_example
def test_a_seed_repeats_a_run(example):
    first, again, other = (run(start(example, seed), example, range(20)) for seed in (1, 1, 2))
    assert first == again
    assert (first != other) == example.random


@each_example
@pytest.mark.slow
def test_memory_stays_flat(example):
    engine, sizes = start(example), []
    for i in range(800):
        run(engine, example, [i])
        sizes.append(len(engine.runtimes["m"].dump("e")))
    assert max(sizes[600:]) <= 1.1 * max(sizes[:400])


@each_example
def test_a_restored_entity_continues_identically(example):
    engine, restored = start(example), start(example)
    run(engine, example, [i for i in range(50) if i != 37])
    restored.runtimes["m"].load("e", engine.runtimes["m"].dump("e"))
    rest = [50, 45, 37, *range(51, 70)]
    assert run(restored, example, rest) == run(engine, example, rest) != []


@each_example
@settings(max_examples=25, deadline=None, database=None)
@given(data=st.data(), settled=st.sampled_from([0, 43]), count=st.integers(1, 32))
@pytest.mark.slow
def test_any_order_and_duplication_gives_the_sorted_belief(example, data, settled, count):
    recent = list(range(settled, settled + count))
    repeats = data.draw(st.lists(st.sampled_from(recent), max_size=8))
    order = [*range(settled), *data.draw(st.permutations(recent + repeats))]
    expected = last_belief(run(start(example), example, range(settled + count)))
    assert last_belief(run(start(example), example, order)) == expected


@each_example
@settings(max_examples=15, deadline=None, database=None)
@given(data=st.data(), settled=st.sampled_from([0, 11]), count=st.integers(1, 12))
@pytest.mark.slow
def test_ids_ties_and_corrections_in_any_order_give_the_sorted_belief(example, data, settled, count):
    """Drafts have other values and another stamp. Each id's final version comes last, and may come twice."""
    stamps = st.integers(settled, settled + 5).map(lambda second: T + second)
    finals = [{"ts": data.draw(stamps), "id": i, **example.reading(i)} for i in range(count)]
    order = data.draw(
        st.permutations([*range(count), *data.draw(st.lists(st.integers(0, count - 1), max_size=8))])
    )
    shuffled, ordered, drafted = start(example), start(example), {}
    events, expected = run(shuffled, example, range(settled)), run(ordered, example, range(settled))
    for place, i in enumerate(order):
        draft = i in order[place + 1 :] and data.draw(st.booleans())
        ts = drafted.setdefault(i, data.draw(stamps))
        reading = {"ts": ts, "id": i, **example.reading(i + 20)} if draft else finals[i]
        events += shuffled.read("m", "e", reading)
    for reading in sorted(finals, key=lambda reading: reading["ts"]):
        expected += ordered.read("m", "e", {**reading, "id": None})
    assert last_belief(events) == last_belief(expected)

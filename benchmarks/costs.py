"""The processor time of costly messages, in the engine alone.

    python -m benchmarks.costs [WORD...] [--scale 0.25] [--profile]

Words choose cases by name. A case is linear if a quarter of its size takes a quarter of its time.
"""

import argparse
import cProfile
import json
import math
import os
import pstats
import random
import time
from functools import partial
from pathlib import Path

import numpy as np

from tracker.engine import Config, Engine, Message
from tracker.networks import Network, Table

T = 1_772_442_900.0
CASES = {}


def engine_of(model, **config):
    engine = Engine(Config.model_validate({"models": {"m": model}, **config}))
    engine.warm_up()
    return engine


def message(payload, at, kind="sensors"):
    return Message(f"{kind}/m/e", json.dumps(payload).encode(), at)


def burst(payloads, at):
    return [message(payload, at + n / 1000) for n, payload in enumerate(payloads)]


def hmm(size=2, shape="dense", rate=0.01, **settings):
    states = [f"s{n}" for n in range(size)]
    linked = {"dense": lambda a, b: a != b, "chain": lambda a, b: abs(a - b) == 1, "one way": int.__lt__}
    rates = {
        states[a]: {states[b]: rate * (1 + (a + 2 * b) % 3) for b in range(size) if linked[shape](a, b)}
        for a in range(size)
    }
    x = {"gaussian": {state: {"mean": n, "sd": 2} for n, state in enumerate(states)}}
    model = {"family": "hmm", "variable": "v", "states": states, "prior": dict.fromkeys(states, 1 / size)}
    moves = {"transition": rates} if "period" in settings else {"rates": rates}
    return model | moves | {"inputs": {"x": x | settings.pop("x", {})}} | settings


def crowded(scale, ids, alone):
    each = round(1000 * scale)
    readings = [
        {"ts": T + stamp, "x": random.random(), **({"id": f"{stamp}/{n}"} if ids else {})}
        for stamp in range(20)
        for n in range(each)
    ]
    return engine_of(hmm()), burst(readings if alone else [readings], T + 20)


for ids in (False, True):
    for alone in (False, True):
        name = f"1,000 to a stamp, {'alone' if alone else 'in a list'}{', with ids' * ids}"
        CASES[name] = partial(crowded, ids=ids, alone=alone)


def late(scale, order):
    count, engine = round(1800 * scale), engine_of(hmm(x={"lateness": "1d"}))
    old, live, coming = (
        [{"ts": T + part * count + n, "x": random.random()} for n in range(count)] for part in range(3)
    )
    engine.handle(message(live if order in ("in order", "between live ones") else live[-1], T + 3 * count))
    if order == "newest first":
        old.reverse()
    elif order == "shuffled":
        random.shuffle(old)
    elif order == "between live ones":
        old = [reading for pair in zip(old, coming, strict=True) for reading in pair]
    return engine, burst(old, T + 3 * count)


for order in ("in order", "newest first", "shuffled", "between live ones"):
    CASES[f"1,800 late, {order}"] = partial(late, order=order)


def many_states(scale, gap=60, size=256, **settings):
    times = T + np.cumsum([random.expovariate(1 / gap) for _ in range(round(200 * scale))])
    readings = [message({"ts": ts, "x": random.gauss(size / 2, 2)}, None) for ts in times.tolist()]
    return engine_of(hmm(size, **settings)), readings


for name, settings in {
    "64 states": {"size": 64, "rate": 0.001},
    "256 states": {},
    "256 states, a chain": {"shape": "chain"},
    "256 states, one way": {"shape": "one way"},
    "256 states, stiff, days apart": {"rate": 1000, "gap": 2e5},
    "256 states, forecasts": {"forecast": ["10min", "1d"]},
    "256 states, a period": {"rate": 0.001, "period": 1},
    "256 states, a held number": {"x": {"kind": "held"}},
    "256 states, a held number on a chain": {"x": {"kind": "held"}, "shape": "chain"},
    "64 states, decoded": {"size": 64, "viterbi_lag": 5},
}.items():
    CASES[f"200 readings, {name}"] = partial(many_states, **settings)


def slices(scale):
    bits = [f"b{n}" for n in range(8)]
    variables = {
        name: {
            "parents": [f"previous.{name}"],
            "table": {f"previous.{name}=yes": 0.9, f"previous.{name}=no": 0.1},
        }
        for name in bits
    }
    variables["seen"] = {"parents": ["b0"], "table": {"b0=yes": 0.8, "b0=no": 0.3}}
    first = {name: {"probs": 0.5} for name in bits}
    model = {"family": "dynamic_network", "period": 1, "variables": variables, "first": first}
    times = T + np.cumsum([random.expovariate(1 / 60) for _ in range(round(200 * scale))])
    readings = [message({"ts": ts, "seen": "yes"}, None) for ts in times.tolist()]
    return engine_of(model | {"inputs": {"seen": {}}}), readings


CASES["200 readings, 256 states, a dynamic network"] = slices


def ranking(scale, network=None, **settings):
    if network:
        network = Path(os.environ["TRACKER_TEST_DATA"], "networks", network)
    else:
        draw, nodes = np.random.default_rng(0), []
        for n in range(round(900 * scale)):
            parents = (f"n{draw.integers(max(0, n - 5), n)}",) if n else ()
            table = draw.dirichlet([1, 1], (2,) * len(parents))
            nodes.append(Table(f"n{n}", ("no", "yes"), parents, table))
        network = Network(nodes)
    engine = engine_of({"family": "network", "network": network, **settings})
    return engine, [message({"command": "query", "next": True}, T, "commands")]


CASES["next, 900 nodes"] = ranking
CASES["next, 900 nodes, one published"] = partial(ranking, publish=["n0"])
for file in ("andes.bif", "pathfinder.bif.gz", "link.bif.gz", "munin2.bif.gz"):
    CASES[f"next, public {file.partition('.')[0]}"] = partial(ranking, network=file)


def series(count, start=0, **fields):
    """Readings a second apart. A field is a constant, or a function of the reading's number."""
    return [
        {"ts": T + n, **{key: it(n) if callable(it) else it for key, it in fields.items()}}
        for n in range(start, start + count)
    ]


def noise(n):
    return random.random()


def long_list(scale, model, before=None, kind="sensors", step=1, **fields):
    """`before` are the fields of readings that are sent first, and not timed."""
    count, engine = round(20_000 * scale), engine_of(model)
    if before:
        engine.handle(message(series(count, **before), T + count))
    return engine, [message(series(count, **fields)[::step], T + count + 1, kind)]


LATE, ALARM = hmm(x={"lateness": "1d"}), {"alarms": {"a": {"of": "v.s1", "raise": 0.5, "dwell": 2}}}
LEVEL = {"family": "kalman", "components": {"x": {"type": "reverting", "sd": 4, "timescale": 600}}}
LEVEL |= {"inputs": {"x": {"measures": "x", "sd": 1}}, "forecast": ["1min"]}
WINDOWS = {"family": "logit", "variable": "v", "intercept": 0, "derived": {"m": {"mean": "x", "over": "1h"}}}
WINDOWS |= {"inputs": {"m": {"at": [0, 1], "adds": [0, 1]}}}
WORDS = hmm() | {
    "inputs": {"x": {"categorical": {s: {f"value {n}": 1 / 250 for n in range(250)} for s in ("s0", "s1")}}}
}
for name, case in {
    "readings": partial(long_list, model=hmm(), x=noise),
    "readings with alarms": partial(long_list, model=hmm(**ALARM), x=lambda n: 4.0 * math.sin(n / 9)),
    "readings with forecasts": partial(long_list, model=LEVEL, x=noise),
    "readings with derived windows": partial(long_list, model=WINDOWS, x=noise),
    "late readings": partial(long_list, model=LATE, before={"x": noise}, ts=lambda n: T + n + 0.5, x=noise),
    "corrections": partial(long_list, model=LATE, before={"id": str, "x": noise}, id=str, x=noise),
    "corrections that move": partial(
        long_list, model=LATE, before={"id": str, "x": noise}, ts=lambda n: T + n // 2, id=str, x=noise
    ),
    "duplicates": partial(long_list, model=LATE, before={"x": math.sin}, x=math.sin),
    "versions of one id": partial(long_list, model=hmm(), id="a", x=noise),
    "unknown words": partial(long_list, model=WORDS, x=lambda n: f"valeu {n}"),
    "labels": partial(long_list, model=hmm(), before={"x": noise}, kind="labels", v="s0"),
    "labels, newest first": partial(long_list, model=hmm(), kind="labels", step=-1, v="s0"),
    "labels that recalibrate": partial(
        long_list,
        model=hmm(calibration={"recalibrate": True}),
        before={"x": noise},
        kind="labels",
        v=lambda n: f"s{n % 2}",
    ),
}.items():
    CASES[f"a list of 20,000 {name}"] = case


def command(scale, **payload):
    count, engine = round(20_000 * scale), engine_of(LATE | {"inputs": LATE["inputs"] | {"y": HELD}})
    engine.handle(message(series(count, x=noise), T + count))
    return engine, [message(payload, T + count, "commands")]


HELD = {"kind": "held", "categorical": {"s0": {"a": 0.2, "b": 0.8}, "s1": {"a": 0.6, "b": 0.4}}}
CASES["facts behind 20,000 readings"] = partial(command, command="facts", facts={"y": "a"})
CASES["explain behind 20,000 readings"] = partial(command, command="query", explain=True)
CASES["what if behind 20,000 readings"] = partial(command, command="query", readings={"x": 1}, **{"in": "9d"})


def routed(scale, route, payload):
    engine = engine_of(hmm(), routes=[{"topic": "in", "model": "m", **route}])
    return engine, [Message("in", json.dumps(payload(round(20_000 * scale))).encode(), T + 20_000)]


SENML = {"format": "senml", "entity": "e", "time": "t", "read": {"x": "x"}}
for name, (route, payload) in {
    "entities": (
        {"each": "$", "entity": "{name}", "read": {"x": "x"}},
        lambda count: [{"name": f"e{n}", "x": 1} for n in range(count)],
    ),
    "SenML records": (SENML, lambda count: [{"n": "x", "t": T + n, "v": noise(n)} for n in range(count)]),
    "SenML records on a long base": (
        SENML,
        lambda count: [{"bt": "0" * 20 * count}, *({"n": "x", "t": T + n, "v": 1} for n in range(1, count))],
    ),
    "items that share a long value": (
        {"each": "items", "entity": "e", "read": {"x": "$.x"}},
        lambda count: {"x": [0.5] * count, "items": [{}] * count},
    ),
    "items that share a long text": (
        {"each": "items", "entity": "e", "read": {"x": "$.x"}},
        lambda count: {"x": "a" * 20 * count, "items": [{}] * count},
    ),
}.items():
    CASES[f"a route with 20,000 {name}"] = partial(routed, route=route, payload=payload)


def measure(name, scale, profile):
    random.seed(0)
    engine, messages = CASES[name](scale)
    longest, events, began = 0.0, [], time.process_time()
    if profile:
        profile.enable()
    for each in messages:
        before = time.process_time()
        events += engine.handle(each)
        longest = max(longest, time.process_time() - before)
    events += engine.flush()
    spent = time.process_time() - began
    if profile:
        profile.disable()
    posteriors = sum(event.topic.endswith("/posterior") for event in events)
    refusal = next((event.payload["reason"] for event in events if event.topic.endswith("rejected")), "")
    print(f"{name:48} {spent:7.3f} s, longest {longest:6.3f} s, {posteriors:6,} posteriors  {refusal[:90]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    profile = cProfile.Profile() if options.profile else None
    for name in CASES:
        wanted = not options.words or any(word in name for word in options.words)
        if wanted and ("public" not in name or "TRACKER_TEST_DATA" in os.environ):
            measure(name, options.scale, profile)
    if profile:
        pstats.Stats(profile).sort_stats("tottime").print_stats(12)


if __name__ == "__main__":
    main()

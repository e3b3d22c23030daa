"""The service for each family, beside the paho loop calling a library for the same model, in processor time.

Where no library has the model, the loop only echoes, which no library could make faster.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import pytest

from benchmarks.speed import loop_peers
from benchmarks.speed.measure import Row
from benchmarks.speed.traffic import CONFIG, cost, heart_rate, loop, service, workload
from tracker.engine import Engine, load_config

HR = "{mean: 85, sd: %d, timescale: 300}"
KALMAN = "{family: kalman, components: {hr: {type: reverting, %s}, inputs: {hr: {sd: 12}}}"
BY_STATE = "inputs: {hr: {gaussian: {no: {mean: 80, sd: 12}, yes: {mean: 105, sd: 15}}}}"
NODES = 20


def kalman(sd):
    return KALMAN % (HR % sd)[1:]


def write_network(folder):
    import pyagrum

    pyagrum.initRandom(1)
    pyagrum.saveBN(pyagrum.randomBN(n=NODES, ratio_arc=1.3, domain_size=3), str(folder / "network.bif"))


def findings():
    import pyagrum

    with tempfile.TemporaryDirectory() as folder:
        write_network(Path(folder))
        network = pyagrum.loadBN(f"{folder}/network.bif")
    states = {name: network.variable(name).labels() for name in sorted(network.names())[::4]}
    return lambda chance: {name: chance.choice(labels) for name, labels in states.items()}


def cases():
    """Family, its model, the peer's library, and what a reading holds."""
    yield "hmm", CONFIG.split("ward:")[1], "hmmlearn", heart_rate
    yield "kalman", kalman(14), "filterpy", heart_rate
    members = f"{{calm: {kalman(7)}, wild: {kalman(14)}}}"
    yield "ensemble", f"{{family: ensemble, members: {members}}}", "filterpy", heart_rate
    vitals = f"vitals: {{hr: {HR % 14}}}, inputs: {{hr: {{sd: 12, outliers: 0}}}}"
    yield "particle", f"{{family: particle, particles: 1000, {vitals}}}", "particles", heart_rate
    yield "network", "{family: network, network: network.bif}", "pyAgrum", findings()
    slices = (
        "first: {ill: {probs: 0.333333333333}}, inputs: {fast: {}}, variables: "
        "{ill: {table: {previous.ill=yes: 0.8, else: 0.1}}, fast: {table: {ill=yes: 0.7, else: 0.2}}}"
    )
    yield (
        "dynamic_network",
        f"{{family: dynamic_network, period: 1, {slices}}}",
        "pyAgrum",
        lambda chance: {"fast": chance.random() < 0.4},
    )
    for family in ("bayes", "naive_bayes"):
        yield family, f"{{family: {family}, variable: ill, states: [no, yes], {BY_STATE}}}", None, heart_rate
    logit = "{family: logit, variable: ill, inputs: {hr: {kind: held, at: [60, 120], adds: [-1, 1]}}}"
    yield "logit", logit, None, heart_rate
    yield "room", "{family: room}", None, lambda chance: {"motion": chance.random() < 0.4}


def require_same_beliefs(family, config, values):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tracker.yaml").write_text(config)
        write_network(folder)
        engine, peer = Engine(load_config(folder)), getattr(loop_peers, family)(folder)()
    for message in workload(3, 1, values=values):
        reading = json.loads(message.payload)
        ours = engine.handle(message)[0].payload["beliefs"]
        theirs = peer({name: value for name, value in reading.items() if name != "ts"})
    for name in theirs.keys() & ours.keys() or pytest.fail("no belief to compare"):
        key = "probs" if "probs" in theirs[name] else "mean"
        # A bootstrap filter is only so close, and pyAgrum reads its files in single precision.
        assert ours[name][key] == pytest.approx(theirs[name][key], abs=2 if family == "particle" else 1e-5)


def rows(data):
    echo = cost(loop, workload(10_000)).own
    for family, model, library, values in cases():
        config, peer = f"models:\n  ward: {model}", echo
        prepare = write_network if family == "network" else lambda folder: None
        if library:
            require_same_beliefs(family, config, values)
            peer = cost(partial(loop, peer=family, prepare=prepare), workload(4000, values=values), 1).own
        ours = cost(partial(service, config=config, prepare=prepare), workload(40_000, values=values), 1)
        name = f"The loop with {library}" if library else "paho echo"
        yield Row(f"Service, `{family}`", ours.own, name, peer, 1, "the broker's time", ours.broker)

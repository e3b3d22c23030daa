"""A two-state model whose posteriors can be worked out by hand: each `hi` multiplies the odds by 4."""

import json

from tracker.engine import Config, Engine, Message
from tracker.engine.handlers.devices import handle_availability

T = 1_772_442_900.0
TABLE = {"no": {"lo": 0.8, "hi": 0.2}, "yes": {"lo": 0.2, "hi": 0.8}}
INPUTS = {
    "s": {"categorical": TABLE},
    "lab": {"categorical": TABLE, "lateness": "6h"},
    "held": {"categorical": TABLE, "kind": "held"},
    "brief": {"categorical": TABLE, "kind": "held", "expires": 100},
    "event": {"categorical": TABLE, "kind": "event"},
    "sure": {"categorical": {"no": {"lo": 1, "hi": 0}, "yes": {"lo": 0, "hi": 1}}},
    "x": {"gaussian": {"no": {"mean": 0, "sd": 1}, "yes": {"mean": 1, "sd": 1}}},
}
RATE = 0.001
HMM = {"family": "hmm", "rates": {"no": {"yes": RATE}, "yes": {"no": RATE}}}


def make(limits=None, **settings):
    model = {"family": "bayes", "variable": "ill", "states": ["no", "yes"], "inputs": INPUTS, **settings}
    return Engine(Config.model_validate({"models": {"m": model}, "limits": limits or {}}))


def send(engine, payload, at=None, *, kind="sensors", entity="e", retain=False):
    raw = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    return engine.handle(Message(f"{kind}/m/{entity}", raw, at, retain))


def report_availability(engine, payload, at, name="e", retained=False):
    """The events of what a route makes of a device's status message."""
    runtime = engine.runtimes["m"]
    assert handle_availability(runtime, name, payload, at, retained) == []
    return runtime.lane.take()


def on(level, events):
    return [event.payload for event in events if event.topic.endswith("/" + level)]


def chance(events):
    return on("posterior", events)[-1]["beliefs"]["ill"]["probs"]["yes"]


def odds(events):
    return chance(events) / (1 - chance(events))


def cause(events):
    """That of the one rejection. A known entity also gets a notice, and a bad value still moves its time."""
    (rejection,) = on("rejected", events)
    assert rejection["cause"] == "bad_value" or not on("posterior", events)
    return rejection["cause"]

"""A model's arithmetic runs inside `arithmetic`, during which the service lets other models go on."""

from collections import defaultdict
from contextlib import contextmanager

from tests.engine.rig import T, on
from tracker.engine import Config, Engine
from tracker.engine.observers import Observers

LEVEL = {
    "family": "kalman",
    "components": {"x": {"type": "level", "mean": 0, "sd": 1, "wander": 1, "per": 60}},
    "inputs": {"x": {"sd": 1}},
    "events": {"high": {"variable": "x", "above": 1, "in": 60}},
    "alarms": {"high": {"of": "high", "raise": 0.5, "dwell": 30}},
    "explain": True,
    "next": True,
}
ARITHMETIC = ("step", "summarise", "forecast", "probability", "predict_readings")


def test_readings_refreshes_and_queries_do_all_their_arithmetic_inside(monkeypatch):
    config, entered, depths = Config(models={"m": LEVEL}), [], defaultdict(set)
    family = type(config.models["m"])

    @contextmanager
    def inside():
        entered.append(True)
        yield
        entered.pop()

    def watched(name, method):
        return lambda *arguments: depths[name].add(len(entered)) or method(*arguments)

    for name in ARITHMETIC:
        monkeypatch.setattr(family, name, watched(name, getattr(family, name)))
    engine = Engine(config, observers=Observers(arithmetic=inside()))
    events = engine.read("m", "e", [{"ts": T, "x": 3}, {"ts": T + 10, "x": 3}], T + 10) + engine.tick(T + 100)
    query = {"command": "query", "readings": {"x": 0}, "in": 60, "explain": True, "next": True}
    events += engine.command("m", "e", query, T + 110)
    assert on("alarm", events) and on("reply", events)[0]["next"]
    assert depths == {name: {1} for name in ARITHMETIC}


def test_a_long_list_of_labels_lets_others_in_though_it_needs_no_arithmetic():
    scored, stretches = [], []

    def around(function):
        def call(*arguments):
            stretches.append(len(scored))
            scored.clear()
            return function(*arguments)

        return call

    observers = Observers(pair=lambda *pair: scored.append(pair), arithmetic=around)
    engine = Engine(Config(models={"m": LEVEL}), observers=observers)
    for n in range(20):
        engine.read("m", "e", {"ts": T + n, "x": 3}, T + n)
    engine.label("m", "e", [{"ts": T + n, "x": 3} for n in range(20)], T + 20)
    assert sum([*stretches, len(scored)]) == 20 and max([*stretches, len(scored)]) == 1

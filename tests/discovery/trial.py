"""Surveys made-up traffic, and runs the routes that were found in a real engine."""

import json
import math
from datetime import UTC, datetime

from tracker.discovery.capture import Capture
from tracker.discovery.survey import survey
from tracker.engine import Config, Engine, Message

START = 1_772_442_900.0


def iso(ts, zone="Z"):
    return datetime.fromtimestamp(ts, UTC).replace(tzinfo=None).isoformat() + zone


def wave(n, level=20.0):
    return round(level + math.sin(n + level), 2)


def message(topic, payload, at=START, retain=False):
    raw = payload if isinstance(payload, str | bytes) else json.dumps(payload)
    return Message(topic, raw if isinstance(raw, bytes) else raw.encode(), at, retain)


def traffic(send, rounds=12, every=60.0):
    """`send(n, at)` gives the topics and payloads of one round."""
    times = [START + every * n for n in range(rounds)]
    return [message(topic, payload, at) for n, at in enumerate(times) for topic, payload in send(n, at)]


def _model(field):
    if field.model:
        return field.model
    own = field.settings | ({"unit": field.unit} if field.unit else {})
    if field.type == "number":
        level = {"type": "level", "mean": 0, "sd": 1e6, "wander": 1e3, "per": 1}
        return {
            "family": "kalman",
            "components": {field.name: level},
            "inputs": {field.name: {"sd": 1} | own},
        }
    table = {true: {it: 1 / len(field.states) for it in field.states} for true in field.states}
    inputs = {field.name: {"kind": "held", "categorical": table} | own}
    return {"family": "naive_bayes", "variable": "now", "states": list(field.states), "inputs": inputs}


class Trial:
    """On creation, it holds the engine to refusing nothing, and to taking just the numbers of each series."""

    def __init__(self, messages, *, run=True):
        capture = Capture()
        for each in messages:
            capture.add(each)
        self.inventory = survey(capture)
        self.left_out = "\n".join(self.inventory.left_out)
        self.models = {f"{it.name}.{own.name}": own for it in self.inventory.types for own in it.fields}
        self.fields = {name: sorted(field.series) for name, field in self.models.items()}
        if not run or not self.models:
            return
        routes = [route | {"model": name} for name, it in self.models.items() for route in it.routes]
        models = {name: _model(field) for name, field in self.models.items()}
        self.engine = Engine(
            Config.model_validate({"models": models, "routes": routes} | self.inventory.settings)
        )
        self._last = messages[-1].at
        for each in messages:
            for model, entity, payload in self.send(each):
                field = self.models[model]
                if field.type == "number" and payload["status"] != "stale" and not each.retain:
                    series = field.series[entity]
                    at = abs(series.times - payload["ts"]).argmin()
                    if not field.settings and abs(series.times[at] - payload["ts"]) < 1e-3:
                        assert abs(payload["beliefs"][field.name]["mean"] - series.values[at]) < 0.01
        for name, field in self.models.items():
            runtime = self.engine.runtime(name)
            assert sorted(runtime.entities) == sorted(field.series)
            if field.type == "number" and not any(it.retain for it in messages):
                times = {entity: it.timeline.times for entity, it in runtime.entities.items()}
                for entity, series in field.series.items():
                    assert {round(it, 2) for it in series.times} <= {round(it, 2) for it in times[entity]}
                if "repeats" not in str(field.routes) and "zigbee" not in name and not field.settings:
                    assert runtime.counts["readings"] == sum(len(it.times) for it in field.series.values())

    def send(self, each):
        """The posteriors that a message brings."""
        events = self.engine.handle(each)
        assert [it.payload for it in events if it.topic == "beliefs/rejected"] == []
        posteriors = [it.payload for it in events if it.topic.endswith("/posterior")]
        return [(it["model"], it["entity"], it) for it in posteriors]

    def readers(self, topic, payload):
        """The models and entities that a later message reaches."""
        return sorted(it[:2] for it in self.send(message(topic, payload, self._last)))

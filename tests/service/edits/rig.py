"""A state folder that is started under one config after another."""

import asyncio
from contextlib import closing

from tests.engine.rig import TABLE, T
from tests.service.rig import finish
from tracker.engine import Config, Engine
from tracker.service.checkpoint import save
from tracker.service.restore import restore
from tracker.service.storage.snapshots import SqliteStore
from tracker.service.storage.sqlite import Database

BAYES = {
    "family": "bayes",
    "variable": "ill",
    "states": ["no", "yes"],
    "inputs": {"s": {"categorical": TABLE}},
}
ALARM = {"alarms": {"call": {"of": "ill.yes", "raise": 0.7}}}


def config(model=None, **sections):
    return Config.model_validate({"models": {"m": model}, **sections})


class Folder:
    """`start` stops the last engine cleanly, or after a `crash` does not, and returns the edit's events."""

    def __init__(self, path):
        self._path, self.engine, self._database = path, None, None

    def start(self, model=None, *, discard=False, at=None, **sections):
        if self.engine:
            assert finish(save(self.engine, self._store, 0, {}))
        self.crash()
        edited, self._database = config(model, **sections), Database(self._path)
        self._store = SqliteStore(self._database, edited)
        engine = Engine(edited, self._store.history)
        self.restored = asyncio.run(restore(engine, self._store, discard=discard, at=at))
        self.engine = engine
        return self.restored.events

    def crash(self):
        if self._database:
            with closing(self._database):
                self.engine = self._database = None

    def read(self, *readings, model="m", entity="e"):
        return read(self.engine, *readings, model=model, entity=entity)


def read(engine, *readings, model="m", entity="e"):
    """Each reading is (seconds, values)."""
    return [e for ts, values in readings for e in engine.read(model, entity, {"ts": T + ts, **values})]


def belief(events):
    """The last posterior's first variable: the chance of its last state, or its mean and sd."""
    posterior = [event.payload for event in events if event.topic.endswith("/posterior")][-1]
    first = next(iter(posterior["beliefs"].values()))
    return list(first["probs"].values())[-1] if "probs" in first else (first["mean"], first["sd"])


def afresh(model, *readings):
    """The belief of an engine that had this model all along."""
    return belief(read(Engine(config(model)), *readings))


def cleared(events):
    return [event.topic for event in events if event.payload is None and event.retain]


def alarms(events):
    told = [event for event in events if event.payload and event.payload.get("kind") == "alarm"]
    return [(event.topic, event.payload["rule"], event.payload["active"]) for event in told]

"""Saves what changed in an engine to the store, and builds the engine again from it."""

import logging
from typing import Any

from tracker.base.packing import pack, unpack
from tracker.engine import Config, Engine
from tracker.engine.observers import NO_OBSERVERS, Observers
from tracker.service.storage.history import StoredHistory
from tracker.service.storage.migration import StateMigration
from tracker.service.storage.sqlite import Store, seal, unseal

log = logging.getLogger(__name__)

_DROP_OLDEST = (
    "DELETE FROM posteriors WHERE rowid IN (SELECT rowid FROM posteriors ORDER BY rowid LIMIT 20)",
    "DELETE FROM labels WHERE (model, entity, ts) IN "
    "(SELECT model, entity, ts FROM labels ORDER BY ts LIMIT 10000)",
)


class Snapshots:
    def __init__(self, config: Config, store: Store, observers: Observers = NO_OBSERVERS) -> None:
        self._store = store
        self.history_dropped = 0
        self._histories = {name: StoredHistory(store.db, name) for name in config.models}
        self.engine = Engine(config, self._histories.__getitem__, observers=observers)

    def load(self, *, discard_misfits: bool) -> None:
        """Restores the last snapshot. A model that left the config keeps its rows, for when it returns."""
        db, runtimes = self._store.db, self.engine.runtimes
        rows = db.execute("SELECT model, layout, shared FROM models")
        stored = [
            (model, unseal(layout), unseal(shared)) for model, layout, shared in rows if model in runtimes
        ]
        edits = StateMigration({model: unpack(layout) for model, layout, _ in stored}, runtimes)
        edits.require_fit(self._count, discard=discard_misfits)
        with self._store.transaction():
            for model in edits.incompatible:
                for table in ("models", "entities", "posteriors", "labels"):
                    db.execute(f"DELETE FROM {table} WHERE model = ?", (model,))
        for model, _, shared in stored:
            if model not in edits.incompatible:
                runtimes[model].load_shared(shared)
                for name, state in db.execute("SELECT entity, state FROM entities WHERE model = ?", (model,)):
                    runtimes[model].load(name, unseal(state))
                edits.renew(runtimes[model])

    def save(self, position: int, settings: dict[str, Any]) -> None:
        """One transaction holds the engine as of a journal position, and trims the journal up to there."""
        db = self._store.db
        with self._store.transaction():
            for model, runtime in self.engine.runtimes.items():
                row = (model, pack(runtime.estimator.layout()), runtime.dump_shared())
                db.execute("REPLACE INTO models VALUES (?, ?, ?)", (model, *map(seal, row[1:])))
                db.executemany(
                    "DELETE FROM entities WHERE model = ? AND entity = ?",
                    ((model, name) for name in runtime.changed if name not in runtime.entities),
                )
                db.executemany(
                    "INSERT INTO entities VALUES (?, ?, ?) "
                    "ON CONFLICT (model, entity) DO UPDATE SET state = excluded.state",
                    (
                        (model, name, seal(runtime.dump(name)))
                        for name in runtime.changed
                        if name in runtime.entities
                    ),
                )
                self._histories[model].write(runtime.estimator.config.calibration.keep)
            for name, value in {**settings, "position": position}.items():
                self._store.put(name, value)
            self._store.trim(position)
            self._keep_size()
        for model, runtime in self.engine.runtimes.items():
            runtime.changed.clear()
            self._histories[model].written()

    def _keep_size(self) -> None:
        """Drops the oldest posteriors, and then the oldest labels. Entities' states are never dropped."""
        limit, dropped = self.engine.config.limits.state_bytes, 0
        for statement in _DROP_OLDEST:
            while self._store.used_bytes() > limit and (count := self._store.db.execute(statement).rowcount):
                dropped += count
        if dropped and not self.history_dropped:
            log.warning("the store has reached limits.state_bytes, so late labels may find no posterior")
        self.history_dropped += dropped

    def _count(self, model: str) -> int:
        query = "SELECT count(*) FROM entities WHERE model = ?"
        return int(self._store.db.execute(query, (model,)).fetchone()[0])

"""Saves what changed in an engine to the store, and builds the engine again from it."""

import logging
from typing import Any

from tracker.engine import Config, Engine
from tracker.errors import TrackerError
from tracker.packing import pack, unpack
from tracker.service.store import Store, seal, unseal
from tracker.service.stored_history import StoredHistory

log = logging.getLogger(__name__)

_DROP_OLDEST = (
    "DELETE FROM posteriors WHERE rowid IN (SELECT rowid FROM posteriors ORDER BY rowid LIMIT 20)",
    "DELETE FROM labels WHERE (model, entity, ts) IN "
    "(SELECT model, entity, ts FROM labels ORDER BY ts LIMIT 10000)",
)


class Snapshots:
    def __init__(self, config: Config, store: Store) -> None:
        self._store = store
        self.history_dropped = 0
        self._histories = {name: StoredHistory(store.db, name) for name in config.models}
        self.engine = Engine(config, self._histories.__getitem__)

    def load(self, *, discard_misfits: bool) -> None:
        """Restores the last snapshot. A model that left the config keeps its rows, for when it returns."""
        db, fleets = self._store.db, self.engine.fleets
        rows = db.execute("SELECT model, layout, shared FROM models")
        stored = [
            (model, unseal(layout), unseal(shared)) for model, layout, shared in rows if model in fleets
        ]
        edits = {
            model: _changes(unpack(layout), fleets[model].estimator.layout()) for model, layout, _ in stored
        }
        misfits = {
            model: lost
            for model, changes in edits.items()
            if (
                lost := [
                    text for key, text in changes.items() if key not in fleets[model].estimator.renewable
                ]
            )
        }
        losses = [self._describe_loss(model, changes) for model, changes in misfits.items()]
        if misfits and not discard_misfits:
            raise TrackerError("\n".join([*losses, "undo the edit, or start once with --discard-state"]))
        with self._store.transaction():
            for model, loss in zip(misfits, losses, strict=True):
                log.warning("%s", loss.replace("would be", "are"))
                for table in ("models", "entities", "posteriors", "labels"):
                    db.execute(f"DELETE FROM {table} WHERE model = ?", (model,))
        for model, _, shared in stored:
            if model not in misfits:
                fleets[model].load_shared(shared)
                for name, state in db.execute("SELECT entity, state FROM entities WHERE model = ?", (model,)):
                    fleets[model].load(name, unseal(state))
                if edits[model]:
                    for name, entity in fleets[model].entities.items():
                        entity.timeline.convert_states(fleets[model].estimator.renew)
                        fleets[model].changed.add(name)

    def save(self, position: int, settings: dict[str, Any]) -> None:
        """One transaction holds the engine as of a journal position, and trims the journal up to there."""
        db = self._store.db
        with self._store.transaction():
            for model, fleet in self.engine.fleets.items():
                row = (model, pack(fleet.estimator.layout()), fleet.dump_shared())
                db.execute("REPLACE INTO models VALUES (?, ?, ?)", (model, *map(seal, row[1:])))
                db.executemany(
                    "DELETE FROM entities WHERE model = ? AND entity = ?",
                    ((model, name) for name in fleet.changed if name not in fleet.entities),
                )
                db.executemany(
                    "INSERT INTO entities VALUES (?, ?, ?) "
                    "ON CONFLICT (model, entity) DO UPDATE SET state = excluded.state",
                    (
                        (model, name, seal(fleet.dump(name)))
                        for name in fleet.changed
                        if name in fleet.entities
                    ),
                )
                self._histories[model].write(fleet.estimator.config.calibration.keep)
            for name, value in {**settings, "position": position}.items():
                self._store.put(name, value)
            self._store.trim(position)
            self._keep_size()
        for model, fleet in self.engine.fleets.items():
            fleet.changed.clear()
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

    def _describe_loss(self, model: str, changes: list[str]) -> str:
        (count,) = self._store.db.execute(
            "SELECT count(*) FROM entities WHERE model = ?", (model,)
        ).fetchone()
        return (
            f"model {model!r} no longer fits its stored state ({'; '.join(changes)}), so the beliefs of "
            f"{count:,} entities, their history and the model's scores would be lost"
        )


def _changes(stored: dict[str, str], present: dict[str, str]) -> dict[str, str]:
    return {
        key: f"{key} was {value!r} and is {'now ' + repr(present[key]) if key in present else 'gone'}"
        for key, value in stored.items()
        if present.get(key) != value
    }

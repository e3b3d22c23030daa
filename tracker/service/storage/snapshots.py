"""The state store of a single machine: the last checkpoint, in the state folder's tables."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection, Mapping
from functools import partial

from tracker.base.packing import pack, unpack
from tracker.engine import Config
from tracker.engine.runtime import ModelRuntime
from tracker.service.checkpoint import Checkpoint
from tracker.service.configs import ConfigRecord
from tracker.service.storage.backlog import journal_bytes
from tracker.service.storage.history import StoredHistory
from tracker.service.storage.sqlite import FORMAT, Database, checked, with_checksum
from tracker.service.threads import locked

log = logging.getLogger(__name__)

_PAGE = 500
_DROP_OLDEST = (
    "DELETE FROM posteriors WHERE rowid IN (SELECT rowid FROM posteriors ORDER BY rowid LIMIT 20)",
    "DELETE FROM labels WHERE (model, entity, ts) IN "
    "(SELECT model, entity, ts FROM labels ORDER BY ts LIMIT 10000)",
)


class SqliteStore:
    """A `StateStore`. One transaction writes a checkpoint and trims the journal up to it."""

    def __init__(self, database: Database, config: Config) -> None:
        self._database, self._db = database, database.db
        self.history_dropped = 0
        self.open(config)

    def open(self, config: Config) -> None:
        self._limit = config.limits.state_bytes
        self._histories = {name: StoredHistory(self._db, name) for name in config.models}
        self._moves: Mapping[str, str | None] = {}
        self._layouts: Mapping[str, dict[str, str]] = {}

    def history(self, model: str) -> StoredHistory:
        return self._histories[model]

    async def read(self) -> Checkpoint:
        get, rows = self._database.get, self._db.execute("SELECT model, layout, shared FROM models")
        models = {model: (unpack(checked(layout)), checked(shared)) for model, layout, shared in rows}
        cursor = {key: get(key, []) for key in ("outbox", "deliveries", "deliveries_until", "complete_until")}
        config = ConfigRecord(*get("config", ()))
        return Checkpoint(get("position", 0), cursor, models, get("unfinished", b""), config)

    def amend(self, moves: Mapping[str, str | None], layouts: Mapping[str, dict[str, str]]) -> None:
        self._moves, self._layouts = moves, layouts
        self._find_histories(moves)

    async def entities(self, models: Collection[str]) -> AsyncIterator[list[tuple[str, str, bytes]]]:
        for model in sorted(models):
            rows = self._db.execute("SELECT entity, state FROM entities WHERE model = ?", (model,))
            while page := rows.fetchmany(_PAGE):
                yield [(model, name, checked(state)) for name, state in page]
                await asyncio.sleep(0)

    async def write(self, checkpoint: Checkpoint, runtimes: Mapping[str, ModelRuntime]) -> bool:
        async with locked():
            if written := self._database.attempt("snapshot", partial(self._write, checkpoint, runtimes)):
                for model in runtimes:
                    self._histories[model].written()
                self._moves, self._layouts = {}, {}
            self._find_histories(self._moves)
        return written

    def _find_histories(self, moves: Mapping[str, str | None]) -> None:
        """Tells each which rows are its own while these moves are still to be made."""
        former = {new: old for old, new in moves.items()}
        for model, history in self._histories.items():
            history.model = former.get(model, "" if model in moves else model)

    def _write_amendments(self) -> None:
        dropped = [(old,) for old, new in self._moves.items() if new is None]
        renamed = [(new, old) for old, new in self._moves.items() if new]
        for table in ("models", "entities", "posteriors", "labels"):
            self._db.executemany(f"DELETE FROM {table} WHERE model = ?", dropped)
            self._db.executemany(f"UPDATE {table} SET model = ? WHERE model = ?", renamed)
        layouts = [(with_checksum(pack(layout)), model) for model, layout in self._layouts.items()]
        self._db.executemany("UPDATE models SET layout = ? WHERE model = ?", layouts)
        self._find_histories({})

    def _write(self, checkpoint: Checkpoint, runtimes: Mapping[str, ModelRuntime]) -> None:
        db = self._db
        with self._database.transaction():
            db.execute(f"PRAGMA user_version = {FORMAT}")
            self._write_amendments()
            for model, (layout, shared) in checkpoint.models.items():
                runtime, row = runtimes[model], (model, with_checksum(pack(layout)), with_checksum(shared))
                db.execute("REPLACE INTO models VALUES (?, ?, ?)", row)
                db.executemany(
                    "DELETE FROM entities WHERE model = ? AND entity = ?",
                    ((model, name) for name in runtime.changed if name not in runtime.entities),
                )
                db.executemany(
                    "INSERT INTO entities VALUES (?, ?, ?) "
                    "ON CONFLICT (model, entity) DO UPDATE SET state = excluded.state",
                    (
                        (model, name, with_checksum(runtime.dump(name)))
                        for name in runtime.changed
                        if name in runtime.entities
                    ),
                )
                self._histories[model].write(runtime.estimator.config.calibration.keep)
            for name, value in {**checkpoint.cursor, "position": checkpoint.position}.items():
                self._database.put(name, value)
            self._database.put("unfinished", checkpoint.unfinished)
            self._database.put("config", checkpoint.config)
            db.execute("DELETE FROM journal WHERE position <= ?", (checkpoint.position,))
            self._keep_size()

    def _keep_size(self) -> None:
        """Drops the oldest posteriors, and then the oldest labels. Entities' states are never dropped."""
        if self._database.used_bytes() <= self._limit:
            return
        # A backlog has a limit of its own, and must not cost history.
        dropped, limit = 0, self._limit + journal_bytes(self._database)
        for statement in _DROP_OLDEST:
            while self._database.used_bytes() > limit and (count := self._db.execute(statement).rowcount):
                dropped += count
        if dropped and not self.history_dropped:
            log.warning("the store has reached limits.state_bytes, so late labels may find no posterior")
        self.history_dropped += dropped

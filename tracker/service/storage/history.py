"""A model's history, with all but the part since the last snapshot on disk."""

import math
import sqlite3
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing
from itertools import takewhile

from tracker.base.packing import pack, unpacker
from tracker.calibration.history import History, Run, unpack_issued
from tracker.service.storage.sqlite import checked, with_checksum

_unpack_run = unpacker(Run).decode

CACHED_BYTES = 8 * 2**20
"""Of the runs that are kept unpacked until the next snapshot, since labels come in any order."""
_OF_ENTITY = "model = ?1 AND entity = ?2"


class StoredHistory(History):
    """Writes only inside a snapshot, so replaying the journal finds the history as the live run did.

    An entity's runs on disk do not overlap, so one of them answers for any time.
    """

    def __init__(self, db: sqlite3.Connection, model: str) -> None:
        super().__init__()
        self._db = db
        self.model = model
        """What its rows are stored under."""
        self._forgotten: set[str] = set()
        self._cached: dict[int, Run] = {}
        self._cached_bytes = 0
        self._ends: dict[str, float] = {}
        """No posterior of an entity on disk is later than this. It saves looking."""

    def latest(self, entity: str, ts: float) -> tuple[float, bytes] | None:
        recent = super().latest(entity, ts)
        if entity in self._forgotten or (recent and recent[0] >= self._end(entity)):
            return recent
        row = self._db.execute(
            f"SELECT rowid FROM posteriors WHERE {_OF_ENTITY} AND first <= ?3 "
            "ORDER BY first DESC, rowid DESC LIMIT 1",
            (self.model, entity, ts),
        ).fetchone()
        stored = self._run(row[0]).latest(ts) if row else None
        return stored if stored and (not recent or stored[0] > recent[0]) else recent

    def label(self, entity: str, ts: float) -> bytes | None:
        if (recent := super().label(entity, ts)) or entity in self._forgotten:
            return recent
        query = f"SELECT label FROM labels WHERE {_OF_ENTITY} AND ts = ?3"
        row = self._db.execute(query, (self.model, entity, ts)).fetchone()
        return checked(row[0]) if row else None

    def forget(self, entity: str) -> None:
        super().forget(entity)
        self._forgotten.add(entity)

    def everything(self) -> Iterator[tuple[str, Run, dict[float, bytes]]]:
        """Each entity's posteriors and labels on disk."""
        run_query = f"SELECT rowid FROM posteriors WHERE {_OF_ENTITY} ORDER BY rowid"
        entities = (
            "SELECT entity FROM posteriors WHERE model = ?1 UNION SELECT entity FROM labels WHERE model = ?1"
        )
        for (entity,) in self._db.execute(entities, (self.model,)).fetchall():
            beliefs: dict[float, bytes] = {}
            for (row,) in self._db.execute(run_query, (self.model, entity)).fetchall():
                beliefs.update(zip(self._run(row).times, self._run(row).beliefs, strict=True))
            times = sorted(beliefs)
            labels = self._db.execute(
                f"SELECT ts, label FROM labels WHERE {_OF_ENTITY}", (self.model, entity)
            )
            yield entity, Run(times, [beliefs[ts] for ts in times]), {ts: checked(it) for ts, it in labels}

    def write(self, keep: float) -> None:
        """Adds the recent part to the open transaction, and deletes what is `keep` seconds older."""
        model, many = self.model, self._db.executemany
        for table in ("posteriors", "labels"):
            many(f"DELETE FROM {table} WHERE {_OF_ENTITY}", ((model, entity) for entity in self._forgotten))
        for entity in self._forgotten:
            self._ends.pop(entity, None)
        runs = {entity: self._absorb(entity, run) for entity, run in self.runs.items()}
        many(
            "INSERT INTO posteriors VALUES (?, ?, ?, ?, ?)",
            (
                (model, entity, run.times[0], run.times[-1], zlib.compress(pack(run), 1))
                for entity, run in runs.items()
            ),
        )
        many(
            "REPLACE INTO labels VALUES (?, ?, ?, ?)",
            (
                (model, entity, ts, with_checksum(label))
                for entity, labels in self.labels.items()
                for ts, label in labels.items()
            ),
        )
        horizons = [
            (model, entity, unpack_issued(run.times[-1], run.beliefs[-1]).clock - keep)
            for entity, run in self.runs.items()
        ]
        # The run that starts last before the horizon still answers for the time after it.
        many(
            f"DELETE FROM posteriors WHERE {_OF_ENTITY} AND last < ?3 AND first < "
            f"(SELECT max(first) FROM posteriors WHERE {_OF_ENTITY} AND first <= ?3)",
            horizons,
        )
        many(f"DELETE FROM labels WHERE {_OF_ENTITY} AND ts < ?3", horizons)

    def written(self) -> None:
        """The transaction was committed."""
        self.runs, self.labels, self._forgotten = {}, {}, set()
        self._uncache()

    def _end(self, entity: str) -> float:
        if entity not in self._ends:
            query = f"SELECT last FROM posteriors WHERE {_OF_ENTITY} ORDER BY first DESC, rowid DESC LIMIT 1"
            row = self._db.execute(query, (self.model, entity)).fetchone()
            self._ends[entity] = row[0] if row else -math.inf
        return self._ends[entity]

    def _absorb(self, entity: str, run: Run) -> Run:
        """A new run, with what it overlaps on disk moved into it: predictions that a late reading follows."""
        first, last, end = run.times[0], run.times[-1], self._end(entity)
        self._ends[entity] = max(end, last)
        if end <= first:
            return run
        query = (
            f"SELECT rowid, last FROM posteriors WHERE {_OF_ENTITY} AND first <= ?3 "
            "ORDER BY first DESC, rowid DESC"
        )
        with closing(self._db.execute(query, (self.model, entity, last))) as newest_first:
            rows = [row for row, _ in takewhile(lambda found: found[1] > first, newest_first)]
        merged = dict(zip(run.times, run.beliefs, strict=True))
        for row in rows:
            old = self._run(row)
            cut = bisect_left(old.times, first)
            merged = dict(zip(old.times[cut:], old.beliefs[cut:], strict=True)) | merged
            if cut:
                head = zlib.compress(pack(Run(old.times[:cut], old.beliefs[:cut])), 1)
                update = "UPDATE posteriors SET last = ?, run = ? WHERE rowid = ?"
                self._db.execute(update, (old.times[cut - 1], head, row))
            else:
                self._db.execute("DELETE FROM posteriors WHERE rowid = ?", (row,))
        self._uncache()
        times = sorted(merged)
        return Run(times, [merged[ts] for ts in times])

    def _run(self, row: int) -> Run:
        if row not in self._cached:
            (packed,) = self._db.execute("SELECT run FROM posteriors WHERE rowid = ?", (row,)).fetchone()
            if self._cached_bytes > CACHED_BYTES:
                self._uncache()
            self._cached[row] = _unpack_run(data := zlib.decompress(packed))
            self._cached_bytes += len(data)
        return self._cached[row]

    def _uncache(self) -> None:
        self._cached, self._cached_bytes = {}, 0

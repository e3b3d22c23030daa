"""The journal's batches, and the part of them that the engine has still to take."""

import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple

import msgspec

from tracker.base.packing import pack, unpacker
from tracker.engine import Message
from tracker.service.configs import ConfigRecord
from tracker.service.storage.sqlite import Database, checked, with_checksum

IN_MEMORY = 2**20
"""Stored bytes of the batches that are kept at hand. Later ones are read from the disk in their turn."""


class Batch(msgspec.Struct, array_like=True, gc=False):
    """One commit to the journal."""

    messages: list[Message] = []
    deliveries: list[int] = []
    """The marks by which the broker's redeliveries of these messages are known."""
    tick: float | None = None
    new_session: bool = False
    published: int = 0
    """The broker had acknowledged all events up to this position when the batch was written."""
    config: ConfigRecord | None = None


class Row(NamedTuple):
    """A batch, with its place and its stored size."""

    position: int
    batch: Batch
    size: int


_unpack_batch = unpacker(Batch).decode


def append(database: Database, position: int, batch: Batch) -> int:
    """Returns the stored size, once the batch is on the disk."""
    stored = with_checksum(pack(batch))
    database.db.execute("REPLACE INTO journal VALUES (?, ?)", (position, stored))
    return len(stored)


def rows_after(database: Database, position: int) -> Iterator[Row]:
    """Streams the journal."""
    query = "SELECT position, batch FROM journal WHERE position > ? ORDER BY position"
    with database.explaining(), closing(database.db.execute(query, (position,))) as rows:
        for at, stored in rows:
            yield Row(at, _unpack_batch(checked(stored)), len(stored))


def journal_bytes(database: Database) -> int:
    """The stored size of all batches."""
    return int(database.db.execute("SELECT total(length(batch)) FROM journal").fetchone()[0])


class Backlog:
    """A queue of the journal's batches. Its head is always in memory, and the whole always on the disk."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.end = 0
        """The position of the newest batch."""
        self.size = 0
        """Stored bytes."""
        self._head: deque[Row] = deque()
        self._head_size = 0

    def __bool__(self) -> bool:
        return bool(self._head)

    @property
    def since(self) -> float | None:
        """When its oldest message arrived."""
        return next((row.batch.messages[0].at for row in self._head if row.batch.messages), None)

    @property
    def first(self) -> Batch | None:
        return self._head[0].batch if self._head else None

    def open(self, position: int) -> None:
        """Takes on what follows a checkpoint."""
        (last,) = self._database.db.execute("SELECT max(position) FROM journal").fetchone()
        self.end, self.size = last or position, journal_bytes(self._database)
        self._load(position)

    def exceeds(self, limit: int) -> bool:
        """Whatever the limit, it leaves as much of the disk free as it takes.

        Only a checkpoint makes room in the journal, and a checkpoint needs room itself.
        """
        if self.size > IN_MEMORY:
            with suppress(OSError):
                limit = min(limit, shutil.disk_usage(self._database.path.parent).free)
        return self.size >= limit

    def append(self, batch: Batch) -> None:
        size = append(self._database, self.end + 1, batch)
        self.end += 1
        if self._head_size == self.size < IN_MEMORY:
            self._keep(Row(self.end, batch, size))
        self.size += size

    def pop(self) -> Row:
        row = self._head.popleft()
        self._head_size -= row.size
        self.size -= row.size
        if not self._head and row.position < self.end:
            self._load(row.position)
        return row

    def _load(self, position: int) -> None:
        for row in rows_after(self._database, position):
            self._keep(row)
            if self._head_size >= IN_MEMORY:
                break

    def _keep(self, row: Row) -> None:
        self._head.append(row)
        self._head_size += row.size

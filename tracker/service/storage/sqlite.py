"""The state folder: one SQLite file that holds the journal and the last snapshot."""

import secrets
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from tracker.base.packing import pack, unpack, unpacker
from tracker.engine import Message
from tracker.errors import TrackerError

FORMAT = 1
FILE_NAME = "state.sqlite3"
_APPLICATION_ID = int.from_bytes(b"BLFT")
_CHECKED_WHOLE = 2**30
"""Checking every page of a larger file would hold up the start."""

_OPENING = f"""
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA journal_size_limit = {64 * 2**20};
"""
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE settings (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE journal (position INTEGER PRIMARY KEY, batch BLOB NOT NULL);
CREATE TABLE models (model TEXT PRIMARY KEY, layout BLOB NOT NULL, shared BLOB NOT NULL);
CREATE TABLE entities (model TEXT, entity TEXT, state BLOB NOT NULL, PRIMARY KEY (model, entity));
CREATE TABLE posteriors (model TEXT, entity TEXT, first REAL, last REAL, run BLOB NOT NULL);
CREATE INDEX posteriors_by_time ON posteriors (model, entity, first);
CREATE TABLE labels (
    model TEXT, entity TEXT, ts REAL, label BLOB NOT NULL, PRIMARY KEY (model, entity, ts)
) WITHOUT ROWID;
COMMIT;
"""


class Batch(msgspec.Struct, array_like=True, gc=False):
    """One commit to the journal."""

    messages: list[Message] = []
    deliveries: list[int] = []
    """The marks by which the broker's redeliveries of these messages are known."""
    tick: float | None = None
    new_session: bool = False
    published: int = 0
    """The broker had acknowledged all events up to this position when the batch was written."""


_unpack_batch = unpacker(Batch).decode


class Store:
    """Holds the file's lock while open. The lock dies with the process."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if new := not self.path.exists():
                self.path.touch(mode=0o600, exist_ok=False)
        except OSError as error:
            raise TrackerError(f"cannot use {folder} as the state folder: {error.strerror}") from None
        with self.explaining():
            if not new:
                self._inspect()
            self.db = sqlite3.connect(self.path, timeout=0.5, isolation_level=None, check_same_thread=False)
            try:
                self.db.executescript(_OPENING + (_SCHEMA if new else "BEGIN EXCLUSIVE; COMMIT;"))
            except BaseException:
                self.db.close()
                if new:
                    self.path.unlink()
                raise

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns a failure to read the file into a message for the user."""
        try:
            yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise TrackerError(f"another tracker is using the state folder {self.path.parent}") from None
            raise TrackerError(f"cannot use {self.path}: {error}") from None
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            raise TrackerError(
                f"{self.path} is damaged ({error}) and was left as it is; "
                "restore it from a backup, or start afresh with another --state folder"
            ) from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.db.execute("BEGIN")
        try:
            yield
            self.db.execute("COMMIT")
        finally:
            if self.db.in_transaction:
                self.db.execute("ROLLBACK")

    def get(self, name: str, default: Any = None) -> Any:
        row = self.db.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
        return unpack(unseal(row[0])) if row else default

    def put(self, name: str, value: Any) -> None:
        self.db.execute("REPLACE INTO settings VALUES (?, ?)", (name, seal(pack(value))))

    def client_id(self) -> str:
        """The same for the life of the folder, since the broker keeps the session under it."""
        with self.explaining():
            if self.get("client_id") is None:
                self.put("client_id", "tracker" + secrets.token_hex(8))
            return str(self.get("client_id"))

    def append(self, position: int, batch: Batch) -> None:
        """Returns once the batch is on the disk."""
        self.db.execute("REPLACE INTO journal VALUES (?, ?)", (position, seal(pack(batch))))

    def journal(self) -> list[tuple[int, Batch]]:
        rows = self.db.execute("SELECT position, batch FROM journal ORDER BY position")
        return [(position, _unpack_batch(unseal(batch))) for position, batch in rows]

    def trim(self, position: int) -> None:
        self.db.execute("DELETE FROM journal WHERE position <= ?", (position,))

    def used_bytes(self) -> int:
        query = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        return int(self.db.execute(query).fetchone()[0])

    def _inspect(self) -> None:
        """Reads only, so that a file which is refused stays exactly as it was."""
        with closing(sqlite3.connect(f"{self.path.resolve().as_uri()}?mode=ro", timeout=0.5, uri=True)) as db:
            owner, version = db.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
            if owner != _APPLICATION_ID:
                raise sqlite3.DatabaseError("it is empty, or not a tracker's store")
            if version > FORMAT:
                raise TrackerError(
                    f"{self.path} has format {version}, which needs a newer release of the tracker"
                )
            if self.path.stat().st_size <= _CHECKED_WHOLE:
                (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
                if verdict != "ok":
                    raise sqlite3.DatabaseError(verdict.splitlines()[-1])


def seal(data: bytes) -> bytes:
    """SQLite keeps no checksums, and a flipped bit in a state would pass for a belief."""
    return zlib.crc32(data).to_bytes(4) + data


def unseal(sealed: bytes) -> bytes:
    data = sealed[4:]
    if not isinstance(data, bytes) or zlib.crc32(data).to_bytes(4) != sealed[:4]:
        raise sqlite3.DatabaseError("a record fails its checksum")
    return data

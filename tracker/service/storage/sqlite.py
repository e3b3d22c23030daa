"""The state folder: one SQLite file that holds the journal and the last snapshot."""

import logging
import secrets
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from tracker.base.packing import pack, unpack
from tracker.errors import TrackerError

log = logging.getLogger(__name__)

FORMAT = 2
"""An earlier format is read as it is. The first checkpoint raises it, which shuts earlier releases out."""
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


class Database:
    """Holds the file's lock while open. The lock dies with the process.

    While a lane may be reading its history, use it only under `threads.locked`. A connection has one
    error code for all threads, so a read at the same moment can make a failed write pass for a commit.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self._failures: dict[str, str] = {}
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

    @property
    def problem(self) -> str | None:
        """Why the file cannot be written, if it cannot."""
        return next(iter(self._failures.values()), None)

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
        return unpack(checked(row[0])) if row else default

    def put(self, name: str, value: Any) -> None:
        self.db.execute("REPLACE INTO settings VALUES (?, ?)", (name, with_checksum(pack(value))))

    def client_id(self) -> str:
        """The same for the life of the folder, since the broker keeps the session under it."""
        with self.explaining():
            if self.get("client_id") is None:
                self.put("client_id", "tracker" + secrets.token_hex(8))
            return str(self.get("client_id"))

    def attempt(self, part: str, change: Callable[[], None]) -> bool:
        """A failure, such as a full disk, is a `problem` until that part can be written again."""
        try:
            change()
        except sqlite3.Error as error:
            if part not in self._failures:
                log.error("cannot write the %s to %s: %s", part, self.path, error)
            self._failures[part] = str(error)
            return False
        if self._failures.pop(part, None):
            log.info("the %s can be written again", part)
        if part == "snapshot":
            self._failures.pop("settings", None)
        return True

    def file_bytes(self) -> int:
        size = 0
        for file in (self.path, self.path.with_name(f"{FILE_NAME}-wal")):
            with suppress(OSError):
                size += file.stat().st_size
        return size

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


def with_checksum(data: bytes) -> bytes:
    """SQLite keeps no checksums, and a flipped bit in a state would pass for a belief."""
    return zlib.crc32(data).to_bytes(4) + data


def checked(stored: bytes) -> bytes:
    """What `with_checksum` was given, unless it has been damaged since."""
    data = stored[4:]
    if not isinstance(data, bytes) or zlib.crc32(data).to_bytes(4) != stored[:4]:
        raise sqlite3.DatabaseError("a record fails its checksum")
    return data

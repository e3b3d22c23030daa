"""Keeps a node from starting a cluster afresh beside a state folder whose entities it would leave behind."""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path

from tracker.base.packing import unpack
from tracker.errors import TrackerError
from tracker.service.cluster.jetstream import JetStream
from tracker.service.cluster.roster import FORMAT, read_roster
from tracker.service.storage.sqlite import FILE_NAME, checked

log = logging.getLogger(__name__)


async def require_moved(nats: JetStream, folder: Path) -> None:
    """Raises if the cluster is new. One that has begun without the folder can only be warned."""
    if not _holds_entities(folder):
        return
    roster, _ = await read_roster(nats)
    if roster is None:
        raise TrackerError(
            f"{nats} is new, and would start without the entities in {folder}; stop any service that uses "
            "that folder and run `tracker move` first, or to leave them behind give another --state"
        )
    # A move of format 1 left no sign in the folder.
    if roster.format == FORMAT and not (roster.moving or roster.slots or roster.divided):
        log.warning(
            "%s began without the entities in %s; to keep them, run `tracker move` with a new --cluster-name",
            nats,
            folder,
        )


def _holds_entities(folder: Path) -> bool:
    """A move takes the folder's client id. This only reads, since several nodes may look at once."""
    query = (
        "SELECT value FROM settings WHERE name = 'client_id' "
        "AND (EXISTS (SELECT * FROM entities) OR EXISTS (SELECT * FROM journal))"
    )
    try:
        uri = f"{(folder / FILE_NAME).resolve().as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, timeout=0.5, uri=True)) as db:
            row = db.execute(query).fetchone()
            return row is not None and unpack(checked(row[0])) is not None
    except sqlite3.Error as error:
        return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY

"""A state folder's `BundleStore`."""

import sqlite3

from tracker.errors import TrackerError
from tracker.service.configs import KEPT
from tracker.service.storage.sqlite import Database
from tracker.service.threads import locked


class SqliteBundles:
    """Each is a row of the settings."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, fingerprint: str) -> bytes | None:
        async with locked():
            bundle: bytes | None = self._database.get(f"bundle {fingerprint}")
        return bundle

    async def put(self, fingerprint: str, bundle: bytes) -> None:
        database = self._database
        async with locked():
            if (stored := database.get("bundles", []))[-1:] == [fingerprint]:
                return
            order = [*(each for each in stored if each != fingerprint), fingerprint]
            try:
                with database.transaction():
                    database.put(f"bundle {fingerprint}", bundle)
                    database.put("bundles", order[-KEPT:])
                    for outdated in order[:-KEPT]:
                        database.db.execute("DELETE FROM settings WHERE name = ?", (f"bundle {outdated}",))
            except sqlite3.Error as error:
                raise TrackerError(f"cannot write the config to {database.path}: {error}") from None

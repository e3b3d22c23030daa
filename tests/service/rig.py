"""An engine on a state folder, with no broker."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from tracker.engine import Engine
from tracker.service.checkpoint import save
from tracker.service.restore import restore
from tracker.service.storage.snapshots import SqliteStore
from tracker.service.storage.sqlite import Database


def finish(coroutine):
    """Runs one that waits for nothing, whether or not a loop is running."""
    try:
        while True:
            coroutine.send(None)
    except StopIteration as end:
        return end.value


class Stored:
    """Starts from the database's last checkpoint."""

    def __init__(self, config, database):
        self.database, self.store = database, SqliteStore(database, config)
        self.engine = Engine(config, self.store.history)
        # Edits are applied on a thread, which needs a loop; and the test may be running one already.
        with database.explaining(), ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, restore(self.engine, self.store)).result()

    def save(self):
        assert finish(save(self.engine, self.store, 0, {}))


@contextmanager
def stored(config, folder):
    with closing(Database(folder)) as database:
        yield Stored(config, database)

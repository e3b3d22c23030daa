"""The SQLite files of ROS 2 bags."""

import os
import shutil
import sqlite3
import struct
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tracker.engine.ingest.bags.formats import Channel, Record


class SqliteStorage:
    """A `.db3` file, which stays open until `stack` closes. It is never written to."""

    remedy = "sqlite3's `.recover` mends such a file"

    def __init__(self, path: Path, stack: ExitStack) -> None:
        with path.open("rb") as file:
            page, pages = struct.unpack(">16xH10xI", file.read(32))
        page, size = page if page > 1 else 1 << 16, path.stat().st_size
        # A recorder that was killed leaves its last messages in a write-ahead log.
        logged = path.with_name(f"{path.name}-wal").exists()
        self._cut = size < page * pages and not logged
        if self._cut and size % page:
            # SQLite would fill the rest of the last page with zeros, which can pass for a message's numbers.
            path = shutil.copyfile(path, Path(stack.enter_context(TemporaryDirectory())) / "bag")
            os.truncate(path, size - size % page)
        address = f"{path.absolute().as_uri()}?{'mode=ro' if logged else 'immutable=1'}"
        self._query = query = stack.enter_context(closing(sqlite3.connect(address, uri=True))).execute
        query("PRAGMA writable_schema = ON")  # Otherwise it refuses the whole of a file that is cut short.
        tables = {name for (name,) in query("SELECT name FROM sqlite_master WHERE type = 'table'")}
        if not tables >= {"topics", "messages"}:
            raise ValueError("this database has no tables `topics` and `messages`")
        defined: dict[str, str] = {}
        if "message_definitions" in tables:
            defined = dict(query("SELECT topic_type, encoded_message_definition FROM message_definitions"))
        self._channels = {
            key: Channel(topic, name, encoding, defined.get(name, ""))
            for key, topic, name, encoding in query("SELECT id, name, type, serialization_format FROM topics")
        }
        try:
            used = {key for (key,) in query("SELECT DISTINCT topic_id FROM messages")}
        except sqlite3.DatabaseError:
            used, self._cut = set(self._channels), True
        self.channels = [channel for key, channel in self._channels.items() if key in used]

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        keys = [key for key, channel in self._channels.items() if channel.topic in topics]
        chosen = f"topic_id IN ({', '.join('?' * len(keys))})"
        order = "id" if self._cut else "timestamp, id"  # The index of times may be what was lost.
        rows = f"SELECT timestamp, topic_id, data FROM messages WHERE {chosen} ORDER BY {order}"
        for time, key, data in self._query(rows, keys):
            yield time, self._channels[key], data
        if self._cut:
            raise EOFError("its last pages are missing")

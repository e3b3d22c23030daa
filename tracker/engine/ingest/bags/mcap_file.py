"""MCAP files (mcap.dev), by their index if they have one, and otherwise from front to back."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import BinaryIO

from mcap import records as stored
from mcap.reader import NonSeekingReader, SeekingReader

from tracker.engine.ingest.bags.formats import MAX_CHUNK, Channel, Record


class McapStorage:
    """An `.mcap` file."""

    remedy = "`mcap recover` mends such a file"

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._index = SeekingReader(file, validate_crcs=True, record_size_limit=MAX_CHUNK)
        self._channels: dict[int, Channel] = {}
        summary = None
        # Where a file is cut short, its last bytes are taken for a footer and can raise anything.
        with suppress(Exception):
            summary = self._index.get_summary()
        self._indexed = bool(summary and summary.chunk_indexes and summary.channels)
        if summary and self._indexed:
            self._indexed = all(it.schema_id in (0, *summary.schemas) for it in summary.channels.values())
        if summary and self._indexed:
            if any(chunk.uncompressed_size > MAX_CHUNK for chunk in summary.chunk_indexes):
                raise ValueError(f"a chunk unpacks to more than the limit of {MAX_CHUNK:,} bytes")
            counts = summary.statistics.channel_message_counts if summary.statistics else {}
            for channel in summary.channels.values():
                if counts.get(channel.id, not counts):
                    self._describe(summary.schemas.get(channel.schema_id), channel)
        else:
            with suppress(Exception):  # `records` meets the same damage, after what comes before it.
                for schema, channel, _ in self._scan(None):
                    self._describe(schema, channel)
        self.channels = list(self._channels.values())

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        for schema, channel, message in (self._index.iter_messages if self._indexed else self._scan)(topics):
            yield message.log_time, self._describe(schema, channel), message.data

    def _scan(
        self, topics: Collection[str] | None
    ) -> Iterator[tuple[stored.Schema | None, stored.Channel, stored.Message]]:
        self._file.seek(0)
        reader = NonSeekingReader(self._file, validate_crcs=True, record_size_limit=MAX_CHUNK)
        # To sort them, the library would hold the whole file in memory.
        return reader.iter_messages(topics, log_time_order=False)

    def _describe(self, schema: stored.Schema | None, channel: stored.Channel) -> Channel:
        if channel.id not in self._channels:
            name, definition = (schema.name, schema.data.decode(errors="replace")) if schema else ("", "")
            self._channels[channel.id] = Channel(channel.topic, name, channel.message_encoding, definition)
        return self._channels[channel.id]

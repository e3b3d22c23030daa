"""ROS 1's bag format 2.0 (wiki.ros.org/Bags/Format/2.0), read chunk by chunk.

The library's reader holds an index of every message in memory, and refuses a bag whose recorder was killed.
This one needs only the records that follow each chunk, and so does neither.
"""

import bz2
import heapq
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from io import BytesIO
from typing import BinaryIO

import numpy as np
from lz4.frame import LZ4FrameDecompressor
from rosbags.rosbag1.reader import Header, ReaderError, RecordType, read_bytes, read_uint32

from tracker.engine.ingest.bags.formats import MAX_CHUNK, Channel, Record

_UNPACKERS = {"bz2": bz2.BZ2Decompressor, "lz4": LZ4FrameDecompressor}
_BLOCK = 1 << 20


@dataclass(slots=True)
class _Chunk:
    position: int
    size: int
    compression: str
    start: int = 1 << 64
    """The time of its earliest message, in nanoseconds."""
    connections: set[int] = field(default_factory=set)


class Ros1Storage:
    """A `.bag` file."""

    remedy = "`rosbag reindex` mends such a bag"

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._damage: Exception | None = None
        self._connections: dict[int, Channel] = {}
        if file.readline(20) != b"#ROSBAG V2.0\n":
            raise ValueError("only version 2.0 of the format is read; `rosbag fix` converts older ones")
        self._chunks = self._find_chunks()
        for chunk in self._chunks:
            # A connection is also declared beside its first message, and the last chunk may have no index.
            unsure = self._damage and chunk is self._chunks[-1]
            if unsure or not chunk.connections or not chunk.connections <= self._connections.keys():
                for time, connection, _ in self._messages(chunk):
                    chunk.start = min(chunk.start, time)
                    chunk.connections.add(connection)
        used = {connection for chunk in self._chunks for connection in chunk.connections}
        self.channels = [channel for key, channel in self._connections.items() if key in used]

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        wanted = {key: channel for key, channel in self._connections.items() if channel.topic in topics}
        chunks = [chunk for chunk in self._chunks if not chunk.connections.isdisjoint(wanted)]
        chunks.sort(key=lambda chunk: chunk.start)
        # Chunks may overlap in time, so a message waits until no unread chunk can have an earlier one.
        waiting: list[tuple[int, int, int, Channel, bytes]] = []
        for number, chunk in enumerate(chunks, 1):
            for place, (time, connection, data) in enumerate(self._messages(chunk)):
                if connection in wanted:
                    heapq.heappush(waiting, (time, chunk.position, place, wanted[connection], data))
            while waiting and (number == len(chunks) or waiting[0][0] < chunks[number].start):
                time, _, _, channel, data = heapq.heappop(waiting)
                yield time, channel, data
        if self._damage:
            raise self._damage

    def _find_chunks(self) -> list[_Chunk]:
        file, chunks = self._file, list[_Chunk]()
        end = os.fstat(file.fileno()).st_size
        first = Header.read(file, RecordType.BAGHEADER)
        if first.get("encryptor"):
            raise ValueError("it is encrypted; `rosbag decrypt` makes it readable")
        if not 0 < first.get_uint64("index_pos") <= end:
            self._damage = EOFError("it has no index")
        file.seek(read_uint32(file), os.SEEK_CUR)
        try:
            while file.tell() < end:
                header, size = Header.read(file), read_uint32(file)
                kind, position = header.get_uint8("op"), file.tell()
                if kind == RecordType.CHUNK:
                    # The size is filled in only when the chunk is closed.
                    size = size if size or not self._damage else end - position
                    chunks.append(_Chunk(position, size, header.get_string("compression")))
                elif kind == RecordType.IDXDATA and chunks and size:
                    size = 12 * header.get_uint32("count")  # The earliest recorders overstated it.
                    seconds, nanoseconds, _ = np.frombuffer(read_bytes(file, size), "<u4").reshape(-1, 3).T
                    earliest = int((seconds.astype(np.int64) * 10**9 + nanoseconds).min())
                    chunks[-1].start = min(chunks[-1].start, earliest)
                    chunks[-1].connections.add(header.get_uint32("conn"))
                elif kind == RecordType.CONNECTION:
                    self._declare(header, read_bytes(file, size))
                if file.seek(position + size) > end:
                    raise EOFError("it ends within a record")
        except (ReaderError, EOFError, ValueError) as error:
            self._damage = self._damage or error
        return chunks

    def _declare(self, header: Header, data: bytes) -> None:
        about = Header.read(BytesIO(len(data).to_bytes(4, "little") + data))
        definition = about.get("message_definition", b"").decode(errors="replace")
        channel = Channel(header.get_string("topic"), about.get_string("type"), "ros1", definition)
        self._connections[header.get_uint32("conn")] = channel

    def _messages(self, chunk: _Chunk) -> Iterator[tuple[int, int, bytes]]:
        """The time, connection and data of each, as far as the chunk is sound."""
        try:
            content = BytesIO(whole := self._unpack(chunk))
            while content.tell() < len(whole):
                header = Header.read(content)
                kind, data = header.get_uint8("op"), read_bytes(content, read_uint32(content))
                if kind == RecordType.MSGDATA:
                    yield header.get_time("time"), header.get_uint32("conn"), data
                elif kind == RecordType.CONNECTION:
                    self._declare(header, data)
        except (ReaderError, ValueError, OSError, RuntimeError) as error:
            self._damage = self._damage or error

    def _unpack(self, chunk: _Chunk) -> bytes:
        if chunk.compression not in ("none", *_UNPACKERS):
            raise ValueError(f"the compression {chunk.compression!r} is unknown")
        self._file.seek(chunk.position)
        packed = self._file.read(min(chunk.size, MAX_CHUNK))
        if chunk.compression == "none":
            return packed
        unpacker, blocks = _UNPACKERS[chunk.compression](), list[bytes]()
        while not unpacker.eof and (block := unpacker.decompress(packed, _BLOCK)):
            packed = b""
            blocks.append(block)
            if len(blocks) * _BLOCK > MAX_CHUNK:
                raise ValueError(f"a chunk unpacks to more than the limit of {MAX_CHUNK:,} bytes")
        return b"".join(blocks)

"""The state store of a partition: its checkpoints, in the state stream.

1. Archive old history, and write the entities that changed, in pieces. A crash leaves only garbage.
2. Write the head: the log position, what belongs to no entity, and the list of all pieces in use.
3. Point the partition's key at the head, by compare-and-swap. A new holder writes that key before it reads
   anything, so from then on its predecessor fails here.
4. While work goes on, trim the log up to the position, and the state stream up to the oldest piece in use.

Once half of what is stored is outdated, the oldest pieces' entities are written again, so that those can go.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from tracker.base.packing import pack, unpacker
from tracker.engine import Config
from tracker.engine.runtime import ModelRuntime
from tracker.errors import TrackerError
from tracker.service.checkpoint import Checkpoint
from tracker.service.cluster.history import ArchivedHistory
from tracker.service.cluster.jetstream import Blob, JetStream
from tracker.service.cluster.log import Producer
from tracker.service.cluster.roster import Replaced
from tracker.service.configs import NO_RECORD, ConfigRecord

PIECE_BYTES = 400_000
LEAST_COST = 2**14
"""What a piece counts as at the least, so that many small ones are merged too."""
SLACK = 2**18
FETCHED_TOGETHER = 8

_Key = tuple[str, str]
"""A model and an entity."""
_Stored = tuple[bytes | None, bytes | None]
"""An entity's state and its history. Neither, if it was removed."""


class _Manifest(msgspec.Struct):
    epoch: int
    head: Blob | None = None


class _Head(msgspec.Struct):
    position: int = 0
    sources: dict[str, Producer] = {}
    models: dict[str, tuple[dict[str, str], bytes]] = {}
    """Each one's layout and shared state."""
    pieces: list[Blob] = []
    """The oldest first."""
    unfinished: bytes = b""
    config: ConfigRecord = NO_RECORD


@dataclass(eq=False)
class _Piece:
    blob: Blob
    size: int
    current: dict[_Key, int] = field(default_factory=dict)
    """The entries that no later piece has, with their sizes."""
    used: int = 0


_unpack_manifest, _unpack_head = unpacker(_Manifest).decode, unpacker(_Head).decode
_unpack_piece = unpacker(list[tuple[_Key, _Stored]]).decode


class JetStreamStore:
    """One holder's `StateStore` for a partition. It raises `Replaced` once a successor has read it."""

    def __init__(self, nats: JetStream, models: Iterable[str], index: int, epoch: int) -> None:
        self._nats, self._index, self._epoch = nats, index, epoch
        self._key, self._subject = f"partition.{index}", f"state.{index}"
        self.head = _Head()
        self.written = self.last_bytes = 0
        """Bytes in all, and of the last checkpoint."""
        self._saved = asyncio.Event()
        self._revision = 0
        self._in_use: list[Blob] = []
        self._garbage: list[int] = []
        self._reset(models)

    def open(self, config: Config) -> None:
        self._reset(config.models)

    def _reset(self, models: Iterable[str]) -> None:
        self._histories = {name: ArchivedHistory(self._nats) for name in models}
        self._pieces: deque[_Piece] = deque()
        self._homes: dict[_Key, _Piece] = {}
        self._dormant: dict[_Key, _Stored] = {}
        """A model that left the config keeps its entries, for when it returns."""
        self._moves: Mapping[str, str | None] = {}
        self._vacated: list[_Key] = []
        """The entries that were moved or dropped, and that the next checkpoint must overwrite."""

    @property
    def stored_bytes(self) -> int:
        return sum(piece.size for piece in self._pieces)

    def history(self, model: str) -> ArchivedHistory:
        return self._histories[model]

    async def claim(self, *, afresh: bool = False) -> Blob | None:
        """Fences off every earlier holder, and returns the last checkpoint's head."""
        while True:
            packed, revision = await self._nats.get(self._key)
            manifest = _unpack_manifest(packed) if packed else _Manifest(0)
            if manifest.epoch > self._epoch:
                raise Replaced
            head = None if afresh else manifest.head
            if latest := await self._nats.swap(self._key, pack(_Manifest(self._epoch, head)), revision):
                self._revision = latest
                return head

    async def read(self) -> Checkpoint:
        if blob := await self.claim():
            self.head = _unpack_head(await self._fetch(blob))
            self._in_use = [*self.head.pieces, blob]
        head = self.head
        return Checkpoint(head.position, head.sources, head.models, head.unfinished, head.config)

    def amend(self, moves: Mapping[str, str | None], layouts: Mapping[str, dict[str, str]]) -> None:
        self._moves = moves
        self.head.models = {
            model: (layouts.get(model, layout), shared)
            for model, (layout, shared) in self.head.models.items()
            if model not in moves
        }

    async def entities(self, models: Collection[str]) -> AsyncIterator[list[tuple[str, str, bytes]]]:
        seen: set[_Key] = set()
        newest_first = self.head.pieces[::-1]
        for start in range(0, len(newest_first), FETCHED_TOGETHER):
            blobs = newest_first[start : start + FETCHED_TOGETHER]
            for blob, data in zip(blobs, await asyncio.gather(*map(self._fetch, blobs)), strict=True):
                self._pieces.appendleft(piece := _Piece(blob, len(data)))
                entries = {key: entry for key, entry in _unpack_piece(data) if key not in seen}
                seen.update(entries)
                for key, entry in entries.items():
                    self._settle(key, entry, piece)
                    self._place(key, entry)
                yield [(*key, state) for key, (state, _) in entries.items() if state and key[0] in models]
                await asyncio.sleep(0)

    def _place(self, key: _Key, entry: _Stored) -> None:
        """Loads an entry's history into the model that now has it, or else keeps the entry aside."""
        model, name = key
        if model not in self._histories:
            self._dormant[key] = (None, None) if model in self._moves else entry
        if model in self._moves:
            self._vacated.append(key)
        if (heir := self._moves.get(model, model)) in self._histories and heir and entry[1]:
            self._histories[heir].load(name, entry[1])
            if heir != model:
                self._histories[heir].touched.add(name)

    async def write(self, checkpoint: Checkpoint, runtimes: Mapping[str, ModelRuntime]) -> bool:
        before, keys, self._vacated = self.written, self._vacated, []
        for model, runtime in runtimes.items():
            names = runtime.changed | (history := self._histories[model]).touched
            history.touched.clear()
            await history.archive(names)
            keys += [(model, name) for name in names]
        keys = list(dict.fromkeys(keys))
        busy, copies = self._histories.keys() - runtimes.keys(), dict[_Key, _Stored]()
        for piece in self._make_room(keys):
            keys += piece.current
            if wanted := {key for key in piece.current if key[0] in busy}:
                copies |= {
                    key: it for key, it in _unpack_piece(await self._fetch(piece.blob)) if key in wanted
                }
        await self._write((key, copies.get(key) or self._dump(key, runtimes)) for key in keys)
        models, pieces = self.head.models | checkpoint.models, [piece.blob for piece in self._pieces]
        head = _Head(
            checkpoint.position, checkpoint.cursor, models, pieces, checkpoint.unfinished, checkpoint.config
        )
        blob = await self._put(pack(head))
        latest = await self._nats.swap(self._key, pack(_Manifest(self._epoch, blob)), self._revision)
        if latest is None:
            raise Replaced
        kept = set(head.pieces)
        outdated = [each for each in self._in_use if each not in kept]
        self._garbage += [place for each in outdated for place in each.chunks]
        self.head, self._revision, self._in_use = head, latest, [*head.pieces, blob]
        self.last_bytes = self.written - before
        self._saved.set()
        return True

    async def keep_collecting(self, read: deque[int]) -> None:
        """Calls `collect` for what the last holder left, and after each checkpoint, until cancelled."""
        while True:
            self._saved.clear()
            await self.collect(read)
            await self._saved.wait()

    async def collect(self, read: deque[int]) -> None:
        """Deletes what the last checkpoint makes needless. `read` has places in the log, and loses those."""
        position, passed = self.head.position, []
        while read and read[0] <= position:
            passed.append(read.popleft())
        garbage, self._garbage, in_use = self._garbage, [], self._in_use
        await self._nats.trim(f"log.{self._index}", position + 1, passed)
        if in_use:
            await self._nats.trim(self._subject, in_use[0].chunks[0], garbage)

    def _make_room(self, changed: list[_Key]) -> list[_Piece]:
        """Gives up the oldest pieces while too much is outdated. Their entries must be written again."""
        pieces, given_up = self._pieces, []
        used = sum(piece.used for piece in pieces)
        for key in changed:
            if piece := self._homes.pop(key, None):
                piece.used -= piece.current.pop(key)
        least = min(max(LEAST_COST, used // 256), PIECE_BYTES)
        waste = sum(max(piece.size, least) - piece.used for piece in pieces)
        while pieces and (waste > used + SLACK or not pieces[0].current):
            oldest = pieces.popleft()
            waste -= max(oldest.size, least) - oldest.used
            given_up.append(oldest)
        return given_up

    async def _write(self, dumps: Iterable[tuple[_Key, _Stored]]) -> None:
        entries: list[tuple[_Key, _Stored]] = []
        size = 0
        for key, entry in dumps:
            entries.append((key, entry))
            if (size := size + _size(key, entry)) >= PIECE_BYTES:
                await self._add_piece(entries)
                entries, size = [], 0
        if entries:
            await self._add_piece(entries)

    async def _add_piece(self, entries: list[tuple[_Key, _Stored]]) -> None:
        data = pack(entries)
        self._pieces.append(piece := _Piece(await self._put(data), len(data)))
        for key, entry in entries:
            self._settle(key, entry, piece)

    def _settle(self, key: _Key, entry: _Stored, piece: _Piece) -> None:
        if any(entry):
            self._homes[key] = piece
            piece.current[key] = size = _size(key, entry)
            piece.used += size

    def _dump(self, key: _Key, runtimes: Mapping[str, ModelRuntime]) -> _Stored:
        model, name = key
        if (runtime := runtimes.get(model)) is None:
            return self._dormant[key]
        return runtime.dump(name) if name in runtime.entities else None, self._histories[model].dump(name)

    async def _put(self, data: bytes) -> Blob:
        self.written += len(data)
        return await self._nats.put_blob(self._subject, data)

    async def _fetch(self, blob: Blob) -> bytes:
        if (data := await self._nats.get_blob("state", blob)) is not None:
            return data
        # A successor may have collected it.
        if (await self._nats.get(self._key))[1] > self._revision:
            raise Replaced
        raise TrackerError(
            f"the checkpoint of partition {self._index} in {self._nats} is damaged, and was left as it is; "
            "restore the streams from a backup, or start afresh with another --cluster-name"
        )


def _size(key: _Key, entry: _Stored) -> int:
    return sum(len(part or "") + 4 for part in (*key, *entry))

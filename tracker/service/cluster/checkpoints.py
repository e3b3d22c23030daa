"""Saves what changed in a partition's engine to the state stream, and builds the engine again from it.

1. Seal old history, and write the entities that changed, in pieces. A crash leaves only garbage.
2. Write the head: the log position, what belongs to no entity, and the list of all pieces in use.
3. Point the partition's key at the head, by compare-and-swap. A new holder writes that key before it reads
   anything, so from then on its predecessor fails here.
4. While work goes on, trim the log up to the position, and the state stream up to the oldest piece in use.

Once half of what is stored is outdated, the oldest pieces' entities are written again, so that those can go.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from tracker.base.packing import pack, unpacker
from tracker.engine import Config, Engine
from tracker.engine.observers import NO_OBSERVERS, Observers
from tracker.engine.partition.dispatcher import Partition
from tracker.errors import TrackerError
from tracker.service.cluster.history import SealedHistory
from tracker.service.cluster.jetstream import Blob, JetStream
from tracker.service.cluster.log import Producer
from tracker.service.cluster.roster import Replaced
from tracker.service.storage.migration import StateMigration

PIECE_BYTES = 400_000
LEAST_COST = 2**14
"""What a piece counts as at the least, so that many small ones are merged too."""
SLACK = 2**18
FETCHED_TOGETHER = 8

Key = tuple[str, str]
"""A model and an entity."""
Entry = tuple[bytes | None, bytes | None]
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


@dataclass(eq=False)
class _Piece:
    blob: Blob
    size: int
    current: dict[Key, int] = field(default_factory=dict)
    """The entries that no later piece has, with their sizes."""
    used: int = 0


_unpack_manifest, _unpack_head = unpacker(_Manifest).decode, unpacker(_Head).decode
_unpack_piece = unpacker(list[tuple[Key, Entry]]).decode


class Checkpoints:
    def __init__(
        self,
        nats: JetStream,
        config: Config,
        share: Partition,
        epoch: int,
        observers: Observers = NO_OBSERVERS,
    ) -> None:
        self._nats, self._index, self._epoch = nats, share.index, epoch
        self._key, self._subject = f"partition.{share.index}", f"state.{share.index}"
        self.histories = {name: SealedHistory(nats) for name in config.models}
        self.engine = Engine(config, self.histories.__getitem__, share, observers)
        self.head = _Head()
        self.written = 0
        """Bytes, in all."""
        self._revision = 0
        self._in_use: list[Blob] = []
        self._garbage: list[int] = []
        self._pieces: deque[_Piece] = deque()
        self._homes: dict[Key, _Piece] = {}
        self._dormant: dict[Key, Entry] = {}
        """A model that left the config keeps its entries, for when it returns."""

    @property
    def stored_bytes(self) -> int:
        return sum(piece.size for piece in self._pieces)

    @property
    def outdated(self) -> bool:
        """Whether a model is not stored as the config now has it."""
        stored, runtimes = self.head.models, self.engine.runtimes
        return any(
            name not in stored or stored[name][0] != runtimes[name].estimator.layout() for name in runtimes
        )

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

    async def load(self, *, discard_misfits: bool) -> None:
        if (blob := await self.claim()) is None:
            return
        self.head = head = _unpack_head(await self._fetch(blob))
        self._in_use, runtimes = [*head.pieces, blob], self.engine.runtimes
        edits = StateMigration({model: layout for model, (layout, _) in head.models.items()}, runtimes)
        for model in head.models.keys() & runtimes.keys():
            load = (
                runtimes[model].load_numbering if model in edits.incompatible else runtimes[model].load_shared
            )
            load(head.models[model][1])
        seen: set[Key] = set()
        lost: Counter[str] = Counter()
        newest_first = head.pieces[::-1]
        for start in range(0, len(newest_first), FETCHED_TOGETHER):
            blobs = newest_first[start : start + FETCHED_TOGETHER]
            for blob, data in zip(blobs, await asyncio.gather(*map(self._fetch, blobs)), strict=True):
                self._pieces.appendleft(piece := _Piece(blob, len(data)))
                for key, entry in _unpack_piece(data):
                    if key not in seen:
                        seen.add(key)
                        self._settle(key, entry, piece)
                        if key[0] in edits.incompatible:
                            self.histories[key[0]].touched.add(key[1])
                            lost[key[0]] += entry[0] is not None
                        else:
                            self._restore(key, entry)
                await asyncio.sleep(0)
        edits.require_fit(
            lost.__getitem__, discard=discard_misfits, where=f" in partition {self._index} alone"
        )
        for runtime in runtimes.values():
            edits.renew(runtime)

    async def save(self, position: int, sources: dict[str, Producer]) -> None:
        """The engine must stand still meanwhile, with all of its events and forwards delivered."""
        models, keys = dict(self.head.models), list[Key]()
        for model, runtime in self.engine.runtimes.items():
            history = self.histories[model]
            names = runtime.changed | history.touched
            runtime.changed.clear()
            history.touched.clear()
            await history.seal(names)
            keys += [(model, name) for name in names]
            models[model] = runtime.estimator.layout(), runtime.dump_shared()
        await self._write(self._make_room(keys))
        head = _Head(position, sources, models, [piece.blob for piece in self._pieces])
        blob = await self._put(pack(head))
        latest = await self._nats.swap(self._key, pack(_Manifest(self._epoch, blob)), self._revision)
        if latest is None:
            raise Replaced
        kept = set(head.pieces)
        outdated = [each for each in self._in_use if each not in kept]
        self._garbage += [place for each in outdated for place in each.chunks]
        self.head, self._revision, self._in_use = head, latest, [*head.pieces, blob]

    async def collect(self, read: deque[int]) -> None:
        """Deletes what the last checkpoint makes needless. `read` has places in the log, and loses those."""
        position, passed = self.head.position, []
        while read and read[0] <= position:
            passed.append(read.popleft())
        garbage, self._garbage, in_use = self._garbage, [], self._in_use
        await self._nats.trim(f"log.{self._index}", position + 1, passed)
        if in_use:
            await self._nats.trim(self._subject, in_use[0].chunks[0], garbage)

    def _make_room(self, changed: list[Key]) -> list[Key]:
        """Gives up the oldest pieces while too much is outdated, and returns all that must be written."""
        pieces, keys = self._pieces, list(changed)
        used = sum(piece.used for piece in pieces)
        for key in changed:
            if piece := self._homes.pop(key, None):
                piece.used -= piece.current.pop(key)
        least = min(max(LEAST_COST, used // 256), PIECE_BYTES)
        waste = sum(max(piece.size, least) - piece.used for piece in pieces)
        while pieces and (waste > used + SLACK or not pieces[0].current):
            oldest = pieces.popleft()
            waste -= max(oldest.size, least) - oldest.used
            keys += oldest.current
        return keys

    async def _write(self, keys: Iterable[Key]) -> None:
        entries: list[tuple[Key, Entry]] = []
        size = 0
        for key in keys:
            entries.append((key, entry := self._dump(key)))
            if (size := size + _size(key, entry)) >= PIECE_BYTES:
                await self._add_piece(entries)
                entries, size = [], 0
        if entries:
            await self._add_piece(entries)

    async def _add_piece(self, entries: list[tuple[Key, Entry]]) -> None:
        data = pack(entries)
        self._pieces.append(piece := _Piece(await self._put(data), len(data)))
        for key, entry in entries:
            self._settle(key, entry, piece)

    def _settle(self, key: Key, entry: Entry, piece: _Piece) -> None:
        if any(entry):
            self._homes[key] = piece
            piece.current[key] = size = _size(key, entry)
            piece.used += size

    def _dump(self, key: Key) -> Entry:
        model, name = key
        if (runtime := self.engine.runtimes.get(model)) is None:
            return self._dormant[key]
        return runtime.dump(name) if name in runtime.entities else None, self.histories[model].dump(name)

    def _restore(self, key: Key, entry: Entry) -> None:
        (model, name), (state, history) = key, entry
        if model not in self.histories:
            self._dormant[key] = entry
            return
        if state:
            self.engine.runtimes[model].load(name, state)
        if history:
            self.histories[model].load(name, history)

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


def _size(key: Key, entry: Entry) -> int:
    return sum(len(part or "") + 4 for part in (*key, *entry))

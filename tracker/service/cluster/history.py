"""A model's history in a partition. Taking the partition over loads only each entity's newest posteriors.

Older ones are archived as pages in the history stream, which a label fetches if it needs to. Pointers to
pages are archived in their turn, so an entity's record stays small however long its history is. An answer
does not depend on what has been archived, so a replay gives the same ones.
"""

import math
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby

import msgspec

from tracker.base.packing import pack, unpacker
from tracker.calibration.history import History, Run
from tracker.service.cluster.jetstream import Blob, JetStream
from tracker.service.threads import wait_for

ARCHIVE_AT = 40
"""Posteriors and labels."""
KEPT = 8
"""Posteriors that stay behind, since most labels are for a recent time."""
LONGEST_PAGE = 512
FAN_OUT = 16
VOLUME_BYTES = 2**17
"""Pages of many entities are stored together, up to about this size before compression."""
CACHED_VOLUMES = 16

Span = tuple[float, float]


class Pointer(msgspec.Struct, array_like=True, gc=False):
    """Where a page is, and the times that it covers."""

    posteriors: Span
    labels: Span
    level: int
    volume: Blob
    place: int


class HistoryPage(msgspec.Struct, array_like=True, gc=False):
    """Part of one entity's history, or pointers to such parts."""

    run: Run = msgspec.field(default_factory=Run)
    labels: dict[float, bytes] = {}
    older: list[Pointer] = []
    """In order of archiving."""


_unpack_page, _unpack_volume = unpacker(HistoryPage).decode, unpacker(list[msgspec.Raw]).decode


class ArchivedHistory(History):
    """`latest` and `label` may need the stream, and then call `threads.wait_for`."""

    def __init__(self, nats: JetStream) -> None:
        super().__init__()
        self._nats = nats
        self._older: dict[str, list[Pointer]] = {}
        self._volumes: dict[Blob, list[msgspec.Raw]] = {}
        self.touched: set[str] = set()
        """The entities whose history changed without a posterior, for the checkpoint to clear."""

    def latest(self, entity: str, ts: float) -> tuple[float, bytes] | None:
        return self._latest(self._older.get(entity, []), ts, super().latest(entity, ts))

    def label(self, entity: str, ts: float) -> bytes | None:
        return super().label(entity, ts) or self._label(self._older.get(entity, []), ts)

    def put_label(self, entity: str, ts: float, label: bytes) -> None:
        super().put_label(entity, ts, label)
        self.touched.add(entity)

    def forget(self, entity: str) -> None:
        super().forget(entity)
        self._older.pop(entity, None)
        self.touched.add(entity)

    def dump(self, entity: str) -> bytes | None:
        run, labels, older = self.runs.get(entity), self.labels.get(entity), self._older.get(entity)
        return pack(HistoryPage(run or Run(), labels or {}, older or [])) if run or labels or older else None

    def load(self, entity: str, packed: bytes) -> None:
        page = _unpack_page(packed)
        if page.run.times:
            self.runs[entity] = page.run
        if page.labels:
            self.labels[entity] = page.labels
        if page.older:
            self._older[entity] = page.older

    async def archive(self, entities: Iterable[str]) -> None:
        """Moves to the stream what these have too much of."""
        due = [entity for entity in entities if self._length(entity) >= ARCHIVE_AT]
        await self._store((entity, 0, page) for entity in due for page in self._cut(entity))
        while due := [entity for entity in due if self._crowded(entity)]:
            await self._store(self._fold(entity) for entity in due)

    def _length(self, entity: str) -> int:
        return len(self.runs[entity].times if entity in self.runs else ()) + len(self.labels.get(entity, ()))

    def _cut(self, entity: str) -> Iterator[HistoryPage]:
        run, labels = self.runs.get(entity) or Run(), sorted(self.labels.pop(entity, {}).items())
        times, beliefs = run.times[:-KEPT], run.beliefs[:-KEPT]
        del run.times[:-KEPT], run.beliefs[:-KEPT]
        for start in range(0, max(len(times), len(labels)), LONGEST_PAGE):
            part = slice(start, start + LONGEST_PAGE)
            yield HistoryPage(Run(times[part], beliefs[part]), dict(labels[part]))

    def _crowded(self, entity: str) -> bool:
        """Levels descend along an entity's pointers, so only the last level can have grown."""
        older = self._older[entity]
        return len(older) >= FAN_OUT and older[-FAN_OUT].level == older[-1].level

    def _fold(self, entity: str) -> tuple[str, int, HistoryPage]:
        *_, (level, last) = (
            (key, list(run)) for key, run in groupby(self._older[entity], lambda it: it.level)
        )
        del self._older[entity][-len(last) :]
        return entity, level + 1, HistoryPage(older=last)

    async def _store(self, pages: Iterable[tuple[str, int, HistoryPage]]) -> None:
        gathered: list[tuple[str, int, HistoryPage]] = []
        packed: list[msgspec.Raw] = []

        async def write() -> None:
            volume = await self._nats.put_blob("history.pages", zlib.compress(pack(packed), 1))
            for place, (entity, level, page) in enumerate(gathered):
                posteriors = _span([page.run.times, *(each.posteriors for each in page.older)])
                labels = _span([page.labels, *(each.labels for each in page.older)])
                self._older.setdefault(entity, []).append(Pointer(posteriors, labels, level, volume, place))
            gathered.clear()
            packed.clear()

        size = 0
        for entry in pages:
            gathered.append(entry)
            packed.append(msgspec.Raw(pack(entry[2])))
            if (size := size + len(packed[-1])) >= VOLUME_BYTES:
                await write()
                size = 0
        if gathered:
            await write()

    def _latest(
        self, pointers: list[Pointer], ts: float, best: tuple[float, bytes] | None
    ) -> tuple[float, bytes] | None:
        for pointer in reversed(pointers):
            first, last = pointer.posteriors
            if first <= ts and (best is None or min(last, ts) > best[0]):
                page = self._page(pointer)
                if (found := page.run.latest(ts)) and (best is None or found[0] > best[0]):
                    best = found
                best = self._latest(page.older, ts, best)
        return best

    def _label(self, pointers: list[Pointer], ts: float) -> bytes | None:
        for pointer in reversed(pointers):
            if pointer.labels[0] <= ts <= pointer.labels[1]:
                page = self._page(pointer)
                if found := page.labels.get(ts) or self._label(page.older, ts):
                    return found
        return None

    def _page(self, pointer: Pointer) -> HistoryPage:
        while (pages := self._volumes.get(pointer.volume)) is None:
            wait_for(partial(self._fetch, pointer.volume))
        return _unpack_page(pages[pointer.place]) if pages else HistoryPage()

    async def _fetch(self, volume: Blob) -> None:
        """One that has expired is empty."""
        data = await self._nats.get_blob("history", volume)
        self._volumes[volume] = _unpack_volume(zlib.decompress(data)) if data else []
        if len(self._volumes) > CACHED_VOLUMES:
            del self._volumes[next(iter(self._volumes))]


def _span(groups: list[Iterable[float]]) -> Span:
    times = [ts for group in groups for ts in group if math.isfinite(ts)]
    return min(times, default=math.inf), max(times, default=-math.inf)

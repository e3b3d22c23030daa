"""Keeps the intake slots level while they work off an outage.

The broker deals messages to the slots in turn, so each slot's backlog spans the whole outage. A slot that
raced through its own would make all the others' readings too late. So slots that have all been away go in
step, by their counts of messages, until one reaches its end. A slot that was away alone just hurries.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from tracker.base.packing import pack, unpack
from tracker.engine import Message
from tracker.service.cluster.jetstream import JetStream

AWAY = 15.0
"""Seconds away that make an outage, and that a slot is waited for. Far below the lateness floor."""
CALM = 1.0
"""Seconds without a sign of backlog after which a slot is up to date."""
LARGE_BATCH = 500
RETELL = 0.25


class Progress:
    """What this node has heard from every slot."""

    def __init__(self, nats: JetStream, slots: int) -> None:
        self._nats = nats
        self.counts = [0] * slots
        self.heard_at = [-math.inf] * slots
        self.live_at = -math.inf
        """When a slot last said that it is up to date."""
        self.news = asyncio.Event()

    async def listen(self) -> None:
        await self._nats.listen("progress", self._hear)

    async def tell(self, slot: int, count: int | None) -> None:
        await self._nats.tell("progress", pack((slot, count)))

    def _hear(self, data: bytes) -> None:
        slot, count = unpack(data)
        self.counts[slot], self.heard_at[slot] = count or 0, time.monotonic()
        if count is None:
            self.live_at = self.heard_at[slot]
        self.news.set()
        self.news.clear()


class Pace:
    """One slot's. `window` is how many newer readings an entity may have had before one is too late."""

    def __init__(self, progress: Progress, slot: int, window: int) -> None:
        self._progress, self._slot = progress, slot
        self._repeats = max(1, window // (2 * len(progress.counts)))
        self._count: int | None = None
        """Messages since the outage, or None when up to date."""
        self._active_at = self._told_at = self._began_at = self._pressed_at = -math.inf

    @property
    def in_step(self) -> bool:
        return self._count is not None

    def hold(self) -> None:
        """All slots are being held back, which counts as an outage however short it is."""
        self._active_at = -math.inf

    async def allow(self, waiting: Sequence[Message]) -> int:
        """How many of these may be appended now. Call it often while connected, with none if need be."""
        progress, now = self._progress, time.monotonic()
        if now - self._active_at > AWAY:
            # A slot that changes hands on the way goes on from where it was.
            recent = now - progress.heard_at[self._slot] < AWAY
            self._count, self._began_at = progress.counts[self._slot] if recent else 0, now
        if now - self._active_at > CALM:
            self._pressed_at = now
        allowed = len(waiting)
        if self._count is not None:
            allowed = self._stride(waiting)
            if allowed < len(waiting) or allowed >= LARGE_BATCH:
                self._pressed_at = now
            if now - progress.live_at < CALM or now - self._pressed_at > CALM:
                self._count, allowed = None, len(waiting)
            elif waiting and self._count > self._slowest(now) + allowed:
                allowed, self._pressed_at = 0, now
            else:
                self._count += allowed
        self._active_at = now
        if (self.in_step and allowed) or now - self._told_at > RETELL:
            self._told_at = now
            await progress.tell(self._slot, self._count)
        if waiting and not allowed:
            with suppress(TimeoutError):
                async with asyncio.timeout(RETELL):
                    await progress.news.wait()
        return allowed

    def _slowest(self, now: float) -> float:
        progress = self._progress
        return min(
            (
                count if now - heard_at < AWAY else 0
                for slot, (count, heard_at) in enumerate(zip(progress.counts, progress.heard_at, strict=True))
                if slot != self._slot and now - max(heard_at, self._began_at) < AWAY
            ),
            default=math.inf,
        )

    def _stride(self, waiting: Sequence[Message]) -> int:
        """Ends before any topic has come so often that the slots together could overrun a window."""
        seen: Counter[str] = Counter()
        for place, message in enumerate(waiting):
            seen[message.topic] += 1
            if seen[message.topic] > self._repeats:
                return place
        return len(waiting)

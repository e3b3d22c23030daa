"""What was said of each entity and when, and the labels that it has been scored against."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Any

import msgspec

from tracker.base.packing import pack, unpack
from tracker.estimators.protocol import Beliefs

STAMP = ""
"""Beside the variables' names. It holds the rest of `Issued` or, most often, the version alone."""

Known = tuple[bytes, dict[str, tuple[int, list[float]]]]
"""What learning needs: the features, and by variable the learner's generation and the model's own belief."""


class Issued(msgspec.Struct, frozen=True, gc=False):
    """A posterior as history keeps it: its beliefs, with whose they were and how long they held."""

    beliefs: Beliefs
    version: str | None
    """None if it was stored without one."""
    clock: float
    """The entity's clock, which a prediction runs ahead of."""
    stale_at: float | None = None
    """On that clock. None stands for `stale_after` later."""
    chances: dict[str, Any] | None = None
    """What it said of the events that labels score."""
    known: Known | None = None


def pack_issued(ts: float, issued: Issued, variables: Iterable[str] | None) -> bytes:
    """The entry of a history for `ts`, with the beliefs about these variables, or with None about all."""
    beliefs, version, clock, stale_at = issued.beliefs, issued.version, issued.clock, issued.stale_at
    kept = beliefs if variables is None else {name: beliefs[name] for name in variables if name in beliefs}
    if issued.known:
        return pack({**kept, STAMP: (version, clock, stale_at, issued.chances, issued.known)})
    if issued.chances:
        return pack({**kept, STAMP: (version, clock, stale_at, issued.chances)})
    return pack({**kept, STAMP: version if ts == clock and stale_at is None else (version, clock, stale_at)})


def unpack_issued(ts: float, packed: bytes) -> Issued:
    """What a history's entry for `ts` holds."""
    beliefs = unpack(packed)
    stamp = beliefs.pop(STAMP, None)
    return Issued(beliefs, *stamp) if isinstance(stamp, list) else Issued(beliefs, stamp, ts)


class Run(msgspec.Struct, array_like=True, gc=False):
    """One entity's packed beliefs, by ascending event time."""

    times: list[float] = []
    beliefs: list[bytes] = []

    def latest(self, ts: float) -> tuple[float, bytes] | None:
        index = bisect_right(self.times, ts) - 1
        return (self.times[index], self.beliefs[index]) if index >= 0 else None


class History:
    """One model's history, in memory. The service's subclass moves it to disk at each snapshot."""

    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        self.labels: dict[str, dict[float, bytes]] = {}

    def record(self, entity: str, ts: float, beliefs: bytes, keep: float) -> None:
        """Of posteriors with one `ts`, the last stands. Those `keep` seconds older may be dropped."""
        run = self.runs.get(entity)
        if run is None:
            self.runs[entity] = Run([ts], [beliefs])
            return
        times = run.times
        if ts > times[-1]:
            times.append(ts)
            run.beliefs.append(beliefs)
            if ts - times[0] > 1.25 * keep and not len(times) % 64:
                self._trim(entity, run, ts - keep)
            return
        index = bisect_left(times, ts)
        end = index + (times[index] == ts)
        times[index:end], run.beliefs[index:end] = [ts], [beliefs]

    def latest(self, entity: str, ts: float) -> tuple[float, bytes] | None:
        """The last posterior with a time of `ts` or earlier."""
        run = self.runs.get(entity)
        return run.latest(ts) if run else None

    def label(self, entity: str, ts: float) -> bytes | None:
        return self.labels.get(entity, {}).get(ts)

    def put_label(self, entity: str, ts: float, label: bytes) -> None:
        self.labels.setdefault(entity, {})[ts] = label

    def forget(self, entity: str) -> None:
        self.runs.pop(entity, None)
        self.labels.pop(entity, None)

    def _trim(self, entity: str, run: Run, horizon: float) -> None:
        # The last posterior before the horizon still answers for the time up to the next one.
        cut = max(0, bisect_right(run.times, horizon) - 1)
        del run.times[:cut], run.beliefs[:cut]
        if entity in self.labels:
            self.labels[entity] = {ts: label for ts, label in self.labels[entity].items() if ts >= horizon}

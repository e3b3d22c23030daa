"""What was said of each entity and when, and the labels that it has been scored against."""

from bisect import bisect_left, bisect_right

import msgspec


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

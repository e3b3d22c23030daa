"""A histogram cheap enough for every message. The client library's takes two locks and walks its buckets."""

import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate

from prometheus_client.core import HistogramMetricFamily
from prometheus_client.utils import floatToGoString


class Buckets:
    """For one thread. `bounds` ascend, and each belongs to the bucket below it."""

    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = tuple(map(float, bounds))
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value

    @contextmanager
    def time(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.observe(time.perf_counter() - began)


def histogram(
    name: str, meaning: str, labels: Sequence[str], rows: Mapping[tuple[str, ...], Buckets]
) -> HistogramMetricFamily:
    """One metric, from the buckets for each combination of its labels."""
    family = HistogramMetricFamily(name, meaning, labels=labels)
    for values, buckets in rows.items():
        bounds = [*map(floatToGoString, buckets.bounds), "+Inf"]
        family.add_metric(values, list(zip(bounds, accumulate(buckets.counts), strict=True)), buckets.total)
    return family

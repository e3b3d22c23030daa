"""Which partition holds an id, and how many of a model's ids each has room for."""

import hashlib
import math
from dataclasses import dataclass

from tracker.errors import TrackerError


def partition_of(id: str, count: int) -> int:
    """For an entity or a device, whatever its model. Stored state depends on this never changing."""
    return int.from_bytes(hashlib.blake2b(id.encode(errors="replace"), digest_size=8).digest()) % count


@dataclass(frozen=True, slots=True)
class Partition:
    """One of `count` engines that divide all ids among them."""

    index: int
    count: int
    lateness: float = 60.0
    """Seconds by which any reading may be late, and for which a forward may be on its way."""

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count:
            raise TrackerError(f"there is no partition {self.index} of {self.count}; they count from 0")

    def holds(self, id: str) -> bool:
        return partition_of(id, self.count) == self.index

    def part(self, total: int) -> int:
        """An even part. Those of all partitions add up to `total`."""
        return (total + self.index) // self.count

    def room(self, total: int) -> int:
        """How many ids to admit, so that all together have room for `total` although hashing is uneven.

        Of `total` ids, a partition gets more than this less than once in 10,000 times.
        """
        mean = total / self.count
        return min(total, math.ceil(mean + 4 * math.sqrt(mean) + 2))

"""A fading sum whose variance allows for correlation between the terms of one entity."""

import math

import msgspec

MEMORY = 300.0
"""The past fades by a factor of e over this much information, roughly a count of independent events."""
_MOST_OPEN = 20_000
SHORTEST_BLOCK = 32
_RUNS_IN_A_BLOCK = 8


class Blocks(msgspec.Struct):
    """Terms are summed within blocks, and blocks are taken as independent (a cluster-robust variance).

    A block holds consecutive terms of one entity. It ends once it is long beside the runs seen in the
    outcomes, so that a long-lived entity gives many blocks, and one whose label never changes gives one.
    """

    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    """Of single terms."""
    variance: float = 0.0
    """Of `total`: the sum of the squared sums of the blocks."""
    age: float = 0.0
    """Minus the log of all fading so far."""
    changes: float = 0.0
    expected_changes: float = 0.0
    """Had each entity's consecutive outcomes been independent."""
    open: dict[str, tuple[float, int, float, int]] = {}
    """Entity → its block's sum, length and age, and its last outcome. The longest silent comes first."""

    @property
    def inflation(self) -> float:
        """How many terms are worth one independent term."""
        return max(1.0, self.variance / self.squares) if self.squares > 0 else 1.0

    def add(self, entity: str, term: float, outcome: int, chance_of_change: float) -> None:
        before, length = 0.0, 0
        if block := self.open.pop(entity, None):
            self.changes += outcome != block[3]
            self.expected_changes += chance_of_change
            if block[1] < max(SHORTEST_BLOCK, _RUNS_IN_A_BLOCK * self.expected_changes / (self.changes + 1)):
                before, length = block[0] * math.exp(block[2] - self.age), block[1]
        elif len(self.open) >= _MOST_OPEN:
            self.open = dict(list(self.open.items())[_MOST_OPEN // 10 :])
        self.open[entity] = (before + term, length + 1, self.age, int(outcome))
        self.count += 1
        self.total += term
        self.squares += term * term
        self.variance = max(0.0, self.variance + term * (2 * before + term))

    def fade(self, information: float) -> float:
        """Returns the factor by which every term shrank."""
        factor = math.exp(-information / MEMORY)
        self.age += information / MEMORY
        self.total *= factor
        self.squares *= factor**2
        self.variance *= factor**2
        self.changes *= factor
        self.expected_changes *= factor
        return factor

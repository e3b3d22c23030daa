"""Splits a config's models into groups, such that nothing passes from one to another."""

from itertools import combinations, product

from tracker.config.filters import overlap
from tracker.engine.config import Config
from tracker.engine.ingest.chains import find_chains
from tracker.estimators.protocol import connected


def independent_groups(config: Config) -> list[tuple[str, ...]]:
    """Models that share a chain or a routed topic are in one. Groups and their members are sorted."""
    ties = [set(pair) for pair in find_chains(config.models)]
    ties += [
        {first.model, second.model}
        for first, second in combinations(config.routes, 2)
        if any(overlap(*filters) for filters in product(first.filters, second.filters))
    ]
    return sorted({tuple(sorted(connected(name, ties))) for name in config.models})

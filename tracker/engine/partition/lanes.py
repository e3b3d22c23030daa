"""Splits a config's models into light and heavy ones, such that nothing passes between the two."""

from itertools import combinations, product

from tracker.config.filters import overlap
from tracker.engine.config import Config
from tracker.engine.ingest.chains import find_chains


def heavy_models(config: Config) -> frozenset[str]:
    """Those that say so, and all that share a chain or a routed topic with them."""
    heavy = {name for name, estimator in config.models.items() if estimator.heavy}
    ties = [set(pair) for pair in find_chains(config.models)]
    ties += [
        {first.model, second.model}
        for first, second in combinations(config.routes, 2)
        if any(overlap(*filters) for filters in product(first.filters, second.filters))
    ]
    while joined := {name for tie in ties if tie & heavy for name in tie} - heavy:
        heavy |= joined
    return frozenset(heavy)

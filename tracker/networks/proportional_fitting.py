"""Iterative proportional fitting (Deming and Stephan 1940): gives variables the marginals that are asked for.

Each turn is Jeffrey's rule, and leaves the distribution of the rest, given that variable, as it was.
"""

from collections.abc import Callable, Mapping

import numpy as np

from tracker.networks.evidence import ImpossibleEvidence
from tracker.numerics.types import Floats

Tilts = Mapping[str, Floats]
"""Variable → a likelihood, (states,), by which the prior is multiplied."""

_MAX_SWEEPS = 200
_TOLERANCE = 1e-7


def fit_marginals(
    targets: Mapping[str, Floats], marginal: Callable[[str, Tilts], tuple[Floats, float]]
) -> Tilts:
    """The tilts under which each variable has its target probabilities. Raises `ImpossibleEvidence`.

    `marginal` gives a variable's probabilities under some tilts, and their sampling error or 0.
    """
    tilts: dict[str, Floats] = {}
    for _ in range(_MAX_SWEEPS):
        settled = True
        for name, target in targets.items():
            present, error = marginal(name, tilts)
            if (target[present == 0] > 0).any():
                raise ImpossibleEvidence(f"the network rules out a state of {name} that this belief allows")
            if (gap := np.abs(target - present).max()) > error:
                ratios = np.divide(target, present, out=np.zeros_like(target), where=present > 0)
                tilts[name] = tilts.get(name, 1.0) * ratios
                settled &= gap <= _TOLERANCE
        if settled:
            return tilts
    raise ImpossibleEvidence(f"the network cannot hold these beliefs about {', '.join(targets)} together")

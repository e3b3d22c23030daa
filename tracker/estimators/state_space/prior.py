"""The Gaussians that an entity starts with."""

import math

import numpy as np

from tracker.errors import Invalid
from tracker.estimators.protocol import Beliefs
from tracker.estimators.state_space.config import StateConfig
from tracker.estimators.state_space.equations import Equations
from tracker.estimators.state_space.machine import UNIFORM
from tracker.models.marginals import with_marginals
from tracker.numerics.types import Floats


def prior_gaussians(equations: Equations, beliefs: Beliefs) -> Floats:
    """A row for each mode that is possible, with `beliefs` in place of the variables that they name."""
    config = equations.config
    mean, sds = np.array([_moments(state) for state in config.states.values()]).T
    root = np.diag(sds)
    shares = config.modes.start if config.modes else [1.0]
    if config.modes and config.modes.variable in beliefs:
        shares = [beliefs[config.modes.variable]["probs"][mode] for mode in config.modes.states]
    named = {name: belief for name, belief in beliefs.items() if name in equations.variables}
    rows = []
    for mode, share in enumerate(shares):
        if share > 0:
            own, own_root = _given(equations, named, mode, mean, root) if named else (mean, root)
            rows.append([math.log(share / sum(shares)), mode, 0.0, *own, *own_root.ravel()])
    return np.array(rows)


def _moments(state: StateConfig) -> tuple[float, float]:
    """The prior of a state with bounds is the part of its normal between them."""
    if not state.sd or (state.min, state.max) == (None, None):
        return state.mean, min(state.sd, UNIFORM) if state.angle else state.sd
    low, high = np.clip(np.subtract(state.bounds, state.mean) / state.sd, -8, 8)
    nodes, weights = np.polynomial.legendre.leggauss(48)
    z = low + (high - low) * (nodes + 1) / 2
    weights *= np.exp(-z * z / 2)
    shift = np.average(z, weights=weights)
    return state.mean + state.sd * shift, state.sd * math.sqrt(np.average((z - shift) ** 2, weights=weights))


def _given(
    equations: Equations, beliefs: Beliefs, mode: int, mean: Floats, root: Floats
) -> tuple[Floats, Floats]:
    """By Newton's method, where a variable is not linear in the states."""
    wanted, sds = np.array([(belief["mean"], belief["sd"]) for belief in beliefs.values()]).T
    low, high = np.array([state.bounds for state in equations.config.states.values()]).T
    for _ in range(100):
        values, slopes = zip(*(equations.tangent(name, mean, mode) for name in beliefs), strict=True)
        near = [equations.axes[name].near(*pair) for name, *pair in zip(beliefs, wanted, values, strict=True)]
        gaps = np.subtract(near, values)
        if not np.isfinite([*gaps, *np.ravel(slopes)]).all():
            break
        gain, own_root = with_marginals(root, np.array(slopes), sds)
        # It only nears a bound, where a root or a logarithm has no slope to come back by.
        mean = (mean + gain @ gaps).clip(
            np.minimum((low + mean) / 2, mean), np.maximum((high + mean) / 2, mean)
        )
        if (abs(gaps) <= 1e-6 * sds + 1e-12 * (1 + abs(wanted))).all():
            return mean, own_root
    raise Invalid(f"no states were found, within their bounds, that give {' and '.join(beliefs)} such a mean")

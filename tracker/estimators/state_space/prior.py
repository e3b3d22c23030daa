"""The Gaussians that an entity starts with."""

import math

import numpy as np

from tracker.errors import Invalid
from tracker.estimators.protocol import Beliefs
from tracker.estimators.state_space.equations import Equations
from tracker.estimators.state_space.machine import UNIFORM
from tracker.models.marginals import with_marginals
from tracker.numerics.types import Floats


def prior_gaussians(equations: Equations, beliefs: Beliefs) -> Floats:
    """A row for each mode that is possible, with `beliefs` in place of the variables that they name."""
    config = equations.config
    mean = np.array([state.mean for state in config.states.values()])
    root = np.diag([min(state.sd, UNIFORM) if state.angle else state.sd for state in config.states.values()])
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


def _given(
    equations: Equations, beliefs: Beliefs, mode: int, mean: Floats, root: Floats
) -> tuple[Floats, Floats]:
    """By Newton's method, where a variable is not linear in the states."""
    wanted, sds = np.array([(belief["mean"], belief["sd"]) for belief in beliefs.values()]).T
    low, high = np.array([state.bounds for state in equations.config.states.values()]).T
    for _ in range(50):
        values, slopes = zip(*(equations.tangent(name, mean, mode) for name in beliefs), strict=True)
        near = [equations.axes[name].near(*pair) for name, *pair in zip(beliefs, wanted, values, strict=True)]
        gaps = np.subtract(near, values)
        if not np.isfinite([*gaps, *np.ravel(slopes)]).all():
            break
        gain, own_root = with_marginals(root, np.array(slopes), sds)
        mean = (mean + gain @ gaps).clip(low, high)
        if (abs(gaps) <= 1e-6 * sds + 1e-12 * (1 + abs(wanted))).all():
            return mean, own_root
    raise Invalid(
        f"no states were found that give {' and '.join(beliefs)} such a mean; name the states instead"
    )

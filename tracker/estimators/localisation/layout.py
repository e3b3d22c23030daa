"""Where each number lies in the arrays that the kernels share.

A belief is a table of hypotheses, each a weighted Gaussian, and a `track` of what they have in common. A
hypothesis may carry passengers: a copy of an earlier state, which no operation reads, but which goes on being
conditioned.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from tracker.numerics.bundles import Bundle
from tracker.numerics.kernels import jitable
from tracker.numerics.types import Floats

# A hypothesis. Those of one FAMILY differ only in their levels of noise: AGITATION is the power of 3 on the
# motion's, and SCATTER the power of 2 on the sensors'. The covariance follows the mean, row by row.
LOG_WEIGHT, FAMILY, AGITATION, SCATTER, MEAN = range(5)

# Its states. From WHEELS on they are errors in units of their own prior sd, and from BASE on the landmarks'.
X, Y, THETA, VX, VY, WHEELS, STEERING, GYRO, WHEELS_LAG, GYRO_LAG, GRIP, GAIN, BASE = range(13)
MOVING = WHEELS
MAX_SLOTS = 16
UNIFORM = math.tau
"""The variance of a heading that may be any. Its peak is then the uniform density."""
FEWEST_KEPT, MOST = 64, 256
"""Hypotheses. Fewer could not hold the levels of noise apart."""

# The track. Outdoors, LAT and LON are the plane's origin. V and OMEGA are the commands as followed so far.
COUNT, PLACED, LAT, LON, V, OMEGA = range(6)
# Whether the last motion was along an arc, its speed and rate of turning, and how much it changed those.
DRIVEN, TRAVELLING, TURNING, SPEEDING, SWERVING = range(6, 11)
# The seconds since the levels were mixed. Where fixes are the only sensor of position, their number, and the
# variance that they usually claim.
UNMIXED, FIXES, ACCURACY = range(11, 14)
# Health. CULPRIT is the source of all the misses that make up the DOUBT, if there is but one.
# STRAIN is the recent mean of the readings' squared errors, in standard deviations, and MISSES the share of
# sightings that have lately missed while there was no doubt.
FIT, WARY, REASON, DOUBT, CULPRIT, STRAIN, MISSES = range(14, 21)
# Whether the hypotheses have been split by the kind of gyro.
ZEROED, TRACK = range(21, 23)


@dataclass(frozen=True, eq=False)
class Workspace(Bundle):
    """Room to work in. A kernel holds Python's lock from copying a belief in until copying it out."""

    own: int
    size: int
    """The states, without passengers and with them."""
    keep: int
    """The most hypotheses that outlast an operation."""
    outdoors: bool
    alone: bool
    """Whether one input of fixes is the only sensor of position."""
    pool: Annotated[Floats, "f8", 2]
    track: Annotated[Floats, "f8", 1]
    settings: Annotated[Floats, "f8", 1]
    slopes: Annotated[Floats, "f8", 2]
    """The Jacobian of a motion or a reading."""
    noise: Annotated[Floats, "f8", 2]
    errors: Annotated[Floats, "f8", 1]
    """A reading less what a hypothesis expects."""
    crossed: Annotated[Floats, "f8", 2]
    """`slopes` times the covariance."""
    root: Annotated[Floats, "f8", 2]
    """Of the covariance of `errors`. Its last row is those errors, whitened."""
    spare: Annotated[Floats, "f8", 1]


def workspace(own: int, size: int, keep: int, settings: int, *, outdoors: bool, alone: bool) -> Workspace:
    """For so many states, hypotheses and settings."""
    pool, wide = np.zeros((2 * MOST + 128, MEAN + size + size * size)), (MOVING, size)
    shapes = (TRACK,), (settings,), wide, (MOVING, MOVING), (3,), wide, (4, 3), (size,)
    keep = min(max(keep, FEWEST_KEPT), MOST)
    return Workspace(own, size, keep, outdoors, alone, pool, *(np.zeros(shape) for shape in shapes))


@jitable
def slow_variance(accuracy: float, scatter: Any) -> Any:
    """The part of a fix's error that the next repeats: all of the stated that is not new, and any excess."""
    return accuracy * abs(1 - 4.0**scatter)


def means_of(hypotheses: Floats) -> Floats:
    """(hypotheses, states), as a view."""
    return hypotheses[..., MEAN : MEAN + math.isqrt(hypotheses.shape[-1] - MEAN)]


def covariances_of(hypotheses: Floats) -> Floats:
    """(hypotheses, states, states), as a view."""
    size = math.isqrt(hypotheses.shape[-1] - MEAN)
    return hypotheses[..., MEAN + size :].reshape(*hypotheses.shape[:-1], size, size)


def hypotheses_of(heads: Floats, means: Floats, covariances: Floats) -> Floats:
    """The table, from the columns before `MEAN` and the Gaussians."""
    return np.concatenate([heads[:, :MEAN], means, covariances.reshape(len(means), -1)], axis=1)

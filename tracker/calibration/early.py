"""What has run ahead of an entity's clock: labels, and the posteriors that answer for them."""

import math

import msgspec


class EarlyLabels(msgspec.Struct, array_like=True, gc=False):
    reached: float = -math.inf
    """Silence has lasted to this time on the entity's clock."""
    due: float = math.inf
    """The arrival time at which it reaches the next label."""
    frontier: float = -math.inf
    """The latest time in the entity's history."""
    offset: float = -math.inf
    """The frontier less the arrival time at which it was set, until a late reading has used it."""

"""Where an entity stands with the labels that came before their time."""

import math

import msgspec


class EarlyLabels(msgspec.Struct, array_like=True, gc=False):
    reached: float = -math.inf
    """Silence has lasted to this time on the entity's clock."""
    due: float = math.inf
    """The arrival time at which it reaches the next label."""

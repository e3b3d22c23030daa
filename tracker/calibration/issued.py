"""A posterior as history keeps it: its beliefs, with whose they were and how long they held."""

from typing import NamedTuple

from tracker.base.packing import unpack
from tracker.estimators.protocol import Beliefs

STAMP = ""
"""Beside the variables' names. It holds the rest of `Issued` or, most often, the version alone."""


class Issued(NamedTuple):
    beliefs: Beliefs
    version: str | None
    """None if it was stored without one."""
    clock: float
    """The entity's clock, which a prediction runs ahead of."""
    stale_at: float | None = None
    """On that clock. None stands for `stale_after` later."""


def unpack_issued(ts: float, packed: bytes) -> Issued:
    beliefs = unpack(packed)
    stamp = beliefs.pop(STAMP, None)
    return Issued(beliefs, *stamp) if isinstance(stamp, list) else Issued(beliefs, stamp, ts)

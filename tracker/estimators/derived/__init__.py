"""Inputs computed from other inputs, by the same kernel in a stream and over a table."""

from tracker.estimators.derived.model import WithDerived
from tracker.estimators.derived.windows import Derivation

__all__ = ["Derivation", "WithDerived"]

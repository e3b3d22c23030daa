"""Inputs computed from other inputs, by the same kernel in a stream and over a table."""

from tracker.estimators.derived.derivation import Derivation
from tracker.estimators.derived.model import WithDerived

__all__ = ["Derivation", "WithDerived"]

"""Learns models from data. `fit` is what `tracker fit` runs."""

from tracker.estimators.fitting import Request
from tracker.learning.fitters import fit

__all__ = ["Request", "fit"]

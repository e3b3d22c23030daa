"""Scores past posteriors against what turned out to be true."""

from tracker.calibration.history import History
from tracker.calibration.ledger import Ledger

__all__ = ["History", "Ledger"]

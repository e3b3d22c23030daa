"""Scores past posteriors against what turned out to be true."""

from tracker.calibration.arrays import score_categorical, score_continuous
from tracker.calibration.history import History
from tracker.calibration.ledger import Ledger

__all__ = ["History", "Ledger", "score_categorical", "score_continuous"]

"""Scores past posteriors against what turned out to be true."""

from tracker.calibration.arrays import score_categorical, score_continuous
from tracker.calibration.history import History
from tracker.calibration.label_scorer import LabelScorer

__all__ = ["History", "LabelScorer", "score_categorical", "score_continuous"]

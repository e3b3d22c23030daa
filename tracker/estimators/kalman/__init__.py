"""Kalman filters for continuous-time linear models."""

from tracker.estimators.kalman.config import KalmanConfig
from tracker.estimators.kalman.filter import KalmanFilter
from tracker.estimators.kalman.sequences import Track, filter_sequence, log_likelihood, smooth

__all__ = ["KalmanConfig", "KalmanFilter", "Track", "filter_sequence", "log_likelihood", "smooth"]

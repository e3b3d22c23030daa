"""A Bayesian network for each entity of a stream."""

from tracker.estimators.network.config import NetworkConfig
from tracker.estimators.network.model import NetworkEstimator

__all__ = ["NetworkConfig", "NetworkEstimator"]

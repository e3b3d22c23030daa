"""Any continuous system, from its equations."""

from tracker.estimators.state_space.config import StateSpaceConfig
from tracker.estimators.state_space.filter import StateSpace

__all__ = ["StateSpace", "StateSpaceConfig"]

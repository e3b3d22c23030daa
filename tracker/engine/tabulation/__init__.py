"""A replay as a table of beliefs, as they were published or in hindsight."""

from tracker.engine.tabulation.run import Tabulation

__all__ = ["Tabulation"]

"""Prometheus metrics. Most are read from their owners at each scrape, so they cost a message nothing."""

from tracker.service.metrics.engines import EngineCollector
from tracker.service.metrics.posteriors import PosteriorCollector
from tracker.service.metrics.transport import Timings

__all__ = ["EngineCollector", "PosteriorCollector", "Timings"]

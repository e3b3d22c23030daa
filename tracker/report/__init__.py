"""Scores a replay against its labels, as one self-contained HTML page."""

from tracker.report.page import render
from tracker.report.run import ReplayResult

__all__ = ["ReplayResult", "render"]

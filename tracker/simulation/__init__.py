"""Simulated patients, robots and draws from a model, as messages or as a table."""

from tracker.simulation.stream import simulate
from tracker.simulation.table import simulate_table

__all__ = ["simulate", "simulate_table"]

"""Simulated patients, robots and draws from a model, as the messages of their sensors and labellers."""

from tracker.simulation.stream import simulate

__all__ = ["simulate"]

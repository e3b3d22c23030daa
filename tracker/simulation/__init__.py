"""Simulated patients and robots, as the messages that their sensors and labellers would send."""

from tracker.simulation.stream import simulate

__all__ = ["simulate"]

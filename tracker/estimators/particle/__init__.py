"""Particle filters: one core, and a model for each kind of thing tracked."""

from tracker.estimators.particle.filter import ParticleFilter

__all__ = ["ParticleFilter"]

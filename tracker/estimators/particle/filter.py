"""The `particle` family: the filter core over vitals or users' Python, or else a robot's own estimator."""

from typing import Any

from tracker.estimators.particle.config import FITTER, ParticleConfig
from tracker.estimators.particle.core import CloudFilter
from tracker.estimators.particle.custom import custom_particles
from tracker.estimators.particle.model import Model
from tracker.estimators.particle.vitals import Vitals


class ParticleFilter(CloudFilter):
    """Filters the model that the config describes, or `model` in its place."""

    Config = ParticleConfig
    fitter = FITTER
    config: ParticleConfig

    def __new__(cls, config: ParticleConfig | None = None, model: Model | None = None) -> Any:
        """A robot's particles are Gaussians, so it has an estimator of its own."""
        if not (config and config.robot):
            return super().__new__(cls)
        from tracker.estimators.localisation.filter import (
            Localiser,  # Its kernels are compiled only for robots.
        )

        return Localiser(config)

    def __init__(self, config: ParticleConfig, model: Model | None = None) -> None:
        super().__init__(config, model or _build(config), config.particles, config.resample_below)


def _build(config: ParticleConfig) -> Model:
    if config.custom:
        return custom_particles(config.custom, config.inputs)
    return Vitals(config.vitals or {}, config.inputs)

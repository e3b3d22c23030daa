"""The `particle` family: the filter core over vitals, a robot or users' Python."""

from collections.abc import Callable, Mapping

from tracker.estimators.capabilities import Capability, SiteMap, Whereabouts
from tracker.estimators.fitting import CONTINUOUS_OPTIONS, Fitter
from tracker.estimators.particle.config import ParticleConfig
from tracker.estimators.particle.core import CloudFilter
from tracker.estimators.particle.custom import custom_particles
from tracker.estimators.localisation.robot import Robot
from tracker.estimators.particle.model import Cloud, Model
from tracker.estimators.particle.vitals import Vitals


class ParticleFilter(CloudFilter):
    """Filters the model that the config describes, or `model` in its place."""

    Config = ParticleConfig
    fitter = Fitter("tracker.learning.continuous:fit_particle_model", CONTINUOUS_OPTIONS)
    config: ParticleConfig

    def __init__(self, config: ParticleConfig, model: Model | None = None) -> None:
        super().__init__(config, model or _build(config), config.particles, config.resample_below)

    def lacks(self) -> dict[Capability, str]:
        lacking = super().lacks()
        if self.config.robot:
            lacking["fit"] = "if it models a 'robot'"
        if not self.site_maps():
            lacking["draw"] = "unless it models a 'robot'"
        return lacking

    def site_maps(self) -> Mapping[str, Callable[[], SiteMap]]:
        return self.model.site_maps()

    def locate(self, state: Cloud) -> Whereabouts:
        return self.model.locate(state)


def _build(config: ParticleConfig) -> Model:
    if config.robot:
        return Robot(config.robot, config.inputs, config.particles)
    if config.custom:
        return custom_particles(config.custom, config.inputs)
    return Vitals(config.vitals or {}, config.inputs)

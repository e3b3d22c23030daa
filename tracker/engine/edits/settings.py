"""What a checkpoint notes of a model's config, so that a later config's edits can be told from it."""

from typing import Any

import msgspec

from tracker.config.topics import Topics
from tracker.engine.config import Config
from tracker.engine.edits.units import Units, units_of
from tracker.engine.output.home_assistant import Discovery
from tracker.estimators.protocol import digest

_SHOWN = {"forecast", "events", "decision", "alarms", "explain", "next"}


class Rule(msgspec.Struct):
    """An alarm rule, as far as it says what keeps an alarm raised."""

    watched: str
    clear: float
    urgent: float | None


class Settings(msgspec.Struct):
    """One model's. A store of format 1 has none, so there the first three are taken to be as they are now."""

    topics: dict[str, str]
    prefix: str
    """Home Assistant's."""
    rules: dict[str, Rule]
    version: str
    fingerprint: str | None = None
    shown: str | None = None
    """Identifies what a posterior holds besides beliefs."""
    units: Units | None = None
    platforms: dict[str, str] = {}
    """Home Assistant's components."""
    withdrawn: bool = False
    """Whether the model has left the config, and its alarms and retained messages have been cleared."""

    def topic(self, kind: str, model: str = "", entity: str = "") -> str:
        """As `Topics.of`."""
        return Topics.model_construct(None, **self.topics).of(kind, model, entity)


def settings_of(config: Config, model: str) -> Settings:
    """Those of one of a config's models."""
    estimator, announced = config.models[model], config.home_assistant.models
    settings = assumed_settings(config, model, estimator.version)
    own: dict[str, Any] = estimator.config.model_dump(mode="json", include=_SHOWN)
    calibration = estimator.config.calibration
    settings.shown = digest([own, calibration.recalibrate, *(["learn"] if calibration.learn else [])])
    settings.fingerprint, settings.units = estimator.fingerprint, units_of(config, model)
    if announced is None or model in announced:
        settings.platforms = Discovery(model, estimator, config.topics, settings.prefix).platforms
    return settings


def assumed_settings(config: Config, model: str, version: str) -> Settings:
    """For a model that was stored with its version alone. It need not be in the config."""
    rules = {}
    if model in config.models:
        own = config.models[model].config
        for name, rule in own.alarms.items():
            event = own.events[rule.of].model_dump(mode="json") if rule.of in own.events else None
            rules[name] = Rule(digest([rule.of, event]), rule.clear_level, rule.urgent)
    return Settings(config.topics.model_dump(), config.home_assistant.prefix, rules, version)

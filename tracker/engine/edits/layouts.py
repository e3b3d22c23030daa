"""Says what a model's stored state depends on, and whether it fits another config."""

from collections.abc import Mapping
from typing import Any

import msgspec

from tracker.engine.config import Config
from tracker.engine.edits.settings import Settings, settings_of
from tracker.estimators import Estimator

Layout = dict[str, str]
"""An estimator's `layout` and `origin`, and under the empty key the model's `Settings`."""


def layouts(config: Config) -> dict[str, Layout]:
    """What a checkpoint written under this config stores of each model."""
    return {
        name: with_settings(estimator.layout() | estimator.origin(), settings_of(config, name))
        for name, estimator in config.models.items()
    }


def with_settings(layout: Layout, settings: Settings) -> Layout:
    """A copy that holds these."""
    # A route's `map` holds a document's own kind of text.
    return layout | {"": msgspec.json.encode(settings, enc_hook=str).decode()}


def settings_in(layout: Layout) -> Settings | None:
    """None for a store of format 1."""
    return msgspec.json.decode(layout[""], type=Settings) if "" in layout else None


def sources(stored: Mapping[str, Layout], config: Config) -> dict[str, str]:
    """The name that each model's state is stored under, if it has any."""
    former = {name: estimator.config.renamed_from for name, estimator in config.models.items()}
    found = {name: old if old and old in stored else name for name, old in former.items()}
    return {name: source for name, source in found.items() if source in stored}


def misfits(stored: Mapping[str, Layout], config: Config) -> dict[str, list[str]]:
    """Why models could not keep their stored state under this config. Those that could are left out.

    The reasons are given under the name that the state is stored by.
    """
    reasons = {}
    for name, source in sources(stored, config).items():
        estimator = config.models[name]
        found = differences(stored[source], estimator)
        reasons[source] = [text for key, text in found.items() if key not in estimator.renewable]
        if source != name and name in stored:
            reasons[name] = [f"`renamed_from` gives it the state of {source!r} in place of its own"]
    return {name: each for name, each in reasons.items() if each}


def differences(stored: Layout, estimator: Estimator[Any]) -> dict[str, str]:
    """Each stored entry of an estimator's `layout` that no longer holds, in words."""
    present, free = estimator.layout(), {"", *estimator.origin()}
    return {
        key: f"{key} was {value!r} and is {'now ' + repr(present[key]) if key in present else 'gone'}"
        for key, value in estimator.restate(stored).items()
        if present.get(key) != value and key not in free
    }

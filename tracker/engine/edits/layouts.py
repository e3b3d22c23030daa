"""Says what a model's stored state depends on, and whether it fits another config."""

from collections.abc import Mapping

from tracker.engine.config import Config

Layout = dict[str, str]


def layouts(config: Config) -> dict[str, Layout]:
    """What a checkpoint written under this config stores of each model."""
    return {name: estimator.layout() for name, estimator in config.models.items()}


def misfits(stored: Mapping[str, Layout], config: Config) -> dict[str, list[str]]:
    """Why models could not keep their stored state under this config. Those that could are left out."""
    reasons = {
        name: [
            text
            for key, text in differences(stored[name], model.layout()).items()
            if key not in model.renewable
        ]
        for name, model in config.models.items()
        if name in stored
    }
    return {name: each for name, each in reasons.items() if each}


def differences(stored: Layout, present: Layout) -> dict[str, str]:
    """Each stored entry that no longer holds, in words."""
    return {
        key: f"{key} was {value!r} and is {'now ' + repr(present[key]) if key in present else 'gone'}"
        for key, value in stored.items()
        if present.get(key) != value
    }

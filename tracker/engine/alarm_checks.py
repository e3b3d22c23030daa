"""Finds the probability that each alarm rule watches."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tracker.errors import Invalid, suggest
from tracker.estimators import Estimator

Chance = Callable[[dict[str, Any]], float]
"""Reads one probability from a posterior."""


def _read(path: tuple[str, ...], posterior: Any) -> float:
    for key in path:
        posterior = posterior[key]
    return float(posterior)


def find_chances(estimator: Estimator[Any]) -> dict[str, Chance]:
    """By rule. Raises `Invalid` for a rule on something that the model does not give."""
    config = estimator.config
    if not config.alarms:
        return {}
    paths: dict[str, tuple[str, ...]] = {
        f"{name}.{state}": ("beliefs", name, "probs", state)
        for name, variable in estimator.variables.items()
        for state in variable.states
    }
    paths |= {name: ("events", name) for name in config.events}
    for name, rule in config.alarms.items():
        if rule.of not in paths:
            hint = suggest(rule.of, paths) if paths else "for a continuous variable, add an entry to `events`"
            raise Invalid(f"{rule.of!r} is neither an event nor VARIABLE.STATE; {hint}", "alarms", name, "of")
    return {name: partial(_read, paths[rule.of]) for name, rule in config.alarms.items()}

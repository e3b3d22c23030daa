"""Decides what becomes of stored state when its model has been edited."""

import logging
from collections.abc import Callable, Mapping

from tracker.engine.runtime import ModelRuntime
from tracker.errors import TrackerError

log = logging.getLogger(__name__)


class StateMigration:
    """`layouts` are those that the states were stored under. Models that left the config are passed over."""

    def __init__(self, layouts: Mapping[str, dict[str, str]], runtimes: Mapping[str, ModelRuntime]) -> None:
        self._edited: set[str] = set()
        self.incompatible: dict[str, list[str]] = {}
        """The models whose states cannot be kept, with the reasons."""
        for model, stored in layouts.items():
            if model in runtimes and (changes := _changes(stored, runtimes[model].estimator.layout())):
                self._edited.add(model)
                renewable = runtimes[model].estimator.renewable
                if lost := [text for key, text in changes.items() if key not in renewable]:
                    self.incompatible[model] = lost

    def require_fit(self, count: Callable[[str], int], *, discard: bool, where: str = "") -> None:
        """Refuses the misfits, or warns that they are dropped. `count` gives a model's stored entities."""
        losses = [
            f"model {model!r} no longer fits its stored state ({'; '.join(changes)}), so the beliefs of "
            f"{count(model):,} entities{where}, their history and the model's scores would be lost"
            for model, changes in self.incompatible.items()
        ]
        if losses and not discard:
            raise TrackerError("\n".join([*losses, "undo the edit, or start once with --discard-state"]))
        for loss in losses:
            log.warning("%s", loss.replace("would be", "are"))

    def renew(self, runtime: ModelRuntime) -> None:
        """Brings the states that were loaded into line with an edit that they survive."""
        if runtime.model in self._edited:
            for name, entity in runtime.entities.items():
                entity.timeline.convert_states(runtime.estimator.renew)
                runtime.changed.add(name)


def _changes(stored: dict[str, str], present: dict[str, str]) -> dict[str, str]:
    return {
        key: f"{key} was {value!r} and is {'now ' + repr(present[key]) if key in present else 'gone'}"
        for key, value in stored.items()
        if present.get(key) != value
    }

"""Tunes the independent parts of a large `kalman` model apart, since a pass costs the cube of its size."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracker.estimators.kalman.config import KalmanConfig
from tracker.estimators.kalman.filter import KalmanFilter
from tracker.estimators.kalman.tuning import KalmanTuning
from tracker.estimators.protocol import Step, connected
from tracker.estimators.tuning import FilterTrace, Place, Tuning

_SMALL = 8
"""A state of up to so many elements is quicker to filter whole."""


def kalman_tuning(model: KalmanFilter) -> Tuning[Any]:
    """In blocks, if no sensor, variable or follower links them. Volatility links them all."""
    config = model.config
    if model.system.size <= _SMALL or config.volatility:
        return KalmanTuning(model)
    sources = {
        "components": {name: model.sources([name]) for name in config.components},
        "variables": {name: model.sources([name]) for name in config.variables or ()},
        "inputs": {name: model.sources(own.measures or [name]) for name, own in config.inputs.items()},
    }
    links = [own for section in sources.values() for own in section.values()]
    settings = config.model_dump(include=set(sources), exclude_unset=True, by_alias=True)
    blocks = []
    for block in sorted({tuple(sorted(connected(name, links))) for name in config.components}):
        own = {
            key: {name: settings[key][name] for name, used in section.items() if used <= set(block)}
            for key, section in sources.items()
        }
        if not own["inputs"] or len(block) == len(config.components):
            return KalmanTuning(model)
        own = {key: section for key, section in own.items() if section}
        blocks.append(KalmanTuning(KalmanFilter(KalmanConfig.model_validate({"family": "kalman"} | own))))
    return _Blocks(blocks)


class _Blocks(Tuning[list[Any]]):
    """A block is filtered again only when one of its own numbers has changed."""

    def __init__(self, blocks: Sequence[KalmanTuning]) -> None:
        self._blocks = blocks
        self.tunables = [each for block in blocks for each in block.tunables]
        self.sensors = [name for block in blocks for name in block.sensors]
        self.axes = {name: axis for block in blocks for name, axis in block.axes.items()}
        self.unwritten_means = {name: at for block in blocks for name, at in block.unwritten_means.items()}
        self.most_steps = min(block.most_steps for block in blocks)
        self._entities: Sequence[list[Any]] = ()
        self._last: dict[int, tuple[object, list[FilterTrace]]] = {}

    def looking_ahead(self, horizon: float) -> "_Blocks":
        return _Blocks([block.looking_ahead(horizon) for block in self._blocks])

    def prepare(self, steps: Sequence[Step]) -> list[Any]:
        return [block.prepare(steps) for block in self._blocks]

    def trace(
        self, numbers: Mapping[Place, float], entities: Sequence[list[Any]], variables: Sequence[str]
    ) -> list[FilterTrace]:
        if entities is not self._entities:
            self._entities, self._last = entities, {}
        for index, block in enumerate(self._blocks):
            own = {each.place: numbers[each.place] for each in block.tunables if each.place in numbers}
            if index not in self._last or self._last[index][0] != (own, variables):
                traces = block.trace(own, [entity[index] for entity in entities], variables)
                self._last[index] = (own, list(variables)), traces
        return [
            FilterTrace(
                np.sum([part.log_likelihood for part in parts], axis=0),
                np.vstack([part.errors for part in parts]),
                np.vstack([part.sds for part in parts]),
                {name: belief for part in parts for name, belief in part.beliefs.items()},
                sum(part.log_slope for part in parts),
            )
            for parts in zip(*(traces for _, traces in self._last.values()), strict=True)
        ]

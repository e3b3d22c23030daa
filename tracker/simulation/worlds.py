"""Finds what to simulate: the worlds of a `simulation.yaml`, or entities of a config's own models."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any, Self

from pydantic import model_validator

from tracker.base.documents import Document, Section
from tracker.base.scenarios import CONFIG_NAME, find_config
from tracker.base.times import YEAR
from tracker.engine import Config, load_config
from tracker.errors import Invalid, TrackerError, suggest
from tracker.simulation.controls import Schedule, parse_constants, read_series
from tracker.simulation.link import Report
from tracker.simulation.patients import PatientsConfig
from tracker.simulation.robots import RobotsConfig
from tracker.simulation.sampled import SampledWorld

log = logging.getLogger(__name__)

MAX_ENTITIES = 100_000
_NAMED = 5
"""The most controls that a warning names."""


class SimulationConfig(Section):
    """Each key is a kind of world, whose config can tell the story of one entity."""

    patients: PatientsConfig | None = None
    """A ward of patients."""
    robots: RobotsConfig | None = None
    """Robots among landmarks."""

    @model_validator(mode="after")
    def _has_a_world(self) -> Self:
        if not self.worlds():
            raise Invalid(f"there is nothing to simulate; add one of: {', '.join(type(self).model_fields)}")
        return self

    def worlds(self) -> dict[str, PatientsConfig | RobotsConfig]:
        return {kind: world for kind, world in self if world is not None}


World = PatientsConfig | RobotsConfig | SampledWorld


@dataclass(frozen=True)
class Plan:
    """What to simulate, by the arguments of `simulate`."""

    start: float
    seed: int = 0
    entities: int | None = None
    every: float | None = None
    duration: float = math.inf
    model: str | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    controls: Path | None = None

    def count(self, world: World) -> int:
        """How many entities a world gets."""
        count = world.entities if self.entities is None else self.entities
        if not 1 <= count <= MAX_ENTITIES:
            raise TrackerError(f"cannot simulate {count:,} entities; choose from 1 to {MAX_ENTITIES:,}")
        return count

    def stories(self, world: World) -> Iterator[tuple[str, Iterator[Report]]]:
        """Each entity's name and reports."""
        for number in range(self.count(world)):
            entity = f"{world.prefix}{number + 1}"
            yield entity, world.reports(Random(f"{self.seed}/{entity}"), number)

    def worlds(self, folder: Path | str) -> tuple[Config, list[World]]:
        """The tracker's config, and the worlds that report to it."""
        path = find_config(folder)
        tracked, described = load_config(path), path.with_name("simulation.yaml")
        if self.model is not None and self.model not in tracked.models:
            raise TrackerError(f"there is no model {self.model!r}; {suggest(self.model, tracked.models)}")
        options = {
            "--every": self.every is not None,
            "--control": self.constants,
            "--controls": self.controls,
        }
        option = next((name for name, given in options.items() if given), None)
        if not described.is_file() or (option and path.name != CONFIG_NAME):
            return tracked, self._sampled(path, tracked)
        if option:
            raise TrackerError(f"{option} has no use here, since {described} says how readings are taken")
        worlds = [w for w in _described(described, tracked) if self.model is None or self.model in w.models()]
        if not worlds:
            raise TrackerError(f"nothing in {described} reports to {self.model}")
        return tracked, worlds

    def _sampled(self, path: Path, tracked: Config) -> list[World]:
        if self.every is not None and not 0.001 <= self.every <= YEAR:
            raise TrackerError("--every must be from a millisecond to a year")
        chosen = {name: model for name, model in tracked.models.items() if self.model in (None, name)}
        known = list(dict.fromkeys(each for model in chosen.values() for each in model.given_inputs()))
        if (self.constants or self.controls) and not known:
            raise TrackerError(f"there are no controls to give, since {' and '.join(chosen)} would take none")
        for name in sorted(self.constants.keys() - set(known)):
            raise TrackerError(f"--control: {name!r} is not a control; {suggest(name, known)}")
        schedules = {name: self._schedule(tracked, name) for name in chosen}
        ends = [rows[-1][0] for schedule in schedules.values() for rows in schedule.series]
        if self.controls and not ends:
            raise TrackerError(f"{self.controls} has none of the controls: {', '.join(known)}")
        worlds, refusals = list[World](), []
        for name, schedule in schedules.items():
            # A file's rows end, and so must the models that take none of them.
            duration = min(self.duration, max(ends)) if ends and not schedule.series else self.duration
            world = SampledWorld(name, chosen[name], schedule, self.start, duration)
            try:
                unset = world.try_out()
            except TrackerError as error:
                refusals.append(f"{name}: {error}")
                continue
            worlds.append(world)
            if unset:
                more = f" or {len(unset) - _NAMED} more" if len(unset) > _NAMED else ""
                log.warning(
                    "%s does not draw %s, and runs as it would with no reading of that; "
                    "add --control %s=VALUE or --controls FILE",
                    *(name, " or ".join(unset[:_NAMED]) + more, unset[0]),
                )
        if not worlds:
            raise TrackerError(
                f"{path} has no simulation.yaml, and no model to draw from ({'; '.join(refusals)})"
            )
        for refusal in refusals:
            log.warning("leaving out %s", refusal)
        return worlds

    def _schedule(self, tracked: Config, name: str) -> Schedule:
        series = read_series(self.controls, tracked, name, self.every) if self.controls else []
        constants = parse_constants(tracked.models[name], self.constants)
        return Schedule(self.every or (None if series else 1.0), constants, series)


def _described(path: Path, tracked: Config) -> list[World]:
    document = Document(path)
    worlds = document.validate(SimulationConfig).worlds()
    for kind, world in worlds.items():
        for model in sorted(world.models() - set(tracked.models)):
            cause = f"the tracker's config has no model {model!r}; {suggest(model, tracked.models)}"
            raise TrackerError(document.describe(cause, (kind,)))
    return list(worlds.values())

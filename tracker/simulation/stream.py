"""Finds the worlds to simulate, and merges their entities' messages into one stream."""

import heapq
import logging
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from random import Random
from typing import Self

from pydantic import model_validator

from tracker.base.documents import Document, Section
from tracker.base.scenarios import CONFIG_NAME, find_config
from tracker.base.times import YEAR
from tracker.engine import Config, Message, load_config
from tracker.engine.messages import encode_json
from tracker.errors import Invalid, TrackerError, suggest
from tracker.estimators import Unsupported
from tracker.simulation.link import carry
from tracker.simulation.patients import PatientsConfig
from tracker.simulation.robots import RobotsConfig
from tracker.simulation.sampled import SampledWorld

log = logging.getLogger(__name__)

MAX_ENTITIES = 100_000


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


def simulate(
    folder: Path | str,
    *,
    start: float,
    seed: int = 0,
    entities: int | None = None,
    every: float | None = None,
) -> Iterator[Message]:
    """Endless messages from epoch second `start` on, in order of arrival.

    `folder` is a scenario's, whose `simulation.yaml` describes its worlds. A config with none beside it has
    entities drawn from its own models, with readings and labels `every` so many seconds, by default 1.
    So has a further config in a scenario's folder, if `every` is given.
    `entities` overrides how many there are of each kind. An entity's messages depend only on the seed
    and its name, so adding entities leaves the others as they were.
    """
    path = find_config(folder)
    tracked, described = load_config(path), path.with_name("simulation.yaml")
    if not described.is_file() or (every is not None and path.name != CONFIG_NAME):
        worlds = _sampled_worlds(path, tracked, start, 1.0 if every is None else every)
    elif every is None:
        worlds = _described_worlds(described, tracked)
    else:
        raise TrackerError(f"--every has no use here, since {described} says when readings are taken")

    def messages(world: World, entity: str) -> Iterator[Message]:
        reports = world.reports(Random(f"{seed}/{entity}"))
        for arrival, report in carry(reports, world.link, Random(f"{seed}/{entity}/link")):
            payload = encode_json({"ts": round(start + report.time, 3), **report.values})
            topic = tracked.topics.of(report.channel, report.model, entity)
            yield Message(topic, payload, round(start + arrival, 3))

    streams = []
    for world in worlds:
        count = world.entities if entities is None else entities
        if not 1 <= count <= MAX_ENTITIES:
            raise TrackerError(f"cannot simulate {count:,} entities; choose from 1 to {MAX_ENTITIES:,}")
        streams += [messages(world, f"{world.prefix}{number}") for number in range(1, count + 1)]
    return heapq.merge(*streams, key=attrgetter("at"))


def _described_worlds(path: Path, tracked: Config) -> list[World]:
    document = Document(path)
    worlds = document.validate(SimulationConfig).worlds()
    for kind, world in worlds.items():
        for model in sorted(world.models() - set(tracked.models)):
            cause = f"the tracker's config has no model {model!r}; {suggest(model, tracked.models)}"
            raise TrackerError(document.describe(cause, (kind,)))
    return list(worlds.values())


def _sampled_worlds(path: Path, tracked: Config, start: float, every: float) -> list[World]:
    if not 0.001 <= every <= YEAR:
        raise TrackerError("--every must be from a millisecond to a year")
    worlds: list[World] = []
    refusals = []
    for name, estimator in tracked.models.items():
        try:
            estimator.require("sample")
            worlds.append(SampledWorld(name, estimator, start, every))
        except Unsupported as error:
            refusals.append(f"{name}: {error}")
    if not worlds:
        raise TrackerError(
            f"{path} has no simulation.yaml, and no model to draw from ({'; '.join(refusals)}); "
            "the ward and robots scenarios have a simulation.yaml to start from"
        )
    for refusal in refusals:
        log.warning("leaving out %s", refusal)
    return worlds

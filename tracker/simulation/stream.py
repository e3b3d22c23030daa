"""Reads a scenario's `simulation.yaml`, and merges its entities' messages into one stream."""

import heapq
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from random import Random
from typing import Self

import msgspec
from pydantic import model_validator

from tracker.base.documents import Document, Section
from tracker.engine import Message, load_config
from tracker.errors import Invalid, TrackerError, suggest
from tracker.simulation.link import carry
from tracker.simulation.patients import PatientsConfig
from tracker.simulation.robots import RobotsConfig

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


def simulate(
    folder: Path | str, *, start: float, seed: int = 0, entities: int | None = None
) -> Iterator[Message]:
    """A scenario's endless messages from epoch second `start` on, in order of arrival.

    `entities` overrides how many there are of each kind. An entity's messages depend only on the seed
    and its name, so adding entities leaves the others as they were.
    """
    path = Path(folder) / "simulation.yaml"
    if not path.is_file():
        raise TrackerError(
            f"{folder} has no simulation.yaml, so it cannot be simulated; "
            "the ward and robots scenarios have one to start from"
        )
    document = Document(path)
    worlds = document.validate(SimulationConfig).worlds()
    tracked = load_config(path.parent)

    def messages(world: PatientsConfig | RobotsConfig, entity: str) -> Iterator[Message]:
        reports = world.reports(Random(f"{seed}/{entity}"))
        for arrival, report in carry(reports, world.link, Random(f"{seed}/{entity}/link")):
            payload = msgspec.json.encode({"ts": round(start + report.time, 3), **report.values})
            topic = tracked.topics.of(report.channel, report.model, entity)
            yield Message(topic, payload, round(start + arrival, 3))

    streams = []
    for kind, world in worlds.items():
        for model in sorted(world.models() - set(tracked.models)):
            cause = f"the tracker's config has no model {model!r}; {suggest(model, tracked.models)}"
            raise TrackerError(document.describe(cause, (kind,)))
        count = world.entities if entities is None else entities
        if not 1 <= count <= MAX_ENTITIES:
            raise TrackerError(f"cannot simulate {count:,} entities; choose from 1 to {MAX_ENTITIES:,}")
        streams += [messages(world, f"{world.prefix}{number}") for number in range(1, count + 1)]
    return heapq.merge(*streams, key=attrgetter("at"))

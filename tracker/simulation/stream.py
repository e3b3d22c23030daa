"""Merges simulated entities' messages into one stream."""

import heapq
import math
from collections.abc import Iterator, Mapping
from operator import attrgetter
from pathlib import Path
from random import Random
from typing import Any

from tracker.engine import Message
from tracker.engine.messages import encode_json
from tracker.simulation.link import Report, carry
from tracker.simulation.sampled import SampledWorld
from tracker.simulation.worlds import Plan, World


def simulate(
    folder: Path | str,
    *,
    start: float,
    seed: int = 0,
    entities: int | None = None,
    every: float | None = None,
    duration: float = math.inf,
    model: str | None = None,
    constants: Mapping[str, Any] | None = None,
    controls: Path | None = None,
) -> Iterator[Message]:
    """The messages from epoch second `start` on, in order of arrival. By default they never end.

    `folder` is a scenario's, whose `simulation.yaml` describes its worlds. A config with none beside it has
    entities drawn from its own models, or from one `model`, with readings and labels `every` so many seconds,
    by default 1. So has a further config in a scenario's folder, if `every` or any control is given.
    Such entities take their controls from `constants`, and from the table or recording `controls`, at whose
    times they are then read.

    `entities` overrides how many there are of each kind. An entity's messages depend only on the seed
    and its name, so adding entities leaves the others as they were.
    """
    plan = Plan(start, seed, entities, every, duration, model, constants or {}, controls)
    tracked, worlds = plan.worlds(folder)

    def messages(world: World, entity: str, reports: Iterator[Report]) -> Iterator[Message]:
        topics = {
            (channel, name): tracked.topics.of(channel, name, entity)
            for channel in ("sensors", "labels")
            for name in world.models()
        }
        # Drawn entities end by themselves, and keep the labels of their last readings.
        sampled = isinstance(world, SampledWorld)
        digits, end = (6, math.inf) if sampled else (3, duration)
        for arrival, report in carry(reports, world.link, Random(f"{seed}/{entity}/link")):
            if arrival > end:
                return
            if model is None or report.model == model:
                payload = encode_json({"ts": round(start + report.time, digits), **report.values})
                yield Message(topics[report.channel, report.model], payload, round(start + arrival, digits))

    streams = [messages(world, *story) for world in worlds for story in plan.stories(world)]
    return heapq.merge(*streams, key=attrgetter("at"))

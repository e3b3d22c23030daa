"""The network between an entity and the tracker, which delays, repeats and loses messages."""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from random import Random
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from tracker.base.documents import Duration, PositiveDuration, Probability, Section

Period = Annotated[Duration, Field(ge=0.001)]
"""Seconds between repeats. Stamps have millisecond resolution."""


class Report(NamedTuple):
    """What was measured at `time`, in seconds from the start, and is sent `delay` seconds later."""

    time: float
    channel: Literal["sensors", "labels"]
    model: str
    values: Mapping[str, Any]
    delay: float = 0.0


class Outages(Section):
    """Spells in which every reading is lost. Their lengths and the gaps between are exponential."""

    every: Period
    """The mean time from the end of one outage to the next."""
    lasting: PositiveDuration
    """The mean length of an outage."""


class LinkConfig(Section):
    """What happens to readings. Labels come another way, and all arrive."""

    latency: Duration = 0.02
    """The mean travel time of a message."""
    lost: float = Field(default=0.0, ge=0, lt=1)
    """The share of readings that vanish."""
    late: Probability = 0.0
    """The share of readings that are held up."""
    late_by: Duration = 2.0
    """The longest that a late message is held up."""
    repeated: Probability = 0.0
    """The share of readings that come twice."""
    outages: Outages | None = None
    """Silences of one entity."""


def carry(reports: Iterable[Report], link: LinkConfig, random: Random) -> Iterator[tuple[float, Report]]:
    """Turns reports in order of measurement into (arrival time, report) in order of arrival."""
    travelling: list[tuple[float, int, Report]] = []
    down, up = _next_outage(0.0, link.outages, random)
    for number, report in enumerate(reports):
        while travelling and travelling[0][0] <= report.time:
            arrival, _, arrived = heapq.heappop(travelling)
            yield arrival, arrived
        while report.time >= up:
            down, up = _next_outage(up, link.outages, random)
        arrivals = [report.time + report.delay + link.latency * random.uniform(0.5, 1.5)]
        if report.channel == "sensors":
            if report.time >= down or random.random() < link.lost:
                continue
            if random.random() < link.late:
                arrivals[0] += random.uniform(0, link.late_by)
            if random.random() < link.repeated:
                arrivals.append(arrivals[0] + random.uniform(0, link.late_by))
        for copy, arrival in enumerate(arrivals):
            heapq.heappush(travelling, (arrival, 2 * number + copy, report))
    yield from ((arrival, arrived) for arrival, _, arrived in sorted(travelling))


def _next_outage(now: float, outages: Outages | None, random: Random) -> tuple[float, float]:
    if outages is None:
        return math.inf, math.inf
    down = now + random.expovariate(1 / outages.every)
    return down, down + random.expovariate(1 / outages.lasting)

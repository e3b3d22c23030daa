"""Metrics of a process's engines, added up. A scrape visits no entity but the suspect and learning ones."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import get_args

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from tracker.engine import Engine
from tracker.engine.messages import Cause
from tracker.engine.runtime import ModelRuntime
from tracker.service.metrics.scores import score_metrics

Table = dict[str, tuple[str, tuple[str, ...]]]
"""Name → meaning and labels."""
Row = tuple[tuple[str, ...], int]
"""A name followed by its labels' values, and a count."""

_MODEL_COUNTS = {
    "readings": "Readings accepted.",
    "duplicates": "Readings that had been counted before.",
    "conflicts": "Readings that were impossible under the model.",
    "errors": "Times that a model failed with a programming error.",
    "labels": "Labels accepted.",
    "commands": "Commands carried out.",
    "evictions": "Entities forgotten after long silence.",
}
_COUNTERS: Table = {
    "messages_ignored": ("Messages in which a route found nothing.", ()),
    "messages_unrouted": ("Messages on topics that no model reads.", ()),
    "rejected": ("Messages and readings refused, by the cause on the rejected topic.", ("cause",)),
    **{name: (meaning, ("model",)) for name, meaning in _MODEL_COUNTS.items()},
    "alarms": ("Times that an alarm took on a severity.", ("model", "rule", "severity")),
}
_GAUGES: Table = {
    "entities": ("Entities being tracked, as ok, learning, suspect, stale or error.", ("model", "status")),
    "entities_capacity": ("The model's max_entities, or the part of it for the partitions here.", ("model",)),
    "suspect_sources": ("Entities in which an input, or `filter`, is suspect now.", ("model", "source")),
    "alarms_active": ("Entities whose alarm is raised now.", ("model", "rule", "severity")),
}


class EngineCollector(Collector):
    """`engines` gives those that are ready to be read, and may give others from one call to the next.

    `unrouted` counts the messages that a dispatcher gave to no engine. Collect on the thread that runs them.
    """

    def __init__(
        self,
        engines: Callable[[], Iterable[Engine]],
        unrouted: Callable[[], int] = int,
    ) -> None:
        self._source, self._unrouted = engines, unrouted
        self._engines: list[Engine] = []
        self._departed: Counter[tuple[str, ...]] = Counter()
        """The counts of engines that have gone, since a counter that fell would read as a restart."""

    def refresh(self) -> None:
        """Notes the engines that have come and gone. Each scrape does this too."""
        engines = list(self._source())
        for engine in set(self._engines).difference(engines):
            self._departed.update(dict(_counts(engine)))
        self._engines = engines

    def collect(self) -> Iterator[Metric]:
        self.refresh()
        counts, levels = self._departed.copy(), Counter[tuple[str, ...]]()
        counts["messages_unrouted",] += self._unrouted()
        runtimes: dict[str, list[ModelRuntime]] = defaultdict(list)
        for engine in self._engines:
            counts.update(dict(_counts(engine)))
            for model, runtime in engine.runtimes.items():
                levels.update(dict(_levels(runtime)))
                runtimes[model].append(runtime)
        yield from _families(CounterMetricFamily, _COUNTERS, counts)
        yield from _families(GaugeMetricFamily, _GAUGES, levels)
        scores = score_metrics(
            {
                model: each.scorer.report()
                for model in runtimes
                for each in runtimes[model]
                if each.keeps_scores
            }
        )
        yield from (family for family in scores if family.samples)


def _counts(engine: Engine) -> Iterator[Row]:
    yield ("messages_ignored",), engine.router.ignored
    yield ("messages_unrouted",), engine.unrouted
    for cause in get_args(Cause):
        yield ("rejected", cause), engine.rejections[cause]
    for model, runtime in engine.runtimes.items():
        for name in _MODEL_COUNTS:
            yield (name, model), runtime.counts[name]
        for tier in _tiers(runtime):
            yield ("alarms", model, *tier), runtime.alarms.raises[tier]


def _levels(runtime: ModelRuntime) -> Iterator[Row]:
    model, troubled = runtime.model, runtime.output.suspected.values()
    # As in a posterior's status, error comes before stale, that before suspect, and that before learning.
    error = sum(bool(entity.error) for entity in troubled)
    stale = runtime.idle.stale_count - sum(entity.stale for entity in troubled if entity.error)
    suspect = sum(not (entity.stale or entity.error) for entity in troubled)
    learning = sum(not (it.stale or it.error or it.suspects) for it in runtime.output.learning.values())
    yield ("entities", model, "ok"), len(runtime.entities) - error - stale - suspect - learning
    yield ("entities", model, "learning"), learning
    yield ("entities", model, "suspect"), suspect
    yield ("entities", model, "stale"), stale
    yield ("entities", model, "error"), error
    sources = Counter(source for entity in troubled if not entity.stale for source in entity.suspects)
    for source, count in sources.items():
        yield ("suspect_sources", model, source), count
    most = runtime.estimator.config.max_entities
    yield ("entities_capacity", model), runtime.partition.part(most) if runtime.partition else most
    for tier in _tiers(runtime):
        yield ("alarms_active", model, *tier), runtime.alarms.raised[tier]


def _tiers(runtime: ModelRuntime) -> list[tuple[str, str]]:
    return [(name, severity) for name, rule in runtime.alarms.rules.items() for severity in rule.severities]


def _families(
    kind: type[CounterMetricFamily | GaugeMetricFamily], table: Table, rows: Counter[tuple[str, ...]]
) -> Iterable[Metric]:
    families = {
        name: kind(f"tracker_{name}", meaning, labels=labels) for name, (meaning, labels) in table.items()
    }
    for (name, *values), count in rows.items():
        families[name].add_metric(values, count)
    return families.values()

"""Metrics that come from watching posteriors go by: filter health, the age of evidence, single entities."""

import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tracker.config.limits import Metrics
from tracker.engine import Config, Engine
from tracker.engine.observers import Observers
from tracker.estimators import Estimator
from tracker.service.metrics.buckets import Buckets, histogram

_GAUGES = {
    "probability": ("Probability of a state.", ("variable", "state")),
    "mean": ("Mean of a continuous belief, in its own unit.", ("variable",)),
    "standard_deviation": ("Standard deviation of a continuous belief, in its own unit.", ("variable",)),
    "event_probability": ("Chance of a named event.", ("event",)),
}


def _samples(posterior: dict[str, Any]) -> Iterator[tuple[str, tuple[str, ...], float]]:
    for variable, belief in posterior["beliefs"].items():
        if "probs" in belief:
            for state, probability in belief["probs"].items():
                yield "probability", (variable, state), probability
        else:
            yield "mean", (variable,), belief["mean"]
            yield "standard_deviation", (variable,), belief["sd"]
    for event, chance in posterior.get("events", {}).items():
        yield "event_probability", (event,), chance


class Shown:
    """The entities of one model that have gauges. Each keeps its place until it expires."""

    def __init__(
        self, settings: Metrics, estimator: Estimator[Any], clock: Callable[[], float], former: "Shown | None"
    ) -> None:
        self._expires = settings.expires
        self._clock = clock
        series = sum(len(variable.states) or 2 for variable in estimator.variables.values())
        self._room = settings.max_series // max(1, series + len(estimator.config.events))
        self._latest: OrderedDict[str, tuple[float, dict[str, Any]]] = OrderedDict()
        """When each expires, and its posterior; the soonest first."""
        self._refused_until = -1.0
        for name, (expires, posterior) in islice(former._latest.items(), self._room) if former else ():
            self._latest[name] = min(expires, clock() + self._expires), posterior

    @property
    def capped(self) -> bool:
        return self._clock() < self._refused_until

    def note(self, name: str, posterior: dict[str, Any], news: bool) -> None:
        """A prediction moves an entity's gauges, but only evidence keeps them."""
        latest = self._latest
        if not news:
            if name in latest:
                latest[name] = (latest[name][0], posterior)
            return
        now = self._clock()
        if name not in latest:
            self._expire(now)
            if len(latest) >= self._room:
                self._refused_until = now + self._expires
                return
        latest[name] = (now + self._expires, posterior)
        latest.move_to_end(name)

    def posteriors(self, tracked: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
        self._expire(self._clock())
        for name in [name for name in self._latest if not any(name in each for each in tracked)]:
            del self._latest[name]
        return {name: posterior for name, (_, posterior) in self._latest.items()}

    def _expire(self, now: float) -> None:
        while self._latest and next(iter(self._latest.values()))[0] <= now:
            self._latest.popitem(last=False)


class _ModelMetrics:
    """Sees each posterior of one model, from however many engines."""

    def __init__(self) -> None:
        self.age = Buckets((0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 21_600))
        self.fit = Buckets((0.1, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 5, 9))
        self.ess = Buckets((2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 100_000))
        self.shown: Shown | None = None

    def note(self, posterior: dict[str, Any], news: bool, at: float | None) -> None:
        if news:
            if at is not None:
                age = at - posterior["ts"]
                self.age.observe(age if age > 0 else 0.0)
            if health := posterior.get("health"):
                if "fit" in health:
                    self.fit.observe(health["fit"])
                if "ess" in health:
                    self.ess.observe(health["ess"])
        if self.shown:
            self.shown.note(posterior["entity"], posterior, news)


class PosteriorCollector(Collector):
    """Watches the engines that are built with its `observers`. `engines` gives those that are running."""

    def __init__(
        self,
        config: Config,
        engines: Callable[[], Iterable[Engine]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._engines, self._clock = engines, clock
        self._models = models = defaultdict[str, _ModelMetrics](_ModelMetrics)
        self.observers = Observers(
            lambda posterior, news, at: models[posterior["model"]].note(posterior, news, at)
        )
        self.configure(config, config.metrics)

    @property
    def names_entities(self) -> bool:
        return any(metrics.shown for metrics in self._models.values())

    def configure(self, config: Config, settings: Metrics) -> None:
        """Histograms go on counting, and entities keep their gauges as far as there is room."""
        wanted = config.models.keys() & settings.entities
        for name in sorted({*self._models, *wanted}):
            metrics = self._models[name]
            former, metrics.shown = metrics.shown, None
            if name in wanted:
                metrics.shown = Shown(settings, config.models[name], self._clock, former)

    def collect(self) -> Iterator[Metric]:
        yield from health_metrics(self._models)
        yield from (
            family for family in entity_metrics(self._models, list(self._engines())) if family.samples
        )


def health_metrics(models: dict[str, _ModelMetrics]) -> Iterator[Metric]:
    """A model has a series once it has had something to count."""
    for part, name, meaning in (
        ("age", "evidence_age_seconds", "Arrival time less the stamp of the posterior that evidence brings."),
        ("fit", "filter_fit", "Recent surprise of readings over what the model expects; near 1 is good."),
        ("ess", "filter_effective_particles", "Effective sample size of a particle filter."),
    ):
        rows: dict[tuple[str, ...], Buckets] = {
            (model,): buckets
            for model, metrics in models.items()
            if any((buckets := getattr(metrics, part)).counts)
        }
        yield histogram(f"tracker_{name}", meaning, ["model"], rows)


def entity_metrics(models: dict[str, _ModelMetrics], engines: list[Engine]) -> list[Metric]:
    """Every family of gauges for single entities, even those with no sample."""
    capped = GaugeMetricFamily(
        "tracker_entity_gauges_capped", "1 while metrics.max_series leaves entities out.", labels=["model"]
    )
    gauges = {
        key: GaugeMetricFamily(f"tracker_entity_{key}", meaning, labels=["model", "entity", *labels])
        for key, (meaning, labels) in _GAUGES.items()
    }
    for model, metrics in models.items():
        if not (shown := metrics.shown):
            continue
        tracked = [engine.runtimes[model].entities for engine in engines if model in engine.runtimes]
        capped.add_metric([model], shown.capped)
        for name, posterior in shown.posteriors(tracked).items():
            for key, values, value in _samples(posterior):
                gauges[key].add_metric([model, name, *values], value)
    return [capped, *gauges.values()]

"""Prometheus metrics. Counts are read from their owners at each scrape, so they cost a message nothing."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, get_args

from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from tracker.engine import Engine
from tracker.engine.messages import Cause

if TYPE_CHECKING:
    from tracker.service.app import Service

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

_MODEL_COUNTS = {
    "readings": "Readings accepted.",
    "duplicates": "Readings that had been counted before.",
    "conflicts": "Readings that were impossible under the model.",
    "labels": "Labels accepted.",
    "commands": "Commands carried out.",
    "evictions": "Entities forgotten after long silence.",
}
_SCORES = {
    "count": ("labels", "Labels that the scores rest on."),
    "brier": ("brier_score", "Brier score of a categorical belief."),
    "log_loss": ("log_loss", "Mean log loss of a categorical belief, in nats."),
    "coverage": ("coverage_ratio", "Share of labels inside a continuous belief's 90% interval."),
    "brier_reliability": ("brier_reliability", "The part of the Brier score that miscalibration adds."),
    "brier_resolution": ("brier_resolution", "The part of the Brier score that telling cases apart removes."),
    "brier_uncertainty": ("brier_uncertainty", "The Brier score of the observed base rate."),
    "calibration_error": ("error", "Mean gap between predicted and observed over the reliability bins."),
    "observed_over_expected": ("observed_over_expected_ratio", "Outcomes observed over those expected."),
    "slope": ("slope", "Calibration slope; below 1, beliefs are too sure."),
    "auroc": ("auroc", "Area under the ROC curve."),
    "width": ("width", "Mean width of the 90% interval."),
    "bias": ("bias", "Mean of the belief's mean less the truth."),
    "rmse": ("rmse", "Root mean squared error of the belief's mean."),
    "crps": ("crps", "Continuous ranked probability score."),
}


class Timings:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.commit = self._histogram("commit", "Time to commit one batch to the journal.")
        self.snapshot = self._histogram("snapshot", "Time to write one snapshot.")
        self.lag = self._histogram(
            "lag", "Time from the arrival of a batch's first message to its last event."
        )

    def _histogram(self, name: str, meaning: str) -> Histogram:
        return Histogram(f"tracker_{name}_seconds", meaning, buckets=_SECONDS, registry=self.registry)


class ServiceCollector(Collector):
    def __init__(self, service: "Service") -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        service = self._service
        pipeline = service.pipeline
        intake, outbox = pipeline.intake, pipeline.outbox
        for name, meaning, count in (
            ("messages_received", "Messages delivered by the broker.", intake.received),
            ("messages_redelivered", "Deliveries recognised as repeats, and skipped.", intake.redelivered),
            ("messages_ignored", "Messages in which a route found nothing.", pipeline.engine.router.ignored),
            ("messages_unrouted", "Messages on topics that no model reads.", pipeline.engine.unrouted),
            ("events_published", "Events that the broker acknowledged.", outbox.published),
            ("events_refused", "Events that the broker would not take.", outbox.refused),
            (
                "history_dropped",
                "Records of history dropped to keep the store's size.",
                pipeline.history_dropped,
            ),
            ("connections", "Connections made to the broker for reading.", service.connections),
        ):
            yield CounterMetricFamily(f"tracker_{name}", meaning, count)
        yield GaugeMetricFamily("tracker_connected", "1 while connected to the broker.", service.connected)
        yield GaugeMetricFamily("tracker_ready", "1 while /readyz answers 200.", service.problem is None)
        queues = GaugeMetricFamily("tracker_queue_depth", "Messages waiting.", labels=["queue"])
        queues.add_metric(["in"], len(intake.batch.messages))
        queues.add_metric(["out"], len(outbox))
        yield queues
        if service.recovered:
            yield from _engine_metrics(pipeline.engine)


def _score_metrics(
    kind: str, labels: list[str], rows: list[tuple[list[str], dict[str, Any]]]
) -> Iterator[Metric]:
    """A score that is unknown has no sample."""
    for prefix, when in ((kind, ""), (f"{kind}_recent", " Over the recent window.")):
        errors = GaugeMetricFamily(
            f"tracker_{prefix}_standard_error", f"Standard error of a score.{when}", labels=[*labels, "score"]
        )
        for key, (name, meaning) in _SCORES.items():
            gauge = GaugeMetricFamily(f"tracker_{prefix}_{name}", meaning + when, labels=labels)
            for values, whole in rows:
                scores = whole["recent"] if when else whole
                if scores.get(key) is not None:
                    gauge.add_metric(values, scores[key])
                if scores["errors"].get(key) is not None:
                    errors.add_metric([*values, name], scores["errors"][key])
            if gauge.samples:
                yield gauge
        yield errors
    for key, flag, name, meaning in (
        ("drift", "active", "drift", "1 while drift is raised."),
        ("recalibration", "applied", "recalibrated", "1 while a correction is applied."),
    ):
        gauge = GaugeMetricFamily(f"tracker_{kind}_{name}", meaning, labels=labels)
        for values, whole in rows:
            if whole[key]:
                gauge.add_metric(values, whole[key][flag])
        yield gauge


def _engine_metrics(engine: Engine) -> Iterator[Metric]:
    rejected = CounterMetricFamily("tracker_rejected", "Messages and readings refused.", labels=["cause"])
    for cause in get_args(Cause):
        rejected.add_metric([cause], engine.rejections[cause])
    yield rejected

    for key, meaning in _MODEL_COUNTS.items():
        counter = CounterMetricFamily(f"tracker_{key}", meaning, labels=["model"])
        for model, fleet in engine.fleets.items():
            counter.add_metric([model], fleet.counts[key])
        yield counter

    entities = GaugeMetricFamily("tracker_entities", "Entities being tracked.", labels=["model", "status"])
    for model, fleet in engine.fleets.items():
        entities.add_metric([model, "ok"], len(fleet.entities) - fleet.silence.stale_count)
        entities.add_metric([model, "stale"], fleet.silence.stale_count)
    yield entities

    labels = ["model", "rule", "severity"]
    raised = GaugeMetricFamily("tracker_alarms_active", "Entities whose alarm is raised now.", labels=labels)
    raises = CounterMetricFamily("tracker_alarms", "Times that an alarm took on a severity.", labels=labels)
    for model, fleet in engine.fleets.items():
        for name, rule in fleet.alarms.rules.items():
            for severity in rule.severities:
                raised.add_metric([model, name, severity], fleet.alarms.raised[name, severity])
                raises.add_metric([model, name, severity], fleet.alarms.raises[name, severity])
    yield raised
    yield raises

    reports = {model: fleet.ledger.report() for model, fleet in engine.fleets.items()}
    labelled = [
        ([model, variable], scores)
        for model, report in reports.items()
        for variable, scores in report["variables"].items()
    ]
    yield from _score_metrics("calibration", ["model", "variable"], labelled)
    forecasts = [
        ([model, scores["variable"], source, horizon], scores)
        for model, report in reports.items()
        for horizon, sources in report["forecasts"].items()
        for source, scores in sources.items()
    ]
    yield from _score_metrics("forecast", ["model", "variable", "input", "horizon"], forecasts)

"""Calibration and forecast scores as gauges. A score that is unknown has no sample."""

from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from tracker.calibration.online.learner import leading

Report = dict[str, Any]
Rows = dict[tuple[str, ...], Report]
"""Labels' values → their scores."""

_SCORES = {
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
_BINS = {
    "labels": "Labels in a reliability bin.",
    "predicted": "Sum of the probabilities in a reliability bin.",
    "observed": "Outcomes that came true in a reliability bin.",
}


def score_metrics(reports: Mapping[str, Report]) -> Iterator[Metric]:
    """Every family, even those with no sample, from each model's calibration report."""
    labelled: Rows = {}
    forecasts: Rows = {}
    for model, report in reports.items():
        for variable, scores in report["variables"].items():
            labelled[model, variable] = scores
        for horizon, sources in report["forecasts"].items():
            for source, scores in sources.items():
                forecasts[model, scores["variable"], source, horizon] = scores
    for kind, labels, rows in (
        ("tracker_calibration", ["model", "variable"], labelled),
        ("tracker_forecast", ["model", "variable", "input", "horizon"], forecasts),
    ):
        recent = {values: scores["recent"] for values, scores in rows.items()}
        yield from _scores(kind, "", labels, rows)
        yield from _scores(f"{kind}_recent", " Over the recent window.", labels, recent)
        yield from _flags(kind, labels, rows)
    unmatched = GaugeMetricFamily(
        "tracker_calibration_unmatched", "Labels that found no posterior.", labels=["model", "variable"]
    )
    for values, scores in labelled.items():
        unmatched.add_metric(values, scores["unmatched"])
    yield unmatched
    yield from _learning({values: it["learning"] for values, it in labelled.items() if "learning" in it})


def _learning(rows: Rows) -> list[GaugeMetricFamily]:
    """A revision's id is on one series alone, since each new value of a label starts another."""

    def gauge(name: str, meaning: str, *more: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"tracker_learning_{name}", meaning, labels=["model", "variable", *more])

    takeovers = gauge("takeovers", "Learnt revisions that have gone live.")
    revision = gauge("revision", "1 for the learnt revision that is live.", "revision")
    live = gauge("live_loss", "Mean loss of the `live` revision and the `base` since the takeover.", "of")
    trial = gauge("trial_loss", "Mean loss of the leading `challenger` and the `live` beliefs.", "of")
    progress = gauge("progress", "The leading challenger's evidence, as a share of what a takeover needs.")
    for values, report in rows.items():
        takeovers.add_metric(values, report["takeovers"])
        if own := report["live"]:
            revision.add_metric([*values, own["revision"]], 1)
            for of, key in (("live", "loss"), ("base", "base_loss")) if own["count"] else ():
                live.add_metric([*values, of], own[key])
        if best := leading(report):
            progress.add_metric(values, best["progress"])
            for of, key in (("challenger", "loss"), ("live", "live_loss")):
                trial.add_metric([*values, of], best[key])
    return [takeovers, revision, live, trial, progress]


def _scores(prefix: str, when: str, labels: list[str], rows: Rows) -> list[GaugeMetricFamily]:
    def gauge(name: str, meaning: str, *more: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"{prefix}_{name}", meaning + when, labels=[*labels, *more])

    counts = gauge("labels", "Labels that the scores rest on.")
    cases = gauge("cases", "Independent cases that the scores rest on, counted up to 32.")
    few = gauge("few_cases", "1 while the cases are too few to trust the scores.")
    errors = gauge("standard_error", "Standard error of a score.", "score")
    scores = {key: gauge(name, meaning) for key, (name, meaning) in _SCORES.items()}
    bins = [gauge(f"bin_{name}", meaning, "bin") for name, meaning in _BINS.items()]
    for values, report in rows.items():
        counts.add_metric(values, report["count"])
        if not report["count"]:
            continue
        cases.add_metric(values, report["cases"])
        few.add_metric(values, report["warning"] is not None)
        for key, (name, _) in _SCORES.items():
            if (score := report.get(key)) is not None:
                scores[key].add_metric(values, score)
            if (error := report["errors"].get(key)) is not None:
                errors.add_metric([*values, name], error)
        for row in report.get("reliability", ()):
            if count := row["count"]:
                sums = count, count * row["predicted"], round(count * row["observed"])
                for family, total in zip(bins, sums, strict=True):
                    family.add_metric([*values, f"{row['low']:.3f}-{row['high']:.3f}"], total)
    return [counts, cases, few, *scores.values(), errors, *bins]


def _flags(kind: str, labels: list[str], rows: Rows) -> Iterator[GaugeMetricFamily]:
    for key, flag, name, meaning in (
        ("drift", "active", "drift", "1 while drift is raised."),
        ("recalibration", "applied", "recalibrated", "1 while a correction is applied."),
    ):
        gauge = GaugeMetricFamily(f"{kind}_{name}", meaning, labels=labels)
        for values, report in rows.items():
            if report[key]:
                gauge.add_metric(values, report[key][flag])
        yield gauge

"""The rows of a report's table of scores, from final calibration events."""

from collections.abc import Sequence
from typing import Any

from tracker.calibration.events import by_source

TITLES = {
    "brier": "Brier score",
    "brier_reliability": "– reliability",
    "brier_resolution": "– resolution",
    "brier_uncertainty": "– uncertainty",
    "log_loss": "Log loss",
    "auroc": "AUROC",
    "observed_over_expected": "Observed over expected",
    "slope": "Calibration slope",
    "calibration_error": "Calibration error",
    "coverage": "Inside the 90% interval",
    "width": "Width of that interval",
    "bias": "Bias",
    "rmse": "RMSE",
    "crps": "CRPS",
}


def score_rows(events: Sequence[dict[str, Any]], variable: str) -> list[list[str]]:
    """A title, and then a cell for each event. Rows that no event fills are left out."""
    return side_by_side([_cells(event, variable) for event in events])


def side_by_side(columns: Sequence[dict[str, str]]) -> list[list[str]]:
    """Rows of a title and a cell for each column, from columns that map titles to cells."""
    titles = dict.fromkeys(title for column in columns for title in column)
    return [[title, *(column.get(title, "") for column in columns)] for title in titles]


def _cells(event: dict[str, Any], variable: str) -> dict[str, str]:
    scores = event["variables"].get(variable, {})
    cells = {}
    if scores.get("count"):
        cells["Labels scored"] = f"{scores['count']:,}"
        if scores.get("only_outcome"):
            cells["Caution"] = f"every label is {scores['only_outcome']}, so these scores say little"
        elif scores["warning"]:
            cells["Caution"] = scores["warning"]
        # With more than two states, the parts are those of another score, and do not add up to the one shown.
        keys = [key for key in TITLES if key in scores and (scores.get("state") or "brier_" not in key)]
        cells |= {TITLES[key]: _estimate(scores, key) for key in keys}
        if (scores["drift"] or {}).get("active"):
            cells["Drift"] = "raised at the end of the file"
        if learning := scores.get("learning"):
            cells["Learnt revisions that took over"] = f"{learning['takeovers']:,}"
            if (live := learning["live"]) and live["count"]:
                cells["Live at the end of the file"] = (
                    f"revision {live['revision']}: {learning['score'].replace('_', ' ')} {live['loss']:.4g} "
                    f"against the base model's {live['base_loss']:.4g}, over {live['count']:,} labels"
                )
    if scores.get("unmatched"):
        cells["Labels with no posterior"] = f"{scores['unmatched']:,}"
    for horizon, by_input in event["forecasts"].items():
        for name, forecast in by_input.items():
            if forecast["variable"] == variable and forecast["count"]:
                cells[f"Forecast of {name}, {horizon} s ahead"] = (
                    f"RMSE {_estimate(forecast, 'rmse')}, coverage {_estimate(forecast, 'coverage')}, "
                    f"over {forecast['count']:,} readings"
                ) + (f"; {forecast['warning']}" if forecast["warning"] else "")
    for name, own in event.get("events", {}).items():
        for title, source, scored in by_source(name, own):
            if own["variable"] == variable and scored["count"]:
                cells[f"Event {title}, against {source or 'labels'}"] = (
                    f"Brier {_estimate(scored, 'brier')}, AUROC {_estimate(scored, 'auroc')}, observed over "
                    f"expected {_estimate(scored, 'observed_over_expected')}, of {scored['count']:,} chances"
                ) + (f"; {scored['warning']}" if scored["warning"] else "")
    return cells


def _estimate(scores: dict[str, Any], key: str) -> str:
    """A score, with its standard error where that is known."""
    value, error = scores[key], scores["errors"].get(key)
    return "unknown" if value is None else f"{value:.4g}" + ("" if error is None else f" ± {error:.2g}")

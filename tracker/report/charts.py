"""A report's charts, as the plain data that plotly.js takes."""

from collections import defaultdict
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from tracker.base.times import YEAR
from tracker.calibration.categorical import CategoricalScores
from tracker.calibration.continuous import ContinuousScores
from tracker.report.run import ReplayResult, Subject

COLOURS = ("31,119,180", "230,110,20")
GROUPS = 10
PERIODS = 30
SHOWN_ENTITIES = 20

Figure = dict[str, Any]


class Series:
    """One run's scored pairs for one variable, in order of time."""

    def __init__(self, run: ReplayResult, subject: Subject, colour: str) -> None:
        self.run, self.subject, self.colour = run, subject, colour
        self.variable = run.config.models[subject[0]].variables[subject[1]]
        self.scores = run.calibration[subject[0]]["variables"].get(subject[1], {})
        self.state: str | None = self.scores.get("state")
        pairs = sorted(run.pairs.get(subject, {}).items(), key=lambda item: item[0][::-1])
        self.entities = [entity for (entity, _), _ in pairs]
        self.times = np.array([ts for (_, ts), _ in pairs])
        self.truths = [truth for _, (_, truth) in pairs]
        states = self.variable.states
        scores = CategoricalScores(states) if states else ContinuousScores(self.variable.circular)
        rows = np.array([scores.row(*pair) for _, pair in pairs])
        self.said, self.happened, self.loss = scores.judge(rows) if pairs else np.empty((3, 0))

    def trace(self, x: Any, y: Any, **style: Any) -> dict[str, Any]:
        """plotly reads some HTML tags in its labels, so users' names are escaped."""
        plain = {"x": np.asarray(x).tolist(), "y": np.asarray(y).tolist(), "name": escape(self.run.name)}
        return plain | {"line": {"color": f"rgb({self.colour})"}} | style


def reliability(all_series: Sequence[Series]) -> Figure:
    """Groups of equal size, since with a rare outcome bins of equal width would hold nearly all in one."""
    traces, top = [], 0.0
    for series in all_series:
        edges = np.unique(np.quantile(series.said, np.arange(1, GROUPS) / GROUPS))
        group = np.unique(np.searchsorted(edges, series.said, side="right"), return_inverse=True)[1]
        count = np.bincount(group)
        said, happened = (np.bincount(group, values) / count for values in (series.said, series.happened))
        top = max(top, said.max(), happened.max())
        traces.append(
            series.trace(said, happened, mode="lines+markers", text=[f"{n:,} labels" for n in count])
        )
    if all_series[0].variable.states:
        ideal: dict[str, Any] = {"x0": 0, "y0": 0, "x1": top, "y1": top}
        of = escape(all_series[0].state or "the likeliest state")
        return _figure("Reliability", traces, f"Probability given to {of}", "How often it was so", ideal)
    ideal = {"xref": "paper", "x0": 0, "x1": 1, "y0": 0.9, "y1": 0.9}
    return _figure("Reliability", traces, "Width of the 90% interval", "How often it held the truth", ideal)


def over_time(all_series: Sequence[Series]) -> list[Figure]:
    """Each point stands for the same number of labels."""

    def means(series: Series, values: Any) -> list[float]:
        parts = min(PERIODS, max(1, len(series.times) // 20))
        return [float(part.mean()) for part in np.array_split(values, parts)]

    def traces(column: str, power: float = 1.0, **style: Any) -> list[dict[str, Any]]:
        return [
            s.trace(_axis(means(s, s.times)), np.power(means(s, getattr(s, column)), power), **style)
            for s in all_series
        ]

    if all_series[0].variable.states:
        observed = traces("happened", name="observed", line={"color": "#555", "dash": "dot"})
        rates = [*traces("said"), *observed[: 1 if all_series[0].state else None]]
        return [
            _figure("Brier score over time", traces("loss"), "", "Lower is better"),
            _figure("Said and observed over time", rates, "", "Mean probability"),
        ]
    ideal = {"xref": "paper", "x0": 0, "x1": 1, "y0": 0.9, "y1": 0.9}
    return [
        _figure("Error over time", traces("loss", 0.5), "", "RMSE"),
        _figure("Coverage over time", traces("happened"), "", "Inside the 90% interval", ideal),
    ]


def timelines(all_series: Sequence[Series]) -> dict[str, Figure]:
    """A chart for each of the entities that the first run scored worst."""
    first = all_series[0]
    losses: dict[str, float] = defaultdict(float)
    for entity, loss in zip(first.entities, first.loss.tolist(), strict=True):
        losses[entity] += loss
    entities = sorted(first.run.timelines[first.subject[0]], key=lambda entity: (-losses[entity], entity))
    return {entity: _timeline(all_series, entity) for entity in entities[:SHOWN_ENTITIES]}


def _timeline(all_series: Sequence[Series], entity: str) -> Figure:
    first, traces = all_series[0], []
    (model, name), states = first.subject, first.variable.states
    shown = first.state or (states[-1] if len(states) == 2 else None)
    for series in all_series:
        if not (timeline := series.run.timelines[model].get(entity)):
            continue
        # A late reading's posterior comes after predictions for later times.
        points = sorted(timeline.points, key=lambda point: point[0])
        times = _axis([ts for ts, _ in points])
        beliefs = [all_beliefs[name] for _, all_beliefs in points]
        if shown:
            traces.append(series.trace(times, [belief["probs"][shown] for belief in beliefs]))
        elif states:
            traces.append(series.trace(times, [escape(max(states, key=b["probs"].get)) for b in beliefs]))
        else:
            band = {"line": {"width": 0}, "mode": "lines", "showlegend": False, "hoverinfo": "skip"}
            low, high = ([belief["quantiles"][level] for belief in beliefs] for level in ("0.05", "0.95"))
            traces.append(series.trace(times, low, **band))
            traces.append(
                series.trace(times, high, fill="tonexty", fillcolor=f"rgba({series.colour},.2)", **band)
            )
            traces.append(series.trace(times, [belief["mean"] for belief in beliefs]))
    rows = [row for row, other in enumerate(first.entities) if other == entity]
    rows = rows[:: 1 + len(rows) // 3000]
    truths = [first.truths[row] for row in rows]
    marks = [float(truth == shown) if shown else escape(truth) if states else truth for truth in truths]
    style = {"name": "truth", "mode": "markers", "marker": {"color": "#222", "size": 3}}
    traces.append(first.trace(_axis(first.times[rows].tolist()), marks, **style))
    meaning = f"P({shown})" if shown else "Likeliest state" if states else "Mean and 90% interval"
    return _figure("", traces, "", escape(meaning))


def _axis(times: list[float]) -> list[Any]:
    """Dates in UTC; or, for a clock that started near zero, hours."""
    if times and not 10 * YEAR < times[-1] < 1000 * YEAR:
        return [ts / 3600 for ts in times]
    return list(np.datetime_as_string((np.array(times) * 1000).astype("datetime64[ms]")).tolist())


def _figure(
    title: str, traces: list[dict[str, Any]], x: str, y: str, ideal: dict[str, Any] | None = None
) -> Figure:
    if not x:
        x = "UTC" if any(isinstance(value, str) for trace in traces for value in trace["x"][:1]) else "Hours"
    line = {"type": "line", "line": {"color": "#aaa", "dash": "dash", "width": 1}}
    layout = {
        "title": {"text": title, "font": {"size": 15}},
        "xaxis": {"title": {"text": x}, "automargin": True},
        "yaxis": {"title": {"text": y}, "automargin": True},
        "shapes": [line | ideal] if ideal else [],
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "margin": {"l": 55, "r": 15, "t": 75 if title else 35, "b": 45},
    }
    return {"data": traces, "layout": layout}

"""A report's charts, as the plain data that report.js draws."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tracker.base.times import HOUR, YEAR
from tracker.calibration.categorical import CategoricalScores
from tracker.calibration.continuous import ContinuousScores
from tracker.report.run import ReplayResult, Subject

GROUPS = 10
PERIODS = 30
SHOWN_ENTITIES = 20
LEVEL = 0.9


@dataclass(frozen=True)
class Trace:
    """A line, or else loose dots, in a `style` that is a CSS class."""

    name: str
    style: str
    points: list[list[float]]
    """Rows of x and y, by ascending x. Two more columns are the bounds of a band."""
    joined: bool = True
    notes: list[str] | None = None
    """A few words for each point."""


@dataclass(frozen=True)
class Figure:
    """Traces on axes that are titled `across` and `up`."""

    title: str
    traces: list[Trace]
    across: str
    up: str
    ideal: float | Literal["diagonal"] | None = None
    """Where the traces of a calibrated model would lie."""
    dates: bool = False
    """Whether x is in epoch seconds."""
    states: Sequence[str] = ()
    """If there are any, y is a position among them."""


class Series:
    """One run's scored pairs for one variable, in order of time."""

    def __init__(self, run: ReplayResult, subject: Subject, style: str) -> None:
        self.run, self.subject, self.style = run, subject, style
        self.variable = run.config.models[subject[0]].variables[subject[1]]
        self.unit = run.config.models[subject[0]].units.shown.get(subject[1])
        self.scores = run.calibration[subject[0]]["variables"].get(subject[1], {})
        self.state: str | None = self.scores.get("state")
        pairs = sorted(run.pairs.get(subject, {}).items(), key=lambda item: item[0][::-1])
        self.entities = [entity for (entity, _), _ in pairs]
        self.times = np.array([ts for (_, ts), _ in pairs])
        self.truths = [truth for _, (_, truth) in pairs]
        states = self.variable.states
        scores = CategoricalScores(states) if states else ContinuousScores(self.variable.axis.turn)
        rows = np.array([scores.row(*pair) for _, pair in pairs])
        self.said, self.happened, self.loss = scores.judge(rows) if pairs else np.empty((3, 0))

    def in_unit(self, title: str) -> str:
        """The title of an axis that is in the variable's unit."""
        return f"{title} ({self.unit})" if self.unit else title

    def trace(self, *columns: Any, **changes: Any) -> Trace:
        """A line through the points that have these columns, in this run's name and style."""
        return replace(Trace(self.run.name, self.style, np.column_stack(columns).tolist()), **changes)


def reliability(all_series: Sequence[Series]) -> Figure:
    """Groups of equal size, since with a rare outcome bins of equal width would hold nearly all in one."""
    traces = []
    for series in all_series:
        edges = np.unique(np.quantile(series.said, np.arange(1, GROUPS) / GROUPS))
        group = np.unique(np.searchsorted(edges, series.said, side="right"), return_inverse=True)[1]
        count = np.bincount(group)
        said, happened = (np.bincount(group, values) / count for values in (series.said, series.happened))
        traces.append(series.trace(said, happened, notes=[f"{n:,} labels" for n in count]))
    if all_series[0].variable.states:
        of = all_series[0].state or "the likeliest state"
        return Figure("Reliability", traces, f"Probability given to {of}", "How often it was so", "diagonal")
    width = all_series[0].in_unit("Width of the 90% interval")
    return Figure("Reliability", traces, width, "How often it held the truth", LEVEL)


def over_time(all_series: Sequence[Series]) -> list[Figure]:
    """Each point stands for the same number of labels."""

    def means(series: Series, values: Any) -> list[float]:
        parts = min(PERIODS, max(1, len(series.times) // 20))
        return [float(part.mean()) for part in np.array_split(values, parts)]

    def traces(column: str, power: float = 1.0, **changes: Any) -> list[Trace]:
        return [
            s.trace(means(s, s.times), np.power(means(s, getattr(s, column)), power), **changes)
            for s in all_series
        ]

    if all_series[0].variable.states:
        observed = traces("happened", name="observed", style="observed")
        rates = [*traces("said"), *observed[: 1 if all_series[0].state else None]]
        return [
            _timed("Brier score over time", traces("loss"), "Lower is better"),
            _timed("Said and observed over time", rates, "Mean probability"),
        ]
    return [
        _timed("Error over time", traces("loss", 0.5), all_series[0].in_unit("RMSE")),
        _timed("Coverage over time", traces("happened"), "Inside the 90% interval", ideal=LEVEL),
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
    shown = first.variable.positive
    for series in all_series:
        if not (timeline := series.run.timelines[model].get(entity)):
            continue
        # A late reading's posterior comes after predictions for later times.
        points = sorted(timeline.points, key=lambda point: point[0])
        beliefs = [all_beliefs[name] for _, all_beliefs in points]
        if shown:
            levels = [belief["probs"][shown] for belief in beliefs]
        elif states:
            levels = [states.index(max(states, key=belief["probs"].get)) for belief in beliefs]
        else:
            levels = [(b["mean"], b["quantiles"]["0.05"], b["quantiles"]["0.95"]) for b in beliefs]
        traces.append(series.trace([ts for ts, _ in points], levels))
    if rows := [row for row, other in enumerate(first.entities) if other == entity]:
        rows = rows[:: 1 + len(rows) // 3000]
        truths = [first.truths[row] for row in rows]
        levels = [truth == shown if shown else states.index(truth) if states else truth for truth in truths]
        traces.append(first.trace(first.times[rows], levels, name="truth", joined=False))
    spread = first.in_unit("Mean and 90% interval")
    meaning = f"P({shown})" if shown else "Likeliest state" if states else spread
    return _timed("", traces, meaning, states=() if shown else states)


def _timed(title: str, traces: list[Trace], up: str, **rest: Any) -> Figure:
    """Against dates; or, for a clock that started near zero, against hours."""
    if 10 * YEAR < traces[0].points[-1][0] < 1000 * YEAR:
        return Figure(title, traces, "UTC", up, dates=True, **rest)
    hours = [replace(trace, points=[[ts / HOUR, *ys] for ts, *ys in trace.points]) for trace in traces]
    return Figure(title, hours, "Hours", up, **rest)

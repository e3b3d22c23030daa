"""Learns a start for the `anomaly` family from healthy rows."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tracker.base.times import format_duration
from tracker.errors import TrackerError
from tracker.estimators.anomaly.config import FEWEST, AnomalyConfig
from tracker.estimators.anomaly.model import Anomaly
from tracker.estimators.anomaly.normal import write_normal
from tracker.estimators.anomaly.state import KNOWN, LEVEL, SensorBank
from tracker.estimators.fitting import Fitted, Request, table_section
from tracker.estimators.protocol import Step
from tracker.estimators.stepper import steps_of
from tracker.learning.held_out import hold_out
from tracker.learning.labelled import in_order, read_features, require_times
from tracker.numerics.types import Mask
from tracker.tables import DataTable

FILE = "normal.json"
_REPORT_EVERY = 200_000


def fit_normal(table: DataTable, request: Request) -> Fitted:
    """All entities are learnt in turn as one, so the normal covers their differences."""
    require_times(table)
    settings = {"family": "anomaly", **(request.start or {})}
    if settings.get("derived"):
        raise TrackerError("this fit cannot learn derived inputs; such a model learns as it runs")
    settings.pop("normal", None)
    settings["inputs"] = settings.get("inputs") or _choose_inputs(table, request)
    if request.variable:
        settings["variable"] = request.variable
    # It takes every row as normal.
    learner = Anomaly(AnomalyConfig.model_validate(settings | {"learning": 10**9}))
    rows = _Rows(table, learner, request)
    left_out, unit = hold_out(rows.times, rows.entities)
    if not (normal := learn_normal(learner, rows.runs(np.ones_like(left_out)))):
        raise TrackerError(f"{table.path}: no input has the {FEWEST} readings that a normal needs")
    names = normal.names
    summary = [
        f"Learnt the normal of {len(names)} inputs from {len(left_out):,} rows of {table.path.name!r}."
    ]
    if rest := [name for name in learner.inputs if name not in names]:
        summary.append(
            f"These have too few readings, so each entity learns them: {', '.join(map(repr, rest))}."
        )
    if (span := float(np.ptp(rows.times))) < (cycle := AnomalyConfig.model_validate(settings).cycle):
        summary.append(
            f"Caution: the rows span {format_duration(span)}, and new entities will not learn the rest "
            f"of a cycle of {format_duration(cycle)}. If their work changes over that, expect false alarms."
        )
    if rows.rejected:
        summary.append(
            f"Caution: {len(rows.rejected):,} cells were left out, as the service would refuse them."
        )
    scores, lines = _score(rows, settings, left_out, unit)
    config = settings | {"normal": FILE, "table": table_section(table, None, settings)}
    return Fitted(
        config, [*summary, *lines], scores, {FILE: write_normal(learner.periods, normal)}, "anomaly"
    )


def _choose_inputs(table: DataTable, request: Request) -> dict[str, Any]:
    inputs: dict[str, Any] = {}
    for feature in read_features(table, None, in_order(table)[0], request):
        if not feature.choices or table.frame[feature.name].dtype.is_numeric():
            inputs[feature.name] = {}
        elif len(feature.choices) == 2:
            inputs[feature.name] = {"states": list(feature.choices)}
        elif request.inputs:
            raise TrackerError(f"{table.path}: {feature.name!r} is neither a number nor one of two states")
        else:
            request.progress(f"Leaving out {feature.name!r}: it is neither a number nor one of two states")
    if not inputs:
        raise TrackerError(f"{table.path}: no column is a number or one of two states")
    return inputs


class _Rows:
    """A table in order of entity and time, as a model's steps."""

    def __init__(self, table: DataTable, model: Anomaly, request: Request) -> None:
        self.model, self._progress = model, request.progress
        self._order, self.times, self.entities = in_order(table)
        self._columns = {name: table.written(name).to_list() for name in model.inputs if table.find(name)}
        self.rejected: set[tuple[int, str]] = set()

    def _reading(self, row: int) -> dict[str, Any]:
        if row and not row % _REPORT_EVERY:
            self._progress(f"At row {row:,} of {len(self.times):,}")
        reading = {}
        for name, column in self._columns.items():
            try:
                reading[name] = self.model.inputs[name].parse(column[self._order[row]])
            except ValueError:
                self.rejected.add((row, name))
        return reading

    def runs(self, chosen: Mask) -> Iterator[Iterator[Step]]:
        """Each entity's steps, through the chosen rows."""
        rows = np.flatnonzero(chosen)
        for own in np.split(rows, np.flatnonzero(np.diff(self.entities[rows])) + 1):
            timed = ((self.times.item(row), self._reading(row)) for row in own.tolist())
            yield (step for steps in steps_of(self.model, timed) for step in steps)


def learn_normal(model: Anomaly, runs: Iterable[Iterable[Step]]) -> SensorBank | None:
    """What is normal for the inputs that have enough readings, if any has. A run is one entity's steps."""
    entity = SensorBank.copied(model.start())
    for run in runs:
        entity.sensors["ts"] = entity.sensors["last"] = math.nan
        state = entity.plain()
        for step in run:
            state = model.step(state, step)[0]
        entity = SensorBank.copied(state)
    counts = entity.sensors["readings"][:, KNOWN, LEVEL]
    names = [name for name, count in zip(entity.names, counts, strict=True) if count >= FEWEST]
    kept = SensorBank.blank(names, model.periods)
    kept.take_from(entity)
    return kept._replace(ts=entity.ts) if names else None


def _score(
    rows: _Rows, settings: dict[str, Any], left_out: Mask, unit: str
) -> tuple[dict[str, Any], list[str]]:
    """The alarms in the left-out rows, all of which are false if those are healthy."""
    normal = learn_normal(rows.model, rows.runs(~left_out))
    if not (normal and left_out.any()):
        return {}, ["There are too few rows to leave some out, so the fit has no score."]
    with TemporaryDirectory() as folder:
        (path := Path(folder, FILE)).write_text(write_normal(rows.model.periods, normal), encoding="utf-8")
        model = Anomaly(AnomalyConfig.model_validate(settings | {"normal": str(path)}))
    alarms, flagged, steps, seconds, blamed = 0, 0, 0, 0.0, set()
    for run in rows.runs(left_out):
        state, was = model.start(), False
        for step in run:
            state = model.step(state, step)[0]
            now = [each["input"] for each in model.summarise(state)["anomaly"]["inputs"]]
            alarms, was = alarms + (bool(now) and not was), bool(now)
            flagged, steps, seconds = flagged + was, steps + 1, seconds + step.elapsed
            blamed.update(now)
    allowed = seconds / model.config.false_alarm_every
    lines = [
        f"Fitted without {unit}, it watches them for {format_duration(seconds)}. Alarms there: {alarms:,}, "
        f"where the rate allows {allowed:.2g}. Rows flagged: {flagged / steps:.1%}."
    ]
    if alarms > allowed + 2 * math.sqrt(allowed):
        lines.append(
            f"Caution: {', '.join(map(repr, sorted(blamed)))} did something new there. "
            "Either those rows are not healthy, or the table is too short to show all that is normal."
        )
    return {"alarms": alarms, "allowed": allowed, "flagged": flagged / steps}, lines

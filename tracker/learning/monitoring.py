"""Tunes the monitoring of inputs, so that what is ordinary in the training data is no fault later."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tracker.config.model import OVERDUE_GAPS
from tracker.estimators.fitting import Fitted
from tracker.learning.labelled import in_order
from tracker.models.scale import TAIL
from tracker.tables import DataTable

FEWEST_READINGS = 7
"""An input with so many readings has stopped if its entity outlasts it by `OVERDUE_GAPS`."""
COMMON, FEWEST_ENTITIES = 0.1, 5
LONG_RUN, FEWEST_RUNS, RESTING = 30, 3, 0.05
"""A sensor freezes once or twice. It rests at a value if such runs recur and fill this share of readings."""
NEAR = 0.25
"""How far beyond the other readings it may rest, as a share of their range."""
_NAMED = {"bernoulli", "categorical", "states", "edges", "words"}


def tune_monitoring(fitted: Fitted, table: DataTable) -> Fitted:
    """Marks the inputs that often stop for good, as a course of lab tests does, or that rest somewhere."""
    inputs: dict[str, Mapping[str, Any]] = dict(fitted.config.get("inputs", {}))
    summary = list(fitted.summary)
    for key, find, words in (
        ("every", _stops, "These often stop for good, so they are not missed"),
        ("rests_at", _rests, "These often rest at the values in their rests_at, so they are not stuck there"),
    ):
        found = {
            name: value
            for name, settings in inputs.items()
            if key not in settings
            and (key == "every" or _NAMED.isdisjoint(settings))
            and (column := table.find(name))
            and (value := find(table, column)) is not None
        }
        inputs |= {name: {**inputs[name], key: value} for name, value in found.items()}
        summary += [f"{words}: {', '.join(map(repr, found))}."] if found else []
    return replace(fitted, config=fitted.config | ({"inputs": inputs} if inputs else {}), summary=summary)


def _rests(table: DataTable, column: str) -> float | list[float] | None:
    """A common 0 that is the least value, and any value that the input returns to and stays at for long."""
    values = table.frame[column].gather(in_order(table)[0]).drop_nulls()
    if not values.dtype.is_numeric() or values.n_unique() <= 2:
        return None
    long_runs = values.rle().struct.unnest().filter(pl.col("len") >= LONG_RUN)
    stays = long_runs.group_by("value").agg(runs=pl.len(), rows=pl.col("len").sum())
    often = (pl.col("runs") >= FEWEST_RUNS) & (pl.col("rows") >= RESTING * len(values))
    rests = set(stays.filter(often)["value"])
    if rests and len(others := values.filter(~values.is_in(list(rests)))):
        # An error code lasts and recurs too, but stands apart from the other readings, or has another sign.
        low, high = np.nanquantile(others.to_numpy(), (TAIL, 1 - TAIL))
        margin = NEAR * (high - low)
        rests = {each for each in rests if low - margin <= each <= high + margin and (each >= 0 or low < 0)}
    if not (values < 0).any() and (values == 0).sum() >= COMMON * len(values):
        rests.add(0)
    return sorted(rests) if len(rests) > 1 else min(rests, default=None)


def _stops(table: DataTable, column: str) -> str | None:
    present = table.frame[column].is_not_null()
    if present.all() or table.entity_column is None or table.time_column is None:
        return None
    rows = pl.DataFrame({"entity": table.frame[table.entity_column], "ts": table.times, "read": present})
    read = pl.col("ts").filter("read").unique().sort()
    entities = rows.group_by("entity").agg(
        count=read.len(), gap=read.diff().median(), silence=pl.col("ts").max() - read.max()
    )
    known = entities.filter(pl.col("count") >= FEWEST_READINGS)
    stopped = (known["silence"] > OVERDUE_GAPS * known["gap"]).to_numpy()
    return "irregular" if stopped.sum() >= FEWEST_ENTITIES and np.mean(stopped) >= COMMON else None

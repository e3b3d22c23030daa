"""Tunes the monitoring of inputs, so that what is ordinary in the training data is no fault later."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tracker.config.model import OVERDUE_GAPS
from tracker.estimators.fitting import Fitted
from tracker.tables import DataTable

FEWEST_READINGS = 7
"""An input with so many readings has stopped if its entity outlasts it by `OVERDUE_GAPS`."""
COMMON, FEWEST_ENTITIES = 0.1, 5
_NAMED = {"bernoulli", "categorical", "states", "edges", "words"}


def tune_monitoring(fitted: Fitted, table: DataTable) -> Fitted:
    """Marks the inputs that often stop for good, as a course of lab tests does, or that rest at 0."""
    inputs: dict[str, Mapping[str, Any]] = dict(fitted.config.get("inputs", {}))
    summary = list(fitted.summary)
    for key, value, test, words in (
        ("every", "irregular", _stops, "These often stop for good, so they are not missed"),
        ("rests_at", 0, _rests, "These often rest at 0, so they are not stuck there"),
    ):
        found = [
            name
            for name, settings in inputs.items()
            if key not in settings
            and (key == "every" or _NAMED.isdisjoint(settings))
            and (column := table.find(name))
            and test(table, column)
        ]
        inputs |= {name: {**inputs[name], key: value} for name in found}
        summary += [f"{words}: {', '.join(map(repr, found))}."] if found else []
    return replace(fitted, config=fitted.config | ({"inputs": inputs} if inputs else {}), summary=summary)


def _rests(table: DataTable, column: str) -> bool:
    values = table.frame[column].drop_nulls()
    if not values.dtype.is_numeric() or values.n_unique() <= 2 or (values < 0).any():
        return False
    return bool((values == 0).sum() >= COMMON * len(values))


def _stops(table: DataTable, column: str) -> bool:
    present = table.frame[column].is_not_null()
    if present.all() or table.entity_column is None or table.time_column is None:
        return False
    rows = pl.DataFrame({"entity": table.frame[table.entity_column], "ts": table.times, "read": present})
    read = pl.col("ts").filter("read").unique().sort()
    entities = rows.group_by("entity").agg(
        count=read.len(), gap=read.diff().median(), silence=pl.col("ts").max() - read.max()
    )
    known = entities.filter(pl.col("count") >= FEWEST_READINGS)
    stopped = (known["silence"] > OVERDUE_GAPS * known["gap"]).to_numpy()
    return bool(stopped.sum() >= FEWEST_ENTITIES and np.mean(stopped) >= COMMON)

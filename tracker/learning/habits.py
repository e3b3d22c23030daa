"""Which inputs commonly stop for good, as a course of lab tests does, so that their absence is no fault."""

from dataclasses import replace

import numpy as np
import polars as pl

from tracker.learning.fitted import Fitted
from tracker.tables import Table

FEWEST_READINGS, GAPS = 7, 9
"""An input with so many readings has stopped if its entity outlasts it by so many of its usual gaps."""
COMMON, FEWEST_ENTITIES = 0.1, 5


def mark_irregular(fitted: Fitted, table: Table) -> Fitted:
    """The model was fitted with such absences, so it allows for them."""
    inputs = dict(fitted.config.get("inputs", {}))
    if table.entity_column is None or table.time_column is None:
        return fitted
    found = [
        name
        for name, settings in inputs.items()
        if "every" not in settings and (column := table.find(name)) and _stops(table, column)
    ]
    if not found:
        return fitted
    inputs |= {name: {**inputs[name], "every": "irregular"} for name in found}
    line = f"These often stop for good, so they are not missed: {', '.join(map(repr, found))}."
    return replace(fitted, config=fitted.config | {"inputs": inputs}, summary=[*fitted.summary, line])


def _stops(table: Table, column: str) -> bool:
    present = table.frame[column].is_not_null()
    if present.all():
        return False
    rows = pl.DataFrame({"entity": table.frame[str(table.entity_column)], "ts": table.times, "read": present})
    read = pl.col("ts").filter("read").unique().sort()
    entities = rows.group_by("entity").agg(
        count=read.len(), gap=read.diff().median(), silence=pl.col("ts").max() - read.max()
    )
    known = entities.filter(pl.col("count") >= FEWEST_READINGS)
    stopped = (known["silence"] > GAPS * known["gap"]).to_numpy()
    return bool(stopped.sum() >= FEWEST_ENTITIES and np.mean(stopped) >= COMMON)

"""Tunes the monitoring of inputs, so that what is ordinary in the training data is no fault later."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import polars as pl

from tracker.config.model import OVERDUE_GAPS, InputConfig
from tracker.estimators.fitting import Fitted
from tracker.estimators.registry import find_family
from tracker.learning.labelled import in_order
from tracker.learning.rounding import clock_settings
from tracker.models.scale import TAIL
from tracker.tables import DataTable

FEWEST_READINGS = 7
"""An input with so many readings has stopped if its entity outlasts it by `OVERDUE_GAPS`."""
COMMON, FEWEST_ENTITIES = 0.1, 5
LONG_RUN, FEWEST_RUNS, RESTING = 30, 3, 0.05
"""A sensor freezes once or twice. It rests at a value if such runs recur and fill this share of readings."""
NEAR = 0.25
"""How far beyond the other readings it may rest, as a share of their range."""
FLOOR_STEPS = 3
_NAMED = {"bernoulli", "categorical", "states", "edges", "words"}


def input_sections(config: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and the settings of each input in one model's config. Editing those edits the config."""
    if "family" not in config or _lists_inputs(config["family"]):
        yield from config.get("inputs", {}).items()
    for sensor in config.get("learned", {}).values():
        yield from sensor.get("inputs", {}).items()


def _lists_inputs(family: str) -> bool:
    """Whether its config's `inputs` maps names to the settings that every input has."""
    field = find_family(family).Config.model_fields.get("inputs")
    values = get_args(field.annotation)[1:] if field else ()
    return any(isinstance(each, type) and issubclass(each, InputConfig) for each in values)


def tune_monitoring(fitted: Fitted, table: DataTable, *, clock: bool = True) -> Fitted:
    """Marks the inputs that often stop for good, as a course of lab tests does, or that rest somewhere.

    With `clock`, readings that are far apart lengthen the silences after which an entity seems to be gone.
    """
    config, summary = _copied(fitted.config), list(fitted.summary)
    for key, find, words in (
        ("every", _stops, "These often stop for good, so they are not missed"),
        ("rests_at", _rests, "These often rest at the values in their rests_at, so they are not stuck there"),
    ):
        found = {}
        for name, settings in input_sections(config):
            wanted = key not in settings and (key == "every" or _NAMED.isdisjoint(settings))
            if wanted and (column := table.find(name)) and (value := find(table, column)) is not None:
                found[name] = settings[key] = value
        summary += [f"{words}: {', '.join(map(repr, found))}."] if found else []
    _, times, entities = in_order(table)
    gaps = np.diff(times)[np.diff(entities) == 0]
    if clock and gaps.any():
        limits = clock_settings(float(np.median(gaps[gaps > 0])))
        config |= {key: limit for key, limit in limits.items() if key not in config}
    return replace(fitted, config=config, summary=summary)


def _copied(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Sections may be shared, with each other or with the config that the fit started from."""
    return {key: _copied(value) if isinstance(value, dict) else value for key, value in settings.items()}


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
        rests |= _about_the_floor(values, rests)
    if not (values < 0).any() and (values == 0).sum() >= COMMON * len(values):
        rests.add(0)
    return sorted(rests) if len(rests) > 1 else min(rests, default=None)


def _about_the_floor(values: pl.Series, rests: set[float]) -> set[float]:
    """A baseline that is not always the least reading wanders, so on other days it is a few steps away."""
    levels = np.unique(values.to_numpy())
    if (levels % 1).any() or levels[0] <= 0 or rests.isdisjoint(levels[1:FLOOR_STEPS].tolist()):
        return set()
    step = int(np.median(np.diff(levels)))
    if 2 * FLOOR_STEPS * step > NEAR * np.ptp(levels):
        return set()
    return {level for n in range(-FLOOR_STEPS, FLOOR_STEPS) if (level := int(levels[0]) + n * step) > 0}


def _stops(table: DataTable, column: str) -> str | None:
    present = table.frame[column].is_not_null()
    if present.all() or table.entities is None or table.time_column is None:
        return None
    rows = pl.DataFrame({"entity": table.entities, "ts": table.times, "read": present})
    read = pl.col("ts").filter("read").unique().sort()
    entities = rows.group_by("entity").agg(
        count=read.len(), gap=read.diff().median(), silence=pl.col("ts").max() - read.max()
    )
    known = entities.filter(pl.col("count") >= FEWEST_READINGS)
    stopped = (known["silence"] > OVERDUE_GAPS * known["gap"]).to_numpy()
    return "irregular" if stopped.sum() >= FEWEST_ENTITIES and np.mean(stopped) >= COMMON else None

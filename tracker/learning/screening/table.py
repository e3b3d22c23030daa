"""Cleans a table once, for whichever family is then fitted to it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tracker.config.model import TRUE, ModelConfig
from tracker.errors import TrackerError
from tracker.estimators import Estimator, Input, build_estimator
from tracker.estimators.fitting import Fitted, Request
from tracker.learning.labelled import in_order, is_numeric
from tracker.learning.prequential import build_fitted
from tracker.learning.screening.codes import find_codes
from tracker.learning.screening.identifiers import likeness, why_identifier
from tracker.numerics.types import Floats, Indices, Mask
from tracker.tables import DataTable
from tracker.values import SINGLE_PRECISION, Choice, Number, fold

_FLAG = Choice(("no", "yes"))
_MOST_NAMED = 12


@dataclass(frozen=True, eq=False)
class Screened:
    """A table that is fit to learn from, and what was done to it."""

    table: DataTable
    codes: Mapping[str, Sequence[float]]
    """Column → the numbers that were set aside."""
    notes: Mapping[str, Sequence[str]]
    """Column → what to say of it, if the model reads it."""
    left_out: Mapping[str, str]
    """Column → why it is gone."""
    offered: Sequence[str] = ()
    """The columns that the fit may take or leave, since nobody chose."""

    def annotate(self, fitted: Fitted) -> Fitted:
        """With the codes as the model's `missing`, so that it runs as it was fitted, and with the notes."""
        summary = [*fitted.summary, *(f"Left out {name!r}: {why}." for name, why in self.left_out.items())]
        if not (self.notes or self.codes or self.offered):
            return replace(fitted, summary=summary)
        model = (
            build_fitted(fitted.config["family"], fitted) if fitted.files else build_estimator(fitted.config)
        )
        columns = _columns(model, self.table)
        read = {column for _, column in columns}
        if unread := [repr(name) for name in self.offered if name not in read]:
            more = f" and {len(unread) - _MOST_NAMED:,} more" * (len(unread) > _MOST_NAMED)
            summary.append(f"The model makes no use of {', '.join(unread[:_MOST_NAMED])}{more}.")
        summary += [line for name, lines in self.notes.items() if name in read for line in lines]
        found: dict[str, set[float]] = {}
        for name, column in columns:
            if column in self.codes:
                found.setdefault(name, set()).update(map(_short, self.codes[column]))
        missing = fitted.config.get("missing", {}) | {name: sorted(own) for name, own in found.items()}
        return replace(
            fitted, config=fitted.config | ({"missing": missing} if missing else {}), summary=summary
        )


def screen(table: DataTable, request: Request) -> Screened:
    """Blanks error codes and restores a state called None. Of the columns that nobody named, it drops
    identifiers and copies of the label."""
    label = table.column(request.label).name if request.label else None
    order, times, entities = in_order(table)
    design, clock = design_of(request), None if table.times is None else times
    sources = {table.find(name): source for name, source in design.inputs.items()} if design else {}
    named = {label, *(table.column(n).name for n in (*(request.inputs or ()), *(request.sensors or ())))}
    named.update(column for _, column in (_columns(design, table) if design else ()))
    free = [name for name in table.frame.columns if name not in (table.entity_column, *table.time_columns)]
    chosen = request.inputs or request.network or sources or (request.start or {}).get("inputs")
    optional = [] if chosen else [name for name in free if name not in named]
    reasons = {name: why_identifier(table.frame[name], order, clock, entities) for name in optional}
    left_out = {name: why for name, why in reasons.items() if why}
    free = [name for name in free if name not in left_out and (name in named or not request.inputs)]

    codes, notes = _declared(table, request), {name: list[str]() for name in free}
    stated = {
        table.column(name).name for name, kind in (request.sensors or {}).items() if kind == "categorical"
    }
    for name in free:
        column, advice = table.frame[name], ""
        if name not in codes and name not in stated and not (name == label and request.states):
            found, doubtful = _search(column, order, entities, clock is not None, sources.get(name))
            codes |= {name: found} if found else {}
            advice = f" If real, add --missing '{name}='."
            notes[name] += [
                f"Caution: {value} stands apart from the other values of {name!r}, and was taken as real. "
                f"If it stands for no reading, add --missing '{name}={value}'."
                for value in map(_short, doubtful)
            ]
        if codes.get(name) and len(rows := np.flatnonzero(_among(column, codes[name]))):
            table = table.with_columns([column.clone().scatter(rows, None)])
            listed, share = (
                ", ".join(str(_short(c)) for c in codes[name]),
                f"{len(rows):,} of {column.count():,}",
            )
            notes[name].append(f"Set aside {listed} in {name!r} as no reading: {share} cells.{advice}")
        elif (restored := _with_none(table, name)) is not None:
            table = replace(table, frame=table.frame.with_columns(restored))
    if label in notes and not request.states:
        notes[label] += _unlabelled(table, label)
    varied = [name for name in free if name != label and table.frame[name].drop_nulls().n_unique() > 1]
    for name in varied if label and not design else ():
        kind = likeness(table.frame[name], table.frame[str(label)])
        if kind == "copy" and name in optional and set(varied) - {name, *left_out}:
            left_out[name] = f"it is a copy or a recoding of the label, {label!r}"
        elif kind:
            notes[name].append(
                f"Caution: {name!r} gives the label away. If it is worked out from {label!r}, or known "
                "only afterwards, these scores are false: name the true inputs with --inputs."
            )
    for name, why in left_out.items():
        request.progress(f"Leaving out {name!r}: {why}")
    notes = {name: lines for name, lines in notes.items() if lines}
    offered = [name for name in optional if name not in left_out and not design]
    return Screened(replace(table, frame=table.frame.drop(left_out)), codes, notes, left_out, offered)


def design_of(request: Request) -> Estimator[Any] | None:
    """The model that the fit starts from. One that has yet to be given its numbers may not build."""
    try:
        return build_estimator(request.start) if request.start else None
    except (TrackerError, ValueError):
        return None


def _columns(model: Estimator[Any], table: DataTable) -> list[tuple[str, str]]:
    """The name and column of each labelled variable, and then of each input."""
    labels = {name: table.find(model.config.table.labels.get(name, TRUE + name)) for name in model.variables}
    inputs = {name: table.find(name) for name in model.inputs}
    return [(name, column) for name, column in (*labels.items(), *inputs.items()) if column]


def _declared(table: DataTable, request: Request) -> dict[str, list[float]]:
    """Column → its codes, where the user has given them."""
    start = request.start or {}
    given = ModelConfig.model_validate({"family": "", "missing": start.get("missing", {})}).missing
    labels = start.get("table", {}).get("labels", {})
    declared = {
        column: own
        for name, own in given.items()
        if (column := table.find(name) or table.find(labels.get(name, name)))
    }
    for name, own in (request.missing or {}).items():
        if (column := table.column(name).name) in (table.entity_column, *table.time_columns):
            raise TrackerError(f"--missing: {column!r} holds the time or the entity, which no row may lack")
        declared[column] = [float(code) for code in own]
    return declared


def _numbers(column: pl.Series) -> Floats:
    """NaN for a cell that holds no number."""
    if not (column.dtype.is_numeric() or column.dtype == pl.String):
        return np.full(len(column), np.nan)
    return column.cast(pl.Float64, strict=False).to_numpy()


def _among(column: pl.Series, codes: Collection[float]) -> Mask:
    numbers = _numbers(column)
    return np.asarray(np.any([np.isclose(numbers, code, SINGLE_PRECISION, 0) for code in codes], axis=0))


def _search(
    column: pl.Series, order: Indices, entities: Indices, timed: bool, source: Input | None
) -> tuple[list[float], list[float]]:
    """Its codes, and its doubtful values. What a design says of its input stands."""
    numbers = _numbers(column)[order]
    known = np.isfinite(numbers)
    if 2 * known.sum() <= column.count() or (source and source.parse.form not in (Number.form, "count")):
        return [], []
    follows = timed & (np.diff(entities[known], prepend=-1) == 0)
    codes, doubtful = find_codes(column.name, numbers[known], follows)
    if source is None:
        return codes, doubtful
    config = source.config
    meant = {getattr(config, "min", None), getattr(config, "max", None), *config.rests_at}
    if config.kind == "control":
        meant.add(0)
    return [code for code in codes if code not in meant and _takes(source, code)], []


def _takes(source: Input, value: float) -> bool:
    """Whether the input would take it for a plain measurement."""
    try:
        return bool(source.parse(value) == value)
    except ValueError:
        return False


def _with_none(table: DataTable, name: str) -> pl.Series | None:
    """A column of names with `None` as one of them. Beside numbers, or yes and no, it means no value."""
    column, written = table.frame[name], table.written(name)
    if column.dtype != pl.String or column.null_count() == written.null_count() or is_numeric(column):
        return None
    names = column.drop_nulls().unique().to_list()
    try:
        if len({_FLAG(each) for each in names}) == 2:
            return None
    except ValueError:
        pass
    kept = written.str.to_lowercase().is_in(["none", "-"] if "+" in names else ["none"]).fill_null(False)
    return written.zip_with(kept, column) if kept.any() else None


def _unlabelled(table: DataTable, label: str) -> Iterator[str]:
    """A word such as `unknown` may have been meant as a state."""
    words = table.written(label).filter(table.frame[label].is_null()).drop_nulls()
    if words.dtype == pl.String and len(words) and table.frame[label].dtype == pl.String:
        listed = ", ".join(sorted({repr(fold(word)) for word in words.unique()}))
        yield f"Took {listed} in {label!r} as no label, in {len(words):,} rows. List any state with --states."


def _short(code: float) -> float:
    return int(code) if code.is_integer() and abs(code) < 1e15 else code

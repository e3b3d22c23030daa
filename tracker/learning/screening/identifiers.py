"""Finds the columns that say which row or whose it is, or that give the label away."""

import numpy as np
import polars as pl

from tracker.base.times import DAY, HOUR, MINUTE, SYNCED_FROM
from tracker.learning.labelled import MAX_CHOICES, MOST_CODES, is_numeric
from tracker.learning.screening.names import AMOUNTS, CODES, NEVER_ZERO, TEMPERATURES, says, words
from tracker.numerics.types import Floats, Indices

_ALWAYS = {"uuid", "guid", "serial", "serialno", "serialnumber", "mrn", "imei", "deveui", "macaddress"}
_OWNERS = (
    *("record", "patient", "subject", "person", "participant", "customer", "user", "case", "encounter"),
    *("row", "line", "sample", "seq", "sequence", "message", "msg", "packet", "device", "unit", "order"),
)
_NUMBERED = {owner + end for owner in _OWNERS for end in ("id", "no", "nr", "num", "number")}
_ALONE = {"index", "idx", "no", "nr", "sn", "seq", "row", "record", "rowid", "mac"}
_CLOCKS = {"timestamp", "datetime", "epoch", "unix", "unixtime", "uptime", "millis"}
_UNITS = (1e-9, 1e-6, 1e-3, 1.0, MINUTE, HOUR, DAY)
_DATE = r"^\d{4}[-/.]\d\d?[-/.]\d\d?|^\d\d?[-/.]\d\d?[-/.]\d{4}|^\d\d?:\d\d"
_ENOUGH = 20
"""Rows. Over fewer, a column may match the time or the label by chance."""
_SURE = 10
"""So many pairs of equal values would be expected of a measurement, where an identifier has none."""


def why_identifier(column: pl.Series, order: Indices, times: Floats | None, entities: Indices) -> str | None:
    """Why a column is no evidence, if it is none. `times` and `entities` are of its rows in `order`."""
    if (
        column.dtype.is_integer()
        and not column.has_nulls()
        and len(column) > 1
        and (column.diff() == 1).all()
    ):
        return "it numbers the rows"
    ordered = column.gather(order)
    present, values = ordered.is_not_null().to_numpy(), ordered.drop_nulls()
    if not (values.dtype.is_numeric() or values.dtype == pl.String) or values.n_unique() < 2:
        return None
    if values.dtype.is_float() and not values.is_finite().all():
        return None
    if times is not None and _tells_the_time(values, times[present]):
        return "it is another copy of the time"
    numbers = values.cast(pl.Float64).to_numpy() if values.dtype.is_numeric() else None
    if numbers is not None and (numbers % 1).any():
        return None
    if _is_named_so(values) and not (times is not None and _comes_and_goes(values, entities[present])):
        repeats = not entities.any() and 2 * values.n_unique() <= len(values)
        return "its name says that it is an identifier" + "; if it is the entity's, add --entity" * repeats
    if says(column.name, AMOUNTS | NEVER_ZERO | TEMPERATURES):
        return None
    owners = entities[present]
    firsts = np.append(True, np.diff(owners) != 0)
    per_entity = 1 < firsts.sum() < len(values) and values.n_unique() == firsts.sum()
    per_entity = per_entity and bool(((values != values.shift()).fill_null(True).to_numpy() <= firsts).all())
    if numbers is None:
        prose = 2 * values.str.contains(r"\S\s+\S").sum() > len(values)
        if per_entity:
            return "it is another name for the entity"
        unique = len(values) >= _ENOUGH and values.is_unique().all()
        return (
            "no two rows share it, as with an identifier"
            if unique and not (prose or is_numeric(values))
            else None
        )
    if per_entity and (_never_collide(numbers[firsts]) or numbers.min() >= 1e5):
        return "it is another name for the entity"
    steps = np.diff(numbers)[~firsts[1:]]
    if times is not None and len(steps) and (steps > 0).all() and np.mean(steps == 1) < 0.5:
        return None  # A meter's total never repeats either.
    return "it numbers the rows" if _never_collide(numbers) else None


def _is_named_so(values: pl.Series) -> bool:
    name, own = values.name, words(values.name)
    if says(name, _ALWAYS | _NUMBERED):
        return True
    if own[-1:] == ["id"]:
        return not (says(name, CODES) and values.n_unique() <= MAX_CHOICES)
    return "".join(own) in _ALONE and values.n_unique() > 0.9 * len(values)


def _comes_and_goes(values: pl.Series, owners: Indices) -> bool:
    """Whether each entity returns to a few values for spells, as to its nearest beacon or a recipe."""
    changes = int(((values != values.shift()).fill_null(False).to_numpy()[1:] & (np.diff(owners) == 0)).sum())
    return (kinds := values.n_unique()) <= MAX_CHOICES and 2 * kinds <= changes <= len(values) / 4


def _never_collide(numbers: Floats) -> bool:
    """Whether whole numbers are all different, though too close together for that to be chance."""
    low, high = np.quantile(numbers, (0.25, 0.75))
    crowded = len(numbers) >= _ENOUGH and (len(numbers) / 2) ** 2 / 2 >= min(_SURE, len(numbers) / 5) * (
        high - low
    )
    return crowded and len(np.unique(numbers)) == len(numbers)


def _tells_the_time(values: pl.Series, times: Floats) -> bool:
    """An age, which starts afresh for each entity, does not, and nor does the hour of the day."""
    if values.dtype == pl.String:
        return bool(values.str.contains(_DATE).all())
    if says(values.name, _CLOCKS):
        return True
    if len(gaps := np.diff(np.unique(times))) < _ENOUGH:
        return False
    numbers = values.cast(pl.Float64).to_numpy()
    if (part := "".join(words(values.name))) in ("year", "month", "day"):
        dates = pl.from_epoch(pl.Series(times.astype(np.int64)))
        return bool((getattr(dates.dt, part)() == values).all())
    for unit in _UNITS:
        lag = numbers * unit - times
        if times.min() > SYNCED_FROM and np.quantile(np.abs(lag), 0.95) < DAY:
            return True
        if np.quantile(np.abs(lag - np.median(lag)), 0.95) < 0.1 * np.median(gaps):
            return True
    return False


def likeness(column: pl.Series, label: pl.Series) -> str | None:
    """`copy` if it is the label in other words or units, and `close` if it all but gives that away."""
    if column.dtype.is_nested() or label.dtype.is_nested():
        return None
    pairs = pl.DataFrame({"x": column, "y": label}).drop_nulls()
    xs, ys = pairs["x"].n_unique(), pairs["y"].n_unique()
    if pairs.height < _ENOUGH or min(xs, ys) < 2:
        return None
    # What is worked out from a label is not known without it, whereas a sensor is.
    alongside = column.count() < 2 * pairs.height
    if 5 * ys > pairs.height or ys > MAX_CHOICES:
        if not (column.dtype.is_numeric() and label.dtype.is_numeric()):
            return None
        x, y = pairs.cast(pl.Float64).to_numpy().T
        if not np.isfinite(x + y).all() or abs(np.corrcoef(x, y)[0, 1]) <= 0.99999:
            return None
        return "copy" if alongside and _differ_by_rounding(x, y) else "close"
    if 5 * xs > pairs.height or xs > (max(ys, MOST_CODES) if column.dtype.is_numeric() else MAX_CHOICES):
        return None
    cells = pairs.group_by("x", "y").len()

    def misses(known: str, guessed: str) -> tuple[int, int]:
        """The rows in which the best guess is wrong: knowing the other column, and blind."""
        right = cells.group_by(known).agg(pl.col("len").max())["len"].to_numpy().sum()
        blind = cells.group_by(guessed).agg(pl.col("len").sum())["len"].to_numpy().max()
        return pairs.height - int(right), pairs.height - int(blind)

    (wrong, blind), (back, blind_back) = misses("x", "y"), misses("y", "x")
    if not wrong and not back and blind >= 5 and ys == label.drop_nulls().n_unique():
        return "copy" if alongside else "close"
    # A flag for one kind of failure is never raised without the failure, as no sensor's would be.
    shares = cells.with_columns(of_x=pl.col("len").sum().over("x"), of_y=pl.col("len").sum().over("y"))
    implies = (
        (pl.col("len") == pl.col("of_x")) & (pl.col("len") >= _ENOUGH) & (10 * pl.col("of_y") < pairs.height)
    )
    part = xs == 2 and shares.select(implies.any()).item()
    close = part or (blind >= 10 and wrong <= 0.06 * blind) or (blind_back >= 10 and not back)
    return "close" if close else None


def _differ_by_rounding(x: Floats, y: Floats) -> bool:
    """Whether one is the other in another unit. Even an excellent sensor has noise of its own."""
    slope, offset = np.polyfit(x - x.mean(), y, 1)
    grains = (np.diff(np.unique(each)).min() for each in (slope * x, y))
    return bool(np.abs(slope * (x - x.mean()) + offset - y).max() <= 0.6 * sum(grains) + 1e-5 * y.std())

"""Designs a `kalman` model from a table alone: each column's scale, and its daily and weekly rhythms."""

import glob
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tracker.base.times import DAY, HOUR
from tracker.estimators.kalman.config import MAX_COMPONENTS, KalmanConfig
from tracker.estimators.kalman.filter import KalmanFilter
from tracker.estimators.kalman.tuning import KalmanTuning
from tracker.estimators.protocol import Step
from tracker.estimators.tuning import Place, written
from tracker.learning.continuous.procedure import Procedure
from tracker.learning.continuous.rhythms import Harmonic, find_harmonics
from tracker.learning.continuous.runs import EntityRun, at_most
from tracker.learning.continuous.scales import find_angle, log_floor
from tracker.learning.continuous.search import maximise
from tracker.learning.continuous.space import as_written
from tracker.learning.first_guess import Guess, TimeSeries, level, noise, vitals
from tracker.learning.rounding import clock_settings, duration, rounded
from tracker.models.axes import Axis, OnAxis

_FEWEST, _MOST_STEPS = 30, 4000
"""The readings that it takes to compare designs, and the most that they are compared on."""
_LOG_GAIN, _LEAST_GAIN = 0.05, 8.0
"""The log-likelihood by which a log scale must be better: for each reading, and in all."""
_MOST_HARMONICS, _MOST_IN_ALL = 8, 16
_LONGEST_RHYTHM = 365 * DAY
"""The most that a wave's timescale may be, so that its shape goes on following the seasons."""
_WILD = 30.0
"""A reading so many times the usual range beyond it is taken for an error code."""


@dataclass
class ColumnDesign:
    """One column's part of the model."""

    series: TimeSeries
    """Without error codes."""
    scale: dict[str, Any] = field(default_factory=dict)
    floor: float | None = None
    components: dict[str, dict[str, Any]] = field(init=False)
    sensor: dict[str, Any] = field(init=False)
    volatility: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        series = self.bounded
        self.components = {series.name: level(series, self.axis) | self.scale}
        self.sensor = {"sd": noise(series, self.axis)}
        if self.floor:
            self.sensor["censored"] = {"below": self.floor}

    @property
    def axis(self) -> Axis:
        return OnAxis(**self.scale).axis

    @property
    def bounded(self) -> TimeSeries:
        """With a reading of 0 at the floor."""
        return replace(self.series, values=np.maximum(self.series.values, self.floor or -math.inf))


def design_kalman(columns: Sequence[TimeSeries], progress: Callable[[str], None]) -> Guess:
    """Every number that it settles is fitted without the readings that are held out."""
    designs, notes, fixed = [on_its_scale(series) for series in columns], [], list[str]()
    found = [find_harmonics(design.bounded, design.axis) for design in designs]
    for design, harmonics, count in zip(designs, found, _shares(found), strict=True):
        name = design.series.name
        if design.axis.turn:
            unit = "degrees" if design.axis.turn == 360 else "radians"
            notes.append(f"{name!r} is taken for an angle in {unit}.")
        elif design.floor:
            notes.append(
                f"{name!r} changes in proportion to its size, so it is on a log scale. "
                f"A reading below {design.floor:g} counts as a bound."
            )
        if not harmonics:
            continue
        rhythm = f"{name!r} has a {' and a '.join(sorted({each.cycle for each in harmonics}))} rhythm"
        if not count or len((kept := design.series[~design.series.held_out]).values) < _FEWEST:
            notes.append(f"{rhythm}, which is left out. Fit it with fewer --inputs, or more readings.")
            continue
        progress(f"Fitting the rhythm of {name!r}")
        taken = {part for other in designs for part in (other.series.name, *other.components)}
        fixed += _add_rhythms(design, harmonics[:count], kept, taken)
        notes.append(f"{rhythm}. Each entity learns its shape from its first cycles.")
    return Guess(_settings(designs) | clock_settings(min(each.gap for each in columns)), fixed, notes)


def design_vitals(columns: Sequence[TimeSeries]) -> Guess:
    """A vital is on a line, so an angle gets a warning."""
    notes = [
        f"Caution: {each.name!r} seems to be an angle, which a vital cannot be. Use --family kalman."
        for each in columns
        if find_angle(each)
    ]
    return Guess(vitals(columns).settings, notes=notes)


def _settings(designs: Sequence[ColumnDesign]) -> dict[str, Any]:
    components = {name: part for each in designs for name, part in each.components.items()}
    sums = {each.series.name: list(each.components) for each in designs}
    return {
        "family": "kalman",
        "components": components,
        **({"variables": sums} if len(components) > len(designs) else {}),
        "inputs": {each.series.name: each.sensor for each in designs},
    }


def on_its_scale(series: TimeSeries, *, may_log: bool = True) -> ColumnDesign:
    """A level plus noise: an angle, on a log scale, or else on a line."""
    if angle := find_angle(series):
        turn = OnAxis(angle=angle).axis.turn
        return ColumnDesign(series[np.abs(series.values) <= 1.5 * turn], {"angle": angle})
    low, high = np.quantile(series.values, [0.02, 0.98])
    sound = series[np.abs(series.values - np.clip(series.values, low, high)) <= _WILD * (high - low)]
    if len(sound.values) < _FEWEST or low == high or not sound.follows.any():
        return ColumnDesign(series)
    plain, kept = ColumnDesign(sound), sound[~sound.held_out]
    if not (floor := may_log and log_floor(sound)) or len(kept.values) < _FEWEST:
        return plain
    logged = ColumnDesign(sound, {"log": True}, floor)
    (_, on_line, runs), (_, on_log, _) = (fit_column(design, kept) for design in (plain, logged))
    # On a line a 0 has a density, and on a log scale the probability of the interval that rounds to it.
    on_line += math.log(2 * floor) * sum(not step.fresh[0][1] for run in runs for step in run.steps)
    return logged if on_log - on_line > max(_LEAST_GAIN, _LOG_GAIN * sum(map(len, runs))) else plain


def _shares(found: Sequence[Sequence[Harmonic]]) -> list[int]:
    """How many harmonics each column has room for. They take turns, and a column's first brings a swing."""
    counts, room = [0] * len(found), MAX_COMPONENTS - len(found)
    for rank in range(_MOST_HARMONICS):
        for index, harmonics in enumerate(found):
            cost = 1 if rank else 2
            if counts[index] == rank < len(harmonics) and cost <= room and sum(counts) < _MOST_IN_ALL:
                counts[index], room = rank + 1, room - cost
    return counts


def _add_rhythms(
    design: ColumnDesign, harmonics: Sequence[Harmonic], kept: TimeSeries, taken: Collection[str]
) -> list[str]:
    """Fits them to readings spread over the whole table, and gives the patterns that then hold them still.

    What departs from a rhythm tends to return to it, so a damped swing goes beside the level. Forecasts some
    hours ahead count too, since the next reading alone says little of a rhythm.
    """
    name, span = kept.name, sum(np.diff(kept.times)[kept.follows].tolist())
    spacing = min(span / _MOST_STEPS, min(each.period for each in harmonics) / 4)
    if spacing > kept.gap:
        cells = np.floor(kept.times / (spacing := kept.gap * math.ceil(spacing / kept.gap)))
        kept = kept[np.append(True, (np.diff(cells) != 0) | (np.diff(kept.entities) != 0))]

    def named(suffix: str) -> str:
        part = f"{name}_{suffix}"
        while part in taken:
            part += "_"
        return part

    (walk,) = design.components.values()
    ahead = kept.gap * max(1, round(DAY / 4 / kept.gap))
    swing = {
        "sd": rounded(harmonics[0].sd / 2),
        "period": duration(4 * ahead),
        "timescale": duration(ahead / 8),
    }
    waves = {
        named(f"{each.cycle}_{each.order}"): {
            "type": "oscillation",
            "sd": rounded(each.sd),
            "period": f"{each.period / HOUR:.6g}h",
            "timescale": duration(30 * each.period * each.order),
        }
        for each in sorted(harmonics)
    }
    design.components = {
        named("level"): walk | {"wander": walk["wander"] / 4},
        named("swing"): {"type": "oscillation"} | swing,
        **waves,
    }
    patterns = [f"components.{glob.escape(part)}" for part in waves]
    fitted = fit_column(design, kept, [f"{pattern}.period" for pattern in patterns], ahead)[0]
    design.components, design.sensor = fitted["components"], fitted["inputs"][name]
    return patterns


def fit_column(
    design: ColumnDesign,
    series: TimeSeries,
    fixed: Collection[str] = (),
    horizon: float | None = None,
    bounds: Mapping[Place, tuple[float, float]] | None = None,
) -> tuple[dict[str, Any], float, list[EntityRun]]:
    """A quick fit of one column: its settings, its log-likelihood, and the runs that it used."""
    settings = _settings([design]) | ({"volatility": design.volatility} if design.volatility else {})
    model = KalmanFilter(KalmanConfig.model_validate(settings))
    parse, runs = model.parsers[series.name], []
    entities = np.split(np.arange(len(series.times)), np.flatnonzero(np.diff(series.entities)) + 1)
    for rows in entities[:: max(1, len(series.times) // (4 * _MOST_STEPS))]:
        times, values = series.times[rows[:_MOST_STEPS]], series.values[rows[:_MOST_STEPS]].tolist()
        gaps = np.diff(times, prepend=times[0]).tolist()
        steps = [Step(gap, [(series.name, parse(value))]) for gap, value in zip(gaps, values, strict=True)]
        runs.append(EntityRun(steps, rows[:_MOST_STEPS]))
    runs = at_most(runs, _MOST_STEPS)
    tuning = KalmanTuning(model)
    # A wave that may die away at once would take up the swing's work, and be no rhythm.
    tuning.tunables = [
        replace(each, bounds=(each.value / 3, _LONGEST_RHYTHM))
        if each.place[-1] == "timescale" and f"components.{glob.escape(str(each.place[1]))}.period" in fixed
        else replace(each, bounds=(bounds or {}).get(each.place, each.bounds))
        for each in tuning.tunables
    ]
    procedure = Procedure(tuning, model.variables, runs, fixed=fixed, horizon=horizon)
    objective, space = procedure.objective(runs), procedure.space
    x = maximise(objective, np.zeros(space.size), 20).x
    numbers = {
        each.place: as_written(each, value)
        for each, value in zip(space.tunables, space.values(x).tolist(), strict=True)
    }
    total = sum(float(trace.log_likelihood.sum()) + trace.log_slope for trace in objective.traces(x))
    return written(settings, numbers), total, runs

"""Tells an edit that corrects an input's parameters from one that changes what its numbers mean.

A change of an input's `unit` says so outright. Otherwise it shows in a route's conversion, or in the means
and sds that the model describes the input by. A correction moves some of those, and another unit moves them
all. Each entity's own values then show whether they were in the old unit. In doubt they are set aside.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import permutations
from statistics import median_low
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from tracker.base.units import same_unit
from tracker.engine.config import Config
from tracker.estimators import Estimator
from tracker.estimators.protocol import Input, Value, converted
from tracker.models.censoring import CensoredNumber
from tracker.values import Number

Normals = Sequence[tuple[float, float]]
"""Means and sds."""
Linear = tuple[float, float]
"""A factor, and then an offset."""

WIDER, MOVED = 1.25, 0.1
"""Other units change every sd by at least this factor, and every mean but 0 by this share of itself."""
WIDER_ABOUT_ZERO = 8.0
"""The factor where all means are 0, and so show nothing."""
ALIKE = 1.5
"""Between two sets of normals, as `_distance` has it."""
NEGLIGIBLE, FAR, ABSURD = 0.25, 3.0, 30.0
"""In sds. A very ill patient's values can be twenty from the nearest mean."""
TEMPERATURE_SCALES: tuple[Linear, ...] = ((1.0, 0.0), (1.8, 32.0), (1.0, 273.15))
"""From Celsius. Their zeros differ, so their means and sds do not change by one factor."""

_WORDED = ("one of ", "probs of ", "likelihood of ")
"""How the forms of states and of soft evidence begin."""
_STARTS: WeakKeyDictionary[Estimator[Any], dict[str, tuple[float, float]]] = WeakKeyDictionary()
"""Each checkpoint asks for them, and a filter's start may be a million particles."""


class Conversion(msgspec.Struct):
    """What one route does to an input's values."""

    scale: float
    offset: float
    map: dict[str, Any]

    def extends(self, old: "Conversion") -> bool:
        """Whether it gives what the old one gave. A new entry of a map is for values that were of no use."""
        return _agree(old.map, self.map) and (self.scale, self.offset) == (old.scale, old.offset)


class Units(msgspec.Struct):
    """All that one model's config shows of its units."""

    routes: dict[str, list[Conversion]]
    inputs: dict[str, list[tuple[float, float]]]
    """The normals of those that have any."""
    variables: dict[str, tuple[float, float]]
    """A filter's continuous variables at the start."""
    words: dict[str, dict[str, Any]] = {}
    """What the inputs that are no numbers make of their aliases, of `true`, and of a bare score."""
    censored: dict[str, tuple[float | None, float | None]] = {}
    """The ends of the ranges of the sensors that have any."""
    declared: dict[str, str] = {}
    """The `unit` of each input that has one."""


def units_of(config: Config, model: str) -> Units:
    """Those of one of a config's models."""
    estimator, routes = config.models[model], dict[str, list[Conversion]]()
    wanted = estimator.units.inputs
    for route in config.routes:
        for name, source in route.read.items() if route.model == model else ():
            fixed = source.unit.default if source.unit and not source.unit.path else None
            factor, offset = wanted[name].conversion(fixed) if fixed else (1.0, 0.0)
            steps = Conversion(source.scale * factor, source.offset * factor + offset, source.map)
            routes.setdefault(name, []).append(steps)
    inputs = {name: list(it.scale.normals) for name, it in estimator.inputs.items() if it.scale}
    inputs = {name: normals for name, normals in inputs.items() if normals}
    words = {name: found for name, source in estimator.inputs.items() if (found := _words(source))}
    variables = _starting_normals(estimator) if inputs and estimator.temporal else {}
    ranges = {name: getattr(source.config, "censored", None) for name, source in estimator.inputs.items()}
    censored = {name: (ends.below, ends.above) for name, ends in ranges.items() if ends}
    declared = {name: each.unit for name, each in wanted.items() if each.unit}
    return Units(routes, inputs, variables, words, censored, declared)


def _words(source: Input) -> dict[str, Any]:
    words = {}
    if source.parse.form.startswith(_WORDED):
        for word in ("true", "0.75", *getattr(source.config, "aliases", ())):
            with suppress(ValueError):
                words[word] = source.parse(word)
    return words


def _starting_normals(estimator: Estimator[Any]) -> dict[str, tuple[float, float]]:
    if estimator not in _STARTS:
        continuous = [name for name, variable in estimator.variables.items() if not variable.states]
        beliefs = estimator.summarise(estimator.start())["beliefs"] if continuous else {}
        _STARTS[estimator] = {name: (beliefs[name]["mean"], beliefs[name]["sd"]) for name in continuous}
    return _STARTS[estimator]


@dataclass
class Verdict:
    """What is to become of one entity's stored values. An input that is not named keeps them."""

    readings: dict[str, Linear | None] = field(default_factory=dict)
    facts: dict[str, Linear | None] = field(default_factory=dict)
    restarts: bool = False
    """Whether a filter's belief is in doubt too, so that it starts again from its prior."""
    bounds: dict[tuple[str, float], float] = field(default_factory=dict)
    """The stored forms of inputs' censored readings, and what stands for them at the new limits."""

    def converted(self, values: Mapping[str, Value]) -> dict[str, Value]:
        """A stored reading as it is to be run again."""
        numbers = (item for item in values.items() if isinstance(item[1], float))
        bounds = {item[0]: self.bounds[item] for item in numbers if item in self.bounds}
        return converted(values, self.readings) | bounds

    @property
    def set_aside(self) -> set[str]:
        """The inputs whose readings no longer count."""
        return {name for name, by in self.readings.items() if by is None}


class UnitChanges:
    """All the inputs of one model whose values may now mean something else."""

    def __init__(self, old: Units, new: Units, estimator: Estimator[Any]) -> None:
        self._inputs = {name: _Change(name, old, new, estimator) for name in estimator.inputs}
        self._changes = {name: each for name, each in self._inputs.items() if each.edited}
        self._old, self._new = old.declared, new.declared

    def judge(self, stored: Iterable[tuple[str, object]], carried: Mapping[str, str]) -> Verdict:
        """For an entity that has these inputs and values, and whose undeclared ones `carried` these units."""
        known = {**carried, **self._old}
        former = {name: known[name] for name in known.keys() & self._new.keys()}
        former = {name: unit for name, unit in former.items() if not same_unit(unit, self._new[name])}
        numbers, verdict = {name: list[float]() for name in (*self._changes, *former)}, Verdict()
        for name, value in stored if numbers else ():
            if name in numbers and isinstance(value, float):
                numbers[name].append(value)
        for name, own in numbers.items():
            if name in former:
                self._inputs[name].judge_unit(former[name], verdict, certain=name not in self._old)
            else:
                self._inputs[name].judge(median_low(own) if own else None, verdict)
            self._inputs[name].judge_bounds(own, verdict)
        return verdict


class _Change:
    """What the two configs show of one input."""

    def __init__(self, name: str, old: Units, new: Units, estimator: Estimator[Any]) -> None:
        self.name, self._source, self._estimator = name, estimator.inputs[name], estimator
        self.before, self.now = before, now = old.inputs.get(name, []), new.inputs.get(name, [])
        self.rerouted, linear = _rerouting(old.routes.get(name, []), new.routes.get(name, []))
        self.rerouted |= not _agree(old.words.get(name, {}), new.words.get(name, {}))
        self._range = old.censored.get(name, (None, None))
        self.edited = self.rerouted or before != now or self._range != new.censored.get(name, (None, None))
        self._linear = linear if now and self._source.parse.form == Number.form else None
        self._wanders = bool(self._source.scale and self._source.scale.drift)
        """Then its mean and greatest sd say only where it starts."""
        self._follows = self._rescaled = self._respread = self._rezeroed = self._any_respread = False
        if before and now:
            self._follows = bool(self._linear and self._follows_by(self._linear))
            self._rescaled = _is_rescaled(before, now)
            changed = [abs(each) > math.log(WIDER) for each in _factors(before, now)]
            self._rezeroed = _is_other_temperature_scale(before, now, roughly=any(changed))
            self._any_respread = any(changed)
            self._respread = all(changed) if self._wanders else any(changed)
        starts = [
            (old.variables.get(variable, start), start)
            for variable, start in new.variables.items()
            if (self.rerouted or before != now) and estimator.bears_on(name, variable)
        ]
        self._filtered = bool(starts)
        self._variable_edited = any(was != start for was, start in starts)
        self._variable_moved = any(_distance([was], [start]) > math.log(WIDER) for was, start in starts)

    def judge(self, usual: float | None, verdict: Verdict) -> None:
        """Adds to the verdict on an entity, whose stored numbers for this input have the median `usual`."""
        name, moved = self.name, self._variable_moved
        # A correction that happens to look like a conversion brings the means nearer to the values.
        rezeroed = self._rezeroed and (self._any_respread or usual is None or self._leaves(usual))
        if self._follows or self._rescaled or rezeroed:
            verdict.restarts |= moved or (rezeroed and self._variable_edited)
            verdict.facts[name] = self._linear if self._follows else None
            if self.rerouted or usual is None or not self._mends(usual, usual):
                verdict.readings[name] = verdict.facts[name]
        elif usual is not None and self._strands(usual):
            verdict.readings[name] = verdict.facts[name] = None
            verdict.restarts |= moved and (self._respread or self._rules_out(usual))
        elif usual is not None and self._linear:
            self._judge_route(usual, self._linear, verdict)
        elif self.rerouted:
            verdict.readings[name] = None
        elif usual is not None and moved and not self._wanders:
            verdict.restarts |= self._mends(usual, usual)

    def judge_unit(self, former: str, verdict: Verdict, *, certain: bool) -> None:
        """The input's unit is no longer `former`, which its values are `certain` to be in if they said so.

        Where the model's own numbers have not followed, the old `unit` may only have been a slip.
        """
        name, model, linear = self.name, self._estimator, None
        if self._source.parse.form == Number.form:
            with suppress(ValueError):
                linear = model.units.inputs[name].conversion(former)
        follows = linear and self.before and self.now and self._follows_by(linear)
        verdict.readings[name] = verdict.facts[name] = linear if certain or follows else None
        # Chances have no unit, but a filter's numbers do.
        numeric = any(model.bears_on(name, variable) for variable in model.units.variables)
        verdict.restarts |= model.temporal and numeric

    def _follows_by(self, linear: Linear) -> bool:
        gap = _distance(_mapped(self.before, linear), self.now)
        return gap < min(ALIKE, _distance(self.before, self.now) / 2)

    def judge_bounds(self, stored: Iterable[float], verdict: Verdict) -> None:
        """A censored reading is stored as a number just past its limit, so it must move with that.

        So must a measurement that a new limit leaves outside.
        """
        (below, above), parse = self._range, self._source.parse
        if (by := verdict.readings.get(self.name, (1.0, 0.0))) is None:
            return
        slack, bounds = NEGLIGIBLE * min((sd for _, sd in self.now), default=0.0), {}
        for value in stored:
            if side := int(above is not None and value > above) - int(below is not None and value < below):
                side = side if by[0] > 0 else -side
                reach = value * by[0] + by[1] + side * slack
                if not (isinstance(parse, CensoredNumber) and parse.side(reach) == side):
                    verdict.readings[self.name] = None
                    return
                bounds[self.name, value] = parse.beyond(side)
            elif isinstance(parse, CensoredNumber) and (side := parse.side(value * by[0] + by[1])):
                bounds[self.name, value] = parse.beyond(side)
        if any(value != bound for (_, value), bound in bounds.items()):
            verdict.readings[self.name] = by
        verdict.bounds |= bounds

    def _judge_route(self, usual: float, linear: Linear, verdict: Verdict) -> None:
        """Either the device has changed, or the route was wrong all along. A fact comes by no route."""
        anew, sds = usual * linear[0] + linear[1], [sd for _, sd in self.now]
        shift = abs(anew - usual)
        if shift < NEGLIGIBLE * min(sds) and abs(linear[0] - 1) < MOVED:
            return
        if _miss(usual, self.now) < FAR and self._is_absurd(anew, self.now):
            return
        verdict.readings[self.name] = linear if self._mends(usual, anew) else None
        # The belief is as narrow as the sensor allows, however widely the variable ranges.
        borne = min(FAR * min(sds), math.inf if self._wanders else max(sds))
        verdict.restarts |= self._filtered and shift > borne

    def _mends(self, was: float, now: float) -> bool:
        """Whether a value made no sense before the edit, and does after it."""
        return self._is_absurd(was, self.before) and _miss(now, self.now) < FAR

    def _is_absurd(self, value: float, normals: Normals) -> bool:
        """Thresholds say nothing of how far values go."""
        scale = self._source.scale
        return (
            bool(normals and self.now and scale and not scale.thresholds) and _miss(value, normals) > ABSURD
        )

    def _leaves(self, value: float) -> bool:
        """Whether the means have moved away from a value at all."""
        was, now = (min(abs(value - mean) for mean, _ in normals) for normals in (self.before, self.now))
        return now > was

    def _strands(self, value: float) -> bool:
        """Whether the means have moved well away from a value. An edit of sds alone strands none."""
        if not (self.before and self.now):
            return False
        sd = max(sd for _, sd in self.now)
        return _miss(value, self.now) > 2 * _miss(value, [(mean, sd) for mean, _ in self.before]) + FAR

    def _rules_out(self, value: float) -> bool:
        try:
            refused = self._source.parse(value) is None
        except ValueError:
            refused = True
        return refused or (self._is_absurd(value, self.now) and not self._wanders)


def _agree(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    return all(new.get(key, value) == value for key, value in old.items())


def _rerouting(old: list[Conversion], new: list[Conversion]) -> tuple[bool, Linear | None]:
    """Whether a route now converts otherwise, and if the first such says so, how old values become new."""
    gone, came = [], list(new)
    for each in old:
        if kept := next((other for other in came if other.extends(each)), None):
            came.remove(kept)
        else:
            gone.append(each)
    if not (gone and came):
        return False, None
    first, second = gone[0], came[0]
    if not first.scale or not Conversion(first.scale, first.offset, second.map).extends(first):
        return True, None
    factor = second.scale / first.scale
    return True, (factor, second.offset - factor * first.offset)


def _mapped(normals: Normals, by: Linear) -> Normals:
    return [(mean * by[0] + by[1], sd * abs(by[0])) for mean, sd in normals]


def _ends(normals: Normals) -> Normals:
    """The lowest mean with the least sd, and the highest with the greatest."""
    means, sds = zip(*normals, strict=True)
    return [(min(means), min(sds)), (max(means), max(sds))]


def _distance(old: Normals, new: Normals) -> float:
    """How far the ends have moved in sds, and their sds in logarithms, on average."""
    pairs = zip(_ends(old), _ends(new), strict=True)
    widest = max(sd for _, sd in (*old, *new)) or math.ulp(0.0)
    return sum(abs(a - b) / widest + abs(_log_ratio(s, t)) for (a, s), (b, t) in pairs) / 2


def _log_ratio(old: float, new: float) -> float:
    return math.log(max(new, math.ulp(0.0))) - math.log(max(old, math.ulp(0.0)))


def _factors(old: Normals, new: Normals) -> list[float]:
    """The logarithms of those by which the least sd and the greatest have grown."""
    return [_log_ratio(s, t) for (_, s), (_, t) in zip(_ends(old), _ends(new), strict=True)]


def _is_rescaled(old: Normals, new: Normals) -> bool:
    pairs, factors = list(zip(_ends(old), _ends(new), strict=True)), _factors(old, new)
    # A mean that stays well within its own sd of 0 is no guide to the scale.
    telling = [(a, b) for (a, s), (b, t) in pairs if abs(a) > MOVED * s or abs(b) > MOVED * t]
    moves = [abs(b - a) > MOVED * abs(a) for a, b in telling]
    least = math.log(WIDER if moves else WIDER_ABOUT_ZERO)
    # The least sd is easily left as it was: a sensor's noise of 1, say.
    (was, _), (now, _) = pairs[-1]
    grown = _log_ratio(was, now) if min(was, now) > 0 else 0.0
    in_step = abs(grown) > math.log(2) and abs(grown - factors[-1]) < math.log(WIDER)
    return all(moves) and (in_step or min(factors) > least or max(factors) < -least)


def _is_other_temperature_scale(old: Normals, new: Normals, *, roughly: bool) -> bool:
    """Whether the means have gone where a conversion would take them: most of the way, or to a degree."""
    means = [(a, b) for (a, _), (b, _) in zip(_ends(old), _ends(new), strict=True)]
    slack = MOVED * max(abs(b - a) for a, b in means)
    slack = slack if roughly else min(slack, 1.0)
    return any(
        all(abs((a - zero) / degree * new_degree + new_zero - b) < slack for a, b in means)
        for (degree, zero), (new_degree, new_zero) in permutations(TEMPERATURE_SCALES, 2)
    )


def _miss(value: float, normals: Normals) -> float:
    """How far a value is from the nearest mean, in the greatest sd."""
    return min(abs(value - mean) for mean, _ in normals) / (max(sd for _, sd in normals) or math.ulp(0.0))

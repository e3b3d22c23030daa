"""Tells an edit that corrects an input's parameters from one that changes what its numbers mean.

A config names no units, but a change of them shows: in a route's conversion, or in the means and sds that the
model describes the input by. A correction moves some of those, and another unit moves them all.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from tracker.engine.config import Config
from tracker.estimators import Estimator
from tracker.values import Number

Normals = Sequence[tuple[float, float]]
"""Means and sds."""
Linear = tuple[float, float]
"""A factor, and then an offset."""

WIDER, MOVED = 1.25, 0.1
"""Other units change every sd by at least this factor, and every mean but 0 by this share of itself."""
WIDER_ABOUT_ZERO = 8.0
"""The factor where all means are 0, and so show nothing."""
NEGLIGIBLE, ALIKE = 0.25, 1.5
"""Distances between two sets of normals, as `_distance` has them."""
FAR = 3.0
"""In sds."""

_STARTS: WeakKeyDictionary[Estimator[Any], dict[str, tuple[float, float]]] = WeakKeyDictionary()
"""Each checkpoint asks for them, and a filter's start may be a million particles."""


class Conversion(msgspec.Struct):
    """What one route does to an input's values."""

    scale: float
    offset: float
    map: dict[str, Any]

    def extends(self, old: "Conversion") -> bool:
        """Whether it gives what the old one gave. A new entry of a map is for values that were of no use."""
        same = all(self.map.get(key, value) == value for key, value in old.map.items())
        return same and (self.scale, self.offset) == (old.scale, old.offset)


class Units(msgspec.Struct):
    """All that one model's config shows of its units."""

    routes: dict[str, list[Conversion]]
    inputs: dict[str, list[tuple[float, float]]]
    """The normals of those that have any."""
    variables: dict[str, tuple[float, float]]
    """A filter's continuous variables at the start."""


def units_of(config: Config, model: str) -> Units:
    """Those of one of a config's models."""
    estimator, routes = config.models[model], dict[str, list[Conversion]]()
    for route in config.routes:
        for name, source in route.read.items() if route.model == model else ():
            routes.setdefault(name, []).append(Conversion(source.scale, source.offset, source.map))
    inputs = {name: list(it.scale.normals) for name, it in estimator.inputs.items() if it.scale}
    inputs = {name: normals for name, normals in inputs.items() if normals}
    return Units(routes, inputs, _starting_normals(estimator) if inputs and estimator.temporal else {})


def _starting_normals(estimator: Estimator[Any]) -> dict[str, tuple[float, float]]:
    if estimator not in _STARTS:
        continuous = [name for name, variable in estimator.variables.items() if not variable.states]
        beliefs = estimator.summarise(estimator.start())["beliefs"] if continuous else {}
        _STARTS[estimator] = {name: (beliefs[name]["mean"], beliefs[name]["sd"]) for name in continuous}
    return _STARTS[estimator]


class UnitChanges:
    """What is to become of one model's stored values."""

    def __init__(self, old: Units, new: Units, estimator: Estimator[Any]) -> None:
        self.conversions: dict[str, Linear | None] = {}
        """For all entities. Values convert where a route and the model have moved to one new unit."""
        self.rerouted: set[str] = set()
        """Those of them for which the model expects what it did, so that a fact still holds."""
        self.doubtful: dict[str, Callable[[float], bool]] = {}
        """The inputs whose stored values must tell, each with the test of one that is in other units."""
        for name, source in estimator.inputs.items():
            before, now = old.inputs.get(name, []), new.inputs.get(name, [])
            rerouted, linear = _rerouting(old.routes.get(name, []), new.routes.get(name, []))
            mapped = _mapped(before, linear) if linear and source.parse.form == Number.form else []
            if mapped and now and _distance(mapped, now) < min(ALIKE, _distance(before, now) / 2):
                self.conversions[name] = linear
            elif before and now and _is_rescaled(before, now):
                self.conversions[name] = None
            elif rerouted and not (mapped and _distance(mapped, before) < NEGLIGIBLE):
                self.conversions[name] = None
                self.rerouted |= {name} if before == now else set()
            elif before and now and before != now:
                self.doubtful[name] = _stranded(before, now)
        self.restarts = any(
            _distance([old.variables.get(variable, start)], [start]) > math.log(WIDER)
            and any(estimator.bears_on(name, variable) for name in self.conversions.keys() - self.rerouted)
            for variable, start in new.variables.items()
        )
        """Whether a filter's own variables have changed units along with its inputs."""

    def for_entity(self, stored: Iterable[tuple[str, object]]) -> dict[str, Linear | None]:
        """The conversions for an entity that has these inputs and values."""
        conversions, doubtful = dict(self.conversions), self.doubtful
        for name, value in stored if doubtful else ():
            if name in doubtful and isinstance(value, float) and doubtful[name](value):
                conversions[name] = None
        return conversions


def _rerouting(old: list[Conversion], new: list[Conversion]) -> tuple[bool, Linear | None]:
    """Whether a route now converts otherwise, and if all routes agree on it, how old values become new."""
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


def _is_rescaled(old: Normals, new: Normals) -> bool:
    pairs = list(zip(_ends(old), _ends(new), strict=True))
    factors = [_log_ratio(s, t) for (_, s), (_, t) in pairs]
    # A mean that is well within its own sd of 0 is no guide to the scale.
    moves = [abs(b - a) > MOVED * abs(a) for (a, s), (b, _) in pairs if abs(a) > MOVED * s]
    least = math.log(WIDER if moves else WIDER_ABOUT_ZERO)
    return all(moves) and (min(factors) > least or max(factors) < -least)


def _stranded(old: Normals, new: Normals) -> Callable[[float], bool]:
    """A test for a value that the means have moved well away from. An edit of sds alone strands none."""
    sd = max(sd for _, sd in (*old, *new))

    def test(value: float) -> bool:
        before, now = (min(abs(value - mean) for mean, _ in each) / sd for each in (old, new))
        return now > 2 * before + FAR

    return test

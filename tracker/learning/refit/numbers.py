"""The maximisation step: the numbers of a design that best explain what its chain is expected to have done.

Each has a Laplace prior on its logarithm, at the given value and worth half an event. So it stays exactly as
given until the data call for another, and a wild guess does not hold it back. What is 0 stays so.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from tracker.estimators.hmm.config import HiddenMarkovConfig, Rates
from tracker.estimators.hmm.model import HiddenMarkov
from tracker.estimators.hmm.room import RoomConfig, as_hmm
from tracker.estimators.tuning import Place, Tunable
from tracker.learning.refit.course import Expected
from tracker.learning.rounding import rounded, rounded_gaussian
from tracker.learning.sensors import is_plausible
from tracker.models.emissions import GaussianConfig, GaussianMixture, MixtureComponent
from tracker.numerics.gaussian import log_density
from tracker.numerics.markov_chain import FASTEST
from tracker.numerics.types import Floats

Numbers = dict[Place, float]

_DOUBT = 0.5
_FEWEST_READINGS, _FEWEST_ENTITIES = 3, 10
_NARROWEST = 0.02
"""The least sd, as a share of the input's own, or a state could close in on one repeated value."""
_MOST_OUTLIERS = 0.2
"""If the numbers so far take more of a state's readings for outliers, it is they that are wrong."""
_MODELS = ("bernoulli", "categorical", "gaussian", "mixture", "poisson", "switch")


class ChainNumbers:
    """Those of an `hmm`. An input that sets off a jump is a cause of the state, and no reading of it."""

    def __init__(self, model: HiddenMarkov) -> None:
        assert isinstance(model.config, HiddenMarkovConfig)
        self._config = config = model.config
        self._inputs = [
            name
            for name, sensor in config.inputs.items()
            if sensor.model in _MODELS and name not in model.given_inputs()
        ]
        self._sections: dict[Place, Rates] = {
            ("transition" if config.period else "rates",): config.transition or config.rates or {},
            **{("when", key): rows for key, rows in (config.when or {}).items()},
            **{("jumps", i, "transition"): jump.transition for i, jump in enumerate(config.jumps or ())},
        }
        parts: dict[Place, object] = {("prior",): config.prior or {}, **self._sections}
        for name in self._inputs:
            key = config.inputs[name].model
            parts["inputs", name, key] = config.inputs[name].model_dump(include={key})[key]
        self.tunables = [each for place, part in parts.items() for each in _leaves(place, part)]
        self.allowed = np.eye(len(model.states), dtype=bool)
        self.kept = [f"inputs.{name}" for name in config.inputs if name not in self._inputs]
        self.kept += [
            f"every {key}"
            for key in ("weight", "correlation_time", "outliers", "expires")
            if any(key in config.inputs[name].model_fields_set for name in self._inputs)
        ]

    def maximise(self, expected: Expected, model: HiddenMarkov, free: Collection[Place]) -> Numbers:
        """New values for some places. `model` has the numbers that gave these expectations."""
        config, states, found = self._config, self._config.states, Numbers()
        if config.prior and expected.firsts.sum() > _FEWEST_ENTITIES - 0.5:
            found |= _chances(("prior",), config.prior, dict(zip(states, expected.firsts, strict=True)), free)
        for section in expected.moves.keys() & self._sections.keys():
            for source, row in self._sections[section].items():
                at, place = states.index(source), (*section, source)
                counts = dict(zip(states, expected.moves[section][at].tolist(), strict=True))
                if config.period or section[0] == "jumps":
                    found |= _chances(place, row, counts, free, rest=source)
                    continue
                spent, fastest = expected.seconds[section][at] / config.rates_per, FASTEST * config.rates_per
                found |= {
                    (*place, to): min(_rate(r, counts[to], spent), fastest) for to, r in row.items() if r
                }
        for name in expected.readings.keys() & self._inputs:
            values, weights = expected.readings[name]
            read = ~np.isnan(values)
            for at in range(len(states) if read.any() else 0):
                found |= self._sensor(name, at, values[read], weights[read, at], expected, model, free)
        return {place: value for place, value in found.items() if place in free}

    def _sensor(
        self,
        name: str,
        at: int,
        values: Floats,
        weights: Floats,
        expected: Expected,
        model: HiddenMarkov,
        free: Collection[Place],
    ) -> Numbers:
        sensor, state = self._config.inputs[name], self._config.states[at]
        place, given = ("inputs", name, sensor.model, state), getattr(sensor, sensor.model)[state]
        if sensor.switch:
            changes = expected.changes.get(name, np.zeros((2, at + 1)))[:, at]
            return {
                (*place, key): rounded(1 / rate)
                for index, (key, stay) in enumerate((("off", given.off), ("on", given.on)))
                if (rate := _rate(1 / stay, changes[index], weights[values == index].sum())) != 1 / stay
            }
        if sensor.poisson:
            usual = is_plausible(values)
            return {place: _rate(given, float(weights[usual] @ values[usual]), weights[usual].sum())}
        if sensor.gaussian or sensor.mixture:
            return _normals(place, given, values, weights, model, free)
        choices = ["no", "yes"] if sensor.bernoulli else list(getattr(sensor, sensor.model)[model.states[0]])
        seen = np.bincount(values.astype(np.intp), weights, len(choices))
        counts = dict(zip(choices, np.maximum(seen - sensor.outliers * seen.mean(), 0), strict=True))
        if not sensor.bernoulli:
            return _chances(place, given, counts, free)
        chances = _chances((), {"yes": given}, counts, {("yes",)}, rest="no")
        return {place: min(chances["yes",], 0.9999)} if chances else {}


class RoomNumbers:
    """Those of a `room`, which are found through the chain that they make."""

    def __init__(self, model: HiddenMarkov) -> None:
        assert isinstance(model.config, RoomConfig)
        self._config = model.config
        self.tunables = [
            Tunable((key,), value, "positive" if key.endswith("a_day") else "duration", bounds=bounds)
            for key, bounds in _ROOM_BOUNDS.items()
            if (value := getattr(model.config, key))
        ]
        empty = np.array(model.states) == "empty"
        self.allowed = np.array([empty, ~empty])
        self.kept: list[str] = []

    def maximise(self, expected: Expected, model: HiddenMarkov, free: Collection[Place]) -> Numbers:
        """One quantity at a time, from where `model` has the others."""
        assert isinstance(model.config, RoomConfig)
        room: RoomConfig = model.config
        events = list(_events(expected, model.states))

        def cost(each: Tunable, log_value: float) -> float:
            chain: Any = as_hmm(room.model_copy(update={each.name: math.exp(log_value)}))
            total = _DOUBT * abs(log_value - math.log(each.value))
            for place, count, spent in events:
                number = reduce(lambda part, key: part and part.get(key), place, chain)
                rate = 1 / number if place[0] == "inputs" else number
                total += rate * spent - count * math.log(rate) if rate else 0.0
            return total

        found = Numbers()
        for each in (each for each in self.tunables if each.place in free):
            best = minimize_scalar(partial(cost, each), bounds=np.log(each.bounds))
            stays = cost(each, math.log(each.value)) <= best.fun + 1e-3
            found[each.place] = each.value if stays else rounded(math.exp(best.x))
            room = room.model_copy(update={each.name: found[each.place]})
        return found


_ROOM_BOUNDS = {
    **dict.fromkeys(("typical_stay", "typical_absence", "motion_every", "motion_stays_on"), (1.0, 1e8)),
    **dict.fromkeys(("false_triggers_a_day", "unnoticed_entries_a_day"), (1e-6, 1e4)),
}


def _events(expected: Expected, states: tuple[str, ...]) -> Iterator[tuple[Place, float, float]]:
    """The place of each rate or stay in a room's chain, how often it came about, and the time that it had."""
    for section, seconds in expected.seconds.items():
        for source in np.flatnonzero(seconds).tolist():
            for target, count in zip(states, expected.moves[section][source].tolist(), strict=True):
                yield (*section, states[source], target), count, seconds[source]
    values, seconds = expected.readings["motion"]
    changes = expected.changes.get("motion", np.zeros((2, len(states))))
    for index, key in enumerate(("off", "on")):
        for state, count, spent in zip(
            states, changes[index], seconds[values == index].sum(axis=0), strict=True
        ):
            yield ("inputs", "motion", "switch", state, key), count, spent


def _leaves(place: Place, part: Any) -> Iterator[Tunable]:
    if isinstance(part, dict | list):
        for key, item in part.items() if isinstance(part, dict) else enumerate(part):
            yield from _leaves((*place, key), item)
    else:
        yield Tunable(place, part, "duration" if place[0] == "inputs" and place[2] == "switch" else "number")


def _rate(given: float, count: float, exposure: float) -> float:
    if abs(given * exposure - count) <= _DOUBT or exposure <= 0:
        return given
    return rounded((count + math.copysign(_DOUBT, given * exposure - count)) / exposure)


def _chances(
    place: Place,
    given: Mapping[Any, float],
    counts: Mapping[Any, float],
    free: Collection[Place],
    rest: str | None = None,
) -> Numbers:
    """The free ones share what the others leave. `rest` takes the remainder, unless it is written too."""
    own = {key: chance for key, chance in given.items() if (*place, key) in free}
    own |= {rest: 1 - sum(given.values())} if rest and rest not in given else {}
    own = {key: chance for key, chance in own.items() if chance > 1e-12}
    mass, total = sum(own.values()), sum(counts[key] for key in own)
    shares = {key: _rate(chance / mass, counts[key], total) for key, chance in own.items()}
    if all(shares[key] == chance / mass for key, chance in own.items()):
        return {}
    return {(*place, key): rounded(mass * shares[key] / sum(shares.values())) for key in own if key in given}


def _normals(
    place: Place,
    given: GaussianConfig | list[MixtureComponent],
    values: Floats,
    weights: Floats,
    model: HiddenMarkov,
    free: Collection[Place],
) -> Numbers:
    """One state's Gaussian, or mixture of them."""
    _, name, key, state = map(str, place)
    sensor, emission, usual = model.sensors[name], model.emissions[name], is_plausible(values)
    assert isinstance(emission, GaussianMixture)
    values, weights, latest = values[usual], weights[usual], getattr(sensor, key)[state]
    parts = {(*place, i): part for i, part in enumerate(given)} if isinstance(given, list) else {place: given}
    logs = [
        math.log(getattr(part, "weight", 1.0) or 1e-300)
        + log_density((values - part.mean) / part.sd, part.sd)
        for part in (latest if isinstance(latest, list) else [latest])
    ]
    odds = math.log(sensor.outliers / (1 - sensor.outliers) / math.pi) if sensor.outliers else -math.inf
    stray = odds - math.log(emission.spread) - np.log1p(((values - emission.centre) / emission.spread) ** 2)
    owned = softmax([*logs, stray], axis=0)[:-1] * weights
    if owned.sum() < (1 - max(_MOST_OUTLIERS, 2 * sensor.outliers)) * weights.sum():
        owned = softmax(logs, axis=0) * weights
    found = Numbers()
    for (at, part), own in zip(parts.items(), owned, strict=True):
        if (count := own.sum()) < _FEWEST_READINGS:
            continue
        mean = own @ values / count if (*at, "mean") in free else part.mean
        squares = own @ (values - mean) ** 2
        sd = math.sqrt(min(max(part.sd**2, squares / (count + 1)), squares / (count - 1)))
        sd = max(sd, min(part.sd, _NARROWEST * values.std() or part.sd))
        found |= {(*at, setting): number for setting, number in rounded_gaussian(float(mean), sd).items()}
    if isinstance(given, list):
        shares, counts = dict(enumerate(part.weight for part in given)), dict(enumerate(owned.sum(axis=1)))
        movable = {(index,) for index in shares if (*place, index, "weight") in free}
        found |= {(*place, *at, "weight"): p for at, p in _chances((), shares, counts, movable).items()}
    return found

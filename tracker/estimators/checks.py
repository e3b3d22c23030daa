"""Conformance checks for any family: `check_estimator(settings, readings)`, in a test of your own.

Each check is a function whose docstring states its rule, and which yields what breaks it.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import cycle, islice
from typing import Any

import numpy as np

from tracker.base.packing import pack, unpack
from tracker.base.times import YEAR
from tracker.config.model import EventConfig
from tracker.errors import Conflict, Invalid, TrackerError
from tracker.estimators.capabilities import Capability, Unsupported
from tracker.estimators.coverage import ClaimCount, claims, track_draws
from tracker.estimators.fitting import Request
from tracker.estimators.protocol import QUANTILES, Beliefs, Estimator, Gauge, Step
from tracker.estimators.registry import build_estimator
from tracker.estimators.sampling import Moment, draw_entity
from tracker.estimators.stepper import steps_of
from tracker.estimators.wrapper import Wrapper
from tracker.models.axes import LINE
from tracker.models.passage.paths import PATHS
from tracker.models.zones.zone import usual_pair

Reading = Mapping[str, object]
Problems = Iterator[str]

_START = 1_767_225_600.0
_BRIEF, _SHORT, _LONG = 5, 20, 400
"""Readings of each simulated entity, in most checks, and in which a state must stop growing."""
_FALSE_ALARMS = 1e-3
"""At most the chance that a calibrated model fails the check of that."""


class NonConforming(AssertionError):
    """A model broke rules of the protocol. The message gives each rule, and what was seen."""


def check_estimator(
    model: Estimator[Any] | Mapping[str, Any],
    readings: Sequence[Reading] = (),
    *,
    every: float = 1.0,
    entities: int = 200,
    cautious: bool = False,
) -> list[str]:
    """Runs the checks that suit a model's capabilities, and returns their names. Raises `NonConforming`.

    `model` is an estimator, or one model's section of a config. `readings` are plausible ones, as messages
    would hold them; they are repeated as needed, `every` so many seconds. A model that draws its own needs
    none, but takes its controls from them. Calibration is judged on so many simulated `entities`, and more
    find smaller faults. A `cautious` model, such as one that tempers its evidence, may be less sure than it
    could be.
    """
    model = model if isinstance(model, Estimator) else build_estimator(model)
    trial, failures, cause = _Trial(model, readings, every, entities, cautious), [], None
    if entities < 1:
        raise TrackerError("calibration needs at least one entity")
    if not readings:
        model.require("sample")
        if set(model.given_inputs()) == model.inputs.keys() and not trial.moments(1)[0].readings:
            raise TrackerError("this model draws no readings of its own, so give it some")
    elif not any(reading.keys() & model.inputs.keys() for reading in readings):
        raise TrackerError(
            f"no reading names an input ({', '.join(model.inputs)}), so little would be checked"
        )
    checks = [check for check, needs in _CHECKS.items() if needs is None or needs in model.capabilities]
    for check in checks:
        try:
            problem = next(check(trial), None)
        except Exception as error:
            problem, cause = f"it raised {error!r}", cause or error
        if problem:
            failures.append(f"- {check.__name__[1:]}: {check.__doc__}\n  But {problem}.")
    if failures:
        raise NonConforming("\n".join([f"the {model.config.family} family breaks:", *failures])) from cause
    return [check.__name__[1:] for check in checks]


@dataclass(frozen=True)
class _Trial:
    """A model with readings for it."""

    model: Estimator[Any]
    readings: Sequence[Reading]
    every: float
    entities: int
    cautious: bool

    def timed(self, length: int, names: Collection[str]) -> Iterator[tuple[float, Reading]]:
        """Times, with what the readings hold of these inputs."""
        for i, reading in zip(range(length), cycle(self.readings or [{}]), strict=False):
            yield _START + i * self.every, {name: reading[name] for name in names if name in reading}

    def moments(self, length: int) -> list[Moment]:
        given = self.timed(length, self.model.given_inputs())
        return list(draw_entity(self.model, given, np.random.default_rng(0)))

    def steps(self, length: int = _SHORT, key: int = 0) -> list[Step]:
        timed = (
            self.timed(length, self.model.inputs) if self.readings else (m[:2] for m in self.moments(length))
        )
        return [step for steps in steps_of(self.model, timed, key) for step in steps]

    def run(self, steps: Iterable[Step], key: int = 0) -> Iterator[Any]:
        """The state after each step."""
        state = self.model.start(key)
        for step in steps:
            state = self.model.step(state, step)[0]
            yield state

    def end(self, key: int = 0) -> tuple[Any, Step]:
        """The state after some readings, and the step that led to it."""
        steps = self.steps(key=key)
        return list(self.run(steps, key))[-1], steps[-1]

    def is_random(self) -> bool:
        """Whether other keys lead to other beliefs."""
        return any(_differences(self.beliefs(self.end(key=2**32)[0]), self.beliefs(self.end()[0])))

    def beliefs(self, state: Any) -> Beliefs:
        beliefs: Beliefs = self.model.summarise(state)["beliefs"]
        return beliefs


def _wait(last: Step, seconds: float) -> Step:
    return Step(seconds, (), last.after, last.after, last.ts + seconds, last.key + 1)


def _differences(found: Beliefs, expected: Beliefs, leeway: float = 0.0) -> Problems:
    for name, belief in expected.items():
        ours, theirs = (b.get("probs") or {k: b[k] for k in ("mean", "sd")} for b in (found[name], belief))
        margin = 1e-9 + leeway * belief.get("sd", 1.0)
        if not all(math.isclose(ours[key], theirs[key], rel_tol=1e-6, abs_tol=margin) for key in theirs):
            yield f"{name} is {ours}, and not {theirs}"


def _faults(model: Estimator[Any], beliefs: Beliefs) -> Problems:
    if beliefs.keys() != model.variables.keys():
        yield f"the beliefs are about {list(beliefs)}, and the variables are {list(model.variables)}"
    for name, belief in beliefs.items():
        if states := model.variables[name].states:
            probs = belief["probs"]
            sound = {*probs} == {*states} and min(probs.values()) >= 0 and abs(sum(probs.values()) - 1) < 1e-6
        else:
            levels = [belief["quantiles"][level] for level in QUANTILES]
            sound = math.isfinite(belief["mean"]) and belief["sd"] >= 0 and levels == sorted(levels)
        if not sound:
            yield f"{name} is {belief}"


def _declarations(trial: _Trial) -> Problems:
    """A model has inputs, variables and a version, says whether it is temporal, and its gauges name them."""
    model = trial.model
    if not (model.inputs and model.variables and model.version and isinstance(model.temporal, bool)):
        yield "one of `inputs`, `variables`, `version` and `temporal` is empty or of the wrong type"
    for name, gauge in model.gauges().items():
        if name not in model.inputs or model.variables[gauge.variable].states or not gauge.sd >= 0:
            yield f"{name} has {gauge}"


def _valid_beliefs(trial: _Trial) -> Problems:
    """Even after years, log-likelihoods are finite, and a summary is JSON with a distribution a variable."""
    model, steps = trial.model, trial.steps()
    state, ts = model.start(), steps[-1].ts + 5 * YEAR
    years = Step(5 * YEAR, ts=ts, key=len(steps))
    for step in (*steps, years, Step(0.0, steps[0].fresh, {}, steps[0].after, ts, years.key + 1)):
        state, log_likelihood = model.step(state, step)
        if not math.isfinite(log_likelihood):
            yield f"a step gave the log-likelihood {log_likelihood}; raise Conflict for what is impossible"
        json.dumps(model.summarise(state), allow_nan=False)
        yield from _faults(model, trial.beliefs(state))


def _starting_beliefs(trial: _Trial) -> Problems:
    """`start` takes on the beliefs that it is given, or refuses them with `Conflict` or `Invalid`."""
    for name, belief in trial.beliefs(trial.end()[0]).items():
        try:
            found = trial.beliefs(trial.model.start(0, {name: belief}))[name]
        except (Conflict, Invalid):
            continue
        if "probs" in belief:
            # The margins leave room for the error of sampling.
            near = all(abs(found["probs"][state] - p) <= 0.2 for state, p in belief["probs"].items())
        else:
            gap = found["mean"] - belief["mean"]
            gap = trial.model.variables[name].axis.near(gap, 0.0)
            near = abs(gap) <= belief["sd"] + 1e-6 and found["sd"] <= 2 * belief["sd"] + 1e-6
        if not near:
            yield f"given {belief}, {name} starts as {found}"


def _unchanged_states(trial: _Trial) -> Problems:
    """No method changes the state that it is given, since the engine keeps old ones to rewind to."""
    model, steps = trial.model, trial.steps()
    state = model.start()
    for step in steps:
        before = pack(state)
        model.summarise(state)
        model.forecast(state, Step(1.0, ts=step.ts, key=step.key))
        model.renew(state)
        following = model.step(state, step)[0]
        if pack(state) != before:
            yield "`step`, `summarise`, `forecast` or `renew` changed it"
        state = following


def _repeatable_steps(trial: _Trial) -> Problems:
    """A step depends on its arguments alone: memory is in the state, and randomness comes from `step.key`."""
    if pack(trial.end()[0]) != pack(trial.end()[0]):
        yield "two runs with the same readings and keys ended in different states"


def _storable_states(trial: _Trial) -> Problems:
    """A state is plain data that goes on alike once stored, or renewed. A tuple comes back as a list."""
    model, steps = trial.model, trial.steps()
    restored = model.start()
    for step, state in zip(steps, trial.run(steps), strict=True):
        restored = model.step(unpack(pack(restored)), step)[0]
        yield from _differences(trial.beliefs(restored), trial.beliefs(state))
    yield from _differences(trial.beliefs(model.renew(restored)), trial.beliefs(restored))


def _bounded_states(trial: _Trial) -> Problems:
    """A state does not grow with the number of readings."""
    sizes = [len(pack(state)) for state in trial.run(trial.steps(_LONG))]
    early, late = max(sizes[: len(sizes) // 2]), max(sizes[len(sizes) // 2 :])
    if late > 1.2 * early + 16:
        yield f"it grew from {early:,} bytes to {late:,} in the second half of {_LONG} readings"


def _elapsed_time(trial: _Trial) -> Problems:
    """Time moves only a temporal model's belief; without randomness, two half steps equal a whole one."""
    model, (state, last) = trial.model, trial.end()
    if trial.is_random():
        return
    half = _wait(last, 1.5)
    halves = model.step(model.step(state, half)[0], _wait(half, 1.5))[0] if model.temporal else state
    whole = model.step(state, _wait(last, 3.0))[0]
    yield from _differences(trial.beliefs(whole), trial.beliefs(halves), model.stepping_error())


def _probabilities(trial: _Trial) -> Problems:
    """`probability` agrees with a continuous belief's quantiles, and its two sides of each sum to 1."""
    state = trial.end()[0]
    for name, belief in trial.beliefs(state).items():
        for level, value in belief["quantiles"].items() if belief.get("sd") else ():
            sides = [
                trial.model.probability(state, name, *span)
                for span in ((-math.inf, value), (value, math.inf))
            ]
            share = float(level)
            # The margin leaves room for the error of quantiles that come from a hundred particles.
            near = abs(sides[0] - share) <= 0.3 * math.sqrt(share * (1 - share))
            near |= trial.model.variables[name].circular  # Its quantiles are not counted from −π.
            if not (near and min(sides) >= 0 and abs(sum(sides) - 1) <= 0.02):
                yield f"those of {name} at its {level} quantile are {sides}"


def _first_passages(trial: _Trial) -> Problems:
    """`first_passage` repeats itself, changes no state, never falls, and reaches a forecast's chance."""
    model, (state, last) = trial.model, trial.end()
    lines = [(name, each) for name, each in model.variables.items() if model.temporal and not each.circular]
    for name, variable in lines[:1]:
        step, before = _wait(last, 3.0), pack(state)
        then = trial.beliefs(later := model.forecast(state, step))[name]
        condition = {"is": variable.states[-1]} if variable.states else {"above": then["quantiles"]["0.5"]}
        event = EventConfig.model_validate({"variable": name, "within": 3, "time_until": True, **condition})
        try:
            model.passage_bytes(event)
        except Invalid:
            continue
        curve, again = (model.first_passage(state, event, [step]) for _ in range(2))
        least = (
            then["probs"][event.states[0]]
            if event.states
            else model.probability(later, name, *event.interval)
        )
        if pack(state) != before or not np.array_equal(curve, again):
            yield "it changed the state, or a second call gave another curve"
        if not (np.diff(curve).min() >= 0 and 0 <= curve.chances[0] <= curve.chance <= 1):
            yield f"the curve of {name} is {curve}"
        # The margin leaves room for the error of sampling.
        if curve.chance < least - 0.15:
            yield f"{name} {condition} has the chance {least:.3g} in 3 s, and {curve.chance:.3g} within 3 s"


def _declared_cost(trial: _Trial) -> Problems:
    """A wrapper needs as much scratch as any of its members."""
    model = trial.model
    for member in model.members if isinstance(model, Wrapper) else ():
        if member.scratch_bytes() > model.scratch_bytes():
            yield f"it hides the cost of its {member.config.family} member"


def _fitting(trial: _Trial) -> Problems:
    """A fitter's function can be imported, and its options are fields of `Request`."""
    if fitter := trial.model.fitter:
        fitter.load()
        if unknown := set(fitter.options) - {each.name for each in fields(Request)}:
            yield f"it lists {sorted(unknown)}"


def _smoothing(trial: _Trial) -> Problems:
    """`smooth` gives a belief for each step, and the last is the filter's, from any `start`."""
    steps = trial.steps()
    if len(smoothed := trial.model.smooth(steps)) != len(steps):
        yield f"it gave {len(smoothed)} beliefs for {len(steps)} steps"
    for beliefs in smoothed:
        yield from _faults(trial.model, beliefs)
    if not trial.is_random():
        yield from _differences(smoothed[-1], trial.beliefs(trial.end()[0]))
    try:
        start = trial.model.start(0, dict(islice(smoothed[-1].items(), 1)))
        state = trial.model.step(start, steps[0])[0]
    except (Conflict, Invalid):
        return
    (first,) = trial.model.smooth(steps[:1], start)
    if not trial.is_random():
        yield from _differences(first, trial.beliefs(state))


def _sampling(trial: _Trial) -> Problems:
    """`sample` draws on its generator alone, and gives each variable's truth and readings of its inputs."""
    model, moments = trial.model, trial.moments(_SHORT)
    if moments != trial.moments(_SHORT):
        yield "two generators with one seed gave different samples"
    if not any(moment.readings for moment in moments):
        yield "it gave no reading that its inputs accept"
    for _, readings, truth in moments:
        if unknown := readings.keys() - model.inputs.keys():
            yield f"it reads {sorted(unknown)}, which are not inputs"
        if truth and truth.keys() != model.variables.keys():
            yield f"the truth is about {list(truth)}, and the variables are {list(model.variables)}"
    if (count := sum(bool(moment.truth) for moment in moments)) != _SHORT:
        yield f"it gave the truth {count} times for {_SHORT} steps"


def _calibration(trial: _Trial) -> Problems:
    """Of entities that are drawn from the model, beliefs come true as often as they say."""
    model, tallies = trial.model, defaultdict[tuple[str, str], ClaimCount](ClaimCount)
    given = list(trial.timed(_BRIEF, model.given_inputs()))
    for seed in range(trial.entities):
        *_, (truth, state) = track_draws(model, draw_entity(model, given, np.random.default_rng(seed)), seed)
        for name, belief in trial.beliefs(state).items():
            for claim in claims(model.variables[name], belief, truth[name]):
                if claim.bold or not trial.cautious:
                    tallies[name, claim.what].add(claim)
    for (name, what), tally in sorted(tallies.items(), key=lambda each: each[1].chance()):
        if tally.chance() < _FALSE_ALARMS / len(tallies):
            yield f"{name} was {what} for {tally}"


def _ranking(trial: _Trial) -> Problems:
    """`predict_readings` gives tables that sum over readings to the belief, gauges of it, or reasons."""
    model = trial.model
    state, free = model.start(), [n for n, source in model.inputs.items() if source.config.kind != "control"]
    beliefs, before = trial.beliefs(state), pack(state)
    predictions = model.predict_readings(state, free, [])
    if pack(state) != before:
        yield "it changed the state"
    for name, prediction in predictions.items():
        if name not in free or (isinstance(prediction, Gauge) and "sd" not in beliefs[prediction.variable]):
            yield f"it gives {prediction} for {name}"
        for variable, table in prediction.items() if isinstance(prediction, Mapping) else ():
            probs = [beliefs[variable]["probs"][state] for state in model.variables[variable].states]
            # The margin leaves room for the error of sampling.
            if not (table.min() >= 0 and np.abs(table.sum(axis=0) - probs).max() <= 0.1):
                yield f"the table of {name} sums to {table.sum(axis=0)}, and {variable} is {probs}"


def _drawing(trial: _Trial) -> Problems:
    """A model on a map believes in x and y or lon and lat, and `locate` gives weighted points on a site."""
    model = trial.model
    found = model.locate(trial.end()[0])
    model.site_maps()[found.site]()
    if not usual_pair(model.variables) or found.points.shape != (2, len(found.log_weights)):
        yield f"it believes in {list(model.variables)}, with points of shape {found.points.shape}"


def _positions(trial: _Trial) -> Problems:
    """`positions` agrees with the beliefs, and `position_paths` repeats itself and starts among them."""
    model, (state, last) = trial.model, trial.end()
    lines = [name for name, each in model.variables.items() if not each.states and each.axis is LINE]
    if not (pair := usual_pair(lines) or (len(lines) > 1 and (lines[0], lines[1]))):
        return
    found, beliefs = model.positions(state, pair), trial.beliefs(state)
    mean, covariance = found.moments()[1:3]
    assert covariance is not None
    sds, said = np.sqrt(covariance[0].diagonal()), np.array([beliefs[name]["sd"] for name in pair])
    if abs(found.weights.sum() - 1) > 1e-6 or not np.allclose(sds, said, rtol=0.5):
        yield f"those of {pair} have weights that sum to {found.weights.sum()}, and sds of {sds}, not {said}"
    with suppress(Unsupported):
        seconds, steps = np.array([0.0, 1.0, 3.0]), [_wait(last, 3.0)]
        paths, again = (model.position_paths(state, pair, steps)(seconds) for _ in range(2))
        if paths.shape != (3, 2, PATHS) or not np.array_equal(paths, again, equal_nan=True):
            yield f"its paths have the shape {paths.shape}, or a second call gave others"
        elif not np.allclose(paths[0].mean(axis=1), mean[:, 0], rtol=1e-9, atol=0.5 * sds.max()):
            yield f"its paths start around {paths[0].mean(axis=1)}, and its positions around {mean[:, 0]}"


_CHECKS: Mapping[Callable[[_Trial], Problems], Capability | None] = {
    _declarations: None,
    _valid_beliefs: None,
    _starting_beliefs: None,
    _unchanged_states: None,
    _repeatable_steps: None,
    _storable_states: None,
    _bounded_states: None,
    _elapsed_time: None,
    _probabilities: None,
    _first_passages: None,
    _declared_cost: None,
    _fitting: "fit",
    _smoothing: "smooth",
    _sampling: "sample",
    _calibration: "sample",
    _ranking: "rank",
    _drawing: "draw",
    _positions: "position",
}
"""Each check, and the capability that it needs."""

"""What the engine asks of every family of estimators.

An estimator is immutable. Its model's entities share it, and several threads may call it at once. Each
entity has a state: a NumPy array, or numbers, text, bytes, arrays, lists and dicts of them. `step` never
changes the state it is given, since the engine keeps old ones to rewind to. A stored tuple comes back as a
list.

The engine orders readings, drops duplicates and decides which findings are in force; the family
only integrates what a `Step` holds.

A family gains a capability by defining its method, or for `fit` its `fitter`. Nothing outside a family asks
for its name or class.
"""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
import numpy as np

from tracker.base.quantities import in_unit
from tracker.config.model import EventConfig, InputConfig, ModelConfig
from tracker.errors import Invalid
from tracker.estimators.capabilities import ABILITIES, Capability, Sample, SiteMap, Unsupported, Whereabouts
from tracker.estimators.fitting import Fitter
from tracker.estimators.units import ModelUnits, find_units
from tracker.models.axes import LINE, RADIANS, Axis
from tracker.models.axes import QUANTILES as QUANTILES
from tracker.models.axes import normal_belief as normal_belief
from tracker.models.passage.curve import Passage
from tracker.models.scale import Scale
from tracker.models.zones.positions import Pair, Positions
from tracker.models.zones.zone import Zone
from tracker.numerics.types import Floats
from tracker.values import Parser as Parser
from tracker.values import Value as Value
from tracker.values import positive_state, skipping

State = TypeVar("State")
_Name = TypeVar("_Name")

Beliefs = dict[str, dict[str, Any]]
"""Variable → `{"probs": {state: p}}`, or `{"mean": …, "sd": …, "quantiles": {level: …}}`."""

Span = tuple[str, float, float]
"""A continuous variable, and a low and a high bound for it."""

Condition = Span | Zone
"""Something about continuous variables that holds at a moment, or does not."""

Smoothed = tuple[Beliefs, Sequence[float]]
"""Beliefs in hindsight, and the probabilities of some conditions."""

Conversions = Mapping[str, tuple[float, float] | None]
"""Input → the factor and then the offset that put its stored values in new units, or None to forget them."""

_REACH = NormalDist().inv_cdf(float(QUANTILES[-1]))
_ADMISSION = frozenset({"min", "max", "missing_below", "lateness", "source", "aliases"})
"""An input's settings that say which readings it takes, and not what they mean."""


@dataclass(frozen=True, slots=True)
class Input:
    """Something that a model reads: its settings, and how its values are parsed."""

    config: InputConfig
    parse: Parser
    scale: Scale | None = None
    """For a number, where the model says what to expect of it."""
    inert: bool = False
    """Whether it is accepted, but moves no belief enough to matter."""


@dataclass(frozen=True, slots=True)
class Variable:
    """Something believed in: categorical if it has states, else continuous."""

    states: tuple[str, ...] = ()
    circular: bool = False
    """An angle: in radians, unless `axis` says otherwise. Its quantiles ascend around the mean, so they may
    pass ±π."""
    axis: Axis = LINE
    """On which the belief is roughly normal: a line, the logarithm, or a circle."""
    stops: tuple[float, float] = field(default=(-math.inf, math.inf), compare=False)
    """Bounds at which it comes to rest, and counts as beyond them."""
    unit: str | None = field(default=None, compare=False)
    """Where the family knows it. Otherwise it is that of any gauge."""

    def __post_init__(self) -> None:
        if self.circular and self.axis is LINE:
            object.__setattr__(self, "axis", RADIANS)
        object.__setattr__(self, "circular", bool(self.axis.turn))

    @property
    def positive(self) -> str | None:
        """If it has two states, the one that is scored and shown, such as `yes`."""
        return positive_state(self.states)

    def meets(self, event: EventConfig, value: Value) -> bool:
        """Whether its having this state or number is the event."""
        if not self.states and value in self.stops:
            value = math.nextafter(value, -math.inf if value == self.stops[0] else math.inf)
        return event.holds(value)


def share_between(belief: Mapping[str, Any], low: float, high: float) -> float:
    """P(low < variable < high) from a summary alone, with each side of its median taken as normal."""
    from tracker.numerics.gaussian import normal_between  # Loads Numba, which the protocol need not.

    lower, median, upper = (belief["quantiles"][level] for level in QUANTILES)
    sd, below, above = belief["sd"], (median - lower) / _REACH, (upper - median) / _REACH
    if all(math.isclose(sd, side, rel_tol=1e-3, abs_tol=4 * math.ulp(median)) for side in (below, above)):
        return normal_between(belief["mean"], sd, low, high)
    scores = [(x - median) / max(below if x < median else above, math.ulp(median)) for x in (low, high)]
    if sd > max(below, above):
        # The rest of the spread lies beyond the quantiles, so no tail is thinner there than the normal's.
        reaches = [max(_REACH, abs(x - belief["mean"]) / sd) for x in (low, high)]
        scores = [min(max(score, -reach), reach) for score, reach in zip(scores, reaches, strict=True)]
    return normal_between(0.0, 1.0, *scores)


def certainties(name: str, variable: Variable) -> list[Beliefs]:
    """For each of a variable's states, the belief that is certain of it."""
    return [{name: {"probs": {s: float(s == one) for s in variable.states}}} for one in variable.states]


@dataclass(frozen=True, slots=True)
class Gauge:
    """An input that reads a continuous variable directly, with noise of this `sd` on the variable's axis."""

    variable: str
    sd: float
    low: float = -math.inf
    high: float = math.inf
    """A reading outside these is censored."""
    volatile: bool = False
    """Whether `health.volatility` multiplies the `sd`."""


Prediction = Mapping[str, Floats] | Gauge | str
"""What one more reading of an input would say. That is, for each categorical variable of interest,
P(reading, state) as (readings, states); or a gauge of a normal belief; or the reason why it is unknown."""


class Step(msgspec.Struct, frozen=True, gc=False):
    """A stretch of time, and the readings taken at its end."""

    elapsed: float = 0.0
    """Seconds since the previous step: 0 at the first, and possibly years."""
    fresh: Sequence[tuple[str, Value]] = ()
    """Samples and changed events as (input, value), sorted. An input may appear more than once."""
    during: Mapping[str, Value] = {}
    """Held findings and controls in force throughout the elapsed time."""
    after: Mapping[str, Value] = {}
    """Held findings and controls in force from the end of the step on."""
    ts: float = 0.0
    """The entity's clock at the end of the step."""
    key: int = 0
    """The step's only source of randomness, below 2**63. Neighbours differ by one, so hash it."""


def converted(values: Mapping[str, Value], conversions: Conversions) -> dict[str, Value]:
    """Inputs' values in their new units, less those that are forgotten."""
    kept = {name: value for name, value in values.items() if conversions.get(name, True)}
    return kept | {
        name: kept[name] * by[0] + by[1] for name, by in conversions.items() if by and name in kept
    }


def digest(data: object) -> str:
    """Identifies JSON data, whatever the order of its keys."""
    return hashlib.sha256(msgspec.json.encode(data, order="sorted")).hexdigest()[:16]


def connected(name: _Name, groups: Sequence[Collection[_Name]]) -> set[_Name]:
    """All that a chain of overlapping groups joins to `name`, itself included."""
    reached, size = {name}, 0
    while size < len(reached):
        size = len(reached)
        reached.update(*[group for group in groups if not reached.isdisjoint(group)])
    return reached


class Estimator(ABC, Generic[State]):
    """One model. The constructor takes a validated `Config`, and may raise `Invalid`."""

    Config: ClassVar[type[ModelConfig]]
    temporal: bool
    """Whether beliefs change as time passes."""

    no_forecast: str = ""
    """Why it cannot look ahead, if it is temporal and yet cannot."""

    fitter: ClassVar[Fitter | None] = None
    """How `tracker fit` learns a model of this family."""

    renewable: frozenset[str] = frozenset()
    """The entries of `layout` that may change without loss, since `renew` makes a state fit again."""

    inputs: Mapping[str, Input]
    variables: Mapping[str, Variable]

    def __init__(self, config: ModelConfig) -> None:
        self.config = config

    @abstractmethod
    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> State:
        """The state before any reading: the prior, with `beliefs` in place of the variables it names.

        Each belief has been checked, and holds `probs` for every state, or `mean` and `sd`.
        """

    def know_entities(self, key_of: Callable[[str], int]) -> None:
        """Tells how an entity's id gives its `key`, for a model in which some have a start of their own."""

    @abstractmethod
    def step(self, state: State, step: Step) -> tuple[State, float]:
        """The next state, and the finite log-likelihood of the step's evidence. May raise `Conflict`."""

    @abstractmethod
    def summarise(self, state: State) -> dict[str, Any]:
        """The family's part of a posterior event, in plain JSON types: `beliefs`, and any extras.

        A temporal family adds `health`. There, `fit` is the recent mean surprise of readings over what the
        model expects, so near 1 is good. `suspect`, if present, maps an input or `filter` to its trouble.
        """

    def forecast(self, state: State, step: Step) -> State:
        """The state after a step with no evidence, in which only controls are in force. It is never kept."""
        return self.step(state, step)[0]

    def probability(self, state: State, variable: str, low: float, high: float) -> float:
        """P(low < variable < high) for a continuous variable; a bound may be infinite.

        This takes each side of the median to be normal, with the width that gives the belief's quantiles.
        A family that knows its tails better overrides it.
        """
        return share_between(self.summarise(state)["beliefs"][variable], low, high)

    def first_passage(self, state: State, event: EventConfig, steps: Sequence[Step], /) -> Passage:
        """When an event's condition first holds, over the steps of a forecast. The same state gives the same.

        Only the ends of the curve are read unless the event has `time_until`. This takes the variable to be
        all of the model's state. A family with more, such as a slope or hidden modes, overrides it.
        """
        from tracker.estimators.restarts import Restarts  # Loads Numba, which the protocol need not.

        return Restarts(self, event).passage(state, steps)

    def passage_bytes(self, event: EventConfig) -> int:
        """Roughly the most that `first_passage` works through. Raises `Invalid` if it cannot give that."""
        from tracker.estimators.restarts import Restarts

        if type(self).first_passage is not Estimator.first_passage:
            return self.scratch_bytes()
        return Restarts(self, event).work_bytes([Step(event.horizon, ts=event.horizon)])

    def positions(self, state: State, pair: Pair) -> Positions:
        """`position`: the joint belief about two continuous variables."""
        raise Unsupported(self.config.family, "position")

    def position_paths(self, state: State, pair: Pair, steps: Sequence[Step]) -> Callable[[Floats], Floats]:
        """`position`: 1,024 paths from the belief, through the steps of a forecast.

        The answer takes ascending seconds from 0, and gives (times, 2, 1024). The same state gives the same.
        """
        raise Unsupported(self.config.family, "position", "at any time 'within' a horizon")

    @cached_property
    def zones(self) -> Mapping[str, Zone]:
        """Those of its events, by name. Raises `Invalid` for one that does not suit the model."""
        zones, axes = {}, {name: None if it.states else it.axis for name, it in self.variables.items()}
        for name, event in self.config.events.items():
            try:
                if event.side:
                    self.require("position")
                    zones[name] = Zone(event, axes, list(self.site_maps()))
                    if event.position:  # Not every pair need have a joint belief.
                        self.positions(self.start(), event.position)
            except (Invalid, Unsupported) as error:
                raise Invalid(str(error), "events", name, *getattr(error, "path", [event.side])) from None
        return zones

    @cached_property
    def input_parsers(self) -> Mapping[str, Callable[[object], Value | None]]:
        """How the engine reads each input: in its unit, by its own parser, less the `missing` values."""
        codes, wanted = self.config.missing, self.units.inputs
        return {
            name: in_unit(wanted.get(name), skipping(codes.get(name, ()), source.parse))
            for name, source in self.inputs.items()
        }

    @cached_property
    def units(self) -> ModelUnits:
        """Those of its numeric inputs and variables. Raises `Invalid` if they contradict each other."""
        return find_units(self.config, self.inputs, self._variable_units(), self.gauges())

    def _variable_units(self) -> dict[str, str | None]:
        return {name: variable.unit for name, variable in self.variables.items() if not variable.states}

    def chance(self, state: State, condition: Condition) -> float:
        """The `probability` of a span, or that of a zone by `positions`."""
        if isinstance(condition, Zone):
            return condition.chance(self.positions(state, condition.pair))
        return self.probability(state, *condition)

    def bears_on(self, name: str, variable: str, findings: Collection[str] = ()) -> bool:
        """Whether a reading of an input can say anything about a variable, beside these findings in force."""
        return not self.inputs[name].inert

    def gauges(self) -> dict[str, Gauge]:
        """The inputs whose readings can score a forecast."""
        return {}

    def features(self, state: State) -> dict[str, float]:
        """What it has worked out from readings, for `calibration.learn` to use beside the latest of each.

        Every state gives the same names. A value that is missing is NaN.
        """
        return {}

    def unstopped(self, state: State) -> Beliefs:
        """Beliefs as they would be without their variables' `stops`, where the family can say.

        `calibration.learn` revises these, since a belief that lies on a bound has no spread to stretch.
        """
        return {}

    def extreme_beliefs(self) -> Sequence[Beliefs]:
        """Starting beliefs among which every probability, present or forecast, takes its largest value.

        `tracker check` uses them to warn of an alarm level that no evidence can reach. None, if unknown.
        """
        return ()

    def stepping_error(self) -> float:
        """How far a belief may depend on how time is cut into steps, as a share of its standard deviation."""
        return 0.0

    def scratch_bytes(self) -> int:
        """Roughly how much a step works through beyond its state, for `limits.work_bytes`."""
        return 0

    def ranking_bytes(self) -> int:
        """Roughly the most that `predict_readings` works through, for `limits.work_bytes`."""
        return 0

    def warm_up(self) -> None:
        """Compiles the kernels, so that no reading waits for that."""
        self.summarise(self.step(self.start(), Step(elapsed=1.0))[0])

    def warnings(self) -> Iterable[Invalid]:
        """What `tracker check` should say about a config that is valid but probably not meant."""
        return ()

    def choices(self) -> Iterable[str]:
        """What `tracker check` should say about how the model runs, where the family chose that."""
        return ()

    def layout(self) -> dict[str, str]:
        """What stored states depend on, in words. They fit a model that keeps all of these entries."""
        return {
            "family": self.config.family,
            "variables": "; ".join(
                f"{name} ({', '.join(variable.states) or 'continuous'})"
                for name, variable in self.variables.items()
            ),
            **{f"input {name}": source.parse.form for name, source in self.inputs.items()},
        }

    def renew(self, state: State) -> State:
        """A stored state's belief, with what is noted for each input started afresh."""
        return state

    def origin(self) -> dict[str, str]:
        """What stored states hold of the prior, or are measured from. It is stored along with `layout`."""
        return {}

    def restate(self, stored: dict[str, str]) -> dict[str, str]:
        """A stored `layout` and `origin` in today's words, in case an earlier release wrote them."""
        return stored

    def rebase(self, state: State, stored: Mapping[str, str], beliefs: Beliefs | None) -> State:
        """A state from before an edit of the parameters, on this model's `origin` in place of the `stored`.

        `beliefs` are those that a reset started it from, and empty if they are no longer known. In a model
        that is not temporal, a step with the findings in force follows.
        """
        return state

    def convert(self, state: State, conversions: Conversions) -> State:
        """A state with the readings that it holds as such in new units. A step applies held ones itself."""
        return state

    def lacks(self) -> dict[Capability, str]:
        """The capabilities that this model does not have: by default, those that its class leaves undefined.

        A family adds any that only some of its models lack, each with a clause such as "with held inputs".
        """
        family = type(self)
        defined = {
            "fit": family.fitter is not None,
            "smooth": family.smooth is not Estimator.smooth,
            "sample": family.sample is not Estimator.sample,
            "rank": family.predict_readings is not Estimator.predict_readings,
            "draw": family.locate is not Estimator.locate,
            "position": family.positions is not Estimator.positions,
            "accept": family.accept is not Estimator.accept,
        }
        return {capability: "" for capability in ABILITIES if not defined[capability]}

    @cached_property
    def capabilities(self) -> frozenset[Capability]:
        """Which of `fit`, `smooth`, `sample`, `rank`, `draw`, `position` and `accept` this model has."""
        return frozenset(ABILITIES.keys() - self.lacks().keys())

    def require(self, capability: Capability) -> None:
        """Raises `Unsupported`, which names the family, unless the model has this capability."""
        if capability not in self.capabilities:
            raise Unsupported(self.config.family, capability, self.lacks()[capability])

    def smooth(self, steps: Sequence[Step], start: State | None = None) -> Sequence[Beliefs]:
        """`smooth`: the belief after each of an entity's steps, given all of them.

        They lead on from `start`, a state that `start()` gave. By default it is the prior. A million steps
        fit in memory if the answer is one of the sequences in `lazy`.
        """
        raise Unsupported(self.config.family, "smooth")

    def smooth_between(
        self, steps: Sequence[Step], start: State, spans: Sequence[Condition]
    ) -> Iterator[Smoothed]:
        """`smooth`, with each step's `chance` of each span or zone.

        This works them out from the quantiles, and takes a position's two errors to be independent normals.
        A family that knows better overrides it.
        """

        def chance(beliefs: Beliefs, span: Condition) -> float:
            if isinstance(span, Zone):
                means, sds = np.array([[beliefs[name][it] for name in span.pair] for it in ("mean", "sd")])
                return span.chance(Positions(np.ones(1), means[:, None], np.diag(sds**2)[None], span.site))
            variable, *bounds = span
            axis = self.variables[variable].axis
            low, high = (bound if math.isinf(bound) else float(axis.point(bound)) for bound in bounds)
            return share_between(axis.to_points(beliefs[variable]), low, high)

        return ((each, [chance(each, span) for span in spans]) for each in self.smooth(steps, start))

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        """`sample`: one entity drawn from the prior, and its truth and readings at the end of each step.

        The steps hold only time and `given_inputs`, and may never end.
        """
        raise Unsupported(self.config.family, "sample")

    def given_inputs(self) -> list[str]:
        """`sample`: the inputs that drive an entity, and that the model has no distribution for."""
        return [name for name, source in self.inputs.items() if source.config.kind == "control"]

    def predict_readings(
        self, state: State, inputs: Sequence[str], variables: Sequence[str]
    ) -> Mapping[str, Prediction]:
        """`rank`: what a reading would say now, for each of these inputs that can be measured.

        Tables are about `variables`, which carry a decision's utilities; with none, the family chooses.
        """
        raise Unsupported(self.config.family, "rank")

    def accept(self, state: State, also: bool) -> State:
        """`accept`: a state that takes the present as normal, in place of the old or `also` beside it."""
        raise Unsupported(self.config.family, "accept")

    def site_maps(self) -> Mapping[str, Callable[[], SiteMap]]:
        """`draw`: by site, a function that reads its map. The page calls it on another thread."""
        return {}

    def locate(self, state: State) -> Whereabouts:
        """`draw`: where on those maps the entity may be. The page asks this of many, so it must be quick."""
        raise Unsupported(self.config.family, "draw")

    @cached_property
    def version(self) -> str:
        """Identifies the parameters, including the content of the files that hold them, and any zones."""
        zones = {name: event.area.digest for name, event in self.config.events.items() if event.area}
        return digest([self._parameters(), zones] if zones else self._parameters())[:6]

    @cached_property
    def fingerprint(self) -> str:
        """Like `version`, but the same for models that believe the same of the readings that both take."""
        return digest(self._believed(self._parameters()))

    def _parameters(self) -> dict[str, Any]:
        shared = set(ModelConfig.model_fields) - {"family"}
        return self.config.model_dump(mode="json", exclude=shared, exclude_none=True)

    def _believed(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """The parameters that bear on beliefs. A derived value that is out of range counts as missing."""
        for section in ("inputs", "controls"):
            found = parameters.get(section)
            for name, own in found.items() if isinstance(found, dict) else ():
                if isinstance(own, dict) and name not in self.config.derived:
                    parameters[section][name] = {key: own[key] for key in own.keys() - _ADMISSION}
        return parameters

"""What the engine asks of every family of estimators.

An estimator is immutable and shared by its model's entities. Each entity has a state: a NumPy
array, or numbers, text, bytes, arrays, lists and dicts of them. `step` never changes the state it
is given, since the engine keeps old ones to rewind to. A stored tuple comes back as a list.

The engine orders readings, drops duplicates and decides which findings are in force; the family
only integrates what a `Step` holds.
"""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from tracker.config.model import InputConfig, ModelConfig
from tracker.errors import Invalid
from tracker.models.scale import Scale
from tracker.numerics.gaussian import normal_between
from tracker.values import Parser as Parser
from tracker.values import Value as Value

State = TypeVar("State")

Beliefs = dict[str, dict[str, Any]]
"""Variable → `{"probs": {state: p}}`, or `{"mean": …, "sd": …, "quantiles": {level: …}}`."""

QUANTILES = ("0.05", "0.5", "0.95")


@dataclass(frozen=True, slots=True)
class Input:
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
    """An angle in radians. Its quantiles ascend around the mean, so they may pass ±π."""


@dataclass(frozen=True, slots=True)
class Gauge:
    """An input that reads a continuous variable directly, with noise of this `sd`."""

    variable: str
    sd: float
    low: float = -math.inf
    high: float = math.inf
    """A reading outside these is censored."""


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


def connected(name: str, groups: Sequence[Collection[str]]) -> set[str]:
    """All that a chain of overlapping groups joins to `name`, itself included."""
    reached, size = {name}, 0
    while size < len(reached):
        size = len(reached)
        reached.update(*[group for group in groups if not reached.isdisjoint(group)])
    return reached


class Estimator(ABC, Generic[State]):
    """One model. The constructor takes a validated `Config`, and may raise `Invalid`."""

    Config: ClassVar[type[ModelConfig]]
    temporal: ClassVar[bool]
    """Whether beliefs change as time passes."""

    renewable: ClassVar[frozenset[str]] = frozenset()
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

        This takes the belief to be normal, so a family whose beliefs are not overrides it.
        """
        belief = self.summarise(state)["beliefs"][variable]
        return normal_between(belief["mean"], belief["sd"], low, high)

    def bears_on(self, name: str, variable: str, findings: Collection[str] = ()) -> bool:
        """Whether a reading of an input can say anything about a variable, beside these findings in force."""
        return not self.inputs[name].inert

    def gauges(self) -> dict[str, Gauge]:
        """The inputs whose readings can score a forecast."""
        return {}

    def scratch_bytes(self) -> int:
        """Roughly how much a step works through beyond its state, for `limits.work_bytes`."""
        return 0

    @property
    def heavy(self) -> bool:
        """Whether a step is so long that the service should run it on another thread.

        Then `step`, `summarise`, `forecast` and `probability` must be safe to call from two threads at once.
        """
        return False

    def warm_up(self) -> None:
        """Compiles the kernels, so that no reading waits for that."""
        self.summarise(self.step(self.start(), Step(elapsed=1.0))[0])

    def warnings(self) -> Iterable[Invalid]:
        """What `tracker check` should say about a config that is valid but probably not meant."""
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

    @cached_property
    def version(self) -> str:
        """Identifies the parameters, including the content of the files that hold them."""
        shared = set(ModelConfig.model_fields) - {"family"}
        parameters = self.config.model_dump(mode="json", exclude=shared, exclude_none=True)
        return hashlib.sha256(msgspec.json.encode(parameters, order="sorted")).hexdigest()[:6]

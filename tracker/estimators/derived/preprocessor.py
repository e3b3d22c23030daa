"""The base of wrappers that work out some of a model's inputs from other readings."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from tracker.config.derived import DerivedConfig
from tracker.config.model import EventConfig, InputConfig
from tracker.errors import Invalid, suggest
from tracker.estimators.lazy import PackedSteps
from tracker.estimators.protocol import (
    Beliefs,
    Condition,
    Estimator,
    Gauge,
    Input,
    Prediction,
    Smoothed,
    Step,
)
from tracker.estimators.wrapper import State, Wrapper
from tracker.models.passage.curve import Passage
from tracker.models.passage.paths import Trace
from tracker.models.zones.positions import Pair
from tracker.values import Choice, Number


def states_of(source: Input) -> Sequence[str]:
    """Those that an input names, or none."""
    return source.parse.states if isinstance(source.parse, Choice) else ()


def state_problem(item: DerivedConfig, states: Sequence[str]) -> str | None:
    """Why a derived value's `is` does not suit a source with these states, if it does not."""
    if item.state is None or item.state in states:
        return None
    known = suggest(item.state, states) if states else "it is no input with states"
    return f"{item.sources[0]!r} has no state {item.state!r}; {known}"


class Preprocessor(Wrapper):
    """The engine sees the sources as inputs, and the inner model sees what is made of them.

    A state is the inner model's, and then the wrapper's own entries.
    """

    def __init__(self, inner: Estimator[Any], made_of: Mapping[str, Sequence[str]]) -> None:
        """`made_of` has the sources of each input that is worked out."""
        super().__init__(inner.config, [inner])
        self.inner, self._made_of = inner, made_of
        self.fitter = inner.fitter  # type: ignore[misc]
        own = {name: source for name, source in inner.inputs.items() if name not in made_of}
        self._hidden = set(chain.from_iterable(made_of.values())) - own.keys()
        """The sources that the inner model does not read itself."""
        self.inputs: dict[str, Input] = own | dict.fromkeys(
            sorted(self._hidden), Input(InputConfig(), Number())
        )

    @abstractmethod
    def _unread(self) -> State:
        """Its own entries before any reading."""

    @abstractmethod
    def _derive(self, state: State, step: Step) -> tuple[State, Step]:
        """Its own entries after a step, and the step as the inner model takes it."""

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> State:
        return [self.inner.start(key, beliefs), *self._unread()]

    def step(self, state: State, step: Step) -> tuple[State, float]:
        own, step = self._derive(state, step)
        inner, log_likelihood = self.inner.step(state[0], step)
        return [inner, *own], log_likelihood

    def forecast(self, state: State, step: Step) -> State:
        own, step = self._derive(state, step)
        return [self.inner.forecast(state[0], step), *own]

    def summarise(self, state: State) -> dict[str, Any]:
        return self.inner.summarise(state[0])

    def inner_steps(self, state: State, steps: Iterable[Step]) -> Iterator[Step]:
        """What the inner model is given for each of the steps that follow a state."""
        state = list(state)
        for step in steps:
            state[1:], derived = self._derive(state, step)
            yield derived

    def first_passage(self, state: State, event: EventConfig, steps: Sequence[Step]) -> Passage:
        return self.inner.first_passage(state[0], event, list(self.inner_steps(state, steps)))

    def position_paths(self, state: State, pair: Pair, steps: Sequence[Step]) -> Trace:
        return self.inner.position_paths(state[0], pair, list(self.inner_steps(state, steps)))

    def passage_bytes(self, event: EventConfig) -> int:
        if not self.inner.temporal:
            raise Invalid(
                f"a {self.config.family} model has no dynamics: only its derived inputs age with time"
            )
        return super().passage_bytes(event)

    def smooth(self, steps: Sequence[Step], start: State | None = None) -> Sequence[Beliefs]:
        return super().smooth(PackedSteps(self.inner_steps(start or self.start(), steps)), start)

    def smooth_between(
        self, steps: Sequence[Step], start: State, spans: Sequence[Condition]
    ) -> Iterator[Smoothed]:
        return super().smooth_between(PackedSteps(self.inner_steps(start, steps)), start, spans)

    def given_inputs(self) -> list[str]:
        each = (self._made_of.get(name, [name]) for name in self.inner.given_inputs())
        return list(dict.fromkeys(chain.from_iterable(each)))

    def predict_readings(
        self, state: State, inputs: Sequence[str], variables: Sequence[str]
    ) -> Mapping[str, Prediction]:
        return super().predict_readings(
            state, [name for name in inputs if name not in self._hidden], variables
        )

    def bears_on(self, name: str, variable: str, findings: Collection[str] = ()) -> bool:
        targets = [target for target, sources in self._made_of.items() if name in sources]
        known = [each for each in (*findings, *self._made_of) if each in self.inner.inputs]
        own = [] if name in self._hidden else [name]
        return any(self.inner.bears_on(each, variable, known) for each in (*own, *targets))

    def gauges(self) -> dict[str, Gauge]:
        return {name: gauge for name, gauge in super().gauges().items() if name not in self._made_of}

    def warm_up(self) -> None:
        super().warm_up()
        self._derive(self.start(), Step())

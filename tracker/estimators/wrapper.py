"""The base of estimators that are built around others, and that delegate to them by default."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np

from tracker.config.model import EventConfig, ModelConfig
from tracker.errors import Invalid
from tracker.estimators.capabilities import Capability, Sample, SiteMap, Whereabouts
from tracker.estimators.protocol import (
    Beliefs,
    Condition,
    Conversions,
    Estimator,
    Gauge,
    Prediction,
    Smoothed,
    Step,
)
from tracker.models.passage.curve import Passage, mixture
from tracker.models.zones.positions import Pair, Positions, pooled
from tracker.numerics.types import Floats

State = list[Any]


class Wrapper(Estimator[State]):
    """Its members share their variables. A state is a list in which theirs stand side by side.

    Costs, warnings and probabilities come from all the members. What only one can answer is asked of the
    heaviest, or of the first where there is no state.
    """

    first_member: ClassVar[int] = 0
    """Where in a state those of the members begin."""

    def __init__(self, config: ModelConfig, members: Sequence[Estimator[Any]]) -> None:
        super().__init__(config)
        self.members = members
        self.inputs, self.variables = members[0].inputs, members[0].variables
        self.temporal = any(member.temporal for member in members)
        self.no_forecast = max(member.no_forecast for member in members)
        self.renewable = members[0].renewable

    def _variable_units(self) -> dict[str, str | None]:
        return {name: wanted.unit for name, wanted in self.members[0].units.variables.items()}

    def weights(self, state: State) -> Sequence[float]:
        """Each member's share of the belief."""
        return [1 / len(self.members)] * len(self.members)

    def parts(self, state: State) -> Iterator[tuple[float, Estimator[Any], Any]]:
        """Each member's weight, the member, and its state."""
        return zip(self.weights(state), self.members, state[self.first_member :], strict=False)

    def _heaviest(self, state: State) -> tuple[Estimator[Any], Any]:
        return max(self.parts(state), key=itemgetter(0))[1:]

    def _replaced(self, state: State, states: list[Any]) -> State:
        return [*state[: self.first_member], *states, *state[self.first_member + len(states) :]]

    def know_entities(self, key_of: Callable[[str], int]) -> None:
        for member in self.members:
            member.know_entities(key_of)

    def summarise(self, state: State) -> dict[str, Any]:
        member, own = self._heaviest(state)
        return member.summarise(own)

    def forecast(self, state: State, step: Step) -> State:
        return self._replaced(state, [member.forecast(own, step) for _, member, own in self.parts(state)])

    def renew(self, state: State) -> State:
        return self._replaced(state, [member.renew(own) for _, member, own in self.parts(state)])

    def rebase(self, state: State, stored: Mapping[str, str], beliefs: Beliefs | None) -> State:
        parts = zip(self.parts(state), self._divided(stored), strict=True)
        return self._replaced(state, [member.rebase(own, its, beliefs) for (_, member, own), its in parts])

    def convert(self, state: State, conversions: Conversions) -> State:
        states = [member.convert(own, conversions) for _, member, own in self.parts(state)]
        return self._replaced(state, states)

    def probability(self, state: State, variable: str, low: float, high: float) -> float:
        return sum(w * member.probability(own, variable, low, high) for w, member, own in self.parts(state))

    def first_passage(self, state: State, event: EventConfig, steps: Sequence[Step]) -> Passage:
        curves = [member.first_passage(own, event, steps) for _, member, own in self.parts(state)]
        return mixture(self.weights(state), curves)

    def passage_bytes(self, event: EventConfig) -> int:
        return sum(member.passage_bytes(event) for member in self.members)

    def positions(self, state: State, pair: Pair) -> Positions:
        each = [member.positions(own, pair) for _, member, own in self.parts(state)]
        return pooled(self.weights(state), each)

    def position_paths(self, state: State, pair: Pair, steps: Sequence[Step]) -> Callable[[Floats], Floats]:
        from tracker.models.zones.passage import pooled_trace  # Loads Numba, which a wrapper need not.

        each = [member.position_paths(own, pair, steps) for _, member, own in self.parts(state)]
        return pooled_trace(self.weights(state), each)

    def chance(self, state: State, condition: Condition) -> float:
        return sum(w * member.chance(own, condition) for w, member, own in self.parts(state))

    def bears_on(self, name: str, variable: str, findings: Collection[str] = ()) -> bool:
        return any(member.bears_on(name, variable, findings) for member in self.members)

    def gauges(self) -> dict[str, Gauge]:
        return self.members[0].gauges()

    def features(self, state: State) -> dict[str, float]:
        return {name: it for _, member, own in self.parts(state) for name, it in member.features(own).items()}

    def unstopped(self, state: State) -> Beliefs:
        return self.members[0].unstopped(state[self.first_member]) if len(self.members) == 1 else {}

    def extreme_beliefs(self) -> Sequence[Beliefs]:
        return self.members[0].extreme_beliefs() if len(self.members) == 1 else ()

    def stepping_error(self) -> float:
        return max(member.stepping_error() for member in self.members)

    def scratch_bytes(self) -> int:
        return sum(member.scratch_bytes() for member in self.members)

    def ranking_bytes(self) -> int:
        return max(member.ranking_bytes() for member in self.members)

    def warm_up(self) -> None:
        for member in self.members:
            member.warm_up()

    def warnings(self) -> Iterable[Invalid]:
        for member in self.members:
            yield from member.warnings()

    def choices(self) -> Iterable[str]:
        return dict.fromkeys(choice for member in self.members for choice in member.choices())

    def layout(self) -> dict[str, str]:
        return self._united(member.layout() for member in self.members)

    def origin(self) -> dict[str, str]:
        return self._united(member.origin() for member in self.members)

    def restate(self, stored: dict[str, str]) -> dict[str, str]:
        pairs = zip(self.members, self._divided(stored), strict=True)
        return stored | self._united(member.restate(own) for member, own in pairs)

    def _prefixes(self) -> list[str]:
        """What each member's entries in a layout begin with."""
        return [""]

    def _united(self, entries: Iterable[dict[str, str]]) -> dict[str, str]:
        pairs = zip(self._prefixes(), entries, strict=True)
        return {prefix + key: text for prefix, own in pairs for key, text in own.items()}

    def _divided(self, entries: Mapping[str, str]) -> list[dict[str, str]]:
        return [
            {key.removeprefix(prefix): text for key, text in entries.items() if key.startswith(prefix)}
            for prefix in self._prefixes()
        ]

    def lacks(self) -> dict[Capability, str]:
        own: dict[Capability, str] = {} if self.fitter else {"fit": ""}
        if len(self.members) == 1:
            return own | self.members[0].lacks()
        lacking = {
            capability: f"with a member of the {member.config.family} family {when}"
            for member in self.members
            for capability, when in member.lacks().items()
        }
        # One member's answer to these would leave out what readings say about the weights.
        if type(self).smooth is Wrapper.smooth:
            lacking["smooth"] = ""
        return own | lacking | {"rank": ""}

    def smooth(self, steps: Sequence[Step], start: State | None = None) -> Sequence[Beliefs]:
        self.require("smooth")
        return self.members[0].smooth(steps, start[self.first_member] if start else None)

    def smooth_between(
        self, steps: Sequence[Step], start: State, spans: Sequence[Condition]
    ) -> Iterator[Smoothed]:
        self.require("smooth")
        return self.members[0].smooth_between(steps, start[self.first_member], spans)

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        self.require("sample")
        return self.members[int(random.integers(len(self.members)))].sample(steps, random)

    def given_inputs(self) -> list[str]:
        return list(dict.fromkeys(name for member in self.members for name in member.given_inputs()))

    def predict_readings(
        self, state: State, inputs: Sequence[str], variables: Sequence[str]
    ) -> Mapping[str, Prediction]:
        self.require("rank")
        member, own = self._heaviest(state)
        return member.predict_readings(own, inputs, variables)

    def accept(self, state: State, also: bool) -> State:
        self.require("accept")
        return self._replaced(state, [member.accept(own, also) for _, member, own in self.parts(state)])

    def site_maps(self) -> Mapping[str, Callable[[], SiteMap]]:
        return self.members[0].site_maps()

    def locate(self, state: State) -> Whereabouts:
        member, own = self._heaviest(state)
        return member.locate(own)

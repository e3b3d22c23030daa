"""A dynamic Bayesian network, filtered exactly by the interface algorithm (Murphy 2002).

The interface is the variables that the next slice depends on. Their joint distribution is all that the past
has to say, so a step costs the same however long the stream is.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np

from tracker.base.packing import pack
from tracker.config.model import EventConfig
from tracker.errors import Conflict, Invalid, suggest
from tracker.estimators import health
from tracker.estimators.capabilities import Capability, Sample
from tracker.estimators.dynamic.config import PREVIOUS, DynamicConfig
from tracker.estimators.dynamic.sampling import SliceSampler
from tracker.estimators.dynamic.slices import MAX_ENTRIES, SliceSums
from tracker.estimators.fitting import Fitter
from tracker.estimators.hmm.passage import absorbed, absorbed_bytes
from tracker.estimators.hmm.periods import boundaries, propagate
from tracker.estimators.lazy import Mapped
from tracker.estimators.network.config import FindingConfig, NetworkConfig
from tracker.estimators.network.inputs import Bins, build_input, certainty_warnings, complete_inputs
from tracker.estimators.protocol import (
    Beliefs,
    Conversions,
    Estimator,
    Step,
    Value,
    Variable,
    connected,
    converted,
)
from tracker.models.observations import pearson, standardised
from tracker.models.outcomes import draw_index, running_totals
from tracker.models.passage.curve import Passage
from tracker.models.soft_evidence import SoftEvidenceParser
from tracker.networks import Gaussian, ImpossibleEvidence, Network
from tracker.networks.exact.factors import TooDense
from tracker.networks.formats.spec import NetworkSpec, VariableSpec
from tracker.networks.proportional_fitting import Tilts, fit_marginals
from tracker.numerics.log_tables import log, log_sum, probabilities
from tracker.numerics.matrix_powers import MANY_STATES, Powers, Recent
from tracker.numerics.types import Floats

MAX_INTERFACE = 256

Belief = tuple[Floats | None, dict[str, Value], float, Floats | None]
"""The log joint of the previous slice's interface, or None in the first slice; this slice's findings by
input; their log-probability; and log-weights on this slice's interface that give a starting belief."""

State = tuple[Belief, health.Health]


def _network(variables: Mapping[str, VariableSpec], first: Mapping[str, VariableSpec]) -> Network:
    try:
        return NetworkSpec.model_construct(variables={**variables, **first}).build()
    except Invalid as error:
        path = ("first", *error.path[1:]) if error.path[1:] and error.path[1] in first else error.path
        raise Invalid(str(error), *path) from None


class DynamicNetwork(Estimator[State]):
    """Filters slice by slice. A state is a `Belief` and the health table."""

    Config: ClassVar[type[DynamicConfig]] = DynamicConfig
    temporal = True
    fitter = Fitter("tracker.learning.networks.slices:fit_dynamic_network", ("label", "start"))

    def __init__(self, config: DynamicConfig) -> None:
        super().__init__(config)
        self._period, own = config.period, config.variables
        for name in config.first.keys() - own.keys():
            raise Invalid(f"unknown variable {name!r}; {suggest(name, own)}", "first", name)
        earlier = {
            PREVIOUS + name: VariableSpec(states=states, function={"else": states[0]})
            for name, spec in own.items()
            if not spec.normal and (states := spec.states or ["no", "yes"])
        }
        for name in own:
            if name.startswith(PREVIOUS):
                raise Invalid(f"a name cannot begin with {PREVIOUS!r}", "variables", name)
        later = _network(earlier | own, {})
        self._before = tuple(name for name in earlier if later.children[name])
        self._interface = tuple(name.removeprefix(PREVIOUS) for name in self._before)
        self._shape = tuple(len(later.nodes[name].states) for name in self._before)
        if math.prod(self._shape) > MAX_INTERFACE:
            problem = f"those that the next slice depends on have over {MAX_INTERFACE} joint states"
            raise Invalid(problem, "variables")
        for name in sorted(
            {child for old in self._before for child in later.children[old]} - {*config.first}
        ):
            raise Invalid(f"{name} depends on the slice before, so add it to 'first'", "variables", name)
        replaced = {
            n: s.model_copy(update={"states": s.states or own[n].states}) for n, s in config.first.items()
        }
        first = _network(own, replaced)
        for name in config.first:
            if first.nodes[name].states != later.nodes[name].states:
                raise Invalid("its states must be those under 'variables', in their order", "first", name)
        self.slices = first, later
        self._first, self._later = SliceSums(first, self._interface), SliceSums(later, self._before)
        self.variables = {name: Variable(node.states) for name, node in first.nodes.items() if node.states}
        listed: dict[str, FindingConfig] = dict(config.inputs)
        sources = complete_inputs(
            NetworkConfig.model_construct(family="network", network=first, inputs=listed, other_inputs=False)
        )
        self._listed = listed
        self._targets = {name: source.node or name for name, source in sources.items()}
        self.inputs = {
            name: build_input(name, source, first.nodes[self._targets[name]])
            for name, source in sources.items()
        }
        self._watched = sorted(
            n for n, source in sources.items() if source.kind != "held" and not source.soft
        )
        self._healthy, self._powers = health.start(self._watched), Recent[Powers]()
        self._absorbing = cache(self._absorbing_chain)
        self._divisors: dict[str, Floats] = {}
        """The prior that each classifier was trained with."""
        try:
            self._transfer({})
            priors = self.summarise(self.start())["beliefs"]
            for name, source in self.inputs.items():
                if isinstance(source.parse, SoftEvidenceParser) and sources[name].evidence == "classifier":
                    self._divisors[name] = source.parse.divisor(priors[self._targets[name]]["probs"])
            for past in (None, np.zeros(self._shape)):
                self.summarise(((past, {}, 0.0, None), self._healthy))
        except TooDense:
            raise Invalid(f"a slice needs over {MAX_ENTRIES:,} table entries", "variables") from None
        self._entries = sum(question.entries for question in self._later.questions.values())

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> State:
        if not beliefs:
            return (None, {}, 0.0, None), self._healthy
        if unused := beliefs.keys() - self._interface:
            raise Conflict(f"the next slice does not depend on {min(unused)}, so it takes no starting belief")
        prior = self._posterior((None, {}, 0.0, None), self._interface)[0].reshape(self._shape)
        others = {
            name: tuple(axis for axis, other in enumerate(self._interface) if other != name)
            for name in beliefs
        }

        def joined(tilts: Tilts) -> Floats:
            return sum(
                (np.expand_dims(log(tilts[name]), others[name]) for name in tilts), np.zeros(self._shape)
            )

        def marginal(name: str, tilts: Tilts) -> tuple[Floats, float]:
            return probabilities(log_sum(prior + joined(tilts), others[name])), 0.0

        targets = {
            name: np.array([belief["probs"][state] for state in self.variables[name].states])
            for name, belief in beliefs.items()
        }
        try:
            return (None, {}, 0.0, joined(fit_marginals(targets, marginal))), self._healthy
        except ImpossibleEvidence as error:
            raise Conflict(str(error)) from None

    def step(self, state: State, step: Step) -> tuple[State, float]:
        """A classifier's score never reaches the next slice, where it would be counted again."""
        (past, findings, log_before, tilt), table = state
        if count := boundaries(step, self._period)[0]:
            belief = state[0]
            if scores := {name: value for name, value in findings.items() if name in self._divisors}:
                belief = past, self._unscored(findings), 0.0, tilt
            past, findings, log_before, tilt = self._advance(belief, count, step.during)
            if scores := {name: value for name, value in scores.items() if step.after.get(name) == value}:
                log_before += self._posterior((past, scores, 0.0, None), ())[1]
        kept = {name: value for name, value in findings.items() if self.inputs[name].config.kind != "held"}
        findings = kept | dict(step.fresh) | dict(step.after)
        log_after = self._posterior((past, findings, 0.0, tilt), ())[1]
        if not math.isfinite(log_after):
            raise Conflict(f"the network rules out these findings on {', '.join(findings)}")
        table = table.copy()
        for name, value in step.fresh:
            if name in self._watched:
                others = {other: found for other, found in findings.items() if other != name}
                self._watch(table, (past, others, 0.0, tilt), name, value)
        return ((past, findings, log_after, tilt), table), log_after - log_before

    def forecast(self, state: State, step: Step) -> State:
        """Starts from the published belief, so that a classifier's score counts now and then fades."""
        if not (count := boundaries(step, self._period)[0]):
            return state
        belief = self._advance(state[0], count, step.during)
        return self.step((belief, state[1]), Step(after=self._unscored(step.after), ts=step.ts))[0]

    def first_passage(self, state: State, event: EventConfig, steps: Sequence[Step]) -> Passage:
        """On the chain of the interface's joint states, and one more for a condition that has held."""
        advance = self._absorbing(event.variable, tuple(event.states))

        def move(logs: Floats, step: Step) -> None:
            logs[:] = advance(logs, boundaries(step, self._period)[0])

        logs = self._divided(state[0], (), event.variable, event.states)[0]
        return absorbed(logs, [len(logs) - 1], move, steps, self._period, event.time_until)

    def passage_bytes(self, event: EventConfig) -> int:
        try:
            self.first_passage(self.start(), event, [Step(event.horizon)])
        except TooDense:
            raise Invalid(f"this needs over {MAX_ENTRIES:,} table entries") from None
        return self.scratch_bytes() + absorbed_bytes(math.prod(self._shape) + 1, event.time_until)

    def _absorbing_chain(self, variable: str, states: Sequence[str]) -> Callable[[Floats, int], Floats]:
        """What moves that chain's log-probabilities by so many slices."""
        rows = self._divided((np.zeros(self._shape), {}, 0.0, None), self._before, variable, states)
        matrix = np.vstack([rows, log(np.eye(1, len(rows) + 1, len(rows)))])
        if len(matrix) > MANY_STATES:
            return Powers(matrix).apply
        return lambda logs, count: propagate(logs, matrix, count)

    def _divided(
        self, belief: Belief, given: tuple[str, ...], variable: str, states: Sequence[str]
    ) -> Floats:
        """For each state of `given`: log P(each interface, and the variable outside these states), and last
        log P(it is in them)."""
        part, numbers = self._given(belief)
        inside, halves = np.isin(self.variables[variable].states, states), []
        for allowed, keep in ((~inside, (*given, *self._interface)), (inside, given)):
            logs, total = part.posterior(keep, part.restricted(numbers, variable, allowed))
            logs = logs + total if total > -math.inf else np.full(len(logs), -math.inf)
            halves.append(logs.reshape(math.prod(self._shape) if given else 1, -1))
        rows = np.hstack(halves)
        return rows - log_sum(rows, (1,))[:, None]

    def summarise(self, state: State) -> dict[str, Any]:
        return {
            "beliefs": self._marginals(*self._given(state[0])),
            "health": health.report(state[1], self._watched),
        }

    def _marginals(self, part: SliceSums, numbers: Floats) -> Beliefs:
        return self._named(self._shares(part, numbers))

    def _shares(self, part: SliceSums, numbers: Floats) -> Floats:
        logs = [part.posterior((name,), numbers)[0] for name in self.variables]
        return probabilities(np.concatenate(logs or [np.zeros(0)]))

    def _named(self, flat: Floats) -> Beliefs:
        shares = iter(flat.tolist())
        return {
            name: {"probs": dict(zip(variable.states, shares, strict=False))}
            for name, variable in self.variables.items()
        }

    def smooth(self, steps: Sequence[Step], start: State | None = None) -> Sequence[Beliefs]:
        """The backward pass of the interface algorithm. A slice's steps all get the same belief."""
        state = start or self.start()
        # For each slice: its last belief, and its first step's row with the boundaries that it crossed.
        ended, entries = [state[0]], [(0, 0)]
        for row, step in enumerate(steps):
            state = self.step(state, step)[0]
            if count := boundaries(step, self._period)[0]:
                ended.append(state[0])
                entries.append((row, count))
            ended[-1] = state[0]
        later, end = np.zeros(math.prod(self._shape)), len(steps)
        shares = np.empty((end, sum(len(variable.states) for variable in self.variables.values())))
        while ended:
            belief, (row, count) = ended.pop(), entries.pop()
            shares[row:end], end = self._shares(*self._given(belief, later)), row
            if count:
                part, numbers = self._given(
                    (np.zeros(self._shape), self._unscored(belief[1]), 0.0, None), later
                )
                later = part.posterior(self._before, numbers)[0]
            if count > 1:
                later = self._skip(later, self._unscored(steps[row].during), count - 1, back=True)
        return Mapped(self._named, shares)

    @cached_property
    def _in_hindsight(self) -> tuple[SliceSums, SliceSums]:
        first, later = self.slices
        return SliceSums(first, self._interface, self._interface), SliceSums(
            later, self._before, self._interface
        )

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        """Readings repeat within a slice. A held input counts in every slice, so it is read in each."""
        self.require("sample")
        (first, later), drawn = self._samplers, self._drawn()
        held = [name for name in drawn if self.inputs[name].config.kind == "held"]
        case = first.draw({}, random)
        for step in steps:
            count, tail = boundaries(step, self._period)
            if count > 1 and not held:
                case, count = self._draw_skipped(case, count - 1, random), 1
            for left in reversed(range(count)):
                case = later.draw({PREVIOUS + name: case[name] for name in self._interface}, random)
                if left:
                    yield Sample({}, self._readings_of(case, held), tail + (left - 0.5) * self._period)
            truth = {name: variable.states[int(case[name])] for name, variable in self.variables.items()}
            yield Sample(truth, self._readings_of(case, drawn))

    def lacks(self) -> dict[Capability, str]:
        return super().lacks() | ({} if self._drawn() else {"sample": "where no input observes a node"})

    def _drawn(self) -> list[str]:
        """The hard findings. An event drops repeats, so it is none of them."""
        return [
            n for n, each in self._listed.items() if not (each.soft or each.source or each.kind == "event")
        ]

    @cached_property
    def _samplers(self) -> tuple[SliceSampler, SliceSampler]:
        return SliceSampler(self.slices[0], ()), SliceSampler(self.slices[1], self._before)

    def _draw_skipped(
        self, case: dict[str, float], count: int, random: np.random.Generator
    ) -> dict[str, float]:
        """The interface so many slices on."""
        logs = np.full(self._shape, -math.inf)
        logs[tuple(int(case[name]) for name in self._interface)] = 0.0
        logs = self._skip(logs.ravel(), {}, count)
        index = draw_index(running_totals(np.exp(logs - logs.max())), random)
        return dict(zip(self._interface, map(float, np.unravel_index(index, self._shape)), strict=True))

    def _readings_of(self, case: Mapping[str, float], names: Iterable[str]) -> dict[str, Value]:
        readings = {}
        for name in names:
            node, parse = self.slices[0].nodes[self._targets[name]], self.inputs[name].parse
            value: Value = node.states[int(case[node.name])] if node.states else case[node.name]
            readings[name] = parse.example(value) if isinstance(parse, Bins) else value
        return readings

    def bears_on(self, name: str, variable: str, findings: Collection[str] = ()) -> bool:
        return self._targets[name] in self._linked[variable]

    @cached_property
    def _linked(self) -> dict[str, set[str]]:
        """For each variable, those that arcs join to it, within a slice or between two."""
        families = [
            {each.removeprefix(PREVIOUS) for each in (node.name, *node.parents)}
            for network in self.slices
            for node in network.nodes.values()
        ]
        return {variable: connected(variable, families) for variable in self.variables}

    def scratch_bytes(self) -> int:
        return 8 * self._entries

    def warnings(self) -> Iterable[Invalid]:
        return certainty_warnings(self._later.nodes, self._listed)

    def layout(self) -> dict[str, str]:
        return super().layout() | {
            "interface": ", ".join(self._interface) or "none",
            "inputs watched for faults": ", ".join(self._watched) or "none",
        }

    def convert(self, state: State, conversions: Conversions) -> State:
        past, findings, _, tilt = state[0]
        findings = converted(findings, conversions)
        return (past, findings, self._posterior((past, findings, 0.0, tilt), ())[1], tilt), state[1]

    def warm_up(self) -> None:
        self.step(self.start(), Step(1000 * self._period))
        z, sd = standardised(np.ones(1), np.ones(1), np.ones(1), 0.0)
        health.observe(health.start([0]), 0, z, sd, False)

    def _advance(self, belief: Belief, count: int, held: Mapping[str, Value]) -> Belief:
        """The belief `count` slices on, before that slice's findings."""
        logs, total = self._posterior(belief, self._interface)[0], 0.0
        if count > 1:
            logs = self._skip(logs, self._unscored(held), count - 1)
            if (total := float(log_sum(logs))) == -math.inf:
                raise Conflict(f"the network cannot keep {', '.join(held)} at one value for so long")
            logs = logs - total
        return logs.reshape(self._shape), {}, -total, None

    def _skip(self, logs: Floats, held: dict[str, Value], count: int, *, back: bool = False) -> Floats:
        """Carries the interface through slices with no findings but held ones, or its likelihood `back`."""

        def transfer() -> Floats:
            return self._transfer(held).T.copy() if back else self._transfer(held)

        if len(logs) <= MANY_STATES:
            return propagate(logs, transfer(), count)
        key, once = pack(sorted(held.items())), not all(isinstance(value, str) for value in held.values())
        return self._powers.get((key, back), lambda: Powers(transfer(), once=once)).apply(logs, count)

    def _unscored(self, findings: Mapping[str, Value]) -> dict[str, Value]:
        return {name: value for name, value in findings.items() if name not in self._divisors}

    def _watch(self, table: health.Health, belief: Belief, name: str, value: Value) -> None:
        """Compares a reading with what the past and the slice's other findings predict."""
        node = (self._first if belief[0] is None else self._later).nodes[self._targets[name]]
        logs = self._posterior(belief, node.parents if isinstance(node, Gaussian) else (node.name,))[0]
        shares = np.exp(logs)
        if isinstance(node, Gaussian):
            z, sd = standardised(shares, node.intercept.flatten(), node.sd.flatten() ** 2, value)
        else:
            z, sd = pearson(shares[node.states.index(value)], len(shares)), 1.0
        health.observe(table, self._watched.index(name), z, sd, False)

    def _given(self, belief: Belief, ahead: Floats | None = None) -> tuple[SliceSums, Floats]:
        """`ahead` is log P(later slices' findings | this one's interface), flattened."""
        past, findings, _, tilt = belief
        first, later = (self._first, self._later) if ahead is None else self._in_hindsight
        part, prior = (first, tilt) if past is None else (later, past)
        by_node = [
            (self._targets[name], value / self._divisors[name] if name in self._divisors else value)
            for name, value in sorted(findings.items())
        ]
        numbers = part.given(prior, by_node)
        if ahead is not None:
            numbers[-len(ahead) :] = ahead
        return part, numbers

    def _posterior(self, belief: Belief, keep: tuple[str, ...]) -> tuple[Floats, float]:
        """log P(keep | all findings), flattened, and log P(this slice's findings | earlier ones)."""
        part, numbers = self._given(belief)
        return part.posterior(keep, numbers)

    def _transfer(self, held: Mapping[str, Value]) -> Floats:
        """(interface before, interface now): log P(now, held findings | before)."""
        belief = np.zeros(self._shape), dict(held), 0.0, None
        logs, total = self._posterior(belief, (*self._before, *self._interface))
        return (logs + total).reshape(math.prod(self._shape), -1)

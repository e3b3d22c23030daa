"""Answers one network query for the findings that an entity holds."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tracker.errors import Conflict, Invalid, TrackerError, suggest
from tracker.estimators.capabilities import Capability, Sample
from tracker.estimators.fitting import Fitter
from tracker.estimators.network.config import NetworkConfig
from tracker.estimators.network.inputs import (
    RESERVED,
    Bins,
    build_input,
    certainty_warnings,
    complete_inputs,
    refuse_absurd,
)
from tracker.estimators.protocol import (
    Beliefs,
    Condition,
    Conversions,
    Estimator,
    Prediction,
    Smoothed,
    Step,
    Value,
    Variable,
)
from tracker.estimators.static import stretches
from tracker.models.soft_evidence import SoftEvidenceParser
from tracker.networks import ImpossibleEvidence, Marginals
from tracker.networks.graph import d_separated
from tracker.networks.preposterior import plan, predict_nodes
from tracker.networks.proportional_fitting import Tilts, fit_marginals
from tracker.networks.results import MixtureMarginals
from tracker.networks.sampling import draw
from tracker.networks.sampling.draws import UnreliableSamples
from tracker.numerics.types import Floats
from tracker.values import Choice

log = logging.getLogger(__name__)

State = tuple[Mapping[str, Value], Tilts, int, float]
"""The findings by input, the tilts, the seed for sampling, and the log-probability of the findings."""

_NO_TILTS: Tilts = {}
_FIT_OPTIONS = ("label", "states", "inputs", "sensors", "restarts", "bins", "prior")
_STRUCTURE_OPTIONS = ("network", "require", "forbid", "max_parents", "score")


class NetworkEstimator(Estimator[State]):
    """A state holds findings and no marginals, so its size does not depend on the network's."""

    Config: ClassVar[type[NetworkConfig]] = NetworkConfig
    temporal = False
    fitter = Fitter(
        "tracker.learning.networks.model:fit_network_model",
        _FIT_OPTIONS + _STRUCTURE_OPTIONS,
        {"start": "a network starts from a network file, so name that with --network"},
    )

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config)
        self.network = network = config.network
        self._method, self._samples, self._published = config.method, config.samples, config.publish
        for position, name in enumerate(config.publish or ()):
            if name not in network.nodes:
                raise Invalid(
                    f"unknown variable {name!r}; {suggest(name, network.nodes)}", "publish", position
                )
        units = {source.node or name: source.unit for name, source in config.inputs.items()}
        self.variables = {
            name: Variable(network.nodes[name].states, unit=units.get(name))
            for name in config.publish or network.nodes
        }

        self._listed, sources = config.inputs, complete_inputs(config)
        self.targets = {name: source.node or name for name, source in sources.items()}
        """The node of each input."""
        self.inputs = {
            name: build_input(name, source, network.nodes[self.targets[name]])
            for name, source in sources.items()
        }
        self._divisors = {
            name: source.parse.divisor(self._prior(self.targets[name]))
            for name, source in self.inputs.items()
            if isinstance(source.parse, SoftEvidenceParser)
        }
        self._numeric = {name for name, node in self.targets.items() if not network.nodes[node].states}
        self._indirect = {name for name, node in self.targets.items() if name != node} | set(self._divisors)
        # `summarise` nearly always follows the `step` that made its state, and so can reuse its answer.
        self._latest: tuple[object, Marginals] | None = None
        try:
            self._sampled = self._query({}, _NO_TILTS, 0, self._published).errors is not None
        except TrackerError as error:
            raise Invalid(str(error), "method") from None

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> State:
        try:
            return {}, self._tilts(beliefs, key) if beliefs else _NO_TILTS, key, 0.0
        except TrackerError as error:
            raise Conflict(str(error)) from None

    def step(self, state: State, step: Step) -> tuple[State, float]:
        """The log-likelihood is the change in that of all findings in force, which takes no second query."""
        findings, tilts, _, log_before = state
        if step.after == findings:
            return state, 0.0
        for name in self._numeric & step.after.keys():
            refuse_absurd(self.network.nodes[self.targets[name]], step.after[name])
        try:
            answer = self._query(step.after, tilts, step.key, self._published)
        except ImpossibleEvidence as error:
            raise Conflict(str(error)) from None
        except UnreliableSamples as error:
            log.warning("a reading is treated as a conflict, since %s", error)
            raise Conflict(str(error)) from None
        log_after = log_before if answer.log_evidence is None else answer.log_evidence
        state = (step.after, tilts, step.key, log_after)
        self._latest = (state, answer)
        return state, log_after - log_before

    def summarise(self, state: State) -> dict[str, Any]:
        latest, self._latest = self._latest, None
        if latest is not None and latest[0] is state:
            answer = latest[1]
        else:
            answer = self._query(state[0], state[1], state[2], self._published)
        summary = {"beliefs": answer.beliefs(), "method": answer.method}
        if answer.errors is not None:
            summary["errors"] = answer.errors
        return summary

    def smooth(self, steps: Sequence[Step], start: State | None = None) -> list[Beliefs]:
        """Later findings count, up to the first change among those in force."""
        return [beliefs for beliefs, _ in self.smooth_between(steps, start or self.start(), ())]

    def smooth_between(
        self, steps: Sequence[Step], start: State, spans: Sequence[Condition]
    ) -> Iterator[Smoothed]:
        for length, state, _ in stretches(self, steps, start):
            chances = [self.chance(state, span) for span in spans]
            yield from [(self.summarise(state)["beliefs"], chances)] * length

    def probability(self, state: State, variable: str, low: float, high: float) -> float:
        """From the mixture itself, unless the variable is observed or sampled."""
        answer = None if self._sampled else self._query(*state[:3], [variable])
        if isinstance(answer, MixtureMarginals) and variable in answer.between:
            return answer.between[variable](low, high)
        return super().probability(state, variable, low, high)

    def evidence(self, findings: Mapping[str, Value], tilts: Tilts = _NO_TILTS) -> Mapping[str, Any]:
        """Findings by input, as the evidence that the network's queries take."""
        if not tilts and self._indirect.isdisjoint(findings):
            return findings
        evidence: dict[str, Any] = {}
        likelihoods = dict(tilts)
        for name, value in findings.items():
            node = self.targets[name]
            if name in self._divisors:
                likelihoods[node] = likelihoods.get(node, 1.0) * (value / self._divisors[name])
            else:
                evidence[node] = value
        for node, weights in likelihoods.items():
            states = self.network.nodes[node].states
            if node in evidence:
                weights = weights * [state == evidence[node] for state in states]
            if not weights.any():
                raise ImpossibleEvidence(f"the findings on {node} rule out each of its states")
            evidence[node] = {"likelihood": dict(zip(states, weights.tolist(), strict=True))}
        return evidence

    def bears_on(self, name: str, variable: str, findings: Collection[str] = ()) -> bool:
        node = self.targets[name]
        given = {self.targets[other] for other in findings if other not in self._divisors} - {node}
        return node == variable or not d_separated(self.network, node, variable, given)

    def predict_readings(
        self, state: State, inputs: Sequence[str], variables: Sequence[str]
    ) -> Mapping[str, Prediction]:
        """Without utilities, the tables are about the published variables, or else all that have children."""
        findings, tilts, seed, _ = state
        about, evidence = variables or self._ranked_about(), self.evidence(findings, tilts)
        how = {"method": self._method, "samples": self._samples, "seed": seed}
        return predict_nodes(self.network, evidence, about, self._measurable(inputs, about), **how)

    def ranking_bytes(self) -> int:
        decision = self.config.decision
        valued = set().union(*decision.actions.values()) if decision else ()
        about = [name for name in self.variables if name in valued] or self._ranked_about()
        nodes = set(self._measurable(self.inputs, about).values())
        _, queries, work = plan(self.network, about, nodes, self._method, exact=not self._sampled)
        return work + queries * self._draw_bytes()

    def _measurable(self, inputs: Iterable[str], about: Sequence[str]) -> dict[str, str]:
        """The hidden causes are inputs too unless the config says otherwise, but nobody can measure them."""
        decision = self.config.decision
        hidden = set(about if decision or self._published else ())
        hidden -= {*self._listed, *(decision.costs if decision else ())}
        return {n: self.targets[n] for n in inputs if n not in self._divisors and n not in hidden}

    def _ranked_about(self) -> list[str]:
        named = self._published or [name for name, children in self.network.children.items() if children]
        return [name for name in named if self.network.nodes[name].states]

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        """An entity is one case, so its readings repeat."""
        case = {}
        for name, column in draw(self.network, 1, int(random.integers(2**31))).items():
            states = self.network.nodes[name].states
            case[name] = states[column.item()] if states else column.item()
        readings = {}
        for name in self._simulated():
            parse, value = self.inputs[name].parse, case[self.targets[name]]
            readings[name] = parse.example(value) if isinstance(parse, Bins) else value
        truth = {name: case[name] for name in self.variables}
        return (Sample(truth, readings) for _ in steps)

    def lacks(self) -> dict[Capability, str]:
        lacking = super().lacks()
        if not self._simulated():
            lacking["sample"] = "where no input observes a node"
        if not (self._ranked_about() or self.config.decision):
            lacking["rank"] = "without a variable to learn about that has states, or utilities"
        return lacking

    def _simulated(self) -> list[str]:
        """The hard findings that the config lists, and those on leaves that `publish` does not name."""
        causes = {node for node, children in self.network.children.items() if children}
        hidden = {*causes, *(self._published or ())} - self._listed.keys()
        return [
            name
            for name, source in self.inputs.items()
            if name not in hidden and name not in self._divisors and not source.config.source
        ]

    def scratch_bytes(self) -> int:
        return self._draw_bytes() + self.network.table_bytes(self._published, method=self._method)

    def _draw_bytes(self) -> int:
        return 4 * self._samples * len(self.network.nodes) if self._sampled else 0

    def warnings(self) -> Iterable[Invalid]:
        yield from certainty_warnings(self.network.nodes, self._listed)
        for name in RESERVED:
            if name in self.network.nodes and name not in self.targets.values():
                problem = f"every reading has the key {name!r}, so that node needs an input of another name"
                yield Invalid(problem, "network")

    def layout(self) -> dict[str, str]:
        """Findings suit any network that has their nodes and states, whatever is published."""
        nodes = {f"node {name}": Choice(node.states).form for name, node in self.network.nodes.items()}
        return {key: value for key, value in super().layout().items() if key != "variables"} | nodes

    def rebase(self, state: State, stored: Mapping[str, str], beliefs: Beliefs | None) -> State:
        """Without its findings, so that the step which follows weighs them by these tables."""
        return self.start(state[2], beliefs) if beliefs else ({}, state[1], state[2], 0.0)

    def convert(self, state: State, conversions: Conversions) -> State:
        return {}, state[1], state[2], 0.0

    def _believed(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """An input that is listed only to give it a range is the one that was implied."""
        inputs = {n: i.config.model_dump(mode="json", exclude_none=True) for n, i in self.inputs.items()}
        return super()._believed(parameters | {"inputs": inputs, "publish": None})

    def _query(
        self, findings: Mapping[str, Value], tilts: Tilts, seed: int, variables: Sequence[str] | None
    ) -> Marginals:
        evidence = self.evidence(findings, tilts)
        method, samples = self._method, self._samples
        try:
            return self.network.query(evidence, variables, method=method, samples=samples, seed=seed)
        except UnreliableSamples:
            # Rare findings are the ones that matter, so they get more work before they are given up.
            return self.network.query(evidence, variables, method=method, samples=10 * samples, seed=seed)

    def _prior(self, node: str) -> dict[str, float]:
        return dict(zip(self.network.nodes[node].states, self.network.prior(node).tolist(), strict=True))

    def _tilts(self, beliefs: Beliefs, seed: int) -> Tilts:
        """Likelihoods that turn the network's prior into an entity's starting belief."""
        targets = {}
        for name, belief in beliefs.items():
            if not (states := self.network.nodes[name].states):
                raise Invalid(f"{name} is continuous, and a network starts only from beliefs about states")
            targets[name] = np.array([belief["probs"][state] for state in states])

        def marginal(name: str, tilts: Tilts) -> tuple[Floats, float]:
            answer = self._query({}, tilts, seed, [name])
            return np.array(
                list(answer[name].values())
            ), 0.0 if answer.errors is None else 2 / self._samples**0.5

        return fit_marginals(targets, marginal)

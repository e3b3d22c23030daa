"""Decides what is in force at each time, and has the estimator integrate it."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from tracker.errors import Conflict
from tracker.estimators.protocol import Estimator, Step, Value

log = logging.getLogger(__name__)

Observation = tuple[str, Value]
"""One input's value."""

ENDS = ""
"""In place of an input: the value lists findings that end here. It sorts first, so a reading outlasts it."""


class HeldFindings(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What outlasts its reading. Estimates share these dicts, so they are never changed."""

    in_force: dict[str, Value] = {}
    """Held findings and controls."""
    expiry: dict[str, float] = {}
    last: dict[str, Value] = {}
    """The latest value of every input that is not a sample, whether expired or not."""
    facts: dict[str, Value] = {}
    """What is in force by command. It never expires, and readings do not replace it."""
    latest: dict[str, tuple[float, Value]] = {}
    """While the model learns: when each input was last read, and unless it is long, what it said."""


class FilterState(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """An entity's belief just after the readings of one stamp."""

    ts: float
    """Minus infinity before the first reading."""
    steps: int
    """How many steps led here. It keys the next step's randomness."""
    state: Any
    findings: HeldFindings | None = None

    @property
    def held(self) -> HeldFindings:
        return self.findings or _NO_FINDINGS

    @property
    def finite_ts(self) -> float:
        """Its time, or 0 before the first reading."""
        return self.ts if self.ts > -math.inf else 0.0


class Fault(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Why some of one stamp's evidence was left out."""

    inputs: list[str]
    error: str = ""
    """What the family raised, if it failed. Otherwise the evidence was impossible."""


class ModelError(Exception):
    """A family has failed, as `describe_failure` put it."""


_NO_FINDINGS = HeldFindings()
_NOTHING: Mapping[str, Value] = {}
_NOT_NOTED = _NO_FINDINGS.latest
_LONGEST_NOTED = 64


class Stepper:
    """The rules for input kinds, expiry and conflicts, applied to one model.

    `step` stands in for the model's own, for a caller that wraps it.
    """

    def __init__(
        self, estimator: Estimator[Any], step: Callable[[Any, Step], tuple[Any, float]] | None = None
    ) -> None:
        self.estimator = estimator
        self._step = step or estimator.step
        self._inputs = {name: source.config for name, source in estimator.inputs.items()}
        self._only_samples = all(source.kind == "sample" for source in self._inputs.values())
        self._learns = estimator.config.calibration.learn
        self.predicts = bool(estimator.temporal and estimator.config.refresh)
        """Whether an idle entity's belief is shown as it moves on."""
        self.controls = {name for name, source in self._inputs.items() if source.kind == "control"}
        self.lasting = {name for name, source in self._inputs.items() if source.kind in ("held", "control")}

    def advance(
        self, estimate: FilterState, ts: float, observed: Sequence[Observation], key: int
    ) -> tuple[FilterState, float, Fault | None]:
        """The estimate after sorted observations, the log-likelihood of those that count, and any fault."""
        try:
            after, log_likelihood = self._advance(estimate, ts, observed, key)
        except Exception as error:
            return self._salvage(estimate, ts, observed, key, error)
        return after, log_likelihood, None

    def predict(self, estimate: FilterState, ts: float, key: int) -> FilterState:
        """What would be shown at `ts` on the entity's clock, had nothing come after `estimate`."""
        if not self.predicts or ts <= estimate.ts:
            return estimate
        predicted, _, fault = self.advance(estimate, ts, (), key)
        if fault and fault.error:
            raise ModelError(fault.error)
        return predicted

    def _salvage(
        self, estimate: FilterState, ts: float, observed: Sequence[Observation], key: int, error: Exception
    ) -> tuple[FilterState, float, Fault]:
        """Leaves out the inputs that fail alone. If the rest still fail together, none can be trusted."""
        failure = "" if isinstance(error, Conflict) else describe_failure(error)
        names = sorted({n for n, _ in observed if n != ENDS} - self.controls)

        def without(
            absent: Collection[str], start: FilterState = estimate
        ) -> tuple[FilterState, float] | None:
            try:
                return self._advance(start, ts, [each for each in observed if each[0] not in absent], key)
            except Exception:
                return None

        def failing(part: list[str]) -> list[str]:
            if without(set(names).difference(part)):
                return []
            half = len(part) // 2
            return failing(part[:half]) + failing(part[half:]) if half else part

        # Time still passes and controls still act. Findings that cannot be integrated at all are let go.
        if idle := without(set(names)):
            culprits = failing(names) if len(names) > 1 else []
            if culprits and (rest := without(set(culprits))):
                return *rest, Fault(culprits, failure)
            return idle[0], 0.0, Fault(names, failure)
        facts = estimate.held.facts
        bare = FilterState(estimate.ts, estimate.steps, estimate.state, HeldFindings(facts, facts=facts))
        unmoved = FilterState(ts, estimate.steps + 1, estimate.state, bare.findings)
        after, _ = without(set(names), bare) or (unmoved, 0.0)
        return after, 0.0, Fault(names, failure)

    def pin(self, estimate: FilterState, changes: Mapping[str, Value | None], key: int) -> FilterState:
        """The estimate with other facts; None withdraws one. Raises `Conflict` if they are impossible."""
        old = estimate.held
        facts = {name: value for name, value in {**old.facts, **changes}.items() if value is not None}
        in_force = {name: value for name, value in old.in_force.items() if name not in old.facts} | facts
        expiry = {name: end for name, end in old.expiry.items() if name not in facts}
        return self.hold(estimate, HeldFindings(in_force, expiry, old.last, facts, old.latest), key)

    def hold(self, estimate: FilterState, findings: HeldFindings, key: int) -> FilterState:
        """The estimate with other findings in force, and no time passed."""
        step = Step(
            0.0, (), estimate.held.in_force, findings.in_force, estimate.finite_ts, key + estimate.steps
        )
        return FilterState(estimate.ts, estimate.steps, self._step(estimate.state, step)[0], findings)

    def _advance(
        self, estimate: FilterState, ts: float, observed: Sequence[Observation], key: int
    ) -> tuple[FilterState, float]:
        total = 0.0
        while (before := estimate.findings) and before.expiry and (end := min(before.expiry.values())) < ts:
            expired = [name for name, own in before.expiry.items() if own <= end]
            estimate, log_likelihood = self._advance(estimate, end, [(ENDS, expired)], key)
            total += log_likelihood
        findings, steps = None, estimate.steps
        if before or not self._only_samples or self._learns:
            observed, findings = self._take(observed, before or _NO_FINDINGS, ts)
        during = before.in_force if before else _NOTHING
        after = findings.in_force if findings else _NOTHING
        step = Step(ts - estimate.ts if steps else 0.0, observed, during, after, ts, key + steps)
        state, log_likelihood = self._step(estimate.state, step)
        if not math.isfinite(log_likelihood):
            if log_likelihood == -math.inf:
                raise Conflict
            raise ValueError(f"a step gave the log-likelihood {log_likelihood}")
        return FilterState(ts, steps + 1, state, findings), total + log_likelihood

    def _take(
        self, observed: Sequence[Observation], findings: HeldFindings, ts: float
    ) -> tuple[list[Observation], HeldFindings]:
        """Splits observations into fresh evidence and the findings that they leave behind."""
        fresh = []
        in_force: dict[str, Value] = {}
        expiry: dict[str, float] = {}
        last: dict[str, Value] = {}
        for name, value in observed:
            if name == ENDS:
                findings = _without(findings, set(value) - findings.facts.keys())
                continue
            source = self._inputs[name]
            if source.kind == "sample":
                fresh.append((name, value))
            elif source.kind == "event":
                if last.get(name, findings.last.get(name)) != value:
                    fresh.append((name, value))
                    last[name] = value
            elif name not in findings.facts:
                in_force[name] = last[name] = value
                if source.expires:
                    expiry[name] = ts + source.expires
        return fresh, HeldFindings(
            _updated(findings.in_force, in_force),
            _updated(findings.expiry, expiry),
            _updated(findings.last, last),
            findings.facts,
            findings.latest | _noted([*fresh, *in_force.items()], ts) if self._learns else _NOT_NOTED,
        )


class StepTracer:
    """Finds the steps by which a `Stepper` came to an estimate."""

    def __init__(self, estimator: Estimator[Any]) -> None:
        def run(state: tuple[Any, list[Step]], step: Step) -> tuple[Any, float]:
            after, log_likelihood = estimator.step(state[0], step)
            return (after, [*state[1], step]), log_likelihood

        # The steps travel with the state, so those of an attempt that failed are lost with it.
        self._running = Stepper(estimator, run)
        self._dry = Stepper(estimator, lambda state, step: ((state[0], [*state[1], step]), 0.0))

    def advance(
        self, estimate: FilterState, ts: float, observed: Sequence[Observation], key: int, *, faulty: bool
    ) -> list[Step]:
        """Those of `Stepper.advance`. Only after a fault is the model run again, to see what it took."""
        stepper = self._running if faulty else self._dry
        steps: list[Step] = stepper.advance(_traced(estimate), ts, observed, key)[0].state[1]
        return steps

    def hold(self, estimate: FilterState, findings: HeldFindings, key: int) -> list[Step]:
        """Those of `Stepper.hold`."""
        steps: list[Step] = self._dry.hold(_traced(estimate), findings, key).state[1]
        return steps


def _traced(estimate: FilterState) -> FilterState:
    return FilterState(estimate.ts, estimate.steps, (estimate.state, []), estimate.findings)


def steps_of(
    estimator: Estimator[Any], readings: Iterable[tuple[float, Mapping[str, object]]], key: int = 0
) -> Iterator[list[Step]]:
    """For each of one entity's times and its raw values: a step to each expiry before it, and last its own.

    Times ascend. Names that are no input's are passed over, and a value that cannot be parsed raises
    `ValueError`. The model itself is not run.
    """
    steps: list[Step] = []

    def record(state: None, step: Step) -> tuple[None, float]:
        steps.append(step)
        return state, 0.0

    stepper, estimate, parse = (
        Stepper(estimator, record),
        FilterState(-math.inf, 0, None),
        estimator.input_parsers,
    )
    for ts, values in readings:
        parsed = ((name, parse[name](values[name])) for name in sorted(values.keys() & parse.keys()))
        estimate = stepper.advance(estimate, ts, [each for each in parsed if each[1] is not None], key)[0]
        yield steps
        steps = []


def describe_failure(error: Exception) -> str:
    """Logs a programming error with its traceback, and names it for an event."""
    if isinstance(error, ModelError):
        return str(error)
    log.error("a model failed", exc_info=error)
    return f"{type(error).__name__}: {error}"[:500]


def _updated(old: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """The old dict itself where nothing changes, so that estimates share it."""
    return old if changes.items() <= old.items() else old | changes


def _noted(observed: Iterable[Observation], ts: float) -> dict[str, tuple[float, Value]]:
    """A scan would be copied into every checkpoint, and nothing is learnt from one."""
    return {
        name: (ts, value if not isinstance(value, list) or _is_short(value) else None)
        for name, value in observed
    }


def _is_short(value: list[Value]) -> bool:
    return len(value) <= _LONGEST_NOTED and all(isinstance(part, float) for part in value)


def _without(findings: HeldFindings, over: set[str]) -> HeldFindings:
    return HeldFindings(
        {name: value for name, value in findings.in_force.items() if name not in over},
        {name: end for name, end in findings.expiry.items() if name not in over},
        findings.last,
        findings.facts,
        findings.latest,
    )

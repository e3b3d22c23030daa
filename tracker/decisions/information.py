"""What to measure next: the worth of one more reading, in bits and in utility (Howard, 1966).

A ranking is a list of `{"input", "bits"}`, best first. With utilities each also has `value`, `cost` and
`net`. An input that cannot be assessed comes last, as `{"input", "skipped": reason}`.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from tracker.config.decision import DecisionConfig
from tracker.decisions.utility import Utilities, network_utilities
from tracker.estimators import Conflict, Estimator, Gauge, Step, Unsupported
from tracker.estimators.protocol import Prediction, Value, certainties
from tracker.estimators.wrapper import Wrapper
from tracker.networks import Network
from tracker.networks.evidence import Evidence
from tracker.networks.preposterior import GRID, Joints, predict_nodes
from tracker.numerics.types import Floats

Ranking = list[dict[str, Any]]


def rank_network(
    network: Network,
    evidence: Evidence | None = None,
    targets: Sequence[str] | None = None,
    candidates: Sequence[str] | None = None,
    decision: DecisionConfig | Mapping[str, Any] | None = None,
    **how: Any,
) -> Ranking:
    """Ranks unobserved variables by what they tell about `targets`, by default those with utilities.

    The candidates are by default all other variables. `how` is passed to each query.
    """
    utilities = None if decision is None else network_utilities(network, decision)
    about = list(dict.fromkeys(targets or (utilities.tables if utilities else ())))
    names = [name for name in network.nodes if name not in about] if candidates is None else candidates
    needed = [*about, *(utilities.variables if utilities else ())] if about else []
    predictions = predict_nodes(network, evidence or {}, needed, {name: name for name in names}, **how)
    tables = utilities.tables if utilities else {}
    return _ordered(
        {"input": name}
        | ({"skipped": each} if isinstance(each, str) else _assess(name, each, about, utilities, tables))
        for name, each in predictions.items()
    )


def rank_inputs(
    estimator: Estimator[Any], state: Any, in_force: Mapping[str, Value], ts: float = 0.0
) -> Ranking:
    """Ranks an entity's inputs that have no finding in force. Raises `TrackerError` if the model cannot."""
    estimator.require("rank")
    decision, inputs = estimator.config.decision, estimator.inputs
    utilities = Utilities(decision, estimator.variables, inputs) if decision else None
    kinds = {name: source.config.kind for name, source in inputs.items()}
    free = [n for n in inputs if n not in in_force and kinds[n] != "control" and not inputs[n].config.source]
    controls = {name: value for name, value in in_force.items() if kinds.get(name) == "control"}
    ahead = utilities.ahead if utilities else 0.0
    wait = Step(ahead, (), controls, controls, (ts if math.isfinite(ts) else 0.0) + ahead)
    predictions = estimator.predict_readings(state, free, utilities.variables if utilities else [])
    # They are the inner model's, so it values them too: it has no distribution for what a wrapper derives.
    while isinstance(estimator, Wrapper) and len(estimator.members) == 1:
        ((_, estimator, state),) = estimator.parts(state)
    tables = cache(lambda: _present_utilities(estimator, utilities.tables if utilities else {}, wait))

    def assess(name: str, prediction: Prediction) -> Mapping[str, object]:
        if isinstance(prediction, str):
            return {"skipped": prediction}
        if isinstance(prediction, Gauge):
            return _assess_gauge(estimator, state, name, prediction, utilities, wait)
        return _assess(name, prediction, prediction, utilities, tables())

    return _ordered({"input": name, **assess(name, each)} for name, each in predictions.items())


def _present_utilities(
    estimator: Estimator[Any], tables: Mapping[str, Floats], wait: Step
) -> Mapping[str, Floats]:
    """The expected utilities, (states, actions), of each state now, for a decision judged after `wait`.

    A forecast is linear in the present belief, as long as one variable is all that a model believes in.
    """
    if not (wait.elapsed and tables and estimator.temporal):
        return tables
    if len(estimator.variables) > 1:
        raise Unsupported(estimator.config.family, "rank", "for a decision about later on several variables")
    ((name, variable),) = estimator.variables.items()
    forecasts = [estimator.forecast(estimator.start(0, each), wait) for each in certainties(name, variable)]
    beliefs = [estimator.summarise(forecast)["beliefs"][name]["probs"] for forecast in forecasts]
    return {name: np.array([[probs[s] for s in variable.states] for probs in beliefs]) @ tables[name]}


def _assess_gauge(
    estimator: Estimator[Any], state: Any, name: str, gauge: Gauge, utilities: Utilities | None, wait: Step
) -> dict[str, float]:
    """I = ½ log₂(1 + variance of the belief / variance of the noise), about the whole state."""
    axis = estimator.variables[gauge.variable].axis
    belief = axis.to_points(estimator.summarise(state)["beliefs"][gauge.variable])
    spread = math.hypot(belief["sd"], gauge.sd)
    row = {"bits": math.log2(spread / gauge.sd)}
    if not utilities:
        return row
    gains = []
    for reading in axis.value(belief["mean"] + spread * GRID).tolist():
        step = Step(0.0, [(name, reading)], wait.during, wait.after, wait.ts - wait.elapsed)
        try:
            then = estimator.step(state, step)[0]
        except Conflict:
            then = state
        then = estimator.forecast(then, wait) if wait.elapsed else then
        gains.append(list(utilities.expected(estimator.summarise(then)["beliefs"]).values()))
    density = np.exp(-(GRID[:, None] ** 2) / 2)
    return row | _worth(density / density.sum() * gains, utilities.costs.get(name, 0.0))


def _assess(
    name: str,
    joints: Mapping[str, Floats],
    targets: Collection[str],
    utilities: Utilities | None,
    tables: Mapping[str, Floats],
) -> dict[str, Any]:
    if isinstance(joints, Joints) and len(targets) == len(joints):
        row: dict[str, Any] = {"bits": _mutual_information(joints.table, len(joints))}
    else:
        row = {"bits": sum(_mutual_information(joints[t]) for t in targets)}
    if utilities:
        chances = next(iter(joints.values())).sum(axis=1)
        gains = np.outer(chances, utilities.constants) + sum(joints[v] @ u for v, u in tables.items())
        row |= _worth(gains, utilities.costs.get(name, 0.0))
    return row


def _worth(gains: Floats, cost: float) -> dict[str, float]:
    """`gains` is P(reading) · E[utility | reading], as (readings, actions)."""
    value = float((gains.max(axis=1) - gains[:, gains.sum(axis=0).argmax()]).sum())
    return {"value": value, "cost": cost, "net": value - cost}


def _mutual_information(joint: Floats, variables: int = 1) -> float:
    """Summed over the variables whose (readings, states) tables lie side by side."""

    def entropy(probabilities: Floats) -> float:
        possible = probabilities[probabilities > 0]
        return float(-possible @ np.log2(possible))

    bits = entropy(joint.sum(axis=0)) + variables * entropy(joint.sum(axis=1) / variables) - entropy(joint)
    return bits if bits > 1e-12 * variables else 0.0


def _ordered(rows: Iterable[dict[str, Any]]) -> Ranking:
    return sorted(rows, key=lambda row: ("skipped" in row, -row.get("net", 0.0), -row.get("bits", 0.0)))

"""What to measure next: the worth of one more reading, in bits and in utility (Howard, 1966).

A ranking is a list of `{"input", "bits"}`, best first. With utilities each also has `value`, `cost` and
`net`. An input that cannot be assessed comes last, as `{"input", "skipped": reason}`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracker.config.decision import DecisionConfig
from tracker.decisions.utility import Utilities, network_utilities
from tracker.errors import TrackerError
from tracker.estimators import Conflict, Estimator, Step
from tracker.estimators.protocol import Value
from tracker.networks import ImpossibleEvidence, Network
from tracker.networks.evidence import Evidence
from tracker.numerics.types import Floats

Ranking = list[dict[str, Any]]

MAX_QUERIES = 2_000
"""Network queries in one ranking."""
MAX_CELLS = 2_000_000
"""Readings × states in the table of one sensor."""
_GRID = np.linspace(-8, 8, 161)
"""Readings of a continuous input, in standard deviations from its mean."""


class _Unassessable(Exception):
    """Says why an input is skipped."""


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
    about = list(targets or (utilities.tables if utilities else ()))
    names = [name for name in network.nodes if name not in about] if candidates is None else candidates
    return _rank_nodes(network, evidence or {}, about, {name: name for name in names}, utilities, how)


def rank_inputs(
    estimator: Estimator[Any], state: Any, in_force: Mapping[str, Value], ts: float = 0.0
) -> Ranking:
    """Ranks an entity's inputs that have no finding in force. Raises `TrackerError` for other families."""
    from tracker.estimators.derived import WithDerived
    from tracker.estimators.discrete import Discrete
    from tracker.estimators.network import NetworkEstimator

    decision = estimator.config.decision
    utilities = Utilities(decision, estimator.variables, estimator.inputs) if decision else None
    free = [
        name
        for name, source in estimator.inputs.items()
        if name not in in_force and source.config.kind != "control" and not source.config.source
    ]
    if isinstance(estimator, WithDerived):
        estimator, state = estimator.inner, state[0]
        free = [name for name in free if name in estimator.inputs and name not in estimator.config.derived]
    if isinstance(estimator, NetworkEstimator):
        return _rank_findings(estimator, state, free, utilities)
    ts = ts if math.isfinite(ts) else 0.0
    controls = {
        name: value
        for name, value in in_force.items()
        if name in estimator.inputs and estimator.inputs[name].config.kind == "control"
    }
    ahead = utilities.ahead if utilities else 0.0
    wait = Step(ahead, (), controls, controls, ts + ahead)
    # A room publishes fewer states than its one sensor is modelled on, and has no input to choose between.
    if isinstance(estimator, Discrete) and estimator.config.family != "room":
        return _rank_sensors(estimator, state, free, utilities, wait)
    if estimator.config.family == "kalman":
        return _rank_gauges(estimator, state, free, utilities, wait)
    raise TrackerError(f"the {estimator.config.family} family cannot rank what to measure next")


def _rank_findings(estimator: Any, state: Any, free: Sequence[str], utilities: Utilities | None) -> Ranking:
    """Without utilities, the targets are the published variables, or else all that have children."""
    findings, tilts, seed, _ = state
    network, config = estimator.network, estimator.config
    about = list(utilities.tables) if utilities else []
    if not about:
        named = config.publish or [name for name, children in network.children.items() if children]
        about = [name for name in named if network.nodes[name].states]
    # The hidden causes are inputs too unless the config says otherwise, but nobody can measure them.
    hidden = set(about) if utilities or config.publish else set()
    costs = utilities.costs if utilities else {}
    nodes = {
        name: estimator.targets[name]
        for name in free
        if not estimator.inputs[name].config.soft
        and (name in config.inputs or name in costs or name not in hidden)
    }
    how = {"method": config.method, "samples": config.samples, "seed": seed}
    return _rank_nodes(network, estimator.evidence(findings, tilts), about, nodes, utilities, how)


def _rank_nodes(
    network: Network,
    evidence: Evidence,
    targets: Sequence[str],
    nodes: Mapping[str, str],
    utilities: Utilities | None,
    how: Mapping[str, Any],
) -> Ranking:
    """`nodes` maps each candidate to the node that it observes."""
    for name in [*targets, *(utilities.continuous if utilities else ())]:
        if not network.node(name).states:
            raise TrackerError(f"{name} is continuous, and a network ranks readings only about states")
    if not targets:
        raise TrackerError("ranking what to measure next needs a variable to learn about, or utilities")
    found = network.findings(evidence)
    known = {*found.hard, *found.values, *(n for n, w in found.soft.items() if np.count_nonzero(w) == 1)}
    nodes = {name: node for name, node in nodes.items() if network.node(node).name not in known}
    if (queries := sum(len(network.nodes[node].states or _GRID) for node in nodes.values())) > MAX_QUERIES:
        raise TrackerError(
            f"ranking {len(nodes):,} inputs takes {queries:,} queries, and the limit is {MAX_QUERIES:,}; "
            "list fewer inputs"
        )
    tables = utilities.tables if utilities else {}
    asked = list(dict.fromkeys([*targets, *tables]))
    now = network.query(evidence, [*asked, *nodes.values()], **how)
    rows = []
    for name, node in nodes.items():
        try:
            joints = _joints(network, evidence, asked, node, now, how)
        except _Unassessable as reason:
            rows.append({"input": name, "skipped": str(reason)})
        else:
            rows.append(_assess(name, joints, targets, utilities, tables))
    return _ordered(rows)


def _joints(
    network: Network, evidence: Evidence, asked: Sequence[str], node: str, now: Any, how: Mapping[str, Any]
) -> dict[str, Floats]:
    """For each variable asked, P(reading, state | evidence) as (readings, states)."""
    states, belief = network.nodes[node].states, now[node]
    readings: Any = [s for s in states if belief[s] > 0] if states else belief["mean"] + belief["sd"] * _GRID
    weights, answers = [], []
    for reading in readings:
        try:
            answer = network.query({**evidence, node: reading}, asked, **how)
        except ImpossibleEvidence:
            continue
        if states:
            weights.append(belief[reading])
        elif answer.log_evidence is None or now.log_evidence is None:
            raise _Unassessable(f"the method {answer.method} gives no density for a continuous reading")
        else:
            weights.append(math.exp(answer.log_evidence - now.log_evidence) * (readings[1] - readings[0]))
        answers.append(answer)
    if abs(sum(weights) - 1) > 0.02:
        raise _Unassessable("its distribution is too uneven to integrate")
    shares = np.array(weights)[:, None] / sum(weights)
    return {name: shares * np.array([list(answer[name].values()) for answer in answers]) for name in asked}


def _rank_sensors(
    estimator: Any,
    state: Any,
    free: Sequence[str],
    utilities: Utilities | None,
    wait: Step,
) -> Ranking:
    """`wait` leads from now to the time at which utilities are judged."""
    variable = estimator.variable

    def belief(of: Any) -> Floats:
        return np.array(list(estimator.summarise(of)["beliefs"][variable]["probs"].values()))

    tables = utilities.tables if utilities else {}
    if utilities and utilities.ahead and tables:
        # A forecast is linear in the present belief, so each present state has its own expected utility.
        certain = [{s: float(s == one) for s in estimator.states} for one in estimator.states]
        starts = [estimator.start(0, {variable: {"probs": probs}}) for probs in certain]
        moves = np.array([belief(estimator.forecast(start, wait)) for start in starts])
        tables = {variable: moves @ tables[variable]}
    rows, now = [], belief(state)
    for name in free:
        try:
            joint = _likelihoods(estimator.sensors[name], estimator.emissions[name]) * now
        except _Unassessable as reason:
            rows.append({"input": name, "skipped": str(reason)})
        else:
            rows.append(_assess(name, {variable: joint}, [variable], utilities, tables))
    return _ordered(rows)


def _likelihoods(sensor: Any, emission: Any) -> Floats:
    """P(reading | state) as (readings, states). The last reading stands for all the far outliers."""
    size = len(emission.states)
    if not sensor.weight:
        raise _Unassessable("its weight is 0")
    if sensor.evidence and not sensor.soft:
        return np.asarray((1 - sensor.outliers) * np.eye(size) + sensor.outliers / size)
    if sensor.evidence or sensor.words:
        raise _Unassessable("the model does not say which readings to expect")
    if sensor.poisson:
        spans = [(mean, 9 * math.sqrt(mean) + 9) for mean in sensor.poisson.values()]
        _afford(sum(2 * reach for _, reach in spans) * size)
        counts = [np.arange(max(0, int(mean - reach)), mean + reach) for mean, reach in spans]
        readings = np.unique(np.concatenate(counts))
        widths = np.ones(len(readings))
    elif sensor.gaussian or sensor.mixture:
        groups = [sensor.gaussian.values()] if sensor.gaussian else sensor.mixture.values()
        means, sds = np.array([(c.mean, c.sd) for own in groups for c in own if getattr(c, "weight", 1)]).T
        nodes, weights = np.polynomial.legendre.leggauss(6)
        edges = np.unique(means + sds * np.linspace(-8, 8, 65)[:, None])
        _afford(len(edges) * len(nodes) * len(means))
        halves = np.diff(edges)[:, None] / 2
        readings, widths = (edges[:-1, None] + halves * (nodes + 1)).ravel(), (halves * weights).ravel()
        near = (np.abs(readings[:, None] - means) <= 8 * sds).any(axis=1)
        readings, widths = readings[near], widths[near]
    else:
        readings = np.arange(len(emission.parse.states), dtype=float)
        widths = np.ones(len(readings))
    table = np.exp(emission.log_likelihoods(readings)) * widths[:, None]
    return np.vstack([table, np.maximum(0, 1 - table.sum(axis=0))])


def _afford(cells: float) -> None:
    if cells > MAX_CELLS:
        raise _Unassessable(f"it takes over {MAX_CELLS:,} likelihoods to integrate")


def _rank_gauges(
    estimator: Estimator[Any], state: Any, free: Sequence[str], utilities: Utilities | None, wait: Step
) -> Ranking:
    """I = ½ log₂(1 + variance of the belief / variance of the noise), about the whole state."""
    gauges, beliefs = estimator.gauges(), estimator.summarise(state)["beliefs"]
    rows: Ranking = []
    for name in free:
        if not (gauge := gauges.get(name)):
            rows.append({"input": name, "skipped": "it does not read one variable directly"})
            continue
        belief = beliefs[gauge.variable]
        spread = math.hypot(belief["sd"], gauge.sd)
        rows.append({"input": name, "bits": math.log2(spread / gauge.sd)})
        if utilities:
            gains = []
            for reading in (belief["mean"] + spread * _GRID).tolist():
                step = Step(0.0, [(name, reading)], wait.during, wait.after, wait.ts - wait.elapsed)
                try:
                    then = estimator.step(state, step)[0]
                except Conflict:
                    then = state
                then = estimator.forecast(then, wait) if wait.elapsed else then
                gains.append(list(utilities.expected(estimator.summarise(then)["beliefs"]).values()))
            density = np.exp(-(_GRID[:, None] ** 2) / 2)
            rows[-1] |= _worth(density / density.sum() * gains, utilities.costs.get(name, 0.0))
    return _ordered(rows)


def _assess(
    name: str,
    joints: Mapping[str, Floats],
    targets: Sequence[str],
    utilities: Utilities | None,
    tables: Mapping[str, Floats],
) -> dict[str, Any]:
    row: dict[str, Any] = {"input": name, "bits": sum(_mutual_information(joints[t]) for t in targets)}
    if utilities:
        chances = next(iter(joints.values())).sum(axis=1)
        gains = np.outer(chances, utilities.constants) + sum(joints[v] @ u for v, u in tables.items())
        row |= _worth(gains, utilities.costs.get(name, 0.0))
    return row


def _worth(gains: Floats, cost: float) -> dict[str, float]:
    """`gains` is P(reading) · E[utility | reading], as (readings, actions)."""
    value = float((gains.max(axis=1) - gains[:, gains.sum(axis=0).argmax()]).sum())
    return {"value": value, "cost": cost, "net": value - cost}


def _mutual_information(joint: Floats) -> float:
    def entropy(probabilities: Floats) -> float:
        possible = probabilities[probabilities > 0]
        return float(-possible @ np.log2(possible))

    bits = entropy(joint.sum(axis=0)) + entropy(joint.sum(axis=1)) - entropy(joint)
    return bits if bits > 1e-12 else 0.0


def _ordered(rows: Ranking) -> Ranking:
    return sorted(rows, key=lambda row: ("skipped" in row, -row.get("net", 0.0), -row.get("bits", 0.0)))

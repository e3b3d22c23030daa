"""Fits a `dynamic_network`'s numbers by counting over consecutive slices."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tracker.errors import TrackerError
from tracker.estimators.dynamic.config import PREVIOUS, DynamicConfig
from tracker.estimators.dynamic.model import DynamicNetwork
from tracker.estimators.fitting import Fitted, Request, table_section
from tracker.estimators.protocol import Parser
from tracker.learning import labelled
from tracker.learning.held_out import hold_out
from tracker.learning.networks.cases import Cases
from tracker.learning.networks.nodes import fit_node, log_density, readable
from tracker.networks import Network
from tracker.networks.formats import writing
from tracker.networks.nodes import Node
from tracker.numerics.types import Floats, Mask
from tracker.tables import DataTable
from tracker.values import Choice, Number

_ENOUGH_STARTS = 30
"""With fewer entities, all slices stand for the first."""


def fit_dynamic_network(table: DataTable, request: Request) -> Fitted:
    """Keeps the arcs of `request.start`, all of whose variables the table must observe."""
    if not request.start:
        raise TrackerError("a dynamic network keeps the arcs of an existing one; name its config with --from")
    labelled.require_times(table)
    config = DynamicConfig.model_validate(request.start)
    model = DynamicNetwork(config)
    first, later = model.slices
    labels = dict(config.table.labels)
    if request.label:
        labels[first.node(request.variable or request.label).name] = table.column(request.label).name

    order, times, entities = labelled.in_order(table)
    periods = np.floor(times / config.period + 1e-9)
    opens = np.append(True, (np.diff(periods) != 0) | (np.diff(entities) != 0))
    slices, starts = np.cumsum(opens) - 1, np.append(True, np.diff(entities[opens]) != 0)
    follows = ~starts & np.append(False, np.diff(periods[opens]) == 1)
    if not follows.any():
        raise TrackerError(f"{table.path}: no entity has rows in two consecutive periods")
    columns = {}
    for name, values in _read(table, config, model, labels).items():
        rows = np.flatnonzero(~np.isnan(values[order]))
        last = rows[np.diff(slices[rows], append=-1) != 0]
        columns[name] = np.full(len(starts), np.nan)
        columns[name][slices[last]] = values[order][last]
        columns[PREVIOUS + name] = np.where(follows, np.roll(columns[name], 1), np.nan)
    cases = Cases({name: node.states for name, node in later.nodes.items()}, columns)

    def fit(network: Network, names: Mapping[str, Any], rows: Mask) -> dict[str, Node]:
        nodes = [network.nodes[name] for name in names]
        return {
            node.name: fit_node(node, cases.states, cases.family(node), rows.astype(float), 1.0)
            for node in nodes
        }

    out, unit = hold_out(times[opens], entities[opens])
    needed = [column for name in config.variables for column in cases.family(later.nodes[name])]
    whole = out & ~np.isnan(needed).any(axis=0)
    scores: dict[str, Any] = {}
    lines = [f"Fitted to {len(starts):,} slices of {table.path.name!r}; {follows.sum():,} follow another."]
    if whole.any():
        given = {name: later.nodes[name] for name in config.variables}
        ours, before = (
            sum(log_density(n, cases.states, cases.family(n))[whole].mean() for n in nodes.values())
            for nodes in (fit(later, config.variables, ~out), given)
        )
        scores = {"count": int(whole.sum()), "log_likelihood": float(ours)}
        lines.append(f"Log-likelihood a slice, leaving out {unit}: {ours:.4f}; before the fit, {before:.4f}.")
    everything = np.ones(len(starts), dtype=bool)
    beginnings = starts if starts.sum() >= _ENOUGH_STARTS else everything
    learned = {
        "first": _settings(first, fit(first, config.first, beginnings)),
        "variables": _settings(later, fit(later, config.variables, everything)),
        "table": table_section(table, labels, request.start),
    }
    return Fitted({**request.start, **{key: value for key, value in learned.items() if value}}, lines, scores)


def _read(
    table: DataTable, config: DynamicConfig, model: DynamicNetwork, labels: Mapping[str, str]
) -> dict[str, Floats]:
    """Each variable in each row: from its label, else its input, else the column of its name."""
    network, columns = model.slices[0], {}
    inputs = {source.node or name: name for name, source in config.inputs.items() if not source.soft}
    for name, node in network.nodes.items():
        parse: Parser = Choice(node.states) if node.states else Number()
        column = labels.get(name, name)
        if name in inputs and name not in labels:
            column, parse = inputs[name], model.inputs[inputs[name]].parse
            if config.inputs[column].kind == "held":
                raise TrackerError(
                    f"counting needs {column!r} in each slice, so make it a sample for the fit"
                )
        if not table.find(column) or not table.written(column).count():
            raise TrackerError(
                f"{table.path}: no column has values of {column!r}; counting needs every variable observed"
            )
        code = partial(_code, parse, network.positions[name])
        columns[name] = labelled.parse_column(table, table.written(column), code)
    return columns


def _code(parse: Parser, positions: Mapping[str, int], raw: object) -> float | None:
    value: Any = parse(raw)
    return None if value is None else float(positions.get(value, value))


def _settings(network: Network, fitted: Mapping[str, Node]) -> dict[str, Any]:
    """These nodes as a config holds them."""
    nodes = network.nodes | {name: readable(node) for name, node in fitted.items()}
    whole = Network(nodes.values())
    return {name: json.loads(json.dumps(writing.variable_spec(whole, whole.nodes[name]))) for name in fitted}

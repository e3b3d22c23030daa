"""Fits the `network` family to a table, and scores the whole fit on rows that it never saw."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tracker.errors import TrackerError
from tracker.estimators.fitting import Fitted, Request, table_section
from tracker.learning.held_out import describe_states
from tracker.learning.networks.cases import Cases
from tracker.learning.networks.nodes import readable
from tracker.learning.networks.parameters import Learned, learn_parameters, log_likelihoods, predict
from tracker.learning.networks.readings import Readings, read_variables
from tracker.learning.networks.structure import Arc, learn_structure
from tracker.networks import Gaussian, Network, Table
from tracker.networks.formats import read_network
from tracker.networks.formats.writing import yaml_text
from tracker.numerics.types import Floats, Mask
from tracker.tables import DataTable

_FOLDS = 5
_ENOUGH_HELD_OUT = 2000
"""Rows. No further fold is fitted once so many are scored."""


def fit_network_model(table: DataTable, request: Request) -> Fitted:
    """Learns the arcs, unless `request.network` gives them, and then the numbers."""
    like = None if request.network is None else read_network(request.network)
    if like is not None:
        unused = ("require", "forbid", "max_parents", "score", "states", "bins", "sensors")
        request.refuse("a network whose structure is given", *unused)
    data = read_variables(table, request, like)
    everything = np.ones(len(data.groups), dtype=bool)
    cases, edges = data.binned(everything)
    notes = []
    if like is not None:
        for name, cuts in edges.items():
            if len(cuts) + 1 != len(like.nodes[name].states):
                raise TrackerError(f"{table.path}: {name} has too few different values to fill its states")
        if edges:
            notes.append(f"Binned, taking their states to run from low to high: {', '.join(edges)}.")
        if hidden := sorted(_empty(cases.on(like))):
            notes.append(f"Hidden, since the table has no values for them: {', '.join(hidden)}.")
    request.progress(f"Fitting to all {len(cases):,} rows")
    learned = _learn(cases, like, request)
    if not learned.converged:
        notes.append(f"EM had not converged when it stopped, after {len(learned.history) - 1} iterations.")
    network = Network(map(readable, learned.network.nodes.values()), learned.network.name)
    scores, lines = _validate(data, request)

    target = data.target
    name = data.features[target].name if target else table.path.name.partition(".")[0]
    file = re.sub(r"\W+", "-", f"{name[:100].lower()}-network").strip("-") + ".yaml"
    config: dict[str, Any] = {"family": "network", "network": file}
    inputs: dict[str, dict[str, Any]] = {}
    for node, feature in data.features.items():
        entry: dict[str, Any] = {} if feature.name == node else {"node": node}
        if node != target and (entry := entry | ({"edges": edges[node]} if node in edges else {})):
            inputs[feature.name] = entry
    optional = {
        "publish": target and [target],
        "table": table_section(table, {target: data.features[target].name} if target else None),
        "inputs": inputs,
    }
    config |= {key: value for key, value in optional.items() if value}
    arcs = sum(len(node.parents) for node in network.nodes.values())
    size = f"{len(network.nodes)} variables and {arcs} arcs"
    summary = f"Fitted {size} to {len(cases):,} rows of {table.path.name!r}."
    return Fitted(config, [summary, *lines, *notes], scores, {file: yaml_text(network)}, name)


def _learn(cases: Cases, like: Network | None, request: Request) -> Learned:
    like = like or learn_structure(
        cases,
        required=_arcs(request.require, cases),
        forbidden=_arcs(request.forbid, cases),
        score=request.score or "bic",
        most_parents=request.max_parents or 4,
        seed=request.seed,
        progress=request.progress,
    )
    return learn_parameters(
        like,
        cases,
        prior=1.0 if request.prior is None else request.prior,
        restarts=request.restarts or 3,
        seed=request.seed,
        progress=request.progress,
    )


def _arcs(texts: Sequence[str], cases: Cases) -> list[Arc]:
    """From `PARENT:CHILD`, in any letter case."""
    spelt = {name.casefold(): name for name in cases.columns} | {name: name for name in cases.columns}
    arcs = []
    for text in texts:
        if len(ends := [end.strip() for end in re.split("->" if "->" in text else ":", text)]) != 2:
            raise TrackerError(f"write an arc as PARENT:CHILD, and not {text!r}")
        parent, child = (spelt.get(end) or spelt.get(end.casefold(), end) for end in ends)
        arcs.append((parent, child))
    return arcs


def _validate(data: Readings, request: Request) -> tuple[dict[str, Any], list[str]]:
    """Bins, arcs and numbers are all learned again for each fold."""
    folds = np.random.default_rng(request.seed).permutation(data.groups.max() + 1)[data.groups] % _FOLDS
    target, quiet = data.target, replace(request, progress=lambda message: None)
    known = ~np.isnan(data.features[target].values) if target else np.ones(len(folds), dtype=bool)
    held: list[Mask] = []
    results: list[Floats] = []
    for fold in np.unique(folds[known]):
        if sum(map(len, results)) >= _ENOUGH_HELD_OUT:
            break
        request.progress(f"Fitting again without fold {fold + 1}, to score it")
        cases = data.binned(folds != fold)[0]
        train, test = cases.take(folds != fold), cases.take(rows := (folds == fold) & known)
        # A column that only the left-out rows have cannot have been learned.
        if unseen := sorted(_empty(train) - _empty(cases)):
            request.progress(f"Skipping that fold: no other has a value of {unseen[0]}")
            continue
        network = _learn(train, data.like, quiet).network
        held.append(rows)
        if target:
            results.append(predict(network, test, target))
        else:
            apart = learn_parameters(_unconnected(train), train).network
            results.append(np.column_stack([log_likelihoods(each, test) for each in (network, apart)]))
    if not results:
        return {}, ["No rows could be left out, so the model has no score."]
    order, result = np.concatenate([np.flatnonzero(rows) for rows in held]), np.concatenate(results)
    line = f"Scored on {len(order):,} rows of left-out {data.unit}."
    if target:
        feature = data.features[target]
        truth = feature.values[order].astype(np.intp)
        scores, lines = describe_states(result, truth, feature.choices, data.groups[order])
        return scores, [line, *lines]
    ours, alone = result.mean(axis=0).tolist()
    scores = {"count": len(order), "log_likelihood": ours, "log_likelihood_without_arcs": alone}
    return scores, [line, f"Log-likelihood a row: {ours:.4f}; with no arcs, {alone:.4f}."]


def _empty(cases: Cases) -> set[str]:
    return {name for name, column in cases.columns.items() if np.isnan(column).all()}


def _unconnected(cases: Cases) -> Network:
    return Network(
        Table(name, states, (), np.full(len(states), 1 / len(states)))
        if states
        else Gaussian(name, (), np.zeros(()), np.zeros(0), np.ones(()))
        for name, states in cases.states.items()
        if not np.isnan(cases.columns[name]).all()
    )

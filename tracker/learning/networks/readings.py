"""A table's columns as a network's variables, with bins for the numbers that need them."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tracker.errors import TrackerError
from tracker.estimators.fitting import Request
from tracker.learning import labelled
from tracker.learning.bins import learn_edges
from tracker.learning.changes import in_force
from tracker.learning.labelled import Feature
from tracker.learning.networks.cases import Cases
from tracker.networks import Network
from tracker.numerics.types import Indices, Mask
from tracker.tables import DataTable
from tracker.values import Number

BINS = 5


@dataclass(frozen=True, eq=False)
class Readings:
    """A table's columns by node, with the groups of rows that validation leaves out whole."""

    features: dict[str, Feature]
    """By node. A feature has the name of its column."""
    like: Network | None
    target: str | None
    """The node that the label gives."""
    groups: Indices
    unit: str
    bins: int

    def binned(self, rows: Mask) -> tuple[Cases, dict[str, list[float]]]:
        """All the rows, and each binned node's edges, which are learned from `rows` alone."""
        labels = None
        if self.target:
            labels = np.nan_to_num(self.features[self.target].values[rows], nan=-1).astype(np.intp)
        states, columns, edges = {}, {}, {}
        for name, feature in self.features.items():
            given = self.like.nodes[name].states if self.like else None
            states[name], columns[name] = feature.choices, feature.values
            if feature.choices or given == ():
                continue
            values = feature.values[rows]
            cuts = learn_edges(values, labels, len(given) if given else self.bins)
            if len(cuts) < (len(given) - 1 if given else 1):
                cuts = learn_edges(values, None, len(given) if given else self.bins)
            edges[name], states[name] = cuts, given or _bin_names(cuts)
            places = np.searchsorted(cuts, feature.values, side="right")
            columns[name] = np.where(np.isnan(feature.values), np.nan, places)
        return Cases(states, columns), edges


def read_variables(table: DataTable, request: Request, like: Network | None) -> Readings:
    """The columns of the nodes of `like`; without it, all that could be readings, and the label."""
    label = table.column(request.label).name if request.label else None
    target = (request.variable or label) if label else None
    order, times, entities = labelled.in_order(table)
    if like is None:
        read = labelled.read_features(
            table, label, order, request, most_codes=request.bins or labelled.MOST_CODES
        )
        # Order breaks the search's ties, so it must not be the file's.
        features = {f.name: f for f in sorted(read, key=lambda f: (f.name.casefold(), f.name))}
        if label and target:
            if target in features:
                raise TrackerError(f"{table.path}: {target!r} is a column, so it cannot name the label")
            states, labels = labelled.read_labels(table, label, request.states)
            features = {
                target: Feature(label, np.where(labels < 0, np.nan, labels)[order], states),
                **features,
            }
    else:
        columns = {name: column for name in like.nodes if (column := table.find(name))}
        if label:
            matching = (name for name, column in columns.items() if column == label)
            target = like.node(request.variable or next(matching, label)).name
            if not like.nodes[target].states:
                raise TrackerError(f"{target} is continuous, and --label needs a node with states")
        if request.inputs:
            wanted = {table.column(name).name for name in request.inputs}
            for column in sorted(wanted - set(columns.values())):
                raise TrackerError(f"{table.path}: the network has no node for the column {column!r}")
            columns = {name: column for name, column in columns.items() if column in wanted}
        columns = {name: column for name, column in columns.items() if name != target and column != label}
        if not columns:
            raise TrackerError(f"{table.path}: no input column has the name of one of the network's nodes")
        columns |= {target: label} if target and label else {}
        features = {
            name: _feature(table, column, order, like.nodes[name].states, name != target)
            for name, column in columns.items()
        }
    if table.times is not None:
        inputs = {name: feature for name, feature in features.items() if name != target}
        others = [features[target]] if target else []
        features |= zip(inputs, in_force(list(inputs.values()), others, times, entities), strict=True)
    known = ~np.isnan(features[target].values) if target else np.ones(table.frame.height, dtype=bool)
    if known.sum() < 2:
        raise TrackerError(f"{table.path}: learning needs at least two {'labelled ' * bool(target)}rows")
    groups, unit = labelled.fold_groups(times, entities, known)
    if table.times is None and unit != "entities":
        groups, unit = np.arange(len(known)), "cases"
    return Readings(features, like, target, groups, unit, request.bins or BINS)


def _feature(table: DataTable, name: str, order: Indices, states: tuple[str, ...], may_bin: bool) -> Feature:
    """A stray value among a few numbered states is an error, and no reason to bin them."""
    column = table.column(name)
    if not states or (may_bin and labelled.is_numeric(column) and column.n_unique() > 2 * len(states) > 2):
        return Feature(name, labelled.parse_column(table, column, Number())[order])
    return Feature(name, labelled.state_positions(table, name, states)[order], states)


def _bin_names(edges: list[float]) -> tuple[str, ...]:
    texts = [str(edge).removesuffix(".0") for edge in edges]
    if not texts:
        return ("any",)
    return (f"below_{texts[0]}", *(f"{low}_to_{high}" for low, high in pairwise(texts)), f"from_{texts[-1]}")

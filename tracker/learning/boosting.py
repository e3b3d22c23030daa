"""Grows boosted trees with scikit-learn, and keeps them as plain data."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from tracker.models.trees import CompleteTree
from tracker.numerics.types import Floats, Indices, Singles

Loss = Literal["log_loss", "squared_error", "gamma"]
_BINS = 63
_SAMPLE = 20_000
_NO_CUT = 1e300


@dataclass(frozen=True)
class Growth:
    """How trees are grown. A round adds one tree, or with over two states one for each."""

    rounds: int
    rate: float
    depth: int
    smallest_leaf: int
    feature_share: float = 0.3
    penalty: float = 1.0


class Binning:
    """Cuts each feature at its quantiles once, so that every fold's fit need not."""

    def __init__(self, rows: Floats) -> None:
        self.edges = [_edges(column) for column in rows[:: max(1, len(rows) // _SAMPLE)].T]

    def codes(self, rows: Floats) -> Singles:
        """Each value's number of edges below it, or NaN."""
        codes = np.empty(rows.shape, np.float32, order="F")
        for index, (column, edges) in enumerate(zip(np.ascontiguousarray(rows.T), self.edges, strict=True)):
            codes[:, index] = np.where(np.isnan(column), np.nan, np.searchsorted(edges, column))
        return codes


def _edges(column: Floats) -> Floats:
    values = np.sort(column[~np.isnan(column)])
    distinct = np.unique(values)
    if len(distinct) > _BINS:
        ranks = np.unique(np.searchsorted(distinct, values[np.arange(1, _BINS) * len(values) // _BINS]))
        ranks = ranks[ranks < len(distinct) - 1]
    else:
        ranks = np.arange(len(distinct) - 1)
    return np.array([_between(distinct[rank], distinct[rank + 1]) for rank in ranks.tolist()])


def _between(low: float, high: float) -> float:
    """A number near the middle that is short to write."""
    middle = round(float(low + high) / 2, 1 - math.floor(math.log10(high - low)))
    return middle if low <= middle < high else float(low)


def boost(
    codes: Singles,
    columns: Indices,
    truth: NDArray[Any],
    binning: Binning,
    loss: Loss,
    growth: Growth,
    seed: int = 0,
) -> tuple[list[float], list[list[CompleteTree]]]:
    """The outputs before any tree, and each round's trees, for some columns of `binning`'s codes.

    With `log_loss`, `truth` holds positions of states, all of which occur. There is then an output for each,
    or for two the log-odds of the second. With `gamma` the output is the logarithm of the mean.
    """
    # A feature with no value at all cannot be binned again.
    used = columns[np.count_nonzero(~np.isnan(codes), axis=0)[columns] > 0]
    kind = HistGradientBoostingClassifier if loss == "log_loss" else HistGradientBoostingRegressor
    model = kind(
        loss=loss,
        max_iter=growth.rounds,
        learning_rate=growth.rate,
        max_depth=growth.depth,
        max_leaf_nodes=None,
        min_samples_leaf=growth.smallest_leaf,
        max_features=growth.feature_share,
        l2_regularization=growth.penalty,
        max_bins=_BINS + 1,
        early_stopping=False,
        random_state=seed,
    )
    # Its own threads meet at every node, which on a busy machine is many times slower than one thread.
    with threadpool_limits(1, "openmp"):
        model.fit(codes[:, used] if len(used) else np.zeros((len(codes), 1)), truth)
    rounds = [
        [_complete(each.nodes, output, used.tolist(), binning) for output, each in enumerate(own)]
        for own in model._predictors
    ]
    return model._baseline_prediction.ravel().tolist(), rounds


def _complete(nodes: NDArray[Any], output: int, used: list[int], binning: Binning) -> CompleteTree:
    """One of scikit-learn's trees, in which a leaf above the last level goes on to the left."""
    keys = ("is_leaf", "value", "feature_idx", "num_threshold", "missing_go_to_left", "left", "right")
    listed = list(zip(*(nodes[key].tolist() for key in keys), strict=True))
    count = 2 ** int(nodes["depth"].max()) - 1
    features, thresholds, leaves = [0] * count, [_NO_CUT] * count, [0.0] * (count + 1)
    waiting = [(0, 0)]
    while waiting:
        place, node = waiting.pop()
        is_leaf, value, feature, threshold, missing_left, left, right = listed[node]
        if place >= count:
            leaves[place - count] = value
        elif is_leaf:
            waiting.append((2 * place + 1, node))
        else:
            edges = binning.edges[used[feature]]
            features[place] = used[feature] + (0 if missing_left else len(binning.edges))
            thresholds[place] = float(edges[int(threshold)]) if threshold < len(edges) else _NO_CUT
            waiting += [(2 * place + 1, left), (2 * place + 2, right)]
    return CompleteTree(output, features, thresholds, leaves)

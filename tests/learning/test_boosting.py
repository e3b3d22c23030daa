import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from tracker.estimators.learned.predictors import probabilities
from tracker.learning.boosting import Binning, Growth, boost
from tracker.models.trees import CompleteTree, Forest, Line


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_kernel_gives_what_scikit_learn_predicts(classes):
    random = np.random.default_rng(0)
    rows = random.normal(2388, 0.05, (900, 4))
    rows[:, 1], rows[:, 3] = random.integers(3, size=900), np.nan
    signal = 20 * (rows[:, 0] - 2388) + rows[:, 1] + random.normal(size=900)
    rows[(signal > 2) & (random.random(900) < 0.5), 2] = np.nan
    rows[random.random(900) < 0.1, 0] = np.nan
    truth = np.digitize(signal, [0, 2][: classes - 1]) if classes else signal
    binning = Binning(rows[:600])
    codes, loss = binning.codes(rows), "log_loss" if classes else "squared_error"
    base, rounds = boost(codes[:600], np.arange(4), truth[:600], binning, loss, Growth(9, 0.3, 4, 20, 1.0))
    found = Forest(4, base, [tree for trees in rounds for tree in trees]).predict(rows)

    kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    peer = kind(max_iter=9, learning_rate=0.3, max_depth=4, l2_regularization=1).fit(
        codes[:600, :3], truth[:600]
    )
    expected = peer.predict_proba(codes[:, :3]) if classes else peer.predict(codes[:, :3])
    np.testing.assert_allclose(probabilities(found) if classes else found[:, 0], expected, atol=1e-9)


def test_a_line_stops_at_its_ends_and_adds_nothing_for_a_missing_value():
    forest = Forest(1, [10], [], [Line(0, -1, 2, 1, [3])])
    assert forest.predict(np.array([[0], [5], [-5], [np.nan]]))[:, 0].tolist() == [7, 13, 4, 10]


@pytest.mark.parametrize(
    "tree",
    [
        CompleteTree(0, [2], [0], [1, 2]),
        CompleteTree(0, [-1], [0], [1, 2]),
        CompleteTree(1, [0], [0], [1, 2]),
        CompleteTree(0, [0, 0], [0, 0], [1, 2, 3]),
        CompleteTree(0, [], [], []),
    ],
)
def test_a_tree_that_reaches_outside_its_arrays_is_refused(tree):
    with pytest.raises(ValueError, match="a tree"):
        Forest(1, [0], [tree])

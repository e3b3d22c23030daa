import numpy as np
import pytest
from sklearn.metrics import accuracy_score, brier_score_loss, precision_score, recall_score

from tracker.learning.held_out import describe_states


def test_scores_and_their_baseline_match_scikit_learn():
    truth, yes = np.array([0, 0, 1, 0, 1, 1, 1]), np.array([0.1, 0.6, 0.7, 0.2, 0.4, 0.3, 0.9])
    scores, lines = describe_states(np.column_stack((1 - yes, yes)), truth, ["no", "yes"])
    assert scores["brier"] == pytest.approx(brier_score_loss(truth, yes))
    assert scores["accuracy"] == pytest.approx(accuracy_score(truth, yes > 0.5))
    assert scores["precision"]["yes"] == pytest.approx(precision_score(truth, yes > 0.5))
    assert scores["recall"]["yes"] == pytest.approx(recall_score(truth, yes > 0.5))
    assert f"Brier {brier_score_loss(truth, [4 / 7] * 7):.4f}" in lines[1]

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, log_loss

from tracker.learning.fitted import Scores


def test_scores_and_their_baseline_match_scikit_learn():
    truth, yes = np.array([0, 0, 1, 0]), np.array([0.1, 0.6, 0.7, 0.2])
    scores = Scores.of(np.log(np.column_stack((1 - yes, yes))), truth)
    assert (scores.brier, scores.log_loss) == pytest.approx(
        (brier_score_loss(truth, yes), log_loss(truth, yes))
    )
    assert scores.blind_brier == pytest.approx(brier_score_loss(truth, [0.25] * 4))
    assert scores.blind_log_loss == pytest.approx(log_loss(truth, [0.25] * 4))
    assert scores.accuracy == 0.75

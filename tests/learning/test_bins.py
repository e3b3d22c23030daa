import numpy as np
import pytest

from tracker.learning.bins import learn_edges


def test_bins_without_labels_are_equally_full():
    assert learn_edges(np.r_[np.arange(100.0), np.nan], most=4) == [24.5, 49.5, 74.5]
    assert learn_edges(np.ones(5)) == []


def test_edges_fall_where_the_label_changes():
    random = np.random.default_rng(0)
    values = random.random(5000)
    labels = (random.random(5000) < np.where((values > 0.3) & (values < 0.8), 0.9, 0.1)).astype(np.intp)
    assert learn_edges(values, labels, most=2)[0] == pytest.approx(0.3, abs=0.02)
    edges = np.array(learn_edges(values, labels, most=8))
    assert len(edges) <= 4 and all(np.abs(edges - true).min() < 0.02 for true in (0.3, 0.8))

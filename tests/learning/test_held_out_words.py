"""What a fit's summary says of its held-out scores."""

import numpy as np
import pytest

from tracker.learning.held_out import score_forecasts


@pytest.mark.parametrize(("sd", "cautioned"), [(1.0, False), (0.5, True)])
def test_intervals_that_fail_on_held_out_rows_get_a_caution(sd, cautioned):
    rows = np.zeros((300, 4))
    rows[:, 1], rows[:, 2] = sd, np.random.default_rng(0).normal(size=300)
    assert ("too narrow" in "".join(score_forecasts({"x": rows}, "the rest")[1])) == cautioned

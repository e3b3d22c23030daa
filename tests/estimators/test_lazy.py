"""Lazy sequences, against the lists that they stand for."""

import numpy as np
import pytest

from tracker.estimators import Step
from tracker.estimators.lazy import Mapped, PackedSteps, in_order

STEPS = [Step(), Step(1.5, (("x", 2.0), ("x", "low")), {"door": 1}, {}, 9.0, 2**62), Step(ts=10.0)]


@pytest.mark.parametrize("lazy", [PackedSteps(STEPS), Mapped(STEPS.__getitem__, np.arange(3))])
def test_they_read_and_compare_like_lists(lazy):
    assert list(lazy) == STEPS == lazy != STEPS[:2]
    assert (lazy[-2], lazy[1:], list(reversed(lazy))) == (STEPS[1], STEPS[1:], STEPS[::-1])
    with pytest.raises(IndexError):
        lazy[3]


def test_a_backward_pass_is_turned_round():
    beliefs = [{"x": {"mean": mean, "quantiles": {"0.5": mean}}} for mean in (0.1, 2.0, -3.5)]
    assert in_order(reversed(beliefs)) == beliefs and in_order([]) == []


def test_an_array_comes_back_from_packing():
    (step,) = PackedSteps([Step(fresh=[("scan", np.arange(3.0))])])
    assert step.fresh[0][1].tolist() == [0, 1, 2]

"""A bundle's fields, as kernels see them."""

import copy

import numpy as np
import pytest

from tests.estimators.state_space.rig import model
from tracker.estimators.state_space.update import advance


@pytest.fixture
def walk():
    return model(states={"x": {"sd": 3, "wander": 4}}, inputs={"x": {"sd": 1}})


def test_a_copy_has_arrays_of_its_own(walk):
    int(walk.machine)
    twin, state = copy.deepcopy(walk.machine), walk.start()
    advance(twin, state, 1.0)
    assert walk.moments(state)[2].item() == pytest.approx(25)
    assert np.isnan(walk.machine.diffusion).all() and not np.isnan(twin.diffusion).all()


def test_an_array_of_another_type_is_refused_before_any_kernel_reads_it(walk):
    vars(walk.machine)["tally"] = walk.machine.tally.astype(np.float32)
    with pytest.raises(TypeError, match="tally must be"):
        advance(walk.machine, np.zeros(3), 1.0)

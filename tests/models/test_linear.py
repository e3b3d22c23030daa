import numpy as np
import pytest
from scipy.integrate import quad_vec
from scipy.linalg import expm

from tracker.models import linear

DRIFTS = {
    "damped spring": [[0, 2, 0], [-2, -0.4, 1], [0, 0, -0.1]],
    "chain of integrators": [[0, 1000, 0], [0, 0, 1], [0, 0, 0]],
    "stiff": [[-200, 200, 0], [0, -0.01, 0], [1, 0, 0]],
}


@pytest.mark.parametrize("elapsed", [1e-4, 0.1, 7.0])
@pytest.mark.parametrize("name", DRIFTS)
def test_each_matrix_equals_its_integral(name, elapsed):
    drift, diffusion = np.array(DRIFTS[name], float), np.array([0, 0.3, 2.0])
    squares = np.empty((linear.SQUARES, 3, 3))
    linear.discretise(drift, diffusion, elapsed, 1e-16, squares)

    def integral(function, until=elapsed):
        return quad_vec(lambda t: function(expm(drift * t), 1 - t / elapsed), 0, until, epsrel=1e-12)[0]

    expected = {
        linear.CHANGE: integral(lambda a, _: drift @ a),
        linear.PHI_1: integral(lambda a, _: a),
        linear.PHI_2: integral(lambda a, s: a * s),
        linear.PHI_3: integral(lambda a, s: a * s * s / 2),
        linear.HALFWAY: integral(lambda a, _: a, elapsed / 2),
        linear.NOISE: integral(lambda a, _: a * diffusion @ a.T),
    }
    for which, matrix in expected.items():
        np.testing.assert_allclose(squares[which], matrix, rtol=1e-8, atol=1e-12 * np.abs(matrix).max())
    root = squares[linear.ROOT]
    np.testing.assert_allclose(root @ root.T, squares[linear.NOISE], rtol=1e-9)

import numba
import numpy as np
import pytest

from tracker.numerics import simd


def test_exponentials_are_right_to_rounding():
    logs = np.append(-np.geomspace(1e-20, 707.9, 100_001), [0.0, -709.0, -1e300, -np.inf, np.nan])
    expected = np.append(np.exp(logs[:-4]), np.zeros(4))
    simd.exp_in_place(logs)
    np.testing.assert_allclose(logs, expected, rtol=5e-16)


@pytest.mark.parametrize(
    ("ours", "exact", "points"),
    [
        (simd.exp, np.exp, np.linspace(-50, 50, 999)),
        (simd.log, np.log, np.geomspace(1e-30, 1e30, 999)),
        (
            lambda x: np.add(simd.sincos(x), 2),
            lambda x: 2 + np.c_[np.sin(x), np.cos(x)],
            np.linspace(-9, 9, 999),
        ),
    ],
)
def test_series_match_the_library(ours, exact, points):
    points = points.astype(np.float32)
    np.testing.assert_allclose([ours(x) for x in points], exact(points.astype(float)), rtol=1e-5)


@numba.njit
def project(into, row, count):
    along = simd.dot(into, 1, row, 2, count)
    simd.add_multiple(into, 1, row, 2, count, along)


@pytest.mark.parametrize("count", [0, 1, 4, 7, 9])
def test_row_operations_touch_their_entries_and_no_others(count):
    into, row = np.random.default_rng(count).normal(size=(2, 12))
    expected, part = into.copy(), row[2 : 2 + count]
    expected[1 : 1 + count] += (into[1 : 1 + count] @ part) * part
    project(into, row, count)
    np.testing.assert_allclose(into, expected, rtol=1e-12)

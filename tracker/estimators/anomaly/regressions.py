"""What predicts a sensor's next reading: its own last few, and the latest of a few other sensors."""

import math

import numpy as np

from tracker.estimators.anomaly import charts
from tracker.estimators.anomaly.config import FEWEST
from tracker.estimators.anomaly.state import KNOWN, LAGS, LEVEL, PEERS, RELATION, Records, Sensor
from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats

RIDGE = 1e-3
SIGNIFICANT = 12.0
"""The squared t statistic at which a peer is taken on, before allowing for the number of candidates."""
USEFUL = 0.2
"""The least share of the remaining variance that it must explain."""


@kernel()
def _sweep(matrix: Floats, pivot: int) -> None:
    """Goodnight's (1979) operator: regresses all other variables of a covariance matrix on one more."""
    size, diagonal = len(matrix), matrix[pivot, pivot]
    for column in range(size):
        matrix[pivot, column] /= diagonal
    for row in range(size):
        if row != pivot:
            factor = matrix[row, pivot]
            for column in range(size):
                matrix[row, column] -= factor * matrix[pivot, column]


@kernel()
def fit_autoregression(sensor: Sensor) -> None:
    """Least squares for the next change, from `gram`, whose last variable it is."""
    matrix = sensor.gram.copy()
    for lag in range(LAGS):
        matrix[lag, lag] += RIDGE * (matrix[lag, lag] + matrix[LAGS, LAGS]) + 1e-300
    for lag in range(LAGS):
        _sweep(matrix, lag)
    for lag in range(LAGS):
        sensor.autoregression[lag] = matrix[lag, LAGS]


@kernel()
def _independent(sensor: Sensor) -> float:
    """Roughly how many independent values its level has shown."""
    return float(sensor.swings[KNOWN, LEVEL, 1])


@kernel()
def choose_peers(sensors: Records, products: Floats, index: int) -> None:
    """Forward selection. Slow sensors seem related by chance, so they must have swung together often.

    A new relation has to learn its limits afresh, so the present one stays unless that halves its error.
    """
    sensor, count = sensors[index], len(sensors)
    variance, chosen = float(products[index, index]), 0
    # Each candidate's variance and covariance with the sensor, given the peers so far: a pivoted Cholesky.
    rest, shared, factors = np.empty(count), np.empty(count), np.zeros((PEERS, count))
    for other in range(count):
        rest[other], shared[other] = products[other, other] * (1.0 + RIDGE), products[index, other]
    loadings, peers, left = np.zeros(PEERS), np.zeros(PEERS, np.int64), variance
    while chosen < PEERS:
        best, most = -1, USEFUL
        for other in range(count):
            if (
                other == index
                or rest[other] <= 10 * RIDGE * products[other, other]
                or left <= RIDGE * variance
            ):
                continue
            share = min(shared[other] ** 2 / rest[other] / left, 1.0 - RIDGE)
            cases = min(_independent(sensor), _independent(sensors[other])) - chosen - 2.0
            if share > most and -cases * math.log1p(-share) > SIGNIFICANT + 2.0 * math.log(count):
                best, most = other, share
        if best < 0:
            break
        root = math.sqrt(rest[best])
        loadings[chosen], peers[chosen] = shared[best] / root, best
        for other in range(count):
            product = (products[best, other] + products[other, best]) / 2
            for earlier in range(chosen):
                product -= factors[earlier, best] * factors[earlier, other]
            factors[chosen, other] = root if other == best else product / root
        for other in range(count):
            rest[other] -= factors[chosen, other] ** 2
            shared[other] -= factors[chosen, other] * loadings[chosen]
        left, chosen = left * (1.0 - most), chosen + 1
    present = variance
    if sensor.slopes[0]:
        if sensor.readings[KNOWN, RELATION] < FEWEST:
            return
        present = charts.spread(sensor, RELATION, 0) ** 2
        if present <= variance and (not chosen or left > 0.5 * present):
            return
    charts.discard(sensor, RELATION, KNOWN)
    sensor.slopes[:] = 0.0
    for peer in range(chosen - 1, -1, -1):
        for later in range(peer + 1, chosen):
            loadings[peer] -= factors[peer, peers[later]] * sensor.slopes[later]
        sensor.peers[peer], sensor.slopes[peer] = peers[peer], loadings[peer] / factors[peer, peers[peer]]
